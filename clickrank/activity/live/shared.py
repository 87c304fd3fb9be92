"""Snapshots in a bucket, for a replica that starts with an empty disk."""

import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa
from filelock import FileLock, Timeout

from clickrank.activity.live.snapshots import (
    KEPT_VERSIONS,
    WRITE_SECONDS,
    SnapshotName,
    Snapshots,
    read_header,
)
from clickrank.io.bucket import Bucket, Lease
from clickrank.util.files import replacing

FOLDER = "_snapshots"
"""In the log's bucket. Training passes over names that start like this."""
SHARE_SECONDS = 300
_RETRY_SECONDS = 10
_BLOCK = 4 << 20
_ENDING = ".zst"


class _Shared(NamedTuple):
    name: SnapshotName
    journal: str
    last_erasure: int

    @classmethod
    def parsed(cls, key: str) -> "_Shared":
        journal, last_erasure, name = key.removesuffix(_ENDING).split("/")[-3:]
        return cls(SnapshotName.parsed(name), journal, int(last_erasure))

    @property
    def key(self) -> str:
        return f"{self.journal}/{self.last_erasure}/{self.name}{_ENDING}"

    def has_erased_alike(self, other: "_Shared") -> bool:
        return (self.journal, self.last_erasure) == (other.journal, other.last_erasure)


class SharedSnapshots:
    """Of one version. The bucket keeps one. Calls raise ClickrankError and OSError."""

    def __init__(self, log: Bucket, local: Snapshots, version: str):
        self._bucket = Bucket(log.url, f"{FOLDER}/{local.folder.stem}")
        self._local = local
        self._version = version
        self._seen: _Shared | None = None
        self._next_try = 0.0

    def fetch(self, layout: str) -> None:
        """The version's, or else another that it can take over, unless the disk has as good."""
        self._local.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._local.folder / ".lock", timeout=WRITE_SECONDS):
            for _ in range(3):
                usable = [own for own in self._listed() if own.name.layout == layout]
                here = [name.written for name in self._local.names() if name.layout == layout]
                recent = max(here, default=0) + 2 * SHARE_SECONDS * 1_000_000
                usable = [own for own in usable if own.name.written > recent]
                if not usable:
                    return
                best = max(usable, key=lambda own: (own.name.version == self._version, own.name))
                with suppress(FileNotFoundError):  # a newer one has just taken its place
                    self._download(best)
                    return

    def share(self, running: Collection[str]) -> bool:
        """Uploads the newest on the disk, if the bucket's is old or still has an erased user.

        Returns whether the bucket is now known to be up to date.
        """
        names = (name for name in self._local.names() if name.version == self._version)
        if not (name := next(names, None)) or time.monotonic() < self._next_try:
            return False
        self._next_try = time.monotonic() + _RETRY_SECONDS
        # Another replica is uploading, or another worker has replaced the file.
        with suppress(Timeout, FileNotFoundError):
            progress = read_header(self._local.path(name)).progress
            own = _Shared(name, progress.journal or "none", progress.last_erasure)
            if not self._seen or _supersedes(own, self._seen):
                with Lease(self._bucket, self._version).acquire(0):
                    self._share(own, running)
            self._next_try = 0
        return not self._next_try

    def _share(self, own: _Shared, running: Collection[str]) -> None:
        listed = self._listed()
        newest = next((other for other in listed if other.name.version == self._version), None)
        if not newest or _supersedes(own, newest):
            self._upload(own)
            newest = own
        self._seen = newest
        others = [other for other in listed if other.name.version != self._version]
        idle = [other for other in others if other.name.version not in running]
        spared = [other for other in idle if other.has_erased_alike(newest)][: KEPT_VERSIONS - 1]
        kept = [newest, *spared, *(other for other in others if other not in idle)]
        self._bucket.delete(other.key for other in listed if other not in kept)

    def _listed(self) -> list[_Shared]:
        """The newest first."""
        keys = (own.key for own in self._bucket.objects() if own.key.endswith(_ENDING))
        return sorted(map(_Shared.parsed, keys), reverse=True)

    def _upload(self, own: _Shared) -> None:
        with TemporaryDirectory() as scratch, self._local.path(own.name).open("rb") as snapshot:
            packed = Path(scratch, "snapshot")
            with pa.CompressedOutputStream(str(packed), "zstd") as target:
                shutil.copyfileobj(snapshot, target, _BLOCK)
            self._bucket.write(own.key, packed)

    def _download(self, wanted: _Shared) -> None:
        with TemporaryDirectory() as scratch:
            packed = Path(scratch, "snapshot")
            with packed.open("wb") as file:
                self._bucket.download(wanted.key, file)
            with (
                pa.CompressedInputStream(str(packed), "zstd") as source,
                replacing(self._local.path(wanted.name)) as draft,
                draft.open("wb") as target,
            ):
                shutil.copyfileobj(source, target, _BLOCK)


def _supersedes(own: _Shared, other: _Shared) -> bool:
    if own.has_erased_alike(other):
        return own.name.written > other.name.written + SHARE_SECONDS * 1_000_000
    if own.journal == other.journal:
        return own.last_erasure > other.last_erasure
    return own.name.written > other.name.written


def remove_shared_before(log: Bucket, time: float) -> int:
    """For `scrub`: those that were written before an erasure. Returns how many."""
    keys = [own.key for own in log.objects(FOLDER) if own.key.endswith(_ENDING)]
    stale = [key for key in keys if _Shared.parsed(key).name.written < time * 1_000_000]
    log.delete(stale)
    return len(stale)
