"""The order of one search's whole list, from which its pages are cut."""

import json
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from clickrank.experiments.shuffles import SHARED, swap_neighbours, team_draft
from clickrank.ranking.audit import Audit
from clickrank.ranking.query import Candidates, Query
from clickrank.rules.effects import Effects, parts_of, place
from clickrank.util.notices import Notice

PLACE = np.dtype(
    [
        ("row", np.int32),  # in the request, or -1 if that lacks the item
        ("key", np.uint64),  # of the item's id
        ("score", np.float64),
        ("team", np.int8),  # in an experiment, the arm that placed the item
        ("worth", np.float32),  # of a click, to the second arm's objective; 0 without one
        ("model_rank", np.int32),  # the position without the swaps, or 0
        ("moved_by", np.int32),  # which set of rules moved the item, counted from 1
        ("is_unknown", np.bool_),  # to the catalog
        ("is_recorded", np.bool_),
    ]
)


class Scored(NamedTuple):
    """One arm's view of the candidates."""

    scores: np.ndarray
    audit: Audit | None = None
    """None for the engine's order."""
    is_unknown: np.ndarray | None = None
    """Per row, whether the catalog lacks its item."""
    notices: Sequence[Notice] = ()
    worths: np.ndarray | None = None
    """Per row, what the objective multiplies its gain by."""

    @property
    def order(self) -> np.ndarray:
        return (-self.scores).argsort(kind="stable")


class Rankers(NamedTuple):
    """Who makes a list."""

    model: str | None = None
    experiment: str | None = None
    arms: tuple[str, ...] = ()
    watch: str | None = None
    keep_order: bool = False


@dataclass
class Ranking:
    places: np.ndarray
    """One for each position."""
    is_explored: bool
    rule_sets: list[tuple[str, ...]]
    search_id: str = ""
    rankers: Rankers = Rankers()  # noqa: RUF009
    assigned: dict[str, int] = field(default_factory=dict)
    """The visitor's arm in each A/B test."""
    added: dict[str, str] = field(default_factory=dict)
    """As the candidates have them, so that a later page has the same."""
    has_gaps: bool = False
    """Whether the request lacks some of the items."""

    def to_bytes(self) -> bytes:
        head = [self.search_id, self.rankers, self.assigned, self.is_explored, self.rule_sets]
        return to_json([*head, self.added]) + b"\n" + self.places.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ranking":
        head, _, body = data.partition(b"\n")
        search_id, makers, assigned, is_explored, rule_sets, added = json.loads(head)
        rankers = Rankers(*makers)
        rankers = rankers._replace(arms=tuple(rankers.arms))
        places = np.frombuffer(body, PLACE).copy()
        rule_sets = list(map(tuple, rule_sets))
        return cls(places, is_explored, rule_sets, search_id, rankers, assigned, added)

    def continued(self, query: Query, candidates: Candidates) -> "Ranking | None":
        """For another request under this id, or None if that is another search.

        An item that is gone keeps its position, so that no later one moves to a page that was
        shown already. New items come last.
        """
        keys = candidates.keys
        rows_of: dict[int, deque[int]] = defaultdict(deque)
        for row, key in enumerate(keys.tolist()):
            rows_of[key].append(row)
        places = self.places.copy()
        places["row"] = [(rows_of[key] or deque([-1])).popleft() for key in places["key"].tolist()]
        new_rows = sorted(row for rows in rows_of.values() for row in rows)
        if 0 < candidates.n_sent == bisect_left(new_rows, candidates.n_sent):
            return None
        if query.keep_order != self.rankers.keep_order:
            return None
        if query.keep_order and (np.diff(places["row"][places["row"] >= 0]) < 0).any():
            return None  # the shopper has sorted by something else
        has_gaps = bool((places["row"] < 0).any())
        if not query.offset and (new_rows or has_gaps):
            return None
        added = np.zeros(len(new_rows), PLACE)
        added["row"] = new_rows
        added["key"] = keys[new_rows]
        added["score"] = places["score"].min() if len(places) else 0
        added["team"] = SHARED
        return replace(self, places=np.concatenate([places, added]), has_gaps=has_gaps)

    def on_page(self, query: Query) -> np.ndarray:
        places = self.places[query.page]
        return places[places["row"] >= 0] if self.has_gaps else places

    def page_scores(self, query: Query) -> list[float]:
        """They fall with the position, also where items were swapped or interleaved."""
        scores = np.sort(self.places["score"])[::-1][query.page]
        if self.has_gaps:
            scores = scores[self.places["row"][query.page] >= 0]
        return scores.tolist()

    def row_scores(self) -> np.ndarray:
        """For each candidate. They are dealt out again, so that they sort in this order."""
        rows = self.places["row"]
        scores = np.empty(len(rows))
        scores[rows] = self.places["score"]
        order = (-scores).argsort(kind="stable")
        if (order != rows).any():
            scores[rows] = _falling(scores[order])
        return scores


