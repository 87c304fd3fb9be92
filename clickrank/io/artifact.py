"""A stage's result: a folder of Parquet parts, written atomically and checked before reuse.

Files that aren't parts start with an underscore, which makes pandas and Arrow pass over them.
"""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pydantic import TypeAdapter

MANIFEST = "_manifest.json"


@dataclass(frozen=True)
class Artifact:
    """A subclass adds what its stage counted and decided. The manifest stores those fields."""

    path: Path

    @classmethod
    def load(cls, path: Path) -> Self:
        return TypeAdapter(cls).validate_python(_manifest(path)["result"] | {"path": path})

    @property
    def members(self) -> list[Path]:
        """Other artifacts that this one only lists."""
        return [self.path.with_name(n) for n in _manifest(self.path)["result"].get("listed", [])]

    @property
    def parts(self) -> range:
        return range(len(list(self.path.glob("part-*.parquet"))))

    def read(
        self, part: int, columns: Sequence[str] | None = None, dictionaries: Sequence[str] = ()
    ) -> pa.Table:
        """`dictionaries` are the text columns to leave dictionary-encoded, as they are stored."""
        with pq.ParquetFile(
            part_path(self.path, part), read_dictionary=dictionaries, pre_buffer=False
        ) as file:
            return file.read(columns, use_threads=False)

    def column_names(self) -> list[str]:
        return pq.read_schema(part_path(self.path, 0)).names

    def read_group(self, part: int, group: int, columns: Sequence[str] | None = None) -> pa.Table:
        with pq.ParquetFile(part_path(self.path, part), pre_buffer=False) as file:
            return file.read_row_group(group, columns, use_threads=False)

    def is_intact(self) -> bool:
        try:
            return _manifest(self.path)["files"] == _inventory(self.path) and all(
                Artifact(member).is_intact() for member in self.members
            )
        except (OSError, ValueError, KeyError):
            return False

    def lock(self) -> FileLock:
        """The operating system releases it when its holder dies."""
        return FileLock(self.path.with_name(f".{self.path.name}.lock"))

    def write(self, stage: Callable[[Path], "Artifact"]) -> None:
        """Let the stage fill a draft folder, then move that into place. Hold the lock for this."""
        draft = self.path.with_name(f".{self.path.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            result = stage(draft)
            fields = TypeAdapter(type(result)).dump_python(result, exclude={"path"})
            (draft / MANIFEST).write_text(
                json.dumps({"result": fields, "files": _inventory(draft)})
            )
            shutil.rmtree(self.path, ignore_errors=True)
            draft.rename(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def part_path(folder: Path, part: int) -> Path:
    return folder / f"part-{part:05}.parquet"


def write_part(folder: Path, part: int, *row_groups: pa.Table) -> None:
    folder.mkdir(exist_ok=True)
    schema = row_groups[0].schema
    # Dictionary pages pay off for text; on numbers they only cost time.
    text = [f.name for f in schema if f.type == pa.string() or pa.types.is_dictionary(f.type)]
    text += [f"{f.name}.list.element" for f in schema if f.type == pa.list_(pa.string())]
    path = part_path(folder, part)
    with pq.ParquetWriter(
        path,
        schema,
        compression="lz4",
        use_dictionary=text,
        write_statistics=False,
        write_batch_size=16_384,
    ) as writer:
        for table in row_groups:
            writer.write_table(table, row_group_size=max(len(table), 1))


def without_nulls(columns: Mapping[str, pa.Array]) -> pa.Table:
    """A table that says so in its schema. Parquet then skips a flag per value."""
    fields = [pa.field(name, values.type, nullable=False) for name, values in columns.items()]
    return pa.table(list(columns.values()), schema=pa.schema(fields))


def _inventory(folder: Path) -> dict[str, list[int]]:
    files = ((p, p.stat()) for p in folder.rglob("*") if p.is_file() and p.name != MANIFEST)
    return {str(p.relative_to(folder)): [stat.st_size, stat.st_mtime_ns] for p, stat in files}


def _manifest(folder: Path) -> dict[str, Any]:
    return json.loads((folder / MANIFEST).read_bytes())
