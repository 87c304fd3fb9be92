"""Finding and opening input files, on disk or behind a URL."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel, ConfigDict, Field

from clickrank.config.database_url import is_database_url, without_passwords
from clickrank.config.formats import ERASURES, SUFFIX, is_traffic
from clickrank.io.remote import explained, locate
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing

__all__ = ["Source", "find_sources", "locate"]

DATA_SUFFIX = re.compile(r"\.(csv|tsv|txt|log|parquet|pq|jsonl?|ndjson|svm|letor|data?|qrels)|")
_AN_ID = re.compile(r"\.(?=.*\d)[\w-]{6,}")
HIDDEN = "hidden or temporary"
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".zstd": partial(pa.CompressedInputStream, compression="zstd"),
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
}
# Compression, and the number or date of a rotated log.
_AFTER_THE_FORMAT = re.compile(
    "(?:" + "|".join([*map(re.escape, _DECOMPRESSORS), r"\.(?:zip|snappy|[-\d_]+)"]) + ")+$"
)
_DOCUMENT = re.compile(r"(readme|licen[cs]e|changelog|notice|manifest)(\.txt)?", re.IGNORECASE)
_CORRUPT_FILE_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)
GZIP = ".gz"
DRAFT = ".gz.draft"
"""Ends the name of a hidden file while the service compresses into it."""
_KEPT_BESIDE_LOG = re.compile(rf"(^|/)\.[^/]*{re.escape(SUFFIX)}({re.escape(DRAFT)})?$")


class Source(BaseModel):
    model_config = ConfigDict(frozen=True)

    url: str
    member: str | None = None
    """Which file, if the URL is that of a zip archive."""
    partition: dict[str, str | None] = {}
    """Columns held in folder names, as in `logs/country=NA/part-0.parquet`."""
    length: int | None = Field(default=None, exclude=True)
    """Of a file that may still grow, the bytes that are to be read.

    It is no part of a cache key: the content's digest covers it, and a compressed file has none.
    """
    label: str | None = None
    """What to call a file of rows that were fetched from a database."""

    @property
    def location(self) -> str:
        return f"{self.url}/{self.member}" if self.member else self.url

    @property
    def name(self) -> str:
        return self.label or self.location

    @property
    def origin(self) -> str:
        """What the lineage lists: the file, the whole archive, or the query."""
        return self.label or self.url

    @property
    def suffix(self) -> str:
        """The format's suffix: `.csv` for `log.csv.gz` and `log.csv.1`."""
        return PurePosixPath(_AFTER_THE_FORMAT.sub("", self.location.lower())).suffix

    @contextmanager
    def open(self, encoding: str | None = None) -> Iterator[IO[Any]]:
        """As bytes, or as text if there is an encoding. A corrupt file's error names it."""
        filesystem, path = locate(self.url)
        with explained("read", self.name), self._decoding(), ExitStack() as stack:
            file = stack.enter_context(open_stored(filesystem, path))
            if self.member:
                file = stack.enter_context(zipfile.ZipFile(file).open(self.member))
            if decompressor := _DECOMPRESSORS.get(PurePosixPath(self.location.lower()).suffix):
                file = stack.enter_context(decompressor(file))
            elif self.suffix == ".json" and _is_gzip(file):  # BigQuery does not add the ending
                file = stack.enter_context(_DECOMPRESSORS[GZIP](file))
            yield stack.enter_context(io.TextIOWrapper(file, codec(encoding))) if encoding else file

    def members(self) -> list["Source"]:
        filesystem, path = locate(self.url)
        with self._decoding(), filesystem.open(path, "rb") as file:
            entries = [entry for entry in zipfile.ZipFile(file).infolist() if not entry.is_dir()]
        if any(entry.flag_bits & 1 for entry in entries):
            raise ClickrankError(f"{self.url} needs a password. Unpack it first.")
        return [
            Source(url=self.url, member=name, partition=self.partition | _partition(name))
            for name in (entry.filename for entry in entries)
        ]

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise ClickrankError(
                f"{self.name} is not text in the expected encoding. Save it as UTF-8, "
                'or set data.encoding, for example to "cp1252" or "utf-16".'
            ) from None
        except (*_CORRUPT_FILE_ERRORS, OSError) as error:
            # Decompressors and Arrow raise a plain OSError without a number.
            of_content = type(error) in (OSError, gzip.BadGzipFile, io.UnsupportedOperation)
            if isinstance(error, OSError) and (error.errno or not of_content):
                raise
            reason = str(error).partition("\n")[0][:200].rstrip(".")
            raise ClickrankError(f"Cannot read {self.name}: {reason}. Export it again.") from None


