"""Objects in S3, GCS or Azure, and leases on them. See docs/kubernetes.md."""

import hashlib
import random
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, Self
from uuid import uuid4

import obstore.store
from filelock import Timeout
from obstore import exceptions

from clickrank.io.remote import UnreachableError
from clickrank.util.errors import ClickrankError

CACHES = "buckets"
"""The workdir's folder for copies of what buckets hold."""
LEASE_SECONDS = 120
_RENEW_SECONDS = 30
_CLIENT: Any = {
    "allow_http": True,  # only an endpoint that the user names can be one
    "connect_timeout": "5s",
    "read_timeout": "15s",
    "timeout": "1h",
}
_RETRIES: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
_SCHEMES = ("s3", "gs", "az", "abfs", "abfss", "file")
_REFUSED = re.compile(r"status code: 4(?!08|29)\d\d")
_OBJECTIONS = exceptions.AlreadyExistsError, exceptions.PreconditionError


class Object(NamedTuple):
    key: str
    size: int
    tag: str
    """It changes with the content."""
    time: float


class Bucket:
    """Calls raise UnreachableError, or a plain ClickrankError for a wrong address or credentials.

    A missing object raises FileNotFoundError.
    """

    def __init__(self, url: str, prefix: str = ""):
        if url.partition("://")[0] not in _SCHEMES:
            raise ClickrankError(f"{url} is no bucket. Those start with s3://, gs:// or az://.")
        self.url = f"{url.rstrip('/')}/{prefix}".rstrip("/")
        self._has_conditions = False

    def cache_in(self, workdir: Path) -> Path:
        return workdir / CACHES / hashlib.sha256(self.url.encode()).hexdigest()[:12]

    def objects(self, folder: str = "", after: str | None = None) -> list[Object]:
        """In the order of their keys."""
        with self._explained("list"):
            listed = self._store.list(folder or None, offset=after).collect()
        return sorted(
            Object(own["path"], own["size"], own["e_tag"] or "", own["last_modified"].timestamp())
            for own in listed
        )

    def folders(self, folder: str) -> list[str]:
        with self._explained("list"):
            prefixes = self._store.list_with_delimiter(folder)["common_prefixes"]
        return sorted(prefix.rpartition("/")[2] for prefix in prefixes)

    def read(self, key: str) -> bytes:
        with self._explained("read"):
            return bytes(self._store.get(key).bytes())

    def download(self, key: str, file: IO[bytes]) -> None:
        with self._explained("read"):
            file.writelines(self._store.get(key))

    def tag_of(self, key: str) -> str | None:
        """None if there is no such object."""
        with suppress(FileNotFoundError), self._explained("read"):
            return self._store.head(key)["e_tag"]
        return None

    def write(self, key: str, content: bytes | Path) -> None:
        with self._explained("write to"):
            self._store.put(key, content, max_concurrency=2)

    def create(self, key: str, content: bytes) -> bool:
        """False if another writer came first. The content must be unlike any other writer's."""
        self.require_conditions()
        try:
            is_written = self._write_if(key, content, "create")
        except UnreachableError:  # perhaps only the reply was lost
            is_written = self._write_if(key, content, "create")
        with suppress(FileNotFoundError):
            return is_written or self.read(key) == content
        return False

    def append(self, key: str, content: bytes) -> None:
        """For a small object, since all of it is written again."""
        for attempt in attempts(f"{self.url}/{key}"):
            before = b""
            condition: Any = "create"
            with suppress(FileNotFoundError), self._explained("read"):
                stored = self._store.get(key)
                condition = {k: stored.meta[k] for k in ("e_tag", "version") if stored.meta[k]}
                before = bytes(stored.bytes())
            if (attempt and content in before) or self._write_if(key, before + content, condition):
                return

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:  # one by one, since some stores fail a batch in which one is missing
            with suppress(FileNotFoundError), self._explained("delete from"):
                self._store.delete(key)

    def require_conditions(self, also_updates: bool = False) -> None:
        """Some stores accept a conditional write, and then make it whatever the condition."""
        if self._has_conditions and not also_updates:
            return
        key = f".probe/{uuid4().hex}"
        self.write(key, b"")
        conditions = ["create", {"e_tag": '"0"', "version": "1"}] if also_updates else ["create"]
        ignored = [self._write_if(key, b"", condition) for condition in conditions]
        self.delete([key])
        if any(ignored):
            raise ClickrankError(
                f"{self.url} ignores conditional writes (If-None-Match and If-Match), so two "
                "writers would undo each other's changes. Upgrade its server, or use another."
            )
        self._has_conditions = True

    def _write_if(self, key: str, content: bytes, condition: Any) -> bool:
        with self._explained("write to"):
            try:
                self._store.put(key, content, mode=condition)
            except _OBJECTIONS:
                return False
        return True

    @cached_property
    def _store(self) -> Any:
        if self.url.startswith("file://"):
            return obstore.store.LocalStore(self.url.removeprefix("file://"), mkdir=True)
        return obstore.store.from_url(self.url, client_options=_CLIENT, retry_config=_RETRIES)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            if isinstance(error, FileNotFoundError) and verb not in ("list", "write to"):
                raise
            reason = " ".join(str(error).partition("\n\nDebug source")[0].split())[:400]
            message = f"Cannot {verb} {self.url}: {reason.rstrip('.')}."
            if isinstance(error, exceptions.GenericError) and not _REFUSED.search(reason):
                raise UnreachableError(message) from None
            raise ClickrankError(f"{message} Check the address and the credentials.") from None


