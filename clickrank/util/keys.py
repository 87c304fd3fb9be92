"""The keys of `encoders.columns.hashing`, compiled: making them, and finding them in a table."""

from collections.abc import Sequence

import numpy as np

from clickrank.util.kernels import kernel, plain_array, subroutine
from encoders.columns.hashing import GOLDEN_GAMMA, HASH_KEY, MISSING_KEY, hash_strings

_SECRET = np.frombuffer(HASH_KEY.encode(), "<u8").copy()


def text_keys(texts: Sequence[str | None], missing: np.uint64 = MISSING_KEY) -> np.ndarray:
    """As `hash_text`."""
    present = [text or "" for text in texts]
    joined = "\0".join(present) + "\0"
    if joined.count("\0") == len(texts):
        keys = _hash_each(np.frombuffer(joined.encode(), np.uint8), len(texts), _SECRET)
    else:  # a text holds the separator
        keys = hash_strings(present)
    if not all(texts):
        keys[[text is None for text in texts]] = missing
    return keys


@subroutine
def combine(left: np.uint64, right: np.uint64) -> np.uint64:
    """The key of an ordered pair."""
    return _mixed(left + np.uint64(GOLDEN_GAMMA)) + right


@subroutine
def _mixed(key: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    key ^= key >> np.uint64(30)
    key *= np.uint64(0xBF58476D1CE4E5B9)
    key ^= key >> np.uint64(27)
    key *= np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@subroutine
def _rotated(value: np.uint64, bits: int) -> np.uint64:
    return (value << np.uint64(bits)) | (value >> np.uint64(64 - bits))


@subroutine
def _siphash(data: np.ndarray, secret: np.ndarray) -> np.uint64:
    """SipHash-2-4, with the names of its specification."""
    v0 = secret[0] ^ np.uint64(0x736F6D6570736575)
    v1 = secret[1] ^ np.uint64(0x646F72616E646F6D)
    v2 = secret[0] ^ np.uint64(0x6C7967656E657261)
    v3 = secret[1] ^ np.uint64(0x7465646279746573)
    n_words = len(data) // 8 + 1
    for index in range(n_words + 1):
        word = np.uint64(0)
        for place in range(8 * index, min(8 * index + 8, len(data))):
            word |= np.uint64(data[place]) << np.uint64(8 * (place % 8))
        if index == n_words - 1:
            word |= np.uint64(len(data)) << np.uint64(56)
        is_finalisation = index == n_words
        if is_finalisation:
            v2 ^= np.uint64(0xFF)
        v3 ^= word
        for _ in range(4 if is_finalisation else 2):
            v0 += v1
            v1 = _rotated(v1, 13) ^ v0
            v0 = _rotated(v0, 32)
            v2 += v3
            v3 = _rotated(v3, 16) ^ v2
            v0 += v3
            v3 = _rotated(v3, 21) ^ v0
            v2 += v1
            v1 = _rotated(v1, 17) ^ v2
            v2 = _rotated(v2, 32)
        v0 ^= word
    return v0 ^ v1 ^ v2 ^ v3


@kernel
def _hash_each(data: np.ndarray, n_texts: int, secret: np.ndarray) -> np.ndarray:
    """Each text ends in a zero byte."""
    keys = np.empty(n_texts, np.uint64)
    start = 0
    for index in range(n_texts):
        end = start
        while data[end]:
            end += 1
        keys[index] = _mixed(_siphash(data[start:end], secret))
        start = end + 1
    return keys


class KeyIndex:
    """Finds keys by their leading bits. In a large table, bisection misses the CPU cache."""

    def __init__(self, keys: np.ndarray):
        """The keys are ascending and distinct."""
        bits = len(keys).bit_length() + 1
        # A last key that no other exceeds ends every search.
        self.keys = np.append(plain_array(keys, np.uint64), ~np.uint64(0))
        self.starts = _bucket_starts(self.keys, bits)
        self.shift = 64 - bits

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """The position of each key, or -1."""
        return find(self.keys, self.starts, self.shift, wanted)


@kernel
def _bucket_starts(keys: np.ndarray, bits: int) -> np.ndarray:
    starts = np.empty(1 << bits, np.uint32)
    position = 0
    for bucket in range(len(starts)):
        while keys[position] >> np.uint64(64 - bits) < np.uint64(bucket):
            position += 1
        starts[bucket] = position
    return starts


@kernel
def find(keys: np.ndarray, starts: np.ndarray, shift: int, wanted: np.ndarray) -> np.ndarray:
    """The first two loops have no branches, so that the CPU waits for many cache misses at once."""
    positions = np.empty(len(wanted), np.intp)
    for index in range(len(wanted)):
        positions[index] = starts[wanted[index] >> np.uint64(shift)]
    for index in range(len(wanted)):
        positions[index] += keys[positions[index]] < wanted[index]
    for index in range(len(wanted)):
        position = positions[index]
        while keys[position] < wanted[index]:
            position += 1
        is_found = (keys[position] == wanted[index]) & (position < len(keys) - 1)
        positions[index] = position if is_found else -1
    return positions