def _is_gzip(file: IO[bytes]) -> bool:
    if not file.seekable():
        return False
    start = file.read(2)
    file.seek(0)
    return start == b"\x1f\x8b"


def codec(encoding: str) -> str:
    """Python's name for it. UTF-8 may start with a byte-order mark."""
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def find_sources(
    patterns: Sequence[str], key: str, left_out: dict[str, str] | None = None
) -> list[Source]:
    """The files that match the paths, folders and globs, sorted and without duplicates.

    `left_out` receives the name of each file that is passed over, with the reason.
    """
    sources: dict[str, Source] = {}
    left_out = {} if left_out is None else left_out
    for pattern in patterns:
        if is_database_url(pattern):  # not quoted, since it may hold a password
            raise ClickrankError(f"{key} takes files. Only a config, or `init`, takes a database.")
        with explained("list", pattern):
            matches = list(_unpacked(_expand(pattern)))
        sources |= {source.name: source for source, reason in matches if not reason}
        left_out |= {source.name: reason for source, reason in matches if reason}
        if all(reason for _, reason in matches):
            passed = listing(f"{Path(source.name).name} ({reason})" for source, reason in matches)
            passed = f" Left out: {passed}." if matches else ""
            shown = without_passwords(pattern)
            raise ClickrankError(f"No file matches {shown}. Check {key}.{passed}")
    for name in sources:
        left_out.pop(name, None)
    left_out |= dict.fromkeys(links := _second_names(sources), "a link to a file that is read")
    return [sources[name] for name in sorted(sources.keys() - links)]


def _second_names(names: Iterable[str]) -> list[str]:
    """Those that lead to the same local file as another, which is no link if there is one such."""
    paths = {n: Path(stored_name(LocalFileSystem(), n)) for n in names if "://" not in n}
    originals: dict[str, str] = {}
    for name in sorted(paths, key=lambda name: (paths[name].is_symlink(), name)):
        originals.setdefault(plain_name(os.path.realpath(paths[name])), name)
    return sorted(paths.keys() - originals.values())


def _expand(pattern: str) -> Iterator[tuple[Source, str | None]]:
    """Each file, and why it is left out, if it is."""
    filesystem, path = locate(pattern)
    filesystem.invalidate_cache()
    remote = "://" in pattern
    name = filesystem.unstrip_protocol if remote else str
    literal = filesystem.exists(path) or not glob.has_magic(path)
    root = path.rstrip("/") if literal else re.split(r"[*?[]", path)[0].rpartition("/")[0]
    asked_for = path[len(root) :]
    for match in [plain_name(path)] if literal else _matches(filesystem, path):
        named = is_stored(filesystem, match)
        files = [match] if named else _files_under(filesystem, match, remote)
        for file in files:
            if PurePosixPath(file).name == ERASURES:
                continue
            inner = file[len(root) :]
            source = Source(url=name(file), partition=_partition(inner))
            if not remote and not is_stored(filesystem, file):
                yield source, "not a file, or a broken link"
            elif any(mark in inner and mark not in asked_for for mark in ("/.", "/_")):
                yield source, HIDDEN
            else:
                yield source, None if named else _unlike_data(source)


