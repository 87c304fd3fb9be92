"""Finding and opening input files, on disk or behind a URL."""

import glob
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.utils import infer_compression
from pydantic import BaseModel, ConfigDict

from clickrank.util.errors import ClickrankError

DATA_SUFFIX = re.compile(r"\.(csv|tsv|txt|parquet|pq|jsonl?|ndjson|svm|letor|dat)")
_CORRUPT_FILE_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)


class Source(BaseModel):
    model_config = ConfigDict(frozen=True)

    url: str
    partition: dict[str, str | None] = {}
    """Columns held in folder names, as in `logs/country=NA/part-0.parquet`."""

    @property
    def suffix(self) -> str:
        """The format's suffix, ignoring compression: `.csv` for `log.csv.gz`."""
        path = PurePosixPath(self.url.lower())
        return path.with_suffix("").suffix if infer_compression(path.name) else path.suffix

    @contextmanager
    def open(self, encoding: str | None = None) -> Iterator[IO[Any]]:
        """As bytes, or as text if there is an encoding. A corrupt file's error names it."""
        filesystem, path = locate(self.url)
        options = {"mode": "rb"} if encoding is None else {"mode": "rt", "encoding": encoding}
        try:
            with filesystem.open(path, compression=infer_compression(path), **options) as file:
                yield file
        except UnicodeError:
            raise self.wrong_encoding() from None
        except (*_CORRUPT_FILE_ERRORS, OSError) as error:
            if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None):
                raise
            if "UTF8" in str(error):
                raise self.wrong_encoding() from None
            reason = str(error).splitlines()[0][:200].rstrip(".")
            raise ClickrankError(f"Cannot read {self.url}: {reason}. Export it again.") from None

    def wrong_encoding(self) -> ClickrankError:
        return ClickrankError(
            f"{self.url} is not text in the expected encoding. Save it as UTF-8, "
            'or set data.encoding, for example to "cp1252" or "utf-16".'
        )


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        return fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise ClickrankError(f"Cannot open {url}: {error}") from None


def find_sources(patterns: Sequence[str], key: str) -> list[Source]:
    """The files that match the paths, folders and globs, sorted and without duplicates."""
    sources: dict[str, Source] = {}
    for pattern in patterns:
        with _translating_remote_errors(pattern):
            sources |= {source.url: source for source in _expand(pattern, key)}
    return [sources[url] for url in sorted(sources)]


@contextmanager
def _translating_remote_errors(url: str) -> Iterator[None]:
    """Maps a storage library's exceptions to ConnectionError (retried) or ClickrankError."""
    try:
        yield
    except Exception as error:
        if "://" not in url or isinstance(error, ClickrankError):
            raise
        transient = re.search("Connect|Timeout", type(error).__name__)
        message = f"Cannot list {url}: {error}. Check the address and the credentials."
        raise (ConnectionError if transient else ClickrankError)(message) from None


def _expand(pattern: str, key: str) -> list[Source]:
    filesystem, path = locate(pattern)
    filesystem.invalidate_cache()
    name = filesystem.unstrip_protocol if "://" in pattern else str
    literal = filesystem.exists(path) or not glob.has_magic(path)
    found = []
    for match in [path] if literal else filesystem.glob(path):
        if filesystem.isfile(match):
            fixed = match if literal else path[: min(path.find(c) % 10**6 for c in "*?[")]
            found.append(_source(name(match), match[fixed.rfind("/") :]))
            continue
        for file in filesystem.find(match):
            inner = file[len(match if literal else match.rpartition("/")[0]) :]
            source = _source(name(file), inner)
            if "/." not in inner and "/_" not in inner and DATA_SUFFIX.fullmatch(source.suffix):
                found.append(source)
    if not found:
        raise ClickrankError(f"No file matches {pattern}. Check {key}.")
    return found


def _source(url: str, below_root: str) -> Source:
    pairs = (unquote(folder).partition("=") for folder in below_root.split("/")[:-1])
    return Source(
        url=url,
        partition={k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, eq, v in pairs if eq},
    )
