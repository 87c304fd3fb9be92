"""A model's versions, their lineage, and which is current. See docs/bundle.md."""

import copy
import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import ValidationError

from clickrank.config.database_url import database_name
from clickrank.config.sections import Gate, with_free_names
from clickrank.io.bucket import CACHES, Bucket
from clickrank.io.folders import LOCK_SECONDS, BucketFolder, Folder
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
REPORT = "report.html"
LOCATION = "CLICKRANK_REGISTRY"
PULL_SECONDS = 2.0
"""How often a program that follows a model asks its bucket."""
T = TypeVar("T")
P = ParamSpec("P")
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
    folder: Path
    """With a bucket, it has only the lineage and the report until `path` is asked for."""
    storage: Folder = field(default=Folder(Path()), compare=False)

    @property
    def path(self) -> Path:
        """A bundle, with its lineage and report."""
        self.storage.fetch(self.label)
        return self.folder

    @property
    def label(self) -> str:
        return self.folder.name

    @property
    def number(self) -> int:
        return int(self.label[1:])

    @cached_property
    def lineage(self) -> dict[str, Any]:
        path = self.folder / LINEAGE
        try:
            return upgraded(read_record(path), self.folder.parent.parent.parent / DEMO)
        except (KeyError, TypeError):
            raise DamagedError(f"{path} is missing or damaged.") from None

    @property
    def gate(self) -> Gate:
        """Its run's settings."""
        return Gate(**self.lineage["config"]["gate"])

    @property
    def refusals(self) -> list[str]:
        """Why the gate refused it. A gate that was off refused nothing."""
        return self.lineage["gate"]["refusals"] if self.gate.enabled else []

    def is_intact(self) -> bool:
        """What is still in the bucket is checked when it is fetched."""
        try:
            if self.storage.has(self.label):
                checked_manifest(self.folder)
            return bool(self.lineage)
        except ClickrankError:
            return False

    def __str__(self) -> str:
        return f"{self.folder.parent.name}@{self.label}"


def changing(
    work: Callable[Concatenate["Registry", P], T],
) -> Callable[Concatenate["Registry", P], T]:
    """Makes a function one `Registry.change`."""

    @wraps(work)
    def change(registry: "Registry", *args: P.args, **kwargs: P.kwargs) -> T:
        return registry.change(lambda draft: work(draft, *args, **kwargs))

    return change


