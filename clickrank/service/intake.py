"""Taking in events, changes to items, and rules."""

import math
from collections.abc import Sequence
from typing import Any

from clickrank.io.values.conversion import as_id
from clickrank.service.answering import Shared
from clickrank.service.bodies import Receipt, Rejected, Rules
from clickrank.service.catalog.changes import MAX_VALUES
from clickrank.service.catalog.reading import ItemReader, as_item
from clickrank.service.deadline import UnavailableError
from clickrank.service.events import malformed
from clickrank.service.live import LiveModel
from clickrank.serving.rules.history import OVER_HTTP
from clickrank.serving.rules.syntax import check_columns, parse_rules
from clickrank.traffic.journal import LONG_TIMEOUT
from clickrank.traffic.records import ItemChange, ItemChanges, Reported, now
from clickrank.util.errors import ClickrankError
from clickrank.util.keys import text_keys
from clickrank.util.names import listing

Findings = tuple[dict[int, str], list[str]]
"""By index, why a row cannot be used; and warnings."""


class Intake:
    def __init__(self, models: Sequence[LiveModel], shared: Shared):
        self._models = models
        self._shared = shared

    def events(self, rows: list[Any]) -> Receipt:
        """Some may be changes to items."""
        items = {
            index: item for index, row in enumerate(rows) if (item := as_item(row)) is not None
        }
        others = [index for index in range(len(rows)) if index not in items]
        counted = self._shared.metrics.events
        try:
            faults, warnings = self._events([rows[index] for index in others])
            faults = {others[place]: reason for place, reason in faults.items()}
            if items:
                of_items, more = self._items(list(items.values()))
                indices = list(items)
                faults |= {indices[place]: reason for place, reason in of_items.items()}
                warnings += more
        except UnavailableError:
            counted.labels("failed").inc(len(rows))
            raise
        counted.labels("accepted").inc(len(rows) - len(faults))
        counted.labels("rejected").inc(len(faults))
        return _receipt(len(rows), faults, warnings)

    def items(self, rows: list[Any]) -> Receipt:
        return _receipt(len(rows), *self._items(rows))

    def remove_item(self, id: str) -> Receipt:
        if not (text := as_id(id)):
            raise ClickrankError(f"{listing([repr(id)])} is not an item's id.")
        keys = text_keys([text])
        is_known = int(keys[0]) in self._shared.recorder.changes.items
        is_known |= any(model.overlay.rows(keys, math.inf)[0] >= 0 for model in self._models)
        self._write_changes([ItemChange(id=text, is_removal=True)])
        unknown = f"No catalog has the item {listing([repr(text)])}."
        return _receipt(1, {}, [] if is_known else [unknown])

    def rules(self, model: LiveModel, raw: Any, base: int | None) -> Rules:
        """Raises ConflictError."""
        rules = parse_rules(raw)
        warnings = ["There is no model yet, so the rules' columns were not checked."]
        if known := model.vocabulary():
            warnings = check_columns(rules, *known)
        try:
            revision = model.rule_history.save(rules, OVER_HTTP, base)
        except OSError as error:
            raise UnavailableError(f"The rules cannot be saved: {error.strerror}.") from None
        if base is None and revision.number > 1:
            warnings.append(
                f"These replace revision {revision.number - 1}, whoever made it. To be told of "
                "others' changes, send the `revision` that you started from."
            )
        return Rules(**revision.as_json(), warnings=warnings)

    def _events(self, rows: list[Any]) -> Findings:
        """With several models, an event is kept if any can use it."""
        versions = list(filter(None, (model.active.ranking for model in self._models)))
        found = [
            loaded.event_check.check(
                rows, bool(loaded.keeper and loaded.keeper.activity.clock.is_ahead)
            )
            for loaded in versions
        ]
        if len(versions) < len(self._models):
            unchecked = "There is no model yet, so the events' columns were not checked."
            found.append((malformed(rows), [unchecked]))
        faults = {i: why for i, why in found[0][0].items() if all(i in own for own, _ in found)}
        warnings = found[0][1] if len(found) == 1 else _shared_by(found[: len(versions) or 1])
        if kept := [row for index, row in enumerate(rows) if index not in faults]:
            record = Reported.model_construct(
                format_version=1, type="events", time=now(), events=kept
            )
            if failures := self._shared.recorder.write(
                record, LONG_TIMEOUT, self._shared.keepers()
            ):
                raise UnavailableError(" ".join([*failures, "Send the events again."]))
        if versions and warnings:
            self._shared.metrics.warnings.inc(len(warnings))
        return faults, list(warnings)

    def _items(self, rows: list[Any]) -> Findings:
        rankers = [loaded.ranker for model in self._models for loaded in model.active.versions]
        reader = ItemReader(self._shared.recorder.changes, rankers, self._models[0].overlay)
        changes, faults, warnings = reader.read(rows)
        if self._shared.settings.log:
            reader.note_values_before(changes)
        if changes:
            self._write_changes(changes)
        self._shared.metrics.item_changes.labels("rejected").inc(len(faults))
        return faults, warnings

    def _write_changes(self, changes: list[ItemChange]) -> None:
        recorder = self._shared.recorder
        if recorder.changes.would_exceed(changes):
            raise ClickrankError(
                f"The live catalog holds {MAX_VALUES:,} values at most. Send only the fields that "
                "change, and leave the rest to the nightly catalog."
            )
        record = ItemChanges.model_construct(
            format_version=2, type="items", time=now(), items=changes
        )
        if failures := recorder.write_changes(record):
            raise UnavailableError(" ".join([*failures, "Send the items again."]))
        self._shared.metrics.item_changes.labels("accepted").inc(len(changes))


def _shared_by(found: list[Findings]) -> list[str]:
    """The first model's warnings, where every model has one that begins alike."""
    starts = [{warning[:30] for warning in warnings} for _, warnings in found]
    return [warning for warning in found[0][1] if all(warning[:30] in own for own in starts)]


def _receipt(n_rows: int, faults: dict[int, str], warnings: list[str]) -> Receipt:
    rejected = [Rejected(index=index, reason=reason) for index, reason in sorted(faults.items())]
    return Receipt(accepted=n_rows - len(faults), rejected=rejected, warnings=warnings)
