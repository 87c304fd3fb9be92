"""Parsing numbers with decimal commas, thousands separators, currency signs or yes and no."""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from clickrank.util.errors import ClickrankError

_EXPONENT = r"(?:e[-+]?\d+)?"
_PLAIN = rf"^[-+]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity)$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(?:%s\d{3})+(?:%s\d*)?$"
_WITH_POINT = _PLAIN + "|" + _GROUPED % (",", r"\.")
_WITH_COMMA = _PLAIN.replace(r"\.", ",") + "|" + _GROUPED % (r"\.", ",")
EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|INR|KRW|BRL|MXN|ZAR"
_SIGN = rf"(?:(?:US|R|C|A)?\p{{Sc}}|{_CODES}|kr\.?|zł)"
_CURRENCY = rf"^([-+]?){_SIGN}\s?|\s?{_SIGN}$"
_SPACING = r"(\d)[ '\x{2019}\x{a0}\x{202f}](\d{3})"
_NEGATIVE_IN_ACCOUNTS = rf"^{_SIGN}?\s?\(([^-+()]+)\)\s?{_SIGN}?$"
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}

Clues = dict[str, str]
"""For each way of spelling that a column shows, one value that shows it."""
NAMED_GRADES = {
    **{"y": 1, "t": 1, "n": 0, "f": 0},
    **{"e": 3, "s": 2, "c": 1, "i": 0},
    **{"exact": 3, "substitute": 2, "partial": 2, "complement": 1, "irrelevant": 0},
    **{"perfect": 4, "excellent": 3, "good": 2, "fair": 1, "poor": 0, "bad": 0},
    **{"highly relevant": 3, "relevant": 2, "somewhat relevant": 1, "not relevant": 0},
}


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern, ignore_case=True).fill_null(False)


def clues_in(texts: pa.Array, **masks: pa.Array) -> Clues:
    firsts = {clue: pc.index(mask, True).as_py() for clue, mask in masks.items()}
    return {clue: texts[index].as_py() for clue, index in firsts.items() if index >= 0}


def parse_numbers(texts: pa.Array, decimal: str | None) -> pa.Array:
    """Floats, with null for text that is not a number. The mark decides values such as `1.200`."""
    if decimal != "," and _all_plain(texts):
        return texts.cast(pa.float64())
    texts = _normalised(texts)
    point, comma = matches(texts, _WITH_POINT), matches(texts, _WITH_COMMA)
    if (decimal or decimal_mark(_clues(texts, point, comma))) != ",":
        comma = pc.and_not(comma, point)
    swapped = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    plain = pc.if_else(point, pc.replace_substring(texts, ",", ""), None)
    return pc.if_else(comma, swapped, plain).cast(pa.float64())


def outcomes_as_digits(texts: pa.Array) -> pa.Array:
    """For a column that is known to hold an outcome, where `Y` can only be yes, and `E` exact."""
    places = pc.index_in(pc.utf8_lower(texts), pa.array(list(NAMED_GRADES)))
    return pc.coalesce(pa.array(list(map(str, NAMED_GRADES.values()))).take(places), texts)


def decimal_clues(texts: pa.Array) -> Clues:
    early = decimal_clues(texts[:1_000]) if len(texts) > 1_000 else {}
    if "point" in early and not pc.match_substring(texts, ",").true_count:
        return early
    texts = texts.filter(matches(texts, r"\d[.,]|[.,]\d"))
    if not len(texts):
        return {}
    texts = texts if _all_plain(texts) else _normalised(texts)
    return _clues(texts, matches(texts, _WITH_POINT), matches(texts, _WITH_COMMA))


def decimal_mark(clues: Clues) -> Literal[".", ","] | None:
    """None if no value has a mark."""
    point, comma = clues.get("point"), clues.get("comma")
    either = clues.get("lone_comma") or clues.get("lone_point")
    if comma and point and either:
        raise ClickrankError(
            f"{point!r} has a decimal point and {comma!r} a decimal comma, "
            f'so {either!r} could be either. Set data.decimal to "." or ",".'
        )
    if "lone_comma" in clues and not comma and not point:
        raise ClickrankError(
            f"the comma in {either!r} could mark decimals or thousands. "
            'Set data.decimal to "." or ",", or name the column in columns.lists.'
        )
    return "," if comma else "." if point or either else None


def _all_plain(texts: pa.Array) -> bool:
    return bool(pc.all(pc.or_(matches(texts, _PLAIN), texts.is_null())).as_py())


def _normalised(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
    if pc.match_substring(texts, "(").true_count:
        texts = pc.replace_substring_regex(texts, _NEGATIVE_IN_ACCOUNTS, r"-\1")
    texts = pc.replace_substring_regex(texts, _CURRENCY, r"\1")
    if pc.ends_with(texts, "-").true_count:
        texts = pc.replace_substring_regex(texts, r"^([\d., ]+)-$", r"-\1")
    for _ in range(2):  # twice, since matches overlap in "1 000 000"
        texts = pc.replace_substring_regex(texts, _SPACING, r"\1\2")
    boolean = pc.index_in(pc.utf8_lower(texts), pa.array(list(_BOOLEANS)))
    return pc.coalesce(pa.array(list(_BOOLEANS.values())).take(boolean), texts)


def _clues(texts: pa.Array, point: pa.Array, comma: pa.Array) -> Clues:
    either, has_comma = matches(texts, EITHER), matches(texts, ",")
    return clues_in(
        texts,
        point=pc.and_not(point, comma),
        comma=pc.and_not(comma, point),
        lone_comma=pc.and_(either, has_comma),
        lone_point=pc.and_not(either, has_comma),
    )
