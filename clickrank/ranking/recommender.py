"""What a model with `[recommend]` adds to scoring: candidates, and their features."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from clickrank.activity.features import Memory
from clickrank.catalog.catalog import Catalog
from clickrank.catalog.cells import Cells
from clickrank.config.durations import DAY, seconds_of
from clickrank.io.fields import ACTIVITY, RETRIEVAL
from clickrank.model.bundle import Bundle
from clickrank.ranking.audit import NO_PURCHASES, about_unknown_items
from clickrank.ranking.new_items import NewItems
from clickrank.ranking.query import Exclude, Given
from clickrank.retrieval.columns import AGAIN, COLUMNS, FOR_YOU, KINDS, LESSONS, SIMILAR, TOGETHER
from clickrank.retrieval.graph import SALES, Visitor
from clickrank.retrieval.retriever import NO_ROWS, STRANGER, Allowed, Retriever, with_given
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within
from clickrank.util.keys import text_keys
from clickrank.util.notices import Notice

MAX_GIVEN = 100
_BELOW_ALL_OTHERS = 30
_LATEST_TOUCHES = 2_000
_WEIGHT_OF_TRAINING = 0.01  # so that the log's counts order only what nobody has touched of late


class Wish(NamedTuple):
    """What one request wants."""

    visitor: Visitor
    """With the kind, and with the items that the request names in the place of their touches."""
    barred: np.ndarray
    """The rows of the items that it excludes, and of those that it names."""
    notices: list[Notice]

    def trending(self) -> "Wish":
        """With no regard to the visitor or the items. Buying again stays what it is."""
        return self if self.visitor.kind == AGAIN else self._replace(visitor=STRANGER)


class Recommender:
    """Safe in any thread."""

    def __init__(self, bundle: Bundle, catalog: Catalog):
        assert bundle.recommending and bundle.activity
        self.settings, compared, self.kinds, neighbours = bundle.recommending
        spec = bundle.activity.spec
        self.retriever = Retriever(neighbours, spec)
        self._new_items = NewItems(self.retriever, catalog, compared, bundle.schema)
        self._roles = bundle.columns
        self._knows_sales = self.retriever.graph.counts[:, SALES].any() or not spec.remembers_sales
        life = min(spec.settings.half_lives, key=lambda life: abs(np.log(seconds_of(life) / DAY)))
        self._trend = [f"{ACTIVITY}item_{count}_{life}" for count in ("clicks", "visits")]

    def warm_up(self) -> None:
        self._new_items.follow()
        self.retriever.warm_up()

    def visitors(self, cells: Cells, memory: Memory) -> list[Visitor]:
        """One for each query."""
        self._new_items.follow()
        touches = memory.touches(cells)
        firsts = np.unique(cells.groups, return_index=True)[1]
        users = cells.ids([self._roles.user] if self._roles.user else [])[firsts].tolist()
        return [
            self.retriever.visitor(touches.of_search(number), time, user)
            for number, (time, user) in enumerate(zip(cells.times[firsts], users, strict=True))
        ]

    def require_kind(self, kind: str | None) -> None:
        if kind and kind not in self.kinds:
            raise ClickrankError(
                f"The model has not learned the kind {kind!r}. "
                f"That takes a log with {LESSONS[kind]}."
            )

    def wish(self, visitor: Visitor, given: Given, kind: str | None, exclude: Exclude) -> Wish:
        self._new_items.follow()
        number = self._kind(given, kind)
        rows = self.retriever.rows(text_keys(given.ids[::-1])) if given.ids else NO_ROWS
        own = {"seen": [visitor.rows, visitor.bought], "bought": [visitor.bought], None: []}
        barred = np.concatenate([rows, *own[exclude]])
        notices = []
        if exclude == "bought" and not self._knows_sales and not len(visitor.bought):
            notices.append(NO_PURCHASES)
        if number == AGAIN or not given.ids:
            return Wish(visitor._replace(kind=number), barred, notices)
        if (rows < 0).all():
            notices.append(about_unknown_items(given.ids))
        customer = visitor if number == TOGETHER else STRANGER
        return Wish(with_given(customer, rows, number), barred, notices)

    def candidates(
        self,
        wish: Wish,
        pinned: Sequence[str],
        memory: Memory | None,
        size: int,
        allowed: Allowed | None,
    ) -> list[str]:
        """The likeliest first, then the pinned ones. Without a memory, trends are training's."""
        retriever, (visitor, barred, _) = self.retriever, wish
        lately = NO_ROWS
        if memory and not len(visitor.rows):
            lately = self._touched_lately(memory, size // 2, allowed)
        rows = retriever.best(
            retriever.gather(visitor), visitor.kind, size, barred, lately, allowed
        )
        ids = retriever.ids(rows)
        if not pinned:
            return ids
        rows = retriever.rows(text_keys(pinned))
        is_wanted = ~np.isin(rows, barred[barred >= 0])
        if visitor.kind == AGAIN:
            is_wanted &= np.isin(rows, visitor.bought)
        return list(dict.fromkeys([*ids, *compress(pinned, is_wanted)]))

    def ids_of(self, keys: np.ndarray) -> list[str]:
        """Of those that it knows."""
        rows = self.retriever.rows(keys)
        return self.retriever.ids(rows[rows >= 0])

    def features(self, cells: Cells, visitors: Sequence[Visitor]) -> np.ndarray:
        """A row for each of `COLUMNS`."""
        retriever = self.retriever
        items = retriever.rows(cells.ids([self._roles.item]))
        if len(visitors) == 1:
            return retriever.describe(visitors[0], retriever.gather(visitors[0]), items)
        out = np.empty((len(COLUMNS), cells.n_rows), np.float32)
        order = cells.groups.argsort(kind="stable")
        queries = np.split(order, np.bincount(cells.groups).cumsum()[:-1])
        for visitor, rows in zip(visitors, queries, strict=False):  # no rows make no query
            out[:, rows] = retriever.describe(visitor, retriever.gather(visitor), items[rows])
        return out

    def trend(self, column: Callable[[str], np.ndarray]) -> np.ndarray:
        """The scores that the trees do not give, and NaN in the other rows.

        They are a stranger's, and those of items that only fill a list of items like given ones.
        """

        def feature(name: str) -> np.ndarray:
            return column(RETRIEVAL + name)

        is_filler = (feature("is_given") == 1) & (feature("kind") != TOGETHER)
        is_filler &= (feature("score") == 0) & (feature("likeness_to_recent") == 0)
        if not (is_trend := is_filler | (feature("touches") == 0)).any():
            return np.full(len(is_trend), np.nan)
        touches = np.nansum([column(name) for name in self._trend], axis=0, dtype=float)
        touches += _WEIGHT_OF_TRAINING * feature("recent_popularity")
        return np.where(is_trend, np.log1p(touches) - _BELOW_ALL_OTHERS * is_filler, np.nan)

    def engine_bonus(self, groups: np.ndarray) -> np.ndarray:
        """The model knows nothing of the query, so the order of the rows counts too."""
        return -self.settings.engine_weight * np.log(ranks_within(groups, np.zeros(len(groups))))

    def _kind(self, given: Given, named: str | None) -> int:
        self.require_kind(named)
        item = self._roles.item
        if len(given.ids) > MAX_GIVEN:
            raise ClickrankError(f"Name at most {MAX_GIVEN} items in {item!r}.")
        if named and named != KINDS[AGAIN] and not given.ids:
            raise ClickrankError(f"The kind {named!r} needs an item in the query, under {item!r}.")
        if named:
            return KINDS.index(named)
        suited = [TOGETHER] if given.is_cart else [SIMILAR, TOGETHER]
        return next((kind for kind in suited if given.ids and KINDS[kind] in self.kinds), FOR_YOU)

    def _touched_lately(self, memory: Memory, size: int, allowed: Allowed | None) -> np.ndarray:
        keys, counts = np.unique(memory.latest_items(_LATEST_TOUCHES), return_counts=True)
        keys = keys[(-counts).argsort(kind="stable")]
        rows = self.retriever.rows(keys[allowed(keys)] if allowed else keys)
        return rows[rows >= 0][:size]
