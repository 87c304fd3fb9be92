"""Stable 64-bit keys. Saved encoders hold them, so the values here must never change."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

HASH_KEY = "clickrank-levels"
MISSING_KEY = np.uint64(0x6D697373696E6721)
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
# As arrays, which numpy combines with others faster than it does scalars.
_SHIFT_1, _FACTOR_1, _SHIFT_2, _FACTOR_2, _SHIFT_3 = (
    np.array(value, np.uint64) for value in (30, 0xBF58476D1CE4E5B9, 27, 0x94D049BB133111EB, 31)
)
_TEXTS_AT_ONCE = 50_000  # hashing holds the GIL, which a service needs while a catalog loads
_KNOWN_KEYS = {
    "": 0xC52B3556B868926E,
    "7": 0x4EB843DB3398EDA6,
    "café × 靴, and more than one block": 0x93B1C33B1C1D9E13,
}


def hash_text(texts: pa.Array) -> np.ndarray:
    """SipHash of each string; nulls get a key of their own."""
    if len(texts) > _TEXTS_AT_ONCE:
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return np.concatenate([hash_text(texts.slice(start, _TEXTS_AT_ONCE)) for start in starts])
    filled = texts.fill_null("") if texts.null_count else texts
    keys = hash_strings(filled.to_numpy(zero_copy_only=False))
    if texts.null_count:
        keys[texts.is_null().to_numpy(zero_copy_only=False)] = MISSING_KEY
    return keys


def hash_strings(strings: Sequence[str] | np.ndarray) -> np.ndarray:
    array = np.asarray(strings, object)
    return pd.util.hash_array(array, hash_key=HASH_KEY, categorize=False)


def require_stable_hash() -> None:
    """Raise ValueError if pandas hashes text differently than when the keys were saved."""
    if hash_text(pa.array(list(_KNOWN_KEYS))).tolist() != list(_KNOWN_KEYS.values()):
        raise ValueError(
            f"pandas {pd.__version__} hashes text differently than saved encoders expect, so "
            "scores would be wrong. Install the pandas version that the model was trained with."
        )


def scramble(keys: np.ndarray, salt: int = 0) -> np.ndarray:
    """The SplitMix64 finaliser: for each salt, an unrelated one-to-one mapping of keys."""
    mixed = keys.astype(np.uint64, copy=False) + np.uint64((salt + 1) * GOLDEN_GAMMA % 2**64)
    mixed ^= mixed >> _SHIFT_1
    mixed *= _FACTOR_1
    mixed ^= mixed >> _SHIFT_2
    mixed *= _FACTOR_2
    mixed ^= mixed >> _SHIFT_3
    return mixed


def combine(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The key of an ordered pair."""
    return scramble(left) + right
