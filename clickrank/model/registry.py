"""A model's immutable versions, and the pointer to the current one. See docs/bundle.md."""

import json
import re
import shlex
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from clickrank.model.manifest import MANIFEST, checked_manifest
from clickrank.util.errors import ClickrankError
from clickrank.util.files import flush, write_text
from clickrank.util.names import suggestion
from clickrank.util.workdir import workdir_path

FORMAT_VERSION = 1
EXPERIMENT_VERSION = 2
LINEAGE, POINTER, EXPERIMENT = "lineage.json", "current.json", "experiment.json"
DEMO = "demo"
"""The workdir's folder for the simulated shop."""


class DamagedError(ClickrankError):
    """Unlike a file of a newer format, a damaged one may be replaced."""


@dataclass(frozen=True)
class Version:
    path: Path
    """A bundle, with its lineage and report."""

    @property
    def number(self) -> int:
        return int(self.path.name[1:])

    @cached_property
    def lineage(self) -> dict[str, Any]:
        return read_record(self.path / LINEAGE)

    def is_intact(self) -> bool:
        try:
            return bool(checked_manifest(self.path) and self.lineage)
        except ClickrankError:
            return False

    def __str__(self) -> str:
        return f"{self.path.parent.name}@{self.path.name}"


class Pointer(BaseModel):
    format_version: int = FORMAT_VERSION
    history: list[int] = []
    """The versions that were made current, in order. The last one is."""
    highest_promoted: int = 0


class Registry:
    def __init__(self, workdir: Path, name: str):
        self.name, self.workdir, self.folder = name, workdir, workdir / "models" / name

    @classmethod
    def all_in(cls, workdir: Path) -> list["Registry"]:
        return [cls(workdir, p.name) for p in sorted(workdir.glob("models/*")) if p.is_dir()]

    @classmethod
    def named(cls, workdir: Path, name: str) -> "Registry":
        if name not in (known := [registry.name for registry in cls.all_in(workdir)]):
            hint = suggestion(name, known) if known else "Train one, or name another workdir."
            raise ClickrankError(f"{name} is neither a bundle nor a model in {workdir}. {hint}")
        return cls(workdir, name)

    def lock(self, purpose: str = "change") -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / f".{purpose}.lock", is_singleton=True)

    def versions(self) -> list[Version]:
        found = (Version(p) for p in self.folder.glob("v*") if re.fullmatch(r"v\d+", p.name))
        return sorted(found, key=lambda version: version.number)

    def version(self, label: str) -> Version:
        known = {version.path.name: version for version in self.versions()}
        if (name := f"v{label.removeprefix('v')}") not in known:
            raise ClickrankError(f"{self.name} has no version {label}. It has: {', '.join(known)}.")
        return known[name]

    def pointer(self) -> Pointer:
        path = self.folder / POINTER
        try:
            return Pointer(**read_record(path)) if path.exists() else Pointer()
        except (DamagedError, ValidationError):
            raise DamagedError(
                f"{path} is damaged, so the current version and those before it are unknown. "
                f"Choose one with `clickrank models promote {shlex.quote(self.name)} VERSION`."
            ) from None

    def is_demo(self, files: Iterable[str]) -> bool:
        return all(Path(file).is_relative_to(self.workdir / DEMO) for file in files)

    def is_demo_version(self, version: Version) -> bool:
        """Early releases stored the files' full paths instead."""
        try:
            lineage = version.lineage
        except ClickrankError:
            return False
        return lineage["demo"] if "demo" in lineage else self.is_demo(lineage["data"])

    def current(self) -> Version | None:
        history = self.pointer().history
        return Version(self.folder / f"v{history[-1]}") if history else None

    def add(self, fill: Callable[[Path, Version], dict[str, Any]]) -> Version:
        """`fill` makes the folder that is to become the version, and returns the lineage."""
        draft = self.folder / ".draft"
        with self.lock():
            shutil.rmtree(draft, ignore_errors=True)
            numbers = [self.pointer().highest_promoted, *(v.number for v in self.versions())]
            version = Version(self.folder / f"v{max(numbers) + 1}")
            try:
                lineage = {"format_version": FORMAT_VERSION} | fill(draft, version)
                (draft / LINEAGE).write_text(json.dumps(lineage, indent=1))
                flush(draft)
                draft.rename(version.path)
                return version
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def promote(self, version: Version) -> None:
        """Also mends a damaged pointer, whose history is lost."""
        with self.lock():
            try:
                pointer = self.pointer()
            except DamagedError:
                pointer = Pointer(highest_promoted=self.versions()[-1].number)
            earlier = [number for number in pointer.history if number != version.number]
            self._point([*earlier, version.number], pointer.highest_promoted)

    def roll_back(self) -> None:
        with self.lock():
            pointer, kept = self.pointer(), {v.number for v in self.versions() if v.is_intact()}
            if not (earlier := [n for n in pointer.history[:-1] if n in kept]):
                raise ClickrankError(f"{self.name} has no earlier promoted version to go back to.")
            self._point(earlier, pointer.highest_promoted)

    def prune(self, keep: int) -> list[Version]:
        """Spares the newest `keep`, the current one, a rollback's, and an experiment's arms."""
        with self.lock():
            spared, trash = self.pointer().history[-2:], self.folder / ".draft"
            old = [version for version in self.versions()[:-keep] if version.number not in spared]
            if (running := self.folder / EXPERIMENT).exists():
                try:
                    record = read_record(running, EXPERIMENT_VERSION)
                    arms = [arm.partition(":")[0] for arm in record["arms"]]
                except (DamagedError, KeyError):
                    return []  # any version might be an arm
                old = [version for version in old if version.path.name not in arms]
            for version in old:
                shutil.rmtree(trash, ignore_errors=True)
                shutil.rmtree(version.path.rename(trash))
        return old

    def _point(self, history: list[int], highest: int) -> None:
        checked_manifest(self.folder / f"v{history[-1]}")
        pointer = Pointer(history=history, highest_promoted=max(highest, *history))
        write_text(self.folder / POINTER, pointer.model_dump_json())


def name_and_label(model: str | Path) -> tuple[str, str] | None:
    """Of `name` or `name@v3`. None for a bundle's folder."""
    path = Path(model).expanduser()
    name, _, label = str(model).partition("@")
    return None if (path / MANIFEST).exists() or path.name != str(model) else (name, label)


def find_bundle(model: str | Path, workdir: str | Path | None = None) -> Path:
    """From a bundle's folder, a model's `name` for its current version, or `name@v3`."""
    if not (named := name_and_label(model)):
        return Path(model).expanduser().absolute()
    name, label = named
    registry = Registry.named(workdir_path(workdir), name)
    if version := registry.version(label) if label else registry.current():
        return version.path
    raise ClickrankError(f"No version of {name} has passed the gate. See `clickrank models`.")


def read_record(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        is_newer = record["format_version"] > newest
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise DamagedError(f"{path} is missing or damaged.") from None
    if is_newer:
        raise ClickrankError(f"{path} was written by a newer release. Upgrade clickrank.")
    return record
