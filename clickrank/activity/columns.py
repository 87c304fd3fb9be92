"""Rows of a log, or of events outside searches, as `Events`. Training and scoring share this."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from clickrank.activity.events import (
    CLAIMED,
    CLICKED,
    NO_KEY,
    OFFERED,
    SHOWN,
    SKIPPED,
    UNKNOWN,
    UNNAMED,
    VALUE,
    VISITORS,
    Events,
)
from clickrank.activity.spec import Grades, Spec, name_key
from clickrank.catalog.cells import BatchCells
from clickrank.config import FORMATS, Columns
from clickrank.config.formats import is_traffic
from clickrank.data.labels.grades import flag_values
from clickrank.events.event import ORDER_ID
from clickrank.events.orders import OrderColumns, is_void
from clickrank.ingest.shapes import filtered, one_row_per_item, outside_searches, unnested
from clickrank.io import fields
from clickrank.io.context import ReadContext, as_json
from clickrank.io.fields import GRADE, LINE, PREFIX, RETRY
from clickrank.io.values.conversion import as_texts, convert
from clickrank.io.values.schema import Schema
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, match_names, suggestion
from encoders.columns.arrays import decoded, is_text, to_arrow, to_floats, to_seconds
from encoders.columns.batch import Batch

CLICK = "click"
"""The name of the event in a log that has a grade or a chosen item, and no event names."""
OF_ORDERS = ("order", "quantity", "state")
"""What events have as they are read, where the spec remembers sales."""
_QUOTED_ROWS = 1_000


@dataclass
class EventReader:
    spec: Spec
    columns: Columns
    schema: Schema
    names: Counter[str] = field(default_factory=Counter)
    """The touches read so far, by name."""
    page_events: set[str] = field(default_factory=set)
    unknown: Counter[str] = field(default_factory=Counter)
    """The touches that were left out, since training saw none of their name."""
    ids: dict[str, pa.Array] | None = None
    """If set, it gets the distinct ids of the items, users and sessions that were read last."""

    def read(self, table: pa.Table, context: ReadContext) -> Events:
        """Rows as a user passes them: in the log's shape, as single events, or a mix of both."""
        roles = self.columns
        table = unnested(self.with_known_names(table), roles, context)
        if not {roles.item, *roles.outcomes} <= set(table.column_names):
            return self.single_events(table, context)
        outside = outside_searches(table, roles)
        wanted = {
            name: kept for name, kept in self.spec.filter.items() if name in table.schema.names
        }
        log = table.filter(~outside) if outside.any() else table
        log = filtered(log, wanted if FORMATS[self.spec.format].is_table else {}, context)
        if roles.parallel:
            present = {n: mark for n, mark in roles.parallel.items() if n in log.column_names}
            log = one_row_per_item(log, roles.model_copy(update={"parallel": present}), context)
        events = [self.log_events(log, context)]
        if outside.any():
            events.append(self.single_events(table.filter(outside), context))
        return Events.joined(events)

    def with_known_names(self, table: pa.Table) -> pa.Table:
        """With line numbers, too."""
        known = [
            *self.schema.kinds,
            *self.spec.filter,
            "event",
            *self.spec.settings.renamed.values(),
        ]
        table = table.rename_columns(match_names(table.column_names, known))
        if LINE in table.column_names:
            return table
        return table.append_column(LINE, pa.array(np.arange(1, len(table) + 1)))

    def single_events(self, table: pa.Table, context: ReadContext) -> Events:
        """A row per event, under the names in `[activity]` or else the log's."""
        roles, renamed = self.columns, self.spec.settings.renamed
        named_by = {renamed.get("event"), roles.event, "event"}
        if self.spec.default_event and named_by.isdisjoint(table.column_names):
            table = table.append_column("event", pa.repeat(self.spec.default_event, len(table)))
        given = table.column_names
        is_filled = {name for name in given if table[name].null_count < len(table)}
        defaults: dict[str, list[str | None]] = {
            role: [getattr(roles, role)] for role in ("user", "session", "time")
        }
        defaults["item"] = [*roles.chosen, roles.item]
        defaults["event"] = [roles.event, "event", *self.spec.filter]
        names: dict[str, str | None] = {}
        for role, usual in defaults.items():
            choices = [name for name in (renamed.get(role), *usual) if name in given]
            names[role] = next(iter([n for n in choices if n in is_filled] or choices), None)
            if not names[role] and role in ("time", "item", "event"):
                name = renamed.get(role) or getattr(roles, role) or role
                raise ClickrankError(
                    f"{context.source.name} has no column {name!r}, the {role} of the activity. "
                    f"{suggestion(name, [n for n in given if n != LINE])} Or set activity.{role}."
                )
        return self._events(table, names, context)

    def log_events(self, table: pa.Table, context: ReadContext) -> Events:
        """A row per item and search, with an event's name, or with flags or a grade."""
        roles, given = self.columns, table.column_names
        if roles.time not in given:
            raise ClickrankError(
                f"{context.source.name} has no column {roles.time!r}, and activity needs each "
                "event's time."
            )
        names = {role: getattr(roles, role) for role in (*VISITORS, "time", "item", "event")}
        present = {role: name if name in given else None for role, name in names.items()}
        return self._events(table, present, context)

    def _events(
        self, table: pa.Table, names: dict[str, str | None], context: ReadContext
    ) -> Events:
        spec, roles, origin, size = self.spec, self.columns, context.source.name, len(table)

        def typed(name: str | None, like: str | None = None) -> dict[str, pa.Array]:
            """A column, read as the log's column `like` is."""
            if not name or name not in table.column_names:
                return {}
            if self.schema.kinds.get(like or name, "category") == "category":
                return as_ids(name)
            return {name: self.schema.column(like or name, to_arrow(table[name]), origin)}

        def as_ids(name: str | None) -> dict[str, pa.Array]:
            if not name:
                return {}
            values = to_arrow(table[name])
            values = decoded(values).dictionary_encode() if is_text(values.type) else values
            return {name: _as_category(values, name, origin, self.schema)}

        def keys(*columns: str | None) -> np.ndarray:
            arrays = {n: v for name in columns for n, v in typed(name).items()}
            return BatchCells(Batch(arrays, size)).ids(list(filter(None, columns)))

        (times,) = typed(names["time"], roles.time).values()
        events = Events(time=to_seconds(times), search=keys(*roles.search), query=keys(spec.query))
        events |= {role: keys(names[role]) for role in ("item", "user", "session")}
        if self.ids is not None:
            for role in ("item", "user", "session"):
                for ids in typed(names[role]).values():
                    self.ids[role] = decoded(ids.unique())
        if spec.remembers_sales:
            of_orders = OrderColumns.among(table.column_names, roles)
            spellings = {canonical(name): name for name in table.column_names}
            ids = (spellings.get(canonical(name)) for name in (roles.order or "", ORDER_ID))
            order = next((name for name in ids if name and name not in roles.ignore), None)
            events["order"] = BatchCells(Batch(as_ids(order), size)).ids([order or ""])
            events["quantity"] = of_orders.quantities(table, self.schema)
            events["state"] = of_orders.states(table)
        events["retry"] = np.zeros(size, np.uint64)
        if RETRY in table.column_names:
            events["retry"] = table[RETRY].fill_null(0).to_numpy()
        events["looks"] = np.ones(size, np.float32)
        is_seen = np.ones(size, bool)
        if (spec.attention or spec.depth) and (given := typed(roles.position)):
            positions = to_floats(*given.values())
            is_seen = ~(positions > (spec.depth or np.inf))
            if spec.attention:
                events["looks"][:] = spec.attention.weights(positions)
        for name in spec.logged:
            if spec.attributes[name] == "number":
                events[VALUE + name] = to_floats(
                    typed(name).get(name, pa.nulls(size, pa.float64()))
                )
            else:
                events[VALUE + name] = keys(name)

        missing: dict[str | None, np.ndarray] = {
            names["time"]: np.isnan(events["time"]),
            names["item"]: events["item"] == NO_KEY,
        }
        if size and missing[names["time"]].all() and not is_traffic(origin):
            example = table[names["time"]][0].as_py()
            raise ClickrankError(
                f"{origin}, column {names['time']!r}: no value is a time, such as {example!r}. "
                "Activity needs each event's time."
            )
        if not names["event"]:
            return self._with_outcomes(events, table, _reject(table, missing, context), is_seen)
        self._name_events(events, table, names["event"], context)
        kinds = events["kind"]
        is_wanted = (kinds != SKIPPED) & (kinds != UNKNOWN)
        context.counts["events of a name that is skipped"] += int((~is_wanted).sum())
        missing[names["event"]] = kinds == UNNAMED
        kept = _reject(table, {n: rows & is_wanted for n, rows in missing.items()}, context)
        kept &= is_wanted & (is_seen | (kinds != SHOWN))
        _mark_traffic(events, table)
        return events if kept.all() else events.take(kept)

    def _name_events(
        self, events: Events, table: pa.Table, column: str, context: ReadContext
    ) -> None:
        """Sets `name` and `kind`."""
        spec = self.spec
        given = _as_category(to_arrow(table[column]), column, context.source.name, self.schema)
        meanings, codes = spec.meanings().of_column(given)
        names = [meaning.name for meaning in meanings]
        has_search = events["search"] != NO_KEY
        outside = np.array([spec.kind_of(meaning, False) for meaning in meanings], np.int8)
        inside = np.array([spec.kind_of(meaning, True) for meaning in meanings], np.int8)
        kinds = np.where(has_search, inside[codes], outside[codes])
        if GRADE in table.column_names:  # some readers grade impressions, and give them no name
            kinds[table[GRADE].is_valid().to_numpy() & (kinds == UNNAMED)] = SHOWN
        keys = np.array(list(map(name_key, names)))
        events["kind"] = kinds
        events["name"] = np.where(kinds == SHOWN, NO_KEY, keys[codes])

        for tally, rows in ((self.names, kinds > SHOWN), (self.unknown, kinds == UNKNOWN)):
            for name, count in zip(names, np.bincount(codes[rows]).tolist(), strict=False):
                tally[name] += count
        is_page = (outside != inside)[codes] & ~has_search
        self.page_events.update(names[code] for code in np.unique(codes[is_page]))

    def _with_outcomes(
        self, events: Events, table: pa.Table, usable: np.ndarray, is_seen: np.ndarray
    ) -> Events:
        """Each row is an impression, and each of its flags a touch at the same time."""
        roles, origin = self.columns, "Activity"
        marked = {
            name: flag_values(self.schema.column(name, to_arrow(table[name]), origin)) > 0
            for name, grade in (roles.flags | roles.chosen).items()
            if grade and name in table.column_names
        }
        if roles.label and roles.label in table.column_names:
            grades = self.schema.column(roles.label, to_arrow(table[roles.label]), origin)
            marked[roles.label] = to_floats(grades) > 0
        events["kind"] = np.full(events.size, SHOWN, np.int8)
        events["name"] = np.full(events.size, NO_KEY)
        _mark_traffic(events, table)
        parts = [events.take(usable & (is_seen | (events["kind"] != SHOWN)))]
        for column, rows in marked.items():
            name = canonical(column) if column in roles.flags else CLICK
            touches = events.take(rows & usable)
            touches["kind"][:] = CLICKED
            touches["name"][:] = name_key(name)
            parts.append(touches)
            self.names[name] += touches.size
        return Events.joined(parts)