def _matches(filesystem: AbstractFileSystem, pattern: str) -> list[str]:
    """A pattern for the plain files of the service's log also finds them once compressed."""
    paths = list(filesystem.glob(pattern))
    if any(map(is_traffic, paths)) or not paths or pattern.endswith(".jsonl"):
        again = pattern if pattern.endswith("*") else pattern + GZIP
        paths += [path for path in filesystem.glob(again) if path.endswith(SUFFIX + GZIP)]
    return plain_names(paths)


def _files_under(filesystem: AbstractFileSystem, folder: str, remote: bool) -> list[str]:
    if remote:
        return plain_names(filesystem.find(folder))
    paths = list(_walk(folder))
    if any(map(is_traffic, paths)):
        # One listing may miss both names of a file that is compressed meanwhile, and two cannot.
        paths += _walk(folder)
    return plain_names(paths)


def _walk(folder: str) -> Iterator[str]:
    """Unlike fsspec, this follows links to folders, and fails on a folder that is unreadable."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    if Path(folder).is_symlink() and not Path(folder).exists():
        yield folder
    walked = os.walk(folder, onerror=fail, followlinks=True) if Path(folder).is_dir() else ()
    for parent, folders, files in walked:
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (f"{parent.rstrip('/')}/{file}" for file in files)


def _unpacked(matches: Iterator[tuple[Source, str | None]]) -> Iterator[tuple[Source, str | None]]:
    """A zip archive is read as a folder, except that a lone file may have any name."""
    for source, reason in matches:
        if reason or not source.url.lower().endswith(".zip"):
            yield source, reason
            continue
        members = source.members()
        for member in members:
            if re.search("(^|/)(_|\\.[^/])", str(member.member)):
                yield member, HIDDEN
            else:
                yield member, _unlike_data(member) if len(members) > 1 else None


def _unlike_data(source: Source) -> str | None:
    is_other = source.url.endswith("/") or _DOCUMENT.fullmatch(PurePosixPath(source.name).name)
    # Segment names its files by a time and an id, and adds only the ending of the compression.
    is_numbered = source.location.endswith(GZIP) and _AN_ID.fullmatch(source.suffix)
    is_data = (DATA_SUFFIX.fullmatch(source.suffix) or is_numbered) and not is_other
    return None if is_data else "not named like a data file"


def _partition(below_root: str) -> dict[str, str | None]:
    pairs = (unquote(folder).partition("=") for folder in below_root.split("/")[:-1])
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, eq, v in pairs if eq}


def plain_name(path: str) -> str:
    """Any other file's name stays as it is."""
    return path.removesuffix(GZIP) if path.endswith(SUFFIX + GZIP) else path


def plain_names(paths: Iterable[str]) -> list[str]:
    """Each file of a listing once, and no draft."""
    return list(
        dict.fromkeys(plain_name(path) for path in paths if not _KEPT_BESIDE_LOG.search(path))
    )


def stored_name(filesystem: AbstractFileSystem, path: str) -> str:
    """Of two, the compressed one: the plain one may be a copy from before the file was complete."""
    is_compressed = path.endswith(SUFFIX) and filesystem.isfile(path + GZIP)
    return path + GZIP if is_compressed else path


def is_stored(filesystem: AbstractFileSystem, path: str) -> bool:
    # In this order, since the compressed file appears before the plain one goes.
    return bool(filesystem.isfile(path)) or stored_name(filesystem, path) != path


@contextmanager
def open_stored(filesystem: AbstractFileSystem, path: str) -> Iterator[IO[Any]]:
    """The bytes of a file, which are decompressed if it has been compressed since it was named."""
    name = stored_name(filesystem, path)
    try:
        file = filesystem.open(name, "rb")
    except FileNotFoundError:
        name = stored_name(filesystem, path)
        file = filesystem.open(name, "rb")
    with file:
        if name == path:
            yield file
        else:
            with gzip.open(file) as content:
                yield content  # type: ignore[misc]
