"""A model's activity columns: which there are, and what they need. `state/` computes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from clickrank.activity.events import VISITORS
from clickrank.activity.spec import COUNTS, Spec
from clickrank.catalog.catalog import Catalog
from clickrank.catalog.cells import Cells
from clickrank.config import Columns
from clickrank.io.fields import ACTIVITY, VISITOR_SILENCE

TOUCHED = np.dtype([("item", np.uint64), ("name", np.uint64), ("time", np.float64)])
SCOPES = ("item", "query_item")
ITEM_SILENCE = f"{ACTIVITY}item_silence"
_OF_A_VISIT = (
    "touch_count",
    "is_last_touched",
    "steps_since_touch",
    "seconds_since_touch",
    "shown_count",
    "seconds_since_shown",
    "passed_over",
    "all_touches",
    "seconds_since_any_touch",
)


class Touches(NamedTuple):
    """For each of some searches, the touches of its session and its user, the newest first."""

    offsets: np.ndarray
    entries: np.ndarray

    @classmethod
    def of(cls, lists: list[np.ndarray]) -> "Touches":
        offsets = np.cumsum([0, *map(len, lists)])
        return cls(offsets, np.concatenate([np.zeros(0, TOUCHED), *lists], dtype=TOUCHED))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def of_search(self, number: int) -> np.ndarray:
        return self.entries[self.offsets[number] : self.offsets[number + 1]]

    def take(self, searches: np.ndarray) -> "Touches":
        return Touches.of([self.of_search(number) for number in searches.tolist()])


class Memory(Protocol):
    """What is known of visitors and items."""

    def read(self, cells: Cells) -> np.ndarray:
        """In single precision, a row for each of `ActivityFeatures.names`."""

    def touches(self, cells: Cells) -> Touches:
        """For each query."""

    def latest_items(self, n_touches: int) -> np.ndarray:
        """The keys of the items of about so many of the latest touches, by any visitor."""


@dataclass(frozen=True)
class ActivityFeatures:
    spec: Spec
    columns: Columns
    catalog: Catalog | None

    @cached_property
    def visitors(self) -> list[str]:
        """The kinds of visitor that the log has, the narrowest first."""
        needed = {"visitor", "attribute", "engine", "neighbours"} & set(self.spec.settings.families)
        return [scope for scope in VISITORS if needed and getattr(self.columns, scope)]

    @cached_property
    def scopes(self) -> list[str]:
        families = self.spec.settings.families
        return [s for s in SCOPES if s in families and (s == "item" or self.spec.query)]

    @property
    def has_neighbours(self) -> bool:
        return bool(self.spec.sampled_visitors and self.visitors)

    @cached_property
    def engine_rank(self) -> str | None:
        """The column, if a feature reads it."""
        return self.columns.engine_rank if "engine" in self.spec.settings.families else None

    @cached_property
    def numbers(self) -> list[str]:
        return [name for name, kind in self.spec.attributes.items() if kind == "number"]

    @cached_property
    def categories(self) -> list[str]:
        return [name for name, kind in self.spec.attributes.items() if kind != "number"]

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
        roles = self.columns
        names = [roles.item, roles.user, roles.session, roles.time, roles.engine_rank]
        return [*roles.search, *filter(None, [*names, self.spec.query]), *self.spec.attributes]

    @cached_property
    def names(self) -> list[str]:
        """In the order in which `read` fills them. Of two with one name, the later counts."""
        return [*(ACTIVITY + name for name in self._names()), VISITOR_SILENCE]

    def silences(self, activity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From what `Memory.read` gives, the seconds since each item and visitor were seen."""
        visitors = activity[-1].astype(np.float64)
        if "item" not in self.scopes:
            return np.full(len(visitors), np.nan), visitors
        return activity[self.names.index(ITEM_SILENCE)].astype(np.float64), visitors

    def needs_fallback(
        self, cells: Cells, item_silence: np.ndarray, visitor_silence: np.ndarray
    ) -> np.ndarray:
        """Per row, whether nothing recent is known of its visitor or of any item in its list."""
        of_lists = np.full(cells.n_rows, np.nan)
        np.fmin.at(of_lists, cells.groups, item_silence)
        silence = np.fmin(of_lists[cells.groups], visitor_silence)
        is_recent = silence <= self.spec.max_silence
        # Single precision must not make training's newest event look newer.
        is_since_training = visitor_silence * (1 + 1e-6) < cells.times - self.spec.end
        return ~(is_recent | is_since_training)

    def _names(self) -> Iterator[str]:
        spec = self.spec
        for scope in self.scopes:
            lives = spec.half_lives(scope)
            yield from (f"{scope}_age", f"{scope}_silence")
            yield from (f"{scope}_{count}_{life}" for life in lives for count in COUNTS)
            yield from (f"{scope}_click_rate_{life}" for life in lives)
        for scope in self.visitors:
            if "visitor" in spec.settings.families:
                yield from (f"{scope}_{name}_count" for name in spec.counted_events)
                yield from (f"{scope}_{name}" for name in _OF_A_VISIT)
            for name in self.numbers:
                yield f"{scope}_{name}_over_last_touched"
                yield f"{scope}_{name}_over_mean_touched"
            yield from (f"{scope}_{name}_share_of_touched" for name in self.categories)
            if self.engine_rank:
                yield f"{scope}_ranks_below_last_touched"
        if self.has_neighbours:
            yield from ("shared_visitors", "shared_visitors_total", "shared_with_last_touched")
        if "list" in spec.settings.families:
            yield "list_length"