def attempts(place: str, most: int = 30) -> Iterator[int]:
    """For a write that another may get ahead of. The pauses are random, so that writers part."""
    for attempt in range(most):
        yield attempt
        time.sleep(random.uniform(0, min(0.02 * 2**attempt, 1)))
    raise UnreachableError(f"Too many others are changing {place}. Try again.")


class Presence:
    """An object that its process keeps writing. Once that is killed, the object grows stale."""

    def __init__(self, bucket: Bucket, folder: str, content: bytes = b""):
        self.key = f"{folder}/{uuid4().hex}"
        self._bucket = bucket
        self._content = content
        self._ended = threading.Event()
        self._renewal = threading.Thread(target=self._renew, daemon=True)

    def write(self) -> None:
        self._bucket.write(self.key, self._content)

    def __enter__(self) -> Self:
        self._renewal.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with suppress(ClickrankError):  # it lapses by itself
            self._bucket.delete([self.key])

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_SECONDS):
            with suppress(ClickrankError):
                self.write()


def present(bucket: Bucket, folder: str, own: str | None = None) -> list[str]:
    """The keys of the presences there. An `own` that was just written tells the bucket's time."""
    objects = bucket.objects(folder)
    now = next((each.time for each in objects if each.key == own), time.time())
    lapsed = [each.key for each in objects if each.time < now - LEASE_SECONDS]
    bucket.delete(lapsed)
    return [each.key for each in objects if each.key not in lapsed]


class Lease:
    """Used like a file lock. A process that stalls may lose it, so it guards work, not state."""

    def __init__(self, bucket: Bucket, purpose: str):
        self._bucket = bucket
        self._folder = f".leases/{purpose}"

    def acquire(self, timeout: float) -> Presence:
        """Hold the result with `with`. Raises filelock's Timeout."""
        self._bucket.require_conditions()
        deadline = time.monotonic() + timeout
        presence = Presence(self._bucket, self._folder)
        n_tries = 0
        # Two that come at once both step back, so even a caller who cannot wait gets a few tries.
        while (n_tries := n_tries + 1) <= 4 or time.monotonic() < deadline:
            presence.write()
            if present(self._bucket, self._folder, presence.key) == [presence.key]:
                return presence
            self._bucket.delete([presence.key])
            time.sleep(random.uniform(0, min(0.05 * 2 ** min(n_tries, 10), 10)))
        raise Timeout(f"{self._bucket.url}/{self._folder}")