def without_void_sales(events: Events, spec: Spec) -> Events:
    """For a caller's events. Each line is judged on its own, and loses what is `OF_ORDERS`."""
    if not spec.remembers_sales:
        return events
    is_gone = is_void(events["quantity"], events["state"]) & Grades(spec).is_sale(events["name"])
    return events.without(OF_ORDERS).take(~is_gone)


def _mark_traffic(events: Events, table: pa.Table) -> None:
    """Of the service's rows, the impressions that `settled` has yet to decide on."""
    if fields.OFFERED not in table.column_names:
        return
    is_shown = (events["kind"] == SHOWN) & (events["search"] != NO_KEY)
    events["kind"][is_shown & table[fields.OFFERED].to_numpy()] = OFFERED
    events["kind"][is_shown & table[fields.REPORTED].to_numpy()] = CLAIMED


def _as_category(values: pa.Array, name: str, origin: str, schema: Schema) -> pa.Array:
    """Each distinct id of a dictionary array is cleaned once."""
    try:
        is_encoded = pa.types.is_dictionary(values.type)
        texts = values.dictionary if is_encoded else values
        cleaned = convert(texts, "category", schema.dialect, None)
    except (ClickrankError, pa.ArrowException) as error:
        raise ClickrankError(f"{origin}, column {name!r}: {error}") from None
    cleaned = as_texts(cleaned) if name in schema.texts else cleaned
    return cleaned.dictionary_encode().take(values.indices) if is_encoded else cleaned


def _reject(
    table: pa.Table, missing: dict[str | None, np.ndarray], context: ReadContext
) -> np.ndarray:
    """Returns the rows that are left."""
    usable = np.ones(len(table), bool)
    for name, is_missing in missing.items():
        if (is_missing := is_missing & usable).any():
            rows = table.filter(is_missing)
            logged = rows.select([n for n in rows.column_names if not n.startswith(PREFIX)])
            quoted = iter(logged[:_QUOTED_ROWS].to_pylist())
            for line in rows[LINE].to_pylist():
                context.reject(line, f"no readable value in {name!r}", as_json(next(quoted, {})))
            usable &= ~is_missing
    return usable
