"""The activity columns of some candidates. This is their one definition."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from clickrank.activity.attributes import attribute_features
from clickrank.activity.context import not_before_their_search
from clickrank.activity.counters import SCOPES, Counters, RunningSums, counter_features, scope_keys
from clickrank.activity.events import VISITORS, Candidates, Events
from clickrank.activity.history import Memory
from clickrank.activity.reading import batch_ids, name_key
from clickrank.activity.spec import Spec
from clickrank.activity.visitors import Lists, Visits
from clickrank.config import Columns
from clickrank.data.catalog import Catalog
from clickrank.io.fields import ACTIVITY, VISITOR_SILENCE
from clickrank.io.values.conversion import TYPES
from encoders.columns.batch import Batch
from encoders.numeric.relative import RelativeEncoder

Found = dict[str, np.ndarray]
ITEM_SILENCE = f"{ACTIVITY}item_silence"


@dataclass(frozen=True)
class ActivityFeatures:
    spec: Spec
    columns: Columns
    catalog: Catalog | None

    @property
    def visitors(self) -> list[str]:
        """The kinds of visitor that the log has, the narrowest first."""
        needed = {"visitor", "attribute", "engine"} & set(self.spec.settings.families)
        return [scope for scope in VISITORS if needed and getattr(self.columns, scope)]

    @property
    def scopes(self) -> list[str]:
        families = self.spec.settings.families
        return [s for s in SCOPES if s in families and (s == "item" or self.spec.query)]

    @property
    def context(self) -> list[str]:
        """The keys that each of the log's searches has."""
        given = {
            "user": self.columns.user,
            "session": self.columns.session,
            "query": self.spec.query,
        }
        return [name for name, column in given.items() if column]

    @property
    def inputs(self) -> list[str]:
        """The columns that candidates may have for this."""
        roles, spec = self.columns, self.spec
        names = [roles.item, roles.user, roles.session, roles.time, roles.engine_rank, spec.query]
        return [*roles.search, *filter(None, names), *spec.attributes]

    def with_attributes(self, batch: Batch) -> Batch:
        """A copy with all attributes. Those that it has no value for are the catalog's."""
        catalog, kinds = self.catalog, self.spec.attributes
        if catalog and batch.columns.keys().isdisjoint(catalog.attributes):
            own = batch.beside(catalog.as_batch, catalog.rows(batch))
        else:
            own = batch.copy()
            if catalog:
                catalog.fill(own)
        for name in kinds.keys() - own.columns.keys():
            own.columns[name] = pa.nulls(own.n_rows, TYPES[kinds[name]])
        return own

    def describe(self, batch: Batch, memory: Memory) -> Found:
        """The batch must have the attributes, with the catalog's filled in."""
        rows, found = self.candidates(batch), Found()
        for chosen, known in memory.recall(rows, self.spec.settings.delay_seconds):
            lists, own = batch, rows
            if len(chosen) < rows.size:
                lists = batch.take(chosen)
                own = Candidates(rows.take(chosen) | {"group": lists.queries()})
            visitors, items = (
                not_before_their_search(e, own) for e in (known.visitors, known.uncounted)
            )
            counters = {
                s: Counters.joined(
                    [known.counters[s], Counters.of(items, s, self.spec.settings.half_lives)]
                )
                for s in self.scopes
            }
            columns = self.of_items(own, self.running_sums(own, counters))
            columns |= self.of_visitors(lists, own, visitors)
            if lists is batch:
                return columns
            for name, values in columns.items():
                found.setdefault(name, np.empty(rows.size, values.dtype))[chosen] = values
        return found

    def candidates(self, batch: Batch) -> Candidates:
        roles = self.columns
        ids: dict[str, Sequence[str | None]] = {
            role: [getattr(roles, role)] for role in ("item", *VISITORS)
        }
        ids |= {"search": roles.search, "query": [self.spec.query]}
        rows = Candidates(group=batch.queries(), time=_times(batch))
        return Candidates(rows | {role: batch_ids(batch, names) for role, names in ids.items()})

    def running_sums(
        self, rows: Candidates, counters: Mapping[str, Counters]
    ) -> dict[str, RunningSums]:
        return {
            scope: RunningSums(counters[scope], scope_keys(rows, scope)) for scope in self.scopes
        }

    def of_items(self, rows: Candidates, sums: Mapping[str, RunningSums]) -> Found:
        found, cutoffs = Found(), rows["time"] - self.spec.settings.delay_seconds
        for scope, own in sums.items():
            found |= counter_features(own.before(cutoffs), scope, self.spec.click_rate)
        return _finished(found)

    def of_visitors(self, batch: Batch, rows: Candidates, events: Events) -> Found:
        """The events must be distinct, and in the order of their ids."""
        spec, found, silence = self.spec, Found(), np.full(batch.n_rows, np.nan)
        families, engine_rank = spec.settings.families, self.columns.engine_rank
        ranks = None
        if "engine" in families and engine_rank and self.visitors:
            (ranks,) = RelativeEncoder(["order"]).bind([engine_rank]).encode(batch)
        lists = Lists(rows)
        for scope in self.visitors:
            visits = Visits(lists, events, scope, spec.settings.delay_seconds)
            silence = np.fmin(silence, visits.silence())
            if "visitor" in families:
                found |= visits.item_features(
                    {name: name_key(name) for name in spec.counted_events}
                )
            if "attribute" in families:
                found |= attribute_features(visits, batch, spec, self.catalog)
            if ranks is not None:
                found[f"{scope}_ranks_below_last_touched"] = visits.rank_distance(ranks)
        if "list" in families:  # in a long list, a showing says less and a click more
            found["list_length"] = np.bincount(rows["group"])[rows["group"]]
        return _finished(found) | {VISITOR_SILENCE: silence.astype(np.float32)}

    def is_stale(self, batch: Batch) -> np.ndarray:
        """Per row, whether nothing recent is known of its visitor or of any item in its list."""
        spec, silence = self.spec, np.full(batch.n_rows, np.nan)
        if ITEM_SILENCE in batch.columns:
            np.fmin.at(silence, batch.queries(), batch.numbers(ITEM_SILENCE))
        since_visit = batch.numbers(VISITOR_SILENCE)
        is_recent = np.fmin(silence[batch.queries()], since_visit) <= spec.max_silence
        # Single precision must not make training's newest event look newer.
        is_since_training = since_visit * (1 + 1e-6) < _times(batch) - spec.end
        return ~(is_recent | is_since_training)


def _times(batch: Batch) -> np.ndarray:
    """A search without a time takes place now."""
    times = np.full(batch.n_rows, np.inf) if batch.times is None else batch.times
    return np.where(np.isfinite(times), times, time.time())


def _finished(found: Found) -> Found:
    """Single precision, so that the order in which sums were made cannot break a tie."""
    with np.errstate(over="ignore"):
        single = np.array(list(found.values()), np.float32)
    return {ACTIVITY + name: values for name, values in zip(found, single, strict=True)}
