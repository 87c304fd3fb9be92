"""The service's records as one model's events, as `EventReader` reads their rows in a log."""

from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from clickrank.activity.events import (
    CLAIMED,
    CLICKED,
    IMPLIED,
    NO_KEY,
    OFFERED,
    SHOWN,
    SKIPPED,
    UNNAMED,
)
from clickrank.activity.spec import Spec, name_key
from clickrank.activity.state.packed import EVENT, SEARCH, SESSION, USER, by_time, joined
from clickrank.config import Columns
from clickrank.events.event import retry_keys
from clickrank.events.meanings import Meaning
from clickrank.events.orders import OrderColumns, is_void
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.conversion import as_text
from clickrank.io.values.scalars import converted, id_texts, seconds
from clickrank.io.values.schema import Schema
from clickrank.traffic.records import Answer, Record, Reported, n_rows
from clickrank.util.errors import ClickrankError
from clickrank.util.keys import text_keys
from clickrank.util.names import match_names
from encoders.columns.arrays import to_arrow, to_floats
from encoders.columns.hashing import combine

IMPLAUSIBLE_SECONDS = 3_650 * 86_400
"""An event this much older than the model's history comes from a clock that was never set."""

Values = dict[str, list[Any]]
"""Per column, a value for each row, or a single one for all."""


class RecordEvents(NamedTuple):
    events: np.ndarray
    """Sorted by time."""
    n_unreadable: int


