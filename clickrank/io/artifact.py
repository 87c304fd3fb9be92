"""A stage's result: a folder of Parquet parts, written atomically and checked before reuse.

Files that aren't parts start with an underscore, which makes pandas and Arrow pass over them.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pydantic import BaseModel, ConfigDict

Summary = dict[str, Any]
MANIFEST = "_manifest.json"


class Artifact(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: Path

    @property
    def summary(self) -> Summary:
        """What the stage counted and decided."""
        return self._manifest()["summary"]

    @property
    def members(self) -> list["Artifact"]:
        """The artifacts that this one only lists."""
        return [Artifact(path=self.path.with_name(n)) for n in self.summary.get("members", [])]

    @property
    def parts(self) -> range:
        return range(len(list(self.path.glob("part-*.parquet"))))

    def read(
        self, part: int, columns: Sequence[str] | None = None, dictionaries: Sequence[str] = ()
    ) -> pa.Table:
        """`dictionaries` are the text columns to leave dictionary-encoded, as they are stored."""
        with pq.ParquetFile(part_path(self.path, part), read_dictionary=dictionaries) as file:
            return file.read(columns, use_threads=False)

    def read_group(self, part: int, group: int, columns: Sequence[str] | None = None) -> pa.Table:
        with pq.ParquetFile(part_path(self.path, part)) as file:
            return file.read_row_group(group, columns, use_threads=False)

    def read_all(self, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables(self.read(part, columns) for part in self.parts)

    def is_intact(self) -> bool:
        try:
            return self._manifest()["files"] == _inventory(self.path) and all(
                member.is_intact() for member in self.members
            )
        except (OSError, ValueError, KeyError):
            return False

    def lock(self) -> FileLock:
        """The operating system lets go of it when its holder dies."""
        return FileLock(self.path.with_name(f".{self.path.name}.lock"))

    def write(self, stage: Callable[[Path], Summary]) -> "Artifact":
        """Let the stage fill a draft folder, then move that into place. Hold the lock for this."""
        draft = self.path.with_name(f".{self.path.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            manifest = {"summary": stage(draft), "files": _inventory(draft)}
            (draft / MANIFEST).write_text(json.dumps(manifest))
            shutil.rmtree(self.path, ignore_errors=True)
            draft.rename(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return self

    def _manifest(self) -> dict[str, Any]:
        return json.loads((self.path / MANIFEST).read_bytes())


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
        path, schema, compression="lz4", use_dictionary=text, write_statistics=False
    ) as writer:
        for table in row_groups:
            writer.write_table(table, row_group_size=max(len(table), 1))


def _inventory(folder: Path) -> dict[str, list[int]]:
    files = ((p, p.stat()) for p in folder.rglob("*") if p.is_file() and p.name != MANIFEST)
    return {str(p.relative_to(folder)): [stat.st_size, stat.st_mtime_ns] for p, stat in files}
