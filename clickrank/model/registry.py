"""A model's versions, their lineage, and which is current. See docs/bundle.md."""

import copy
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
from pydantic import ValidationError

from clickrank.config.database_url import database_name
from clickrank.config.sections import Gate, with_free_names
from clickrank.model.manifest import MANIFEST, checked_manifest
from clickrank.model.pointer import FORMAT_VERSION as POINTER_VERSION
from clickrank.model.pointer import Pointer
from clickrank.util.errors import ClickrankError
from clickrank.util.files import exchange, flush, mend_exchanges, workdir_path, write_text
from clickrank.util.names import suggestion

_FOLDER = re.compile(r"[^*?\[]*[/\\](?=.)")
"""What comes before the named file, the named folder, or the first pattern."""
FORMAT_VERSION = 1
EXPERIMENT_VERSION = 3
LINEAGE, POINTER, EXPERIMENT = "lineage.json", "current.json", "experiment.json"
DEMO = "demo"
"""The workdir's folder for the simulated shop."""


def upgraded(lineage: dict[str, Any], demo: Path) -> dict[str, Any]:
    """What any release wrote, as this one writes it. `demo` is the simulated shop's folder."""
    if "demo" not in lineage:  # the first release stored the files' full paths instead
        is_demo = all(Path(file).is_relative_to(demo) for file in lineage["data"])
        lineage = without_locations(lineage) | {"demo": is_demo}
    if evaluate := lineage["config"].get("evaluate"):
        evaluate["baselines"] = with_free_names(evaluate.get("baselines", {}))
    return {"required_columns": None} | lineage


def without_locations(lineage: dict[str, Any]) -> dict[str, Any]:
    """Files are named from the config's entry on: `logs/a.csv` for the entry `/srv/shop/logs`."""
    lineage = copy.deepcopy(lineage)
    data, features = lineage["config"]["data"], lineage["config"]["features"]
    lists = [data["interactions"], data["items"], data["users"], *data["by_event"].values()]
    if activity := lineage["config"].get("activity"):
        lists.append(activity["events"])
    with_topics = [data]
    if judgments := lineage["config"].get("judgments"):
        lists.append(judgments["files"])
        with_topics.append(judgments)
    entries = [
        *(e for paths in lists for e in paths if isinstance(e, str)),
        *(f.get("path") for f in features),
    ]
    matches = (_FOLDER.match(entry) for entry in entries if entry)
    folders = sorted((match[0] for match in matches if match), key=len, reverse=True)

    def short(location: str) -> str:
        if location.startswith(("http://", "https://")):
            location = location.partition("?")[0]
        if "://" not in location and not Path(location).is_absolute():
            return location
        if folder := next(filter(location.startswith, folders), None):
            return location.removeprefix(folder)
        return re.split(r"[/\\]", location)[-1]

    for paths in lists:
        paths[:] = (short(e) if isinstance(e, str) else _without_host(e) for e in paths)
    for section in with_topics:
        if section.get("topics"):
            section["topics"] = short(section["topics"])
    for feature in features:
        if feature.get("path"):
            feature["path"] = short(feature["path"])
    lineage["gate"]["files_at_fault"] = list(map(short, lineage["gate"]["files_at_fault"]))
    digests: dict[str, str] = {}
    for location, digest in lineage["data"].items():
        name, number = short(location), 1
        while name in digests:
            name = f"{short(location)} ({(number := number + 1)})"
        digests[name] = digest
    return lineage | {"data": digests}


def _without_host(database: dict[str, Any]) -> dict[str, Any]:
    scheme, separator, _ = database["url"].partition("://")
    url = f"{scheme}:///{database_name(database['url'])}" if separator else scheme
    return database | {"url": url}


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
        try:
            return upgraded(read_record(self.path / LINEAGE), self.path.parent.parent.parent / DEMO)
        except (KeyError, TypeError):
            raise DamagedError(f"{self.path / LINEAGE} is missing or damaged.") from None

    @property
    def gate(self) -> Gate:
        """Its run's settings."""
        return Gate(**self.lineage["config"]["gate"])

    @property
    def refusals(self) -> list[str]:
        """Why the gate refused it. A gate that was off refused nothing."""
        return self.lineage["gate"]["refusals"] if self.gate.enabled else []

    def is_intact(self) -> bool:
        try:
            return bool(checked_manifest(self.path) and self.lineage)
        except ClickrankError:
            return False

    def __str__(self) -> str:
        return f"{self.path.parent.name}@{self.path.name}"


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
        versions = (Version(p) for p in self.folder.glob("v*") if re.fullmatch(r"v\d+", p.name))
        return sorted(versions, key=lambda version: version.number)

    def version(self, label: str) -> Version:
        known = {version.path.name: version for version in self.versions()}
        if (name := f"v{label.removeprefix('v')}") not in known:
            raise ClickrankError(f"{self.name} has no version {label}. It has: {', '.join(known)}.")
        return known[name]

    def numbered(self, number: int) -> Version:
        """It may have been pruned."""
        return Version(self.folder / f"v{number}")

    def pointer(self) -> Pointer:
        path = self.folder / POINTER
        try:
            return Pointer(**read_record(path, POINTER_VERSION)) if path.exists() else Pointer()
        except (DamagedError, ValidationError):
            raise DamagedError(
                f"{path} is damaged, so the current version and those before it are unknown. "
                f"Choose one with `clickrank models promote {shlex.quote(self.name)} VERSION`."
            ) from None

    def is_demo(self, files: Iterable[str]) -> bool:
        return all(Path(file).is_relative_to(self.workdir / DEMO) for file in files)

    def is_demo_version(self, version: Version) -> bool:
        try:
            return version.lineage["demo"]
        except ClickrankError:
            return False

    def current(self) -> Version | None:
        number = self.pointer().current
        return self.numbered(number) if number else None

    def add(self, fill: Callable[[Path, Version], dict[str, Any]]) -> Version:
        """`fill` makes the folder that is to become the version, and returns the lineage."""
        draft = self.folder / ".draft"
        with self.lock():
            self.remove_drafts()
            numbers = [self.pointer().highest_promoted, *(v.number for v in self.versions())]
            version = self.numbered(max(numbers) + 1)
            try:
                lineage = {"format_version": FORMAT_VERSION} | fill(draft, version)
                (draft / LINEAGE).write_text(json.dumps(lineage, indent=1))
                flush(draft)
                draft.rename(version.path)
                return version
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def amend(self, version: Version, change: Callable[[Path], bool]) -> bool:
        """`change` gets a copy. If it says that it changed that, the copy becomes the version."""
        draft = self.folder / ".draft"
        with self.lock():
            self.remove_drafts()
            try:
                shutil.copytree(version.path, draft)
                if has_changed := change(draft):
                    flush(draft)
                    exchange(draft, version.path)
                return has_changed
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def remove_drafts(self) -> None:
        """Those that a kill has left."""
        with self.lock():
            shutil.rmtree(self.folder / ".draft", ignore_errors=True)
            mend_exchanges(self.folder)

    def point(self, pointer: Pointer) -> None:
        """For `gate.promotions`, which holds the lock."""
        pointer.format_version = POINTER_VERSION
        write_text(self.folder / POINTER, pointer.model_dump_json(exclude_none=True))

    def prune(self, keep: int) -> list[Version]:
        """Spares the newest `keep`, those that the pointer needs, and an experiment's arms."""
        with self.lock():
            spared, trash = self.pointer().needed, self.folder / ".draft"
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
