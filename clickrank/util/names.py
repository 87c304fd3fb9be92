"""Matching names as people type them, and naming things in messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

_TURKISH_I = re.compile("[i\u0131]\u0307*")


@lru_cache(maxsize=4_096)
def canonical(name: str) -> str:
    """`Add to cart ` and `add_to_cart` are one name."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def plain_text(text: str) -> str:
    """The one spelling in which queries, and the texts in rules, are compared.

    Turkish has a dotted and a dotless i in both cases, and all four count as one letter.

    >>> plain_text("  \\u0130PEK\\u00a0 Cre\\u0300me ") == "ipek cr\\u00e8me"
    True
    """
    if not text.isascii():
        folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        text = unicodedata.normalize("NFKC", _TURKISH_I.sub("i", folded))
    return " ".join(text.lower().split())


def match_names(present: Sequence[str], known: Iterable[str]) -> list[str]:
    """The `present` names, each in its `known` spelling where there is one that is still free."""
    known = list(known)
    exact = set(known).intersection(present)
    if exact.issuperset(present):
        return list(present)
    free = {canonical(name): name for name in known if name not in exact}
    return [
        name if name in exact or not free else free.pop(canonical(name), name) for name in present
    ]


def suggestion(name: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    return did_you_mean(name, choices) or f"Choose from: {listing(choices, 25)}."


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Empty if none is near."""
    nearest = difflib.get_close_matches(name, list(choices), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""


def listing(names: Iterable[object], limit: int = 5) -> str:
    texts = [str(name)[:120] for name in names]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
