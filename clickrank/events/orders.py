"""What makes a line of an order no purchase: a return, or a cancelled order."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickrank.config import Columns, Dialect
from clickrank.io.values.conversion import convert
from clickrank.io.values.schema import Schema
from clickrank.util.names import canonical
from encoders.columns.arrays import to_floats

UNSAID, STANDS, CANCELLED = range(3)
"""What a line's status says. Exports often give it only on an order's first line."""
_QUANTITY = r"(?:(?:line_?)?item_?|order_?|product_?)?(?:quantity|qty)(?:_?ordered|_\(.*\))?|units"
_STATUS = r"(?:(?:order|financial|payment)_?)?status|order_?state"
_CANCELLATION = r"(?:is_?)?cancell?ed(?:_?at)?"
_UNDONE = re.compile(r"(?:wc.)?(?:cancel\w*|void(?:ed)?|refunded|returned|failed|declined)")
_NO = ("0", "false", "no", "n", "f")


class OrderColumns(NamedTuple):
    """Those that the config names, or else those that have a usual name."""

    quantity: list[str]
    status: list[str]

    @classmethod
    def among(cls, names: Iterable[str], roles: Columns) -> "OrderColumns":
        spellings = {canonical(name): name for name in names}

        def like(pattern: str, given: str | None) -> list[str]:
            pattern = re.escape(canonical(given)) if given else pattern
            found = [name for plain, name in spellings.items() if re.fullmatch(pattern, plain)]
            return [name for name in found if name not in roles.ignore]

        status = like(_STATUS, roles.status) + like(_CANCELLATION, None)
        return cls(like(_QUANTITY, roles.quantity)[:1], status)

    @property
    def names(self) -> list[str]:
        return [*self.quantity, *self.status]

    def quantities(self, lines: pa.Table, schema: Schema) -> np.ndarray:
        """1 where none can be read."""
        for name in self.quantity:
            if not pa.types.is_nested(lines[name].type):
                dialect = schema.dialects.get(name, schema.dialect)
                numbers = convert(lines[name].combine_chunks(), "number", dialect, None)
                return np.nan_to_num(to_floats(numbers), nan=1).astype(np.float32)
        return np.ones(len(lines), np.float32)

    def states(self, lines: pa.Table) -> np.ndarray:
        states = np.full(len(lines), UNSAID, np.int8)
        for name in (name for name in self.status if not pa.types.is_nested(lines[name].type)):
            texts = convert(lines[name].combine_chunks(), "category", Dialect(), None)
            levels = texts.dictionary_encode("encode")
            of_levels = [_state(name, text) for text in levels.dictionary.to_pylist()]
            states = np.maximum(states, np.array(of_levels, np.int8)[levels.indices.to_numpy()])
        return states


def is_void(quantities: np.ndarray, states: np.ndarray) -> np.ndarray:
    return (quantities <= 0) | (states == CANCELLED)


def _state(column: str, text: str | None) -> int:
    if text is None:
        return UNSAID
    if re.fullmatch(_CANCELLATION, canonical(column)):
        return STANDS if text.lower() in _NO else CANCELLED
    return CANCELLED if _UNDONE.fullmatch(text.lower()) else STANDS