def arrange(
    candidates: Candidates,
    arms: Sequence[Scored],
    random: np.random.Generator | None = None,
    swaps: bool = False,
    leading: int = 0,
) -> Ranking:
    """Boosts; interleaving, with two arms; swaps; then burying, caps and pins.

    Pinned and buried items are set aside first, or their arm would be an item short.
    Interleaving and swaps need the coins of `random`. The scores are those of the `leading` arm.
    """
    effects = candidates.effects
    parts = [parts_of(arm.order, effects) for arm in arms]
    unswapped, teams = parts[0].free, None
    if random and len(arms) == 2:
        unswapped, teams = team_draft(parts[0].free, parts[1].free, random)
    rows = swap_neighbours(unswapped, random) if random and swaps else unswapped
    capped: dict[int, str] = {}
    if effects:
        rows, capped = place(parts[leading]._replace(free=rows), effects)

    places = np.zeros(len(rows), PLACE)
    places["row"] = rows
    places["key"] = candidates.keys[rows]
    places["score"] = arms[leading].scores[rows]
    places["team"] = SHARED if teams is None else _teams(len(rows), unswapped, teams, capped)[rows]
    if teams is not None and candidates.added:
        _credit_added(places, candidates, arms, unswapped)
    if (is_unknown := arms[leading].is_unknown) is not None:
        places["is_unknown"] = is_unknown[rows]
    if teams is not None and (worths := arms[1].worths) is not None:
        places["worth"] = worths[rows]
    if swaps:
        places["model_rank"] = _ranks_without_swaps(rows, unswapped, capped)
    rule_sets: list[tuple[str, ...]] = []
    if effects:
        rule_sets, moved_by = _rule_sets(effects, capped)
        places["moved_by"] = moved_by[rows]
    return Ranking(places, swaps, rule_sets, added=candidates.added)


def _teams(size: int, drafted: np.ndarray, teams: np.ndarray, capped: dict[int, str]) -> np.ndarray:
    """For each row. A pair of picks that a cap has touched counts for neither arm."""
    of_rows = np.full(size, SHARED, np.int8)
    of_rows[drafted] = teams
    if capped:
        pairs = drafted[teams != SHARED].reshape(-1, 2)
        of_rows[pairs[np.isin(pairs, list(capped)).any(axis=1)]] = SHARED
    return of_rows


def _credit_added(
    places: np.ndarray, candidates: Candidates, arms: Sequence[Scored], drafted: np.ndarray
) -> None:
    """The engine adds nothing, so against it an added item is always the version's."""
    versions = [team for team, arm in enumerate(arms) if arm.audit]
    if len(versions) == 1:
        is_added = (places["row"] >= candidates.n_sent) & np.isin(places["row"], drafted)
        places["team"][is_added] = versions[0]


def _rule_sets(
    effects: Effects, capped: dict[int, str]
) -> tuple[list[tuple[str, ...]], np.ndarray]:
    """The sets of rules that moved an item, and each row's, counted from 1."""
    names = [effect.names for effect in effects.rows]
    for row, name in capped.items():
        names[row] = (*names[row], name)
    numbers = {rules: number for number, rules in enumerate(dict.fromkeys([(), *names]))}
    return list(numbers)[1:], np.array(list(map(numbers.__getitem__, names)), np.int32)


def _ranks_without_swaps(
    rows: np.ndarray, unswapped: np.ndarray, capped: dict[int, str]
) -> np.ndarray:
    """For each position, the one that its item would have had. 0 where a rule placed the item."""
    free = unswapped[~np.isin(unswapped, list(capped))] if capped else unswapped
    ranks = np.zeros(len(rows), np.int32)
    ranks[free] = np.sort(rows.argsort()[free]) + 1
    return ranks[rows]


def _falling(scores: np.ndarray) -> np.ndarray:
    """Scores in descending order, with their ties broken by a hair."""
    for row in np.flatnonzero(scores[1:] >= scores[:-1]).tolist():
        scores[row + 1] = np.nextafter(scores[row], -np.inf)
    return scores
