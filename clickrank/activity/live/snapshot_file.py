"""A state and its place in the journal, as one file. See docs/bundle.md for the format."""

import mmap
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from clickrank.activity.state.update import State
from clickrank.util.files import replacing

FORMAT_VERSION = 1
_BLOCK = 1 << 20
_PAGE = 4_096
_HEADER_BYTES = 4 * _PAGE
_CHECK_BYTES = 8


class Progress(BaseModel):
    """How far a state has followed the journal."""

    journal: str | None = None
    """Its identity."""
    position: int = 0
    history_end: float
    """Of the bundle whose history the state grew from."""
    erased_until: float = 0
    """When the last erasure was made that the state has applied."""
    votes: list[float] = []
    n_unreadable: int = 0
    gap: str | None = None
    """Set if traffic was lost before the state could apply it."""


class Header(BaseModel):
    format_version: int = FORMAT_VERSION
    progress: Progress
    lengths: list[int]
    """Of the state's arrays."""
    checksum: int
    """Of their bytes."""


class DamagedSnapshotError(Exception):
    pass


def write_snapshot(path: Path, state: State, progress: Progress) -> None:
    """Blocks of zeros, which are room that is not used yet, are left as holes."""
    arrays = list(_arrays(state))
    with replacing(path) as draft, draft.open("wb") as file:
        file.seek(_HEADER_BYTES)
        for array in arrays:
            data = array.reshape(-1).view(np.uint8)
            for start in range(0, len(data), _BLOCK):
                _write_block(file, data[start : start + _BLOCK])
            file.seek(-len(data) % _PAGE, 1)
        file.truncate()
        lengths = [len(array) for array in arrays]
        header = Header(progress=progress, lengths=lengths, checksum=_checksum(arrays))
        text = header.model_dump_json().encode().ljust(_HEADER_BYTES - _CHECK_BYTES)
        file.seek(0)
        file.write(text + _check_of(text))


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        text = file.read(_HEADER_BYTES - _CHECK_BYTES)
        if file.read(_CHECK_BYTES) != _check_of(text):
            raise DamagedSnapshotError("its header is damaged")
    version = _Version.model_validate_json(text).format_version
    if version > FORMAT_VERSION:
        raise DamagedSnapshotError(f"it has format {version}, and needs a newer clickrank")
    return Header.model_validate_json(text)


def read_state(path: Path, header: Header, like: State, is_mapped: bool) -> State:
    """With the types and the settings of `like`.

    A mapped state is ready at once, and workers share its pages until they change them.
    """
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    arrays = []
    offset = _HEADER_BYTES
    for model, length in zip(_arrays(like), header.lengths, strict=True):
        try:
            array = np.ndarray((length, *model.shape[1:]), model.dtype, data, offset)
        except (TypeError, ValueError):
            raise DamagedSnapshotError("it is cut off") from None
        arrays.append(array if is_mapped else array.copy())
        offset += array.nbytes + -array.nbytes % _PAGE
    if _checksum(arrays) != header.checksum:
        raise DamagedSnapshotError("its checksum is wrong")
    return _with_arrays(like, iter(arrays))


class _Version(BaseModel):
    format_version: int


def _write_block(file: IO[bytes], block: np.ndarray) -> None:
    if block.any():
        file.write(block.data)
    else:
        file.seek(len(block), 1)


def _check_of(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def _checksum(arrays: list[np.ndarray]) -> int:
    """The CRC of the sums of each page's words, which is several times faster than of the bytes."""
    checksum = 0
    for array in arrays:
        data = array.reshape(-1).view(np.uint8)
        whole = len(data) - len(data) % _PAGE
        sums = data[:whole].view(np.uint64).reshape(-1, _PAGE // 8).sum(axis=1)
        checksum = zlib.crc32(sums.tobytes() + data[whole:].tobytes(), checksum)
    return checksum


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for member in value:
            yield from _arrays(member)


def _with_arrays(value: Any, arrays: Iterator[np.ndarray]) -> Any:
    if isinstance(value, tuple):
        return type(value)(*[_with_arrays(member, arrays) for member in value])
    return next(arrays) if isinstance(value, np.ndarray) else value