class Registry:
    """Reading it never waits for a bucket, apart from `Version.path`. See `pull`."""

    def __init__(self, workdir: Path, name: str, location: str | None = None):
        """`location` is a bucket, or "" for the workdir. By default it is $CLICKRANK_REGISTRY."""
        self.name = name
        self.workdir = workdir
        self.location = _location() if location is None else location
        self.storage = _storage(workdir, self.location, f"models/{name}")
        self.folder = self.storage.path
        """In a `change`, that of the draft."""
        self.rollup = _storage(workdir, self.location, f"monitor/{name}", "rollup")
        self.findings = _storage(workdir, self.location, f"monitor/{name}", "findings")

    @staticmethod
    def names_in(workdir: Path) -> list[str]:
        if location := _location():
            return Bucket(location).folders("models")
        return [path.name for path in sorted(workdir.glob("models/*")) if path.is_dir()]

    @staticmethod
    def place(workdir: Path) -> str:
        return _location() or str(workdir)

    @classmethod
    def all_in(cls, workdir: Path) -> list["Registry"]:
        return [cls(workdir, name).pull() for name in cls.names_in(workdir)]

    @classmethod
    def named(cls, workdir: Path, name: str) -> "Registry":
        if name not in (known := cls.names_in(workdir)):
            other = "registry" if _location() else "workdir"
            hint = suggestion(name, known) if known else f"Train one, or name another {other}."
            place = cls.place(workdir)
            raise ClickrankError(f"{name} is neither a bundle nor a model in {place}. {hint}")
        return cls(workdir, name).pull()

    @classmethod
    def holding(cls, bundle: Path) -> "Registry | None":
        """None for a bundle that has been moved out of its registry."""
        folder = bundle.absolute().parent
        if folder.parent.name != "models":
            return None
        root = folder.parents[1]
        if (
            root.parent.name == CACHES
            and (own := cls(root.parents[1], folder.name)).folder == folder
        ):
            return own
        return cls(root, folder.name, location="")

    def __reduce__(self) -> tuple[type, tuple[Path, str, str]]:
        """A copy in another process connects for itself."""
        return type(self), (self.workdir, self.name, self.location)

    def pull(self) -> "Registry":
        """Catches up with the bucket, if it is in one."""
        self.storage.pull()
        return self

    def change(
        self, work: Callable[["Registry"], T], purpose: str = "change", wait: float = LOCK_SECONDS
    ) -> T:
        """`work` gets the registry as it stands, and is run again if another machine came first.

        Raises filelock's Timeout.
        """

        def on(folder: Path) -> T:
            draft = Registry(self.workdir, self.name, self.location)
            draft.folder = folder
            with Folder(folder).hold(purpose, wait):
                return work(draft)

        is_draft = self.folder != self.storage.path
        return on(self.folder) if is_draft else self.storage.change(on)

    def versions(self) -> list[Version]:
        labels = (path.name for path in self.storage.path.glob("v*"))
        numbers = [int(label[1:]) for label in labels if re.fullmatch(r"v[1-9]\d*", label)]
        return list(map(self.numbered, sorted(numbers)))

    def version(self, label: str) -> Version:
        known = {version.label: version for version in self.versions()}
        if (name := f"v{label.removeprefix('v')}") not in known:
            raise ClickrankError(f"{self.name} has no version {label}. It has: {', '.join(known)}.")
        return known[name]

    def numbered(self, number: int) -> Version:
        """It may have been pruned."""
        return Version(self.storage.path / f"v{number}", self.storage)

    def bundle(self, label: str = "") -> Path:
        """Without a label, the current version's."""
        if version := self.version(label) if label else self.current():
            return version.path
        raise ClickrankError(
            f"No version of {self.name} has passed the gate. See `clickrank models`."
        )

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

    @changing
    def add(self, fill: Callable[[Path, Version], dict[str, Any]]) -> Version:
        """`fill` makes the folder that is to become the version, and returns the lineage."""
        draft = self.folder / ".draft"
        self.remove_drafts()
        numbers = [self.pointer().highest_promoted, *(v.number for v in self.versions())]
        version = self.numbered(max(numbers) + 1)
        try:
            lineage = {"format_version": FORMAT_VERSION} | fill(draft, version)
            (draft / LINEAGE).write_text(json.dumps(lineage, indent=1))
            flush(draft)
            draft.rename(self.folder / version.label)
            return version
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @changing
    def amend(self, version: Version, change: Callable[[Path], bool]) -> bool:
        """`change` gets a copy. If it says that it changed that, the copy becomes the version."""
        draft = self.folder / ".draft"
        self.remove_drafts()
        try:
            shutil.copytree(version.path, draft)
            if has_changed := change(draft):
                flush(draft)
                exchange(draft, self.folder / version.label)
            return has_changed
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @changing
    def remove_drafts(self) -> None:
        """Those that a kill has left."""
        shutil.rmtree(self.folder / ".draft", ignore_errors=True)
        mend_exchanges(self.folder)

    def point(self, pointer: Pointer) -> None:
        """For `gate.promotions`, within a change."""
        pointer.format_version = POINTER_VERSION
        write_text(self.folder / POINTER, pointer.model_dump_json(exclude_none=True))

    @changing
    def prune(self, keep: int) -> list[Version]:
        """Spares the newest `keep`, those that the pointer needs, and an experiment's arms."""
        spared, trash = self.pointer().needed, self.folder / ".draft"
        old = [version for version in self.versions()[:-keep] if version.number not in spared]
        if (running := self.folder / EXPERIMENT).exists():
            try:
                record = read_record(running, EXPERIMENT_VERSION)
                arms = [arm.partition(":")[0] for arm in record["arms"]]
            except (DamagedError, KeyError):
                return []  # any version might be an arm
            old = [version for version in old if version.label not in arms]
        for version in old:
            shutil.rmtree(trash, ignore_errors=True)
            shutil.rmtree((self.folder / version.label).rename(trash))
        return old

    def upload(self) -> None:
        """What the workdir has of this model, into a bucket that has nothing of it."""
        own = Registry(self.workdir, self.name, location="")
        if not self.location or not own.folder.is_dir():
            raise ClickrankError(
                f"This needs --registry, and a model {self.name} in {self.workdir}."
            )

        def fill(draft: Registry) -> None:
            if draft.versions() or (draft.folder / "rules").exists():
                raise ClickrankError(f"{self.location} already has {self.name}.")
            left_out = shutil.ignore_patterns(".*", "services", "logs.json")
            shutil.copytree(own.folder, draft.folder, ignore=left_out, dirs_exist_ok=True)

        with own.storage.hold("change"):
            self.change(fill)


def _location() -> str:
    """A folder is taken as a bucket too, and then needs no locks."""
    given = os.environ.get(LOCATION, "").strip()
    return given if not given or "://" in given else f"file://{Path(given).expanduser().resolve()}"


@lru_cache(maxsize=64)
def _storage(workdir: Path, location: str, folder: str, part: str = "") -> Folder:
    """One for each place, since it keeps its connections and knows when it last listed."""
    if not location:
        return Folder(workdir / folder)
    path = Bucket(location).cache_in(workdir) / folder
    return BucketFolder(path, Bucket(location, f"{folder}/{part}"), _is_of_bundle)


def _is_of_bundle(name: str) -> bool:
    match = re.fullmatch(r"v\d+/(.+)", name)
    return bool(match and match[1] not in (LINEAGE, REPORT))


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
    return Registry.named(workdir_path(workdir), name).bundle(label)


def read_record(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        is_newer = record["format_version"] > newest
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise DamagedError(f"{path} is missing or damaged.") from None
    if is_newer:
        raise ClickrankError(f"{path} was written by a newer release. Upgrade clickrank.")
    return record
