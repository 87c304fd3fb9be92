"""The service's log in a bucket. Readers get a folder in which its files appear on demand.

A process uploads its hour in pieces, which are later merged into one object. Both are gzip, so
the pieces end to end are the merged object. Readers see one file, of one name, that grows.
"""

import os
import re
import shutil
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from clickrank.config.formats import ERASURES, SUFFIX
from clickrank.io.bucket import CACHES, Bucket, Lease, attempts
from clickrank.io.remote import explained, locate
from clickrank.io.sources import GZIP
from clickrank.util.files import replacing, stamp_of, write_text

FORMAT_VERSION = 1
MARK = ".clickrank-log"
"""An object that says that services write here."""
UNUSED_SECONDS = 600
"""After so long, a service removes its copy of a file."""
_LOCK_SECONDS = 600
_HOUR = 3_600
_TRAINING = "training"
_OWN = ".clickrank-copy"
"""Ends the name of the folder beside it, which says what it is a copy of."""
_ADDRESS, _LISTING, _HELD = "address", "listing.json", "held"
_PIECE = re.compile(rf"(\d{{8}}T\d\d)-([0-9a-f]{{8}})-(\d{{10}})(m?){re.escape(SUFFIX + GZIP)}")


class Piece(NamedTuple):
    key: str
    size: int
    tag: str


class _Listing(BaseModel):
    files: dict[str, list[Piece]] = {}
    covered: list[str] = []
    """Pieces that a merged object holds, and that a kill has left."""


_PIECES = TypeAdapter(list[Piece])


def piece_key(hour: str, writer: str, moment: str, is_merged: bool = False) -> str:
    """A merged object holds all pieces up to its moment. It sorts after them, so a listing that
    misses a piece which has just been deleted finds it.
    """
    return f"{hour}-{writer}-{moment}{'m' if is_merged else ''}{SUFFIX}{GZIP}"


