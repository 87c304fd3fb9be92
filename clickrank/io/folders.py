"""A folder that several processes change: on this machine, or in a bucket. See docs/bundle.md.

Readers see local files either way. With a bucket those are a copy, which `pull` brings up to date.
"""

import hashlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar
from uuid import uuid4

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from clickrank.io.bucket import Bucket, Lease, attempts
from clickrank.util.errors import ClickrankError
from clickrank.util.files import digest_of_file, stamp_of, write_text

T = TypeVar("T")
FORMAT_VERSION = 1
LOCK_SECONDS = 3_600
_LIST_SECONDS = 60
_DAY = 86_400
_THREADS = 8
_RECORDS, _FILES = "records", "files"


class Folder:
    """On this machine, where it is changed in place."""

    bucket: Bucket | None = None

    def __init__(self, path: Path):
        self.path = path

    @property
    def is_known(self) -> bool:
        """False until the first `pull`."""
        return True

    def pull(self, most_bytes: float = float("inf")) -> bool:
        """Returns False, and does nothing, if there is more to download."""
        return True

    def has(self, part: str) -> bool:
        """Whether all files of that subfolder are here."""
        return True

    def fetch(self, part: str) -> None:
        """Those files of a subfolder that `pull` leaves in the bucket."""

    def change(self, work: Callable[[Path], T]) -> T:
        """`work` replaces, adds and removes files in the folder that it gets. It may run again."""
        return work(self.path)

    def write(self, name: str, text: str) -> None:
        self.change(lambda folder: write_text(folder / name, text))

    def hold(self, purpose: str, timeout: float = LOCK_SECONDS) -> AbstractContextManager[object]:
        """Keeps others from the same purpose. Raises filelock's Timeout."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / f".{purpose}.lock", is_singleton=True).acquire(timeout)


class File(NamedTuple):
    key: str
    """Each upload has a new one, so a file that no record lists any more can be deleted at once."""
    size: int
    sha256: str


class Record(BaseModel):
    """All that a folder holds after one change."""

    format_version: int = FORMAT_VERSION
    number: int = 0
    id: str = ""
    files: dict[str, File] = {}

    @cached_property
    def parts(self) -> dict[str, dict[str, File]]:
        parts = defaultdict[str, dict[str, File]](dict)
        for name, file in self.files.items():
            parts[_part_of(name)][name] = file
        return dict(parts)


class BucketFolder(Folder):
    """A change is the next numbered record, which is created only if no other writer came first."""

    bucket: Bucket

    def __init__(
        self, path: Path, bucket: Bucket, is_lazy: Callable[[str], bool] = lambda _: False
    ):
        """Files that are lazy come only with `fetch`."""
        super().__init__(path)
        self.bucket = bucket
        self._is_lazy = is_lazy
        self._own = bucket.cache_in(path / ".copy")
        self._lock = FileLock(self._own / "lock", timeout=LOCK_SECONDS, is_singleton=True)
        self._parsed: tuple[object, Record] = None, Record()
        self._next_listing = 0.0

    @property
    def is_known(self) -> bool:
        return (self._own / "record.json").exists()

    def pull(self, most_bytes: float = float("inf")) -> bool:
        # Asking for the next record costs a twelfth of a listing.
        is_listed = self.is_known and time.monotonic() < self._next_listing
        if is_listed and not self.bucket.tag_of(_key(self._held.number + 1)):
            return True
        with self._locked():
            return self._pull(most_bytes)

    def has(self, part: str) -> bool:
        files = self._held.parts.get(part)
        return not files or self._mark(part, files).exists()

    def fetch(self, part: str) -> None:
        """Without the folder's lock, so that a change of rules does not wait for a large model."""
        for _ in attempts(self.bucket.url):
            if self.has(part):
                return
            with FileLock(self._own / f"{part}.lock", timeout=LOCK_SECONDS):
                with suppress(FileNotFoundError):  # a later change has removed a file
                    self._fetch(part)
                if self.has(part):
                    return
            self.pull()

    def change(self, work: Callable[[Path], T]) -> T:
        """`work` gets a draft, so nobody sees what the bucket has not taken."""
        uploaded: dict[tuple[str, str], File] = {}
        with self._locked():
            for _ in attempts(self.bucket.url):
                self._pull()
                base = self._held
                with self._scratch("draft") as draft:
                    here = {}
                    for name in (name for name in base.files if (self.path / name).exists()):
                        _placed(draft / name).hardlink_to(self.path / name)
                        here[name] = (draft / name).stat().st_ino
                    result = work(draft)
                    record = self._uploaded(base, draft, here, uploaded)
                    if record.files == base.files:
                        break
                    if self.bucket.create(_key(record.number), record.model_dump_json().encode()):
                        self._install(record, draft)
                        break
        with suppress(ClickrankError):  # the change stands, and a later one sweeps up
            unlisted = {*base.files.values(), *uploaded.values()} - set(record.files.values())
            self.bucket.delete(file.key for file in unlisted)
            if record.files != base.files:
                self._sweep(record)
        return result

    def hold(self, purpose: str, timeout: float = LOCK_SECONDS) -> AbstractContextManager[object]:
        return Lease(self.bucket, purpose).acquire(timeout)

    @property
    def _held(self) -> Record:
        """What the local files are a copy of."""
        path = self._own / "record.json"
        if (stamp := stamp_of(path)) != self._parsed[0]:
            record = Record.model_validate_json(path.read_bytes()) if stamp else Record()
            self._parsed = stamp, record
        return self._parsed[1]

    def _pull(self, most_bytes: float = float("inf")) -> bool:
        for attempt in attempts(self.bucket.url):
            record = self._newest()
            if sum(file.size for file in self._wanted(record).values()) > most_bytes:
                return False
            try:
                self._install(record)
                break
            except FileNotFoundError:
                if attempt and self._newest() == record:
                    raise self._damage(f"a file of {_key(record.number)} is missing") from None
        self._next_listing = time.monotonic() + _LIST_SECONDS
        return True

    def _newest(self) -> Record:
        if not (records := self.bucket.objects(_RECORDS)):
            if self._held.number:  # a service must not drop its rules for that
                raise ClickrankError(
                    f"{self.bucket.url} has been emptied. Restore it, or delete {self.path} to "
                    "start anew."
                )
            return Record()
        try:
            record = Record.model_validate_json(self.bucket.read(records[-1].key))
        except ValidationError:
            raise self._damage(f"{records[-1].key} cannot be read") from None
        if record.format_version > FORMAT_VERSION:
            raise ClickrankError(f"{self.bucket.url} is of a newer release. Upgrade clickrank.")
        names = [Path(name) for name in record.files]
        if any(name.is_absolute() or ".." in name.parts for name in names):
            raise self._damage(f"{records[-1].key} names a file outside its folder")
        return record

    def _wanted(self, record: Record) -> dict[str, File]:
        held = self._held.files
        eager = ((name, file) for name, file in record.files.items() if not self._is_lazy(name))
        return {n: file for n, file in eager if held.get(n) != file or not (self.path / n).exists()}

    def _install(self, record: Record, draft: Path | None = None) -> None:
        """The files come from the draft that the record was made of, or else from the bucket."""
        held, wanted = self._held, self._wanted(record)
        if self.is_known and record == held and not wanted:
            return
        outdated = [name for name, file in held.files.items() if record.files.get(name) != file]
        if draft:
            wanted = {n: file for n, file in record.files.items() if held.files.get(n) != file}
        with self._scratch("pull") as downloads:
            if not draft:
                self._download(wanted, downloads)
            # After a kill among the renames, the next pull must trust none of these files.
            unsure = dict.fromkeys([*outdated, *wanted], File("", 0, ""))
            self._save(held.model_copy(update={"files": held.files | unsure}))
            self._move(wanted, draft or downloads)
        self._remove([name for name in outdated if name not in wanted])
        for part in {_part_of(name) for name in wanted if self._is_lazy(name)}:
            self._mark(part, record.parts[part]).touch()
        self._save(record)
        for part in held.parts.keys() - record.parts.keys():
            for leftover in self._own.glob(f"{part}.*"):
                leftover.unlink(missing_ok=True)

    def _fetch(self, part: str) -> None:
        if self.has(part):
            return
        files = self._held.parts[part]
        lazy = {name: file for name, file in files.items() if self._is_lazy(name)}
        with self._scratch(part) as downloads:
            self._download(lazy, downloads)
            self._move(lazy, downloads)
        if self._held.parts.get(part) == files:
            self._mark(part, files).touch()
        else:
            self._remove(list(lazy))

    def _uploaded(
        self, base: Record, draft: Path, here: dict[str, int], uploaded: dict[tuple[str, str], File]
    ) -> Record:
        """`here` has the inodes that the draft began with, and `uploaded` earlier tries' files."""

        def stored(name: str) -> File:
            path = draft / name
            if path.stat().st_ino == here.get(name):
                return base.files[name]
            digest = digest_of_file(path)
            if name in base.files and base.files[name].sha256 == digest:
                return base.files[name]
            if (name, digest) not in uploaded:
                file = File(f"{_FILES}/{uuid4().hex}", path.stat().st_size, digest)
                self.bucket.write(file.key, path)
                uploaded[name, digest] = file
            return uploaded[name, digest]

        paths = (path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
        names = [path.as_posix() for path in paths if not any(p[0] == "." for p in path.parts)]
        with ThreadPoolExecutor(_THREADS) as threads:
            files = dict(zip(names, threads.map(stored, names), strict=True))
        # What was never fetched stays, unless its subfolder has gone or has been replaced.
        replaced = {_part_of(name) for name in here.keys() - files.keys()}
        replaced |= {_part_of(name) for name in files.keys() - here.keys()}
        absent = base.files.keys() - here.keys()
        files |= {name: base.files[name] for name in absent if _part_of(name) not in replaced}
        return Record(number=base.number + 1, id=uuid4().hex, files=files)

    def _sweep(self, newest: Record) -> None:
        """About once a day: old records, and the files of writers that were killed."""
        records = self.bucket.objects(_RECORDS)
        now = records[-1].time
        if records[0].time < now - 2 * _DAY:
            listed = {_key(newest.number), *(file.key for file in newest.files.values())}
            old = [own for own in self.bucket.objects(_FILES) + records if own.time < now - _DAY]
            self.bucket.delete(own.key for own in old if own.key not in listed)

    def _download(self, files: Mapping[str, File], folder: Path) -> None:
        def download(name: str) -> None:
            with _placed(folder / name).open("wb") as target:
                self.bucket.download(files[name].key, target)
                os.fsync(target.fileno())
            if digest_of_file(folder / name) != files[name].sha256:
                raise self._damage(f"{files[name].key}, which is {name}, has changed")

        with ThreadPoolExecutor(_THREADS) as threads:
            list(threads.map(download, files))

    def _move(self, files: Mapping[str, File], source: Path) -> None:
        """Those at the top come last, since they refer to the others."""
        for name in sorted(files, key=lambda name: ("/" not in name, name)):
            (source / name).replace(_placed(self.path / name))

    def _remove(self, names: list[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                os.removedirs((self.path / name).parent)

    def _save(self, record: Record) -> None:
        write_text(self._own / "record.json", record.model_dump_json())

    def _mark(self, part: str, files: Mapping[str, File]) -> Path:
        """It exists if exactly these files are here."""
        keys = " ".join(sorted(file.key for file in files.values()))
        return self._own / f"{part}.{hashlib.sha256(keys.encode()).hexdigest()[:12]}"

    def _locked(self) -> AbstractContextManager[object]:
        self._own.mkdir(parents=True, exist_ok=True)
        return self._lock

    @contextmanager
    def _scratch(self, name: str) -> Iterator[Path]:
        """The caller holds a lock for that name, so what is there was left by a kill."""
        for left in self._own.glob(f"scratch-{name}-*"):
            shutil.rmtree(left)
        with TemporaryDirectory(prefix=f"scratch-{name}-", dir=self._own) as folder:
            yield Path(folder)

    def _damage(self, what: str) -> ClickrankError:
        return ClickrankError(f"{self.bucket.url} is damaged: {what}. Restore it from a backup.")


def _key(number: int) -> str:
    return f"{_RECORDS}/{number:010}.json"


def _part_of(name: str) -> str:
    return name.partition("/")[0]


def _placed(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
