"""Which of very many items no rule hides, so that retrieval can pass over the others.

A rule's term is tried once for each distinct value of its column, and only when an item has it.
"""

from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.catalog.catalog import Catalog, Items
from clickrank.io.output import as_cells
from clickrank.io.values.conversion import as_id
from clickrank.rules.conditions import ColumnMatcher
from clickrank.rules.rule import ID
from clickrank.rules.terms import Term, words_of
from clickrank.util.keys import text_keys
from encoders.columns.arrays import decoded, is_text, to_arrow

_UNTRIED, _FAILS, _HOLDS = range(3)
_REMEMBERED_TERMS = 256


class _Values:
    """One column of a catalog. Its last row is row -1, which has no value."""

    def __init__(self, column: pa.Array):
        self._column = pa.concat_arrays([column, pa.nulls(1, column.type)])
        cells = as_cells(self._column) if pa.types.is_nested(column.type) else self._column
        self._codes = cells.dictionary_encode("encode").indices.to_numpy()
        self._examples = np.unique(self._codes, return_index=True)[1]
        self._verdicts = lru_cache(_REMEMBERED_TERMS)(self._no_verdicts)

    def holds(self, term: Term, rows: np.ndarray) -> np.ndarray:
        verdicts, codes = self._verdicts(term), self._codes[rows]
        if len(untried := np.unique(codes[verdicts[codes] == _UNTRIED])):
            values = self._column.take(self._examples[untried])
            is_possible = _may_hold(term, values)
            found = np.full(len(untried), _FAILS, np.int8)
            found[is_possible] += _holds(term, values.filter(is_possible).to_pylist())
            verdicts[untried] = found
        return verdicts[codes] == _HOLDS

    def _no_verdicts(self, term: Term) -> np.ndarray:
        return np.zeros(len(self._examples), np.int8)


_values_of: WeakKeyDictionary[Catalog, dict[str, _Values]] = WeakKeyDictionary()


def not_hidden(
    catalog: Catalog, rules: Sequence[Sequence[Term]], time: float, keys: np.ndarray
) -> np.ndarray:
    """For each item, whether it fails a term of each rule. `request.visible` has the last word."""
    is_left = np.ones(len(keys), bool)
    items = catalog.at(keys, time)
    for terms in rules:
        is_hidden = is_left.copy()
        for term in terms:
            is_hidden &= _of_ids(term, keys) if term.column == ID else _of_items(term, items)
        is_left &= ~is_hidden
    return is_left


def _of_ids(term: Term, keys: np.ndarray) -> np.ndarray:
    """Keys tell only whether ids are equal, so other tests hide nothing here."""
    if term.test != "values":
        return np.zeros(len(keys), bool)
    return np.isin(keys, text_keys(list(map(as_id, term.wanted)))) != term.is_negated


def _of_items(term: Term, items: Items) -> np.ndarray:
    catalog, name = items.catalog, term.column
    if spelling := catalog.spellings.get(name):
        known = _values_of.setdefault(catalog, {})
        if name not in known:
            known[name] = _Values(decoded(to_arrow(catalog.table[spelling])))
        holds = known[name].holds(term, items.rows)
    else:
        holds = _holds(term, [None]).repeat(len(items.rows))
    if changed := {n: own.values[name] for n, own in items.changed.items() if name in own.values}:
        holds[list(changed)] = _holds(term, list(changed.values()))
    return holds != term.is_negated


def _holds(term: Term, values: list[object]) -> np.ndarray:
    return np.array(ColumnMatcher([(1, term)], 1).each(values), bool)


def _may_hold(term: Term, values: pa.Array) -> np.ndarray:
    """Prices and titles are too many to try one by one, and most are ruled out at a glance."""
    if term.test == "range" and pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        return (numbers >= term.wanted[0]) & (numbers <= term.wanted[1])
    if term.test == "contains" and is_text(values.type):
        firsts = "|".join(words_of(text).split()[0] for text in term.wanted)
        has_word = pc.match_substring_regex(pc.ascii_lower(values), firsts)
        # Other letters may fold to several, as the German sharp s does.
        found = pc.or_(has_word, pc.invert(pc.string_is_ascii(values)))
        return found.fill_null(False).to_numpy(zero_copy_only=False)
    return np.ones(len(values), bool)