class BucketLog:
    def __init__(self, folder: Path, url: str):
        self.folder = folder
        self.bucket = Bucket(url)
        self._own = Path(f"{folder}{_OWN}")
        self._parsed: tuple[object, _Listing] = None, _Listing()
        self._erasures_tag: str | None = None
        self._is_prepared = False

    @staticmethod
    def folder_for(url: str, workdir: Path, name: str = "log") -> Path:
        bucket = Bucket(url)
        folder = bucket.cache_in(workdir) / name
        folder.mkdir(parents=True, exist_ok=True)
        if not (address := Path(f"{folder}{_OWN}", _ADDRESS)).exists():
            write_text(address, bucket.url)
        return folder

    @staticmethod
    def behind(place: str | Path) -> "BucketLog | None":
        """From the folder or a file in it. None for a log that is an ordinary folder."""
        for folder in (Path(place), *Path(place).parents):
            with suppress(OSError):
                return _opened(folder, Path(f"{folder}{_OWN}", _ADDRESS).read_text())
        return None

    def prepare(self) -> None:
        """Before a service writes here."""
        if not self._is_prepared:
            self.bucket.require_conditions(also_updates=True)
            self.bucket.write(MARK, b'{"format_version": %d}' % FORMAT_VERSION)
            self._is_prepared = True

    @property
    def files(self) -> dict[str, list[Piece]]:
        """As of the last `refresh`, by their names in the folder."""
        return self._listing.files

    def refresh(self) -> None:
        with self._locked():
            listing = self._listed()
            write_text(self._own / _LISTING, listing.model_dump_json())
            for name in self._copies():
                held = self._held(name)
                if held != listing.files.get(name, [])[: len(held)]:  # scrubbed, merged or expired
                    self._forget(name)
        self.refresh_erasures()

    def refresh_erasures(self) -> None:
        path = self.folder / ERASURES
        tag = self.bucket.tag_of(ERASURES)
        if tag and (tag != self._erasures_tag or not path.exists()):
            with self._locked():  # or a slower reader could put an older list in its place
                self.download(ERASURES)
            self._erasures_tag = tag

    def download(self, key: str) -> None:
        """An object that is no part of the traffic, if there is one."""
        with (
            suppress(FileNotFoundError),
            replacing(self.folder / key) as draft,
            draft.open("wb") as file,
        ):
            self.bucket.download(key, file)

    def stamp(self, path: str) -> tuple[int, int] | None:
        """A checksum of the file's objects, and their size. It is the same on every machine."""
        if not (pieces := self.files.get(self._name(path))):
            return None
        return zlib.crc32(_PIECES.dump_json(pieces)), sum(piece.size for piece in pieces)

    def fetch(self, path: str | Path) -> None:
        """Afterwards the file is as the bucket lists it, or gone."""
        name = self._name(path)
        for _ in attempts(self.bucket.url):
            try:
                with self._locked():
                    self._fetch(name)
                return
            except FileNotFoundError:  # its pieces have been merged since the listing
                self.refresh()

    def store(self, path: str | Path, change: Callable[[], None] = lambda: None) -> None:
        """As one object, once `change` has had the copy. The caller has `hold`."""
        name = self._name(path)
        with self._locked():
            self.fetch(path)
            keys = [piece.key for piece in self._held(name)]
            last = _PIECE.fullmatch(keys[-1])
            key = piece_key(last[1], last[2], last[3], is_merged=True) if last else keys[-1]
            try:
                change()
                self.bucket.write(key, self.folder / name)
            finally:
                self._forget(name)
        self.bucket.delete(old for old in keys if old != key)

    def hold(self, timeout: float) -> AbstractContextManager[object]:
        """For merging and scrubbing, since a merge could put back what a scrub has removed."""
        return Lease(self.bucket, "rewriting").acquire(timeout)

    def tidy(self, before: float, expiry: float) -> None:
        """Merges the hours that ended before a time, and deletes those before an earlier one."""
        with self.hold(0):
            self.refresh()
            self.remove_covered()
            for name, pieces in self.files.items():
                if not (match := _PIECE.fullmatch(pieces[-1].key)):
                    continue
                hour = datetime.strptime(match[1], "%Y%m%dT%H").replace(tzinfo=UTC)
                end = hour.timestamp() + _HOUR
                if end < expiry:
                    self.bucket.delete(piece.key for piece in pieces)
                elif end < before and len(pieces) > 1:
                    self.store(self.folder / name)

    def remove_covered(self) -> None:
        self.bucket.delete(self._listing.covered)

    def remove_copies(self, unused_seconds: float) -> None:
        with self._locked():
            for name in self._copies():
                if self._note(name).stat().st_mtime <= time.time() - unused_seconds:
                    self._forget(name)

    def _listed(self) -> _Listing:
        """An object that the user has put there is a file of its own."""
        files, covered = defaultdict[str, list[Piece]](list), list[str]()
        for key, size, tag, _ in self.bucket.objects():
            if key == ERASURES or re.search("(^|/)[._]", key):
                continue
            match = _PIECE.fullmatch(key)
            name = f"{match[1]}{'0' * 10}-{match[2]}{SUFFIX}{GZIP}" if match else key
            if match and match[4]:
                covered += [piece.key for piece in files.pop(name, ())]
            files[name].append(Piece(key, size, tag))
        return _Listing(files=files, covered=covered)

    @property
    def _listing(self) -> _Listing:
        path = self._own / _LISTING
        if (stamp := stamp_of(path)) != self._parsed[0]:
            listing = _Listing.model_validate_json(path.read_bytes()) if stamp else _Listing()
            self._parsed = stamp, listing
        return self._parsed[1]

    def _fetch(self, name: str) -> None:
        path, pieces, held = self.folder / name, self.files.get(name), self._held(name)
        if not pieces:
            return
        is_whole = path.exists() and path.stat().st_size == sum(piece.size for piece in held)
        if not is_whole or held != pieces[: len(held)]:
            held = []
        if held == pieces:
            os.utime(self._note(name))
            return
        with replacing(path) as draft:
            if held:
                shutil.copyfile(path, draft)
            with draft.open("ab") as file:
                for piece in pieces[len(held) :]:
                    self.bucket.download(piece.key, file)
        write_text(self._note(name), _PIECES.dump_json(pieces).decode())

    def _name(self, path: str | Path) -> str:
        name = Path(path).relative_to(self.folder).as_posix()
        return name + GZIP if name + GZIP in self.files else name

    def _note(self, name: str) -> Path:
        """It lists the pieces that the copy has, and its time is that of the last use."""
        return self._own / _HELD / f"{name}.pieces"

    def _held(self, name: str) -> list[Piece]:
        note = self._note(name)
        return _PIECES.validate_json(note.read_bytes()) if note.exists() else []

    def _copies(self) -> list[str]:
        notes = (self._own / _HELD).rglob("[!.]*.pieces")
        return [note.relative_to(self._own / _HELD).with_suffix("").as_posix() for note in notes]

    def _forget(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        self._note(name).unlink(missing_ok=True)

    def _locked(self) -> FileLock:
        return FileLock(self._own / "lock", timeout=_LOCK_SECONDS, is_singleton=True)


@lru_cache(maxsize=16)
def _opened(folder: Path, url: str) -> BucketLog:
    return BucketLog(folder, url)


def copy_for_training(location: str, workdir: Path) -> str:
    """If services log to that bucket, a folder with all of it as it stands. Otherwise the location.

    Their merging would else remove files while they are read.
    """
    if "://" not in location or location.startswith("http") or re.search(r"[*?\[]", location):
        return location
    filesystem, path = locate(location)
    with explained("list", location):
        filesystem.invalidate_cache()
        if not filesystem.isfile(f"{path.rstrip('/')}/{MARK}"):
            return location
    folder = BucketLog.folder_for(location, workdir, _TRAINING)
    log = BucketLog(folder, location)
    log.refresh()
    for name in log.files:
        log.fetch(folder / name)
    return str(folder)


def remove_training_copies(workdir: Path) -> None:
    for log in filter(None, map(BucketLog.behind, workdir.glob(f"{CACHES}/*/{_TRAINING}"))):
        log.remove_copies(unused_seconds=0)
