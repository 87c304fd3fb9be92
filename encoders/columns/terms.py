"""Texts as terms (words, numbers, units), and terms as character trigrams, for inexact matching.

Saved encoders hold the trigrams' keys, so a change here needs a new state version.
"""

import re
import struct
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from encoders.columns.documents import texts_of
from encoders.columns.sums import Tally, tally

MAX_CHARACTERS = 5_000
_MAX_TERM = 40
_NUMBER = 1 << 31
_PREPOSITIONS = {
    *("for", "with", "without", "in", "mit", "ohne", "voor"),
    *("avec", "sans", "para", "con", "sin"),
}
_IDEOGRAPHS = "\u3005\u3400-\u9fff\U00020000-\U000323af"
# Thai, Lao, Burmese, Khmer, kana and ideographs.
_UNSPACED = f"\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc-\u30ff{_IDEOGRAPHS}"
UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_IDEOGRAPH = re.compile(f"[{_IDEOGRAPHS}]")
_TERM = re.compile(rf"\d+(?:[./]\d+)*|(?:[^\W\d_]|[\u0900-\u0963\u0970-\u0dff{_UNSPACED}])+")
# Accents, the vowel points of Hebrew and Arabic, and the soft hyphen.
_MARK = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u00ad]")
_FRACTION = re.compile("[¼-¾⅐-⅞]")
_PLAIN = str.maketrans("øłđı⁄×’”′", "oldi/x'\"'")  # noqa: RUF001
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
_DECIMAL_COMMA = re.compile(r",(?<=\d,)(?=\d)")
_UNITS = {
    "in": "inch|inches|\"|''",
    "ft": "foot|feet|'",
    "lb": "lbs|pounds?",
    "oz": "ounces?",
    "gal": "gallons?",
    "v": "volts?",
    "w": "watts?",
    "l": "liters?|litres?",
    "g": "grams?",
    "kg": "kilos?|kilograms?",
    "m": "meters?|metres?",
}
_UNIT = re.compile(
    r"(\d)[ -]?(?:{})(?![a-wyz])".format("|".join(f"(?P<{u}>{s})" for u, s in _UNITS.items()))
)


def split_terms(text: str) -> list[str]:
    """Scripts without spaces give each pair of neighbouring characters, and each ideograph.

    >>> split_terms('Crème 3/4" 12x12 2-Gallon')
    ['creme', '3/4', 'in', '12', 'x', '12', '2', 'gal']
    >>> split_terms("赤いシャツ")
    ['赤', '赤い', 'いシ', 'シャ', 'ャツ']
    """
    text = text[:MAX_CHARACTERS]
    if not text.isascii():
        text = unicodedata.normalize("NFKD", _FRACTION.sub(r" \g<0>", text)).casefold()
        text = unicodedata.normalize("NFC", _MARK.sub("", text)).translate(_PLAIN)
        text = UNSPACED_RUN.sub(_spaced, text)
    text = _DECIMAL_COMMA.sub(".", _THOUSANDS.sub("", text.lower()))
    return _TERM.findall(_UNIT.sub(lambda unit: f"{unit[1]} {unit.lastgroup} ", text))


def _spaced(run: re.Match[str]) -> str:
    pairs = [first + second for first, second in pairwise(run[0])]
    alone = _IDEOGRAPH.findall(run[0]) if pairs else [run[0]]
    return " ".join(["", *alone, *pairs, ""])


@lru_cache(maxsize=100_000)
def _trigrams(term: str) -> bytes:
    """The keys of the distinct trigrams, 4 bytes each. A number is one key, so 12 is unlike 120."""
    if term[0].isdecimal():
        keys = {zlib.crc32(term.encode()) | _NUMBER}
    else:
        padded = f" {term} "
        keys = {zlib.crc32(padded[at : at + 3].encode()) & ~_NUMBER for at in range(len(term))}
    return struct.pack(f"<{len(keys)}I", *sorted(keys))


def is_number(keys: np.ndarray) -> np.ndarray:
    return keys >= _NUMBER


class Text(NamedTuple):
    """In bytes, which are much quicker to join than arrays."""

    keys: bytes
    sizes: bytes
    """The number of keys in each term."""
    main_length: int
    """The number of terms before a preposition: 2 in "leather case for phones"."""


def _analysed(text: str) -> Text:
    terms = split_terms(text)
    grams = [_trigrams(term[:_MAX_TERM]) for term in terms]
    ends = (
        place
        for place, (before, term) in enumerate(pairwise(terms), 1)
        if term in _PREPOSITIONS and not (term == "in" and before[0].isdecimal())
    )
    return Text(b"".join(grams), bytes([len(keys) // 4 for keys in grams]), next(ends, len(terms)))


_remembered = lru_cache(maxsize=50_000)(_analysed)


def analysed(text: str) -> Text:
    """Only short texts are cached, or a stream of long ones would fill the memory."""
    return _remembered(text) if len(text) <= 500 else _analysed(text)


@dataclass(frozen=True)
class Trigrams:
    """Some texts, end to end."""

    keys: np.ndarray
    sizes: np.ndarray
    """The number of keys in each term."""
    keys_per_text: np.ndarray
    lengths: np.ndarray
    """The number of terms in each text."""
    main_lengths: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[Text]) -> "Trigrams":
        keys, sizes, main_lengths = zip(*texts, strict=True)
        return cls(
            np.frombuffer(b"".join(keys), "<u4"),
            np.frombuffer(b"".join(sizes), np.uint8),
            np.fromiter(map(len, keys), np.intp, len(texts)) // 4,
            np.fromiter(map(len, sizes), np.intp, len(texts)),
            np.array(main_lengths),
        )

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each occurrence of some keys: which of them it is, and the term that has it."""
        wanted = np.zeros(1 << 16, bool)  # by the lower half, to rule most keys out quickly
        wanted[keys.astype(np.uint16)] = True
        (places,) = wanted.take(self.keys.astype(np.uint16)).nonzero()
        terms = self.sizes.cumsum(dtype=np.intp).searchsorted(places, "right")
        (equal,) = (keys[:, None] == self.keys[places]).ravel().nonzero()
        which, place = np.divmod(equal, len(places))
        return which, terms[place]

    def tally(self, weights: np.ndarray) -> Tally:
        """For each key, the summed weight of the texts that have it."""
        texts = np.arange(len(weights)).repeat(self.keys_per_text)
        cells = np.sort(self.keys.astype(np.int64) << 24 | texts)
        cells = cells[np.diff(cells, prepend=-1) != 0]
        is_first = np.diff(cells >> 24, prepend=-1) != 0
        count = np.bincount(is_first.cumsum() - 1, weights[cells & 0xFFFFFF])
        return tally((cells[is_first] >> 24).astype(np.uint32), count)


@dataclass(frozen=True)
class Terms:
    """A text column. Each distinct text is analysed once."""

    texts: list[Text]
    codes: np.ndarray
    """For each row, its place in `texts`."""

    def per_row(self) -> list[Text]:
        return [self.texts[code] for code in self.codes.tolist()]


def terms_of(array: pa.Array) -> Terms:
    texts, codes = texts_of(array)
    return Terms([analysed(text) for text in texts], codes)