class RecordReader:
    def __init__(self, spec: Spec, columns: Columns, schema: Schema):
        self._spec = spec
        self._roles = columns
        self._schema = schema
        self._names = spec.event_names(columns)
        self._time = columns.time or ""
        self._categories = [name for name in spec.logged if spec.attributes[name] != "number"]
        ids = [columns.item, columns.user, columns.session, spec.query, *columns.search]
        self._ids = list(dict.fromkeys(filter(None, [*ids, *self._categories])))
        self.texts = [name for name in self._ids if name in schema.texts]
        """The columns that it reads in one spelling."""
        others = [columns.time, columns.position, *spec.logged]
        self._used = list(dict.fromkeys([*self._ids, *filter(None, others)]))
        # Callers repeat a few shapes, lengths and names.
        self._known_names = lru_cache(256)(self._match)
        self._looks_of_list = lru_cache(64)(lambda places: self._looks(np.array(places, float)))
        self._order_columns = lru_cache(256)(partial(OrderColumns.among, roles=columns))
        self._kind = lru_cache(1_024)(self._kind_and_key)

    def read(self, record: Record) -> RecordEvents:
        try:
            if isinstance(record, Answer):
                return self._impressions(record)
            return self._reported(record)
        except (ValueError, ClickrankError, pa.ArrowException):
            # Whatever a record holds, the journal must go on.
            return RecordEvents(np.zeros(0, EVENT), n_rows(record))

    def visitor(self, query: dict[str, Any]) -> np.ndarray:
        """The keys of its session and user, in the order of `OWNERS`."""
        query = flatten(query)
        values = {name: query[given] for given, name in self._known_names(tuple(query))}
        ids = [values.get(name or "") for name in (self._roles.session, self._roles.user)]
        return text_keys(id_texts(ids), NO_KEY)

    def _impressions(self, answer: Answer) -> RecordEvents:
        if not answer.is_aligned:
            raise ValueError("The answer's lists differ in length.")
        roles = self._roles
        query = flatten(answer.query)
        values = {name: [query[given]] for given, name in self._known_names(tuple(query))}
        if len(roles.search) == 1:
            values[roles.search[0]] = [answer.search_id]
        for given, name in self._known_names(tuple(answer.values)):
            (shared,) = values.get(name, [None])[:1]
            values[name] = [shared if own is None else own for own in answer.values[given]]
        values[roles.item] = answer.items
        events = self._events(values, len(answer.items), answer.time)
        if answer.impressions == "reported":
            events = events[:1]
            events["kind"] = OFFERED
            return self._readable(events)
        events["looks"] = self._looks_of_list(answer.positions)
        if self._spec.depth:
            events = events[: max(int(self._spec.depth) - answer.offset, 0)]
        return self._readable(events)

    def _reported(self, record: Reported) -> RecordEvents:
        sent = self._names.read(record.events)
        rows = [event.fields for event in sent]
        names = tuple({name: None for shape in set(map(tuple, rows)) for name in shape})
        values = {
            name: [row.get(given) for row in rows] for given, name in self._known_names(names)
        }
        events = self._events(values, len(rows), record.time)
        if not len(events):
            return RecordEvents(events, 0)

        is_in_search = events["owners"][:, SEARCH] != NO_KEY
        meanings = (event.meaning for event in sent)
        kinds, keys = zip(*map(self._kind, meanings, is_in_search.tolist()), strict=True)
        events["kind"] = kinds
        events["name"] = keys
        if self._spec.remembers_sales and (of_orders := self._order_columns(names)).names:
            lines = pa.table({n: to_arrow([row.get(n) for row in rows]) for n in of_orders.names})
            is_gone = is_void(of_orders.quantities(lines, self._schema), of_orders.states(lines))
            events["kind"][is_gone & [event.meaning.is_sale for event in sent]] = SKIPPED
        events["retry"] = retry_keys([event.retry_key for event in sent])
        implies = is_in_search & (events["kind"] == CLICKED)
        if SHOWN in kinds or implies.any():
            positions = self._numbers(values, self._roles.position, len(rows))
            events["looks"] = self._looks(positions)
            is_shown = events["kind"] == SHOWN
            events["kind"][is_shown & is_in_search] = CLAIMED
            events["kind"][is_shown & (positions > (self._spec.depth or np.inf))] = SKIPPED
        for name in self._ids:
            if list in map(type, ids := values.get(name, ())):
                events["item"][[type(value) is list for value in ids]] = NO_KEY
        if (events["kind"] < 0).any():
            events["item"][events["kind"] == UNNAMED] = NO_KEY
            events = events[events["kind"] >= UNNAMED]
        events, n_unreadable = self._readable(events)
        if implies.any():
            events = _with_implied_impressions(events)
        return RecordEvents(by_time(events), n_unreadable)

    def _events(self, values: Values, size: int, arrival: str) -> np.ndarray:
        """With all that impressions and other events share."""
        roles = self._roles
        keys = self._keys(values)
        events = np.zeros(size, EVENT)
        events["time"] = self._times(values.get(self._time, [None]), arrival)
        events["item"] = keys.get(roles.item, NO_KEY)
        events["query"] = keys.get(self._spec.query, NO_KEY)
        owners = events["owners"]
        owners[:, SESSION] = keys.get(roles.session, NO_KEY)
        owners[:, USER] = keys.get(roles.user, NO_KEY)
        owners[:, SEARCH] = _joint_key([keys.get(name) for name in sorted(roles.search)])
        for place, name in enumerate(self._spec.logged):
            if name in self._categories:
                events["values"][:, place] = keys.get(name, NO_KEY)
            else:
                events["values"][:, place] = self._numbers(values, name, size).view(np.uint64)
        return events

    def _keys(self, values: Values) -> dict[str | None, np.ndarray]:
        """All columns are hashed in one call, which costs more than a hundred ids do."""
        names = [name for name in self._ids if name in values]
        texts = {n: list(map(as_text, values[n])) for n in self.texts if n in values}
        all_ids = [value for name in names for value in texts.get(name, values[name])]
        keys = text_keys(id_texts(all_ids), NO_KEY)
        found: dict[str | None, np.ndarray] = {}
        start = 0
        for name in names:
            found[name] = keys[start : start + len(values[name])]
            start += len(values[name])
        return found

    def _times(self, given: list[Any], arrival: str) -> list[float]:
        if None not in given:
            return seconds(given, self._time, self._schema)
        now = datetime.fromisoformat(arrival).timestamp()
        own = iter(seconds([t for t in given if t is not None], self._time, self._schema))
        return [now if time is None else next(own) for time in given]

    def _numbers(self, values: Values, name: str | None, size: int) -> np.ndarray:
        if not name or name not in values or name not in self._schema.kinds:
            return np.full(size, np.nan)
        numbers = converted(values[name], name, self._schema)
        if isinstance(numbers, np.ndarray):
            return np.where(np.isinf(numbers), np.nan, numbers)
        try:
            return to_floats(self._schema.column(name, to_arrow(values[name]), ""))
        except ClickrankError:
            return np.full(size, np.nan)

    def _looks(self, positions: np.ndarray) -> np.ndarray | float:
        attention = self._spec.attention
        return attention.weights(positions) if attention and self._roles.position else 1.0

    def _readable(self, events: np.ndarray) -> RecordEvents:
        is_readable = events["time"] > self._spec.end - IMPLAUSIBLE_SECONDS
        is_readable &= events["item"] != NO_KEY
        n_unreadable = len(events) - int(np.count_nonzero(is_readable))
        return RecordEvents(events[is_readable] if n_unreadable else events, n_unreadable)

    def _match(self, names: tuple[str, ...]) -> list[tuple[str, str]]:
        """Those of the names that are used, each with the log's spelling."""
        pairs = zip(names, match_names(names, self._used), strict=True)
        return [(given, name) for given, name in pairs if name in self._used]

    def _kind_and_key(self, meaning: Meaning, has_search: bool) -> tuple[int, np.uint64]:
        kind = self._spec.kind_of(meaning, has_search)
        return kind, name_key(meaning.name) if kind > SHOWN else NO_KEY


def _with_implied_impressions(events: np.ndarray) -> np.ndarray:
    """They come last, so that a reported impression of the same moment is the one that counts."""
    implied = events[(events["kind"] == CLICKED) & (events["owners"][:, SEARCH] != NO_KEY)]
    implied["kind"] = IMPLIED
    implied["name"] = NO_KEY
    return joined([events, implied])


def _joint_key(columns: list[np.ndarray | None]) -> np.ndarray | np.uint64:
    """Of an id in one or more columns. It is missing if any of them is."""
    present = [keys for keys in columns if keys is not None]
    if not present or len(present) < len(columns):
        return NO_KEY
    joint = present[0]
    for keys in present[1:]:
        joint = np.where((joint != NO_KEY) & (keys != NO_KEY), combine(joint, keys), NO_KEY)
    return joint
