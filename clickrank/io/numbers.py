"""Parsing numbers with decimal commas, thousands separators, currency signs or yes and no."""

import pyarrow as pa
import pyarrow.compute as pc

from clickrank.util.errors import ClickrankError

_EXPONENT = r"(?:e[-+]?\d+)?"
_PLAIN = rf"^[-+]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity)$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(?:%s\d{3})+(?:%s\d*)?$"
_WITH_POINT = _PLAIN + "|" + _GROUPED % (",", r"\.")
_WITH_COMMA = _PLAIN.replace(r"\.", ",") + "|" + _GROUPED % (r"\.", ",")
_CURRENCY_OR_SPACING = r"^[$€£¥]\s?|\s?[$€£¥]$|(?:(\d)[ '\x{2019}\x{a0}\x{202f}](\d{3}))"
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern, ignore_case=True).fill_null(False)


def first_where(texts: pa.Array, mask: pa.Array) -> str | None:
    index = pc.index(mask, True).as_py()
    return None if index < 0 else texts[index].as_py()


def parse_numbers(texts: pa.Array, decimal: str | None) -> pa.Array:
    """Floats, with null for text that is not a number."""
    if decimal != "," and pc.all(pc.or_(matches(texts, _PLAIN), texts.is_null())).as_py():
        return texts.cast(pa.float64())
    texts = _normalised(texts)
    point, comma = matches(texts, _WITH_POINT), matches(texts, _WITH_COMMA)
    if (decimal or _decimal_mark(texts, point, comma)) == ",":
        swapped = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
        plain = pc.if_else(matches(texts, _PLAIN), texts, None)
        return pc.if_else(comma, swapped, plain).cast(pa.float64())
    return pc.if_else(point, pc.replace_substring(texts, ",", ""), None).cast(pa.float64())


def _normalised(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
    for _ in range(2):  # twice, since matches overlap in "1 000 000"
        texts = pc.replace_substring_regex(texts, _CURRENCY_OR_SPACING, r"\1\2")
    boolean = pc.index_in(pc.utf8_lower(texts), pa.array(list(_BOOLEANS)))
    return pc.coalesce(pa.array(list(_BOOLEANS.values())).take(boolean), texts)


def _decimal_mark(texts: pa.Array, point: pa.Array, comma: pa.Array) -> str:
    numeric = pc.sum(pc.or_(point, comma)).as_py() or 0
    if 2 * numeric < len(texts) - texts.null_count:  # text, in which some values look like numbers
        return "."
    needs_point = first_where(texts, pc.and_not(point, comma))
    needs_comma = first_where(texts, pc.and_not(comma, point))
    either = first_where(texts, pc.and_(pc.and_(point, comma), matches(texts, "[,.]")))
    if needs_comma and needs_point and either:
        raise ClickrankError(
            f"{needs_point!r} has a decimal point and {needs_comma!r} a decimal comma, "
            f'so {either!r} could be either. Set data.decimal to "." or ",".'
        )
    if either and "," in either and not needs_comma and not needs_point:
        raise ClickrankError(
            f"the comma in {either!r} could mark decimals or thousands. "
            'Set data.decimal to "." or ",", or name the column in columns.lists.'
        )
    return "," if needs_comma else "."
