"""How many of a catalog's items each rule is for."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.catalog.catalog import CHUNK_ROWS, Catalog
from clickrank.rules.conditions import Matcher
from clickrank.rules.rule import ID, Rule
from clickrank.util.turns import give_way

MAX_ITEMS = 300_000
NO_ITEM = "matches no item of the catalog as it is now. Check its column and its values."


def reach(rules: Sequence[Rule], catalog: Catalog) -> list[int | None]:
    """None where the catalog cannot tell: it is empty or too large, or the rule has `same`."""
    changed = catalog.changes.ids.copy() if catalog.changes else {}
    keys = np.union1d(catalog.row_keys[catalog.listed], np.fromiter(changed, np.uint64))
    if not rules or not 0 < len(keys) <= MAX_ITEMS:
        return [None] * len(rules)
    matcher = Matcher([rule.items for rule in rules], catalog.key)
    wanted = (1 << len(rules)) - 1 & ~matcher.comparing
    counts = Counter[int]()
    for part in np.split(keys, range(CHUNK_ROWS, len(keys), CHUNK_ROWS)):
        give_way()
        counts.update(_matches(matcher, wanted, catalog, part, changed))
    return [
        sum(count for found, count in counts.items() if found >> n & 1) if wanted >> n & 1 else None
        for n in range(len(rules))
    ]


def _matches(
    matcher: Matcher, wanted: int, catalog: Catalog, keys: np.ndarray, changed: dict[int, str]
) -> list[int]:
    items = catalog.at(keys, math.inf)

    def column(name: str) -> list[Any]:
        if name != ID:
            return items.values(name)
        rows = catalog.newest_rows(keys)
        listed = catalog.table[catalog.key].take(pa.array(rows, mask=rows < 0)).to_pylist()
        return [changed.get(key, id) for key, id in zip(keys.tolist(), listed, strict=True)]

    return matcher.matches(column, len(keys), wanted)
