"""Taking in changes to items. See docs/catalog.md."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from clickrank.catalog.changes import MAX_VALUES, Changes
from clickrank.config.durations import DAY
from clickrank.io.fields import PREFIX
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.conversion import as_id
from clickrank.io.values.scalars import plain_seconds, unreadable_places
from clickrank.ranking.audit import spellings_of
from clickrank.service.bodies import Receipt
from clickrank.service.metrics import Metrics
from clickrank.service.models.event_check import is_json
from clickrank.service.models.live import LiveModel
from clickrank.service.recorder import Recorder
from clickrank.traffic.journal import SHORT_TIMEOUT, StoreError
from clickrank.traffic.limits import MAX_FIELDS, MAX_MEMBERS, fault
from clickrank.traffic.records import ItemChange, ItemChanges, now
from clickrank.util.errors import ClickrankError
from clickrank.util.keys import text_keys
from clickrank.util.names import canonical, did_you_mean, listing, match_names

_IDS = ("id", "item_id", "item")
_TIME = "timestamp"
_PLAIN = str | int | float | list
ITEM_EVENTS = ("item", "metadata")


class ItemIntake:
    def __init__(self, models: Sequence[LiveModel], recorder: Recorder, metrics: Metrics):
        self._models = models
        self._recorder = recorder
        self._counted = metrics.item_changes

    def take(self, rows: list[Any]) -> Receipt:
        return Receipt.of(len(rows), *self.change(rows))

    def change(self, rows: list[Any]) -> tuple[dict[int, str], list[str]]:
        """Returns, by index, why a row cannot be used; and warnings."""
        reader = _Reader(self._recorder.changes, self._models)
        changes, faults = reader.read(rows)
        warnings = [*reader.about_names(changes), *reader.about_ids(changes)]
        if self._models[0].settings.log:
            reader.note_values_before(changes)
        if changes:
            self._require_room(changes)
            warnings += self._write(changes)
        self._counted.labels("rejected").inc(len(faults))
        return faults, warnings

    def remove(self, id: str) -> Receipt:
        if not (text := as_id(id)):
            raise ClickrankError(f"{listing([repr(id)])} is not an item's id.")
        keys = text_keys([text])
        is_known = int(keys[0]) in self._recorder.changes.items
        is_known |= any(model.catalog.newest_rows(keys)[0] >= 0 for model in self._models)
        changes = [ItemChange(id=text, is_removal=True)]
        warnings = []
        if not is_known:
            self._require_room(changes)
            warnings.append(f"No catalog has the item {listing([repr(text)])}.")
        return Receipt.of(1, {}, [*self._write(changes), *warnings])

    def _require_room(self, changes: list[ItemChange]) -> None:
        if self._recorder.changes.would_exceed(changes):
            raise ClickrankError(
                f"The live catalog holds {MAX_VALUES:,} values at most. Send only the fields that "
                "change, and leave the rest to the nightly catalog."
            )

    def _write(self, changes: list[ItemChange]) -> list[str]:
        """Returns warnings."""
        known = self._recorder.changes
        # The later arrival holds, also where a clock is behind another's, or has stepped back.
        with suppress(StoreError):
            known.catch_up(SHORT_TIMEOUT)
        latest = known.latest_arrival(text_keys([change.id for change in changes]))
        arrival = max(datetime.fromisoformat(now()), datetime.fromtimestamp(latest + 1e-5, UTC))
        time = arrival.isoformat(timespec="microseconds")
        notices = self._recorder.accept_changes(
            ItemChanges.model_construct(time=time, items=changes)
        )
        self._counted.labels("accepted").inc(len(changes))
        return list(map(str, notices))


class _Reader:
    """Which posted rows are changes that all served versions can read."""

    def __init__(self, changes: Changes, models: Sequence[LiveModel]):
        self._changes = changes
        self._catalog = models[0].catalog
        rankers = [loaded.ranker for model in models for loaded in model.active.versions]
        self._rankers = rankers
        self._ids = [*_IDS, *(ranker.bundle.columns.item for ranker in rankers)]
        self._times = [_TIME, *filter(None, (ranker.bundle.columns.time for ranker in rankers))]
        self._known = [name for ranker in rankers for name in ranker.vocabulary.of_items]
        self._known += self._catalog.attributes
        self._needed = {
            canonical(name) for ranker in rankers for name in ranker.bundle.read_columns
        }
        """Fields that are taken even while a bad feed has used up the names."""
        for model in models:
            self._needed |= model.rules.with_own([]).item_columns
            self._needed |= set(map(canonical, model.catalog.file_columns))

    def read(self, rows: Sequence[Any]) -> tuple[list[ItemChange], dict[int, str]]:
        """The changes; and by index, why a row is none."""
        changes: dict[int, ItemChange] = {}
        faults: dict[int, str] = {}
        since = datetime.now(UTC).timestamp() - DAY
        names = {name for name, last in self._changes.names.copy().items() if last > since}
        spellings: dict[tuple[str, ...], list[str]] = {}
        are_json = is_json(rows)
        for index, row in enumerate(rows):
            if not isinstance(row, dict) or not (are_json or is_json([row])):
                faults[index] = "An item is a JSON object of valid text, with an id."
                continue
            if reason := fault(row):
                faults[index] = reason
                continue
            row = flatten(row)
            if (given := tuple(row)) not in spellings:
                spellings[given] = match_names(given, [*self._ids, *self._times, *self._known])
            change = self._change(dict(zip(spellings[given], row.values(), strict=True)))
            if isinstance(change, str):
                faults[index] = change
                continue
            new = set(map(canonical, change.values)) - names - self._needed
            if new and len(names) + len(new) > MAX_FIELDS:
                faults[index] = f"A day's changes to items may have {MAX_FIELDS:,} fields in all."
                continue
            names |= new
            changes[index] = change
        for index, reason in self._unreadable(changes):
            faults.setdefault(index, reason)
        return [change for index, change in changes.items() if index not in faults], faults

    def note_values_before(self, changes: Sequence[ItemChange]) -> None:
        """So that training knows them even after the catalog's file has been written anew."""
        catalog = self._catalog
        keys = text_keys([change.id for change in changes])
        rows = catalog.newest_rows(keys)
        earlier = [self._changes.items.get(key, ()) for key in keys.tolist()]
        names = {name for change in changes for name in change.values}
        for name in (name for name in names if canonical(name) in catalog.spellings):
            plain = canonical(name)
            for change, seen, old in zip(
                changes, earlier, catalog.values(catalog.spellings[plain], rows), strict=True
            ):
                if name in change.values and plain not in seen and isinstance(old, _PLAIN):
                    change.before[name] = old

    def _change(self, row: dict[str, Any]) -> ItemChange | str:
        """Or why it is none."""
        ids = [row.pop(name) for name in self._ids if name in row]
        times = [row.pop(name) for name in self._times if name in row]
        if not ids or isinstance(ids[0], bool) or not (id := as_id(ids[0])):
            return "It has no 'id'."
        time = times[0] if times else None
        if time is not None and math.isnan(seconds := plain_seconds(time)):
            return f"{_TIME!r} is not a time in ISO 8601, or since 1970: {listing([repr(time)])}."
        for name, value in row.items():
            if not canonical(name) or name.startswith(PREFIX):
                return f"{listing([repr(name)])} cannot be the name of a field."
            if type(value) is float and not math.isfinite(value):
                return f"{name!r} is not a finite number."
            if type(value) is list and {list, dict} & set(map(type, value)):
                return f"{name!r} must be a list of at most {MAX_MEMBERS:,} texts or numbers."
        time = None if time is None else datetime.fromtimestamp(seconds, UTC).isoformat()
        return ItemChange.model_construct(id=id, values=row, time=time, is_removal=False, before={})

    def _unreadable(self, changes: dict[int, ItemChange]) -> Iterator[tuple[int, str]]:
        names = {name for change in changes.values() for name in change.values}
        for schema in (ranker.bundle.schema for ranker in self._rankers):
            for name in names.intersection(schema.kinds):
                given = {i: own.values[name] for i, own in changes.items() if name in own.values}
                indices = list(given)
                for place in unreadable_places(list(given.values()), name, schema):
                    value = listing([repr(given[indices[place]])])
                    yield indices[place], f"{name!r} is not a {schema.kinds[name]}: {value}."

    def about_names(self, changes: list[ItemChange]) -> Iterator[str]:
        known = {*map(canonical, self._known), *self._changes.names}
        names = dict.fromkeys(name for change in changes for name in change.values)
        new = [name for name in names if canonical(name) not in known] if self._rankers else []
        for name in new[:10]:
            yield (
                f"{name!r} is a new column. Rules can use it now, and features after the next "
                f"training. {did_you_mean(name, self._known)}"
            ).strip()

    def about_ids(self, changes: list[ItemChange]) -> Iterator[str]:
        rows = self._catalog.newest_rows(text_keys([change.id for change in changes]))
        for place in np.flatnonzero(rows < 0)[:8].tolist():
            spellings = spellings_of(id := changes[place].id)
            if (is_known := self._catalog.newest_rows(text_keys(spellings)) >= 0).any():
                known = spellings[is_known.argmax()]
                yield f"{listing([repr(id)])} is added as a new item. Did you mean {known!r}?"
                return


def as_item(event: Any) -> dict[str, Any] | None:
    """The row for `/items` that an event stands for, if it is about an item. Metarank's too."""
    if not isinstance(event, dict) or event.get("event") not in ITEM_EVENTS:
        return None
    row = {name: value for name, value in event.items() if name not in ("event", "event_id")}
    if "item" in row:
        row.pop("id", None)  # which is the event's
    fields = row.get("fields")
    if isinstance(fields, list) and all(isinstance(f, dict) and "name" in f for f in fields):
        del row["fields"]
        return {str(field["name"]): field.get("value") for field in fields} | row
    return row
