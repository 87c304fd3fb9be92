"""Logged searches, ranked again as of their time: as things are, and with a change."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clickrank.activity.features import Memory
from clickrank.catalog.catalog import Catalog
from clickrank.catalog.changes import PastChanges, Row
from clickrank.io.values.scalars import id_texts
from clickrank.model.bundle import Bundle
from clickrank.ranking.activity import read_activity
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.ranking import Scored, arrange
from clickrank.ranking.request import DELETED, score, visible
from clickrank.ranking.scorer import Scorer
from clickrank.replay.sample import Search
from clickrank.rules.effects import RuleSet
from clickrank.rules.rule import parse_rules
from clickrank.traffic.records import Answer, arrival
from clickrank.traffic.tables import as_rows
from clickrank.util.names import plain_text
from clickrank.util.progress import counted
from clickrank.util.turns import give_way

_SEARCHES_AT_ONCE = 1_000


class Request(NamedTuple):
    first_page: Answer
    query: Query
    candidates: Candidates
    """With those that rules hid."""

    @classmethod
    def of(cls, first: Answer) -> "Request":
        query = Query(first.query, keep_order=first.keep_order, time=arrival(first))
        candidates = Candidates.of(*first.requested())._replace(added=first.added)
        if deleted := first.hidden.get(DELETED):
            rows = [row for row, id in enumerate(candidates.ids) if id not in deleted]
            candidates = candidates.take(rows)
        return cls(first, query, candidates)


class PastVersion:
    """Scores many searches at once. Each sees only the activity and the changes before it."""

    def __init__(self, bundle: Bundle, changes: Sequence[Row], activity: Sequence[str]):
        self._bundle = bundle
        self._changes = changes
        self._events = read_activity(bundle, activity)[0] if bundle.activity and activity else None
        self._scored: tuple[list[list[Any]], list[np.ndarray]] = [], []

    def scores(self, requests: Sequence[Request], lists: Sequence[Candidates]) -> list[np.ndarray]:
        """The requests come oldest first. Rules that hide the same items need no second scoring."""
        ids = [candidates.ids for candidates in lists]
        if ids == self._scored[0]:
            return self._scored[1]
        changes = PastChanges(self._changes)
        scorer = Scorer(self._bundle, changes)
        scores = []
        starts = range(0, len(requests), _SEARCHES_AT_ONCE)
        for start in counted(starts, starts):
            batch = slice(start, start + _SEARCHES_AT_ONCE)
            changes.move_to(requests[start].query.time)
            scores += _scores(scorer, scorer.memory(self._events), requests[batch], lists[batch])
        self._scored = ids, scores
        return scores


def _scores(
    scorer: Scorer, memory: Memory | None, requests: Sequence[Request], lists: Sequence[Candidates]
) -> list[np.ndarray]:
    sizes = [len(candidates.ids) for candidates in lists]
    if not any(sizes):
        return [np.zeros(0)] * len(lists)
    answers = []
    for request, candidates in zip(requests, lists, strict=True):
        ranks = (candidates.engine_rows + 1).tolist()
        whole = {"items": candidates.ids, "values": candidates.values, "engine_ranks": ranks}
        answers.append(request.first_page.model_copy(update=whole))
    rows = as_rows(enumerate(answers), scorer.event_names, Counter())
    searches = np.repeat(np.arange(len(sizes), dtype=np.uint64), sizes)
    batch = scorer.reader.read(rows, "The log", searches)
    bonus = scorer.engine_bonus(batch.queries())
    return np.split(scorer.score_batch(batch, memory) + bonus, np.cumsum(sizes)[:-1])


def visible_lists(
    requests: Sequence[Request], rules: RuleSet, catalog: Catalog, changes: Sequence[Row]
) -> list[Candidates]:
    past = PastChanges(changes)
    catalog = catalog.following(past)
    lists = []
    for first, query, candidates in requests:
        give_way()
        past.move_to(query.time)
        own = (
            RuleSet(parse_rules(first.own_rules), catalog.key, rules) if first.own_rules else rules
        )
        lists.append(visible(query, candidates, catalog, own, now=query.time))
    return lists


def placed(
    requests: Sequence[Request], lists: Sequence[Candidates], scores: Sequence[np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate of each request, its position or 0, and its score or NaN.

    No scores stand for the engine's order.
    """
    all_positions = []
    all_scores = []
    for number, ((_, query, given), candidates) in enumerate(zip(requests, lists, strict=True)):
        give_way()
        by_engine = score(query, candidates, None, None)
        by_model = Scored(scores[number]) if scores else by_engine
        order = arrange(candidates, [by_engine if query.keep_order else by_model]).places["row"]
        rows = given.engine_rows.searchsorted(candidates.engine_rows)
        all_positions.append(np.zeros(len(given.ids), int))
        all_positions[-1][rows[order]] = np.arange(1, len(order) + 1)
        all_scores.append(np.full(len(given.ids), np.nan))
        all_scores[-1][rows] = by_model.scores
    return np.concatenate(all_positions), np.concatenate(all_scores)


def as_logged(searches: Sequence[Search], requests: Sequence[Request]) -> pd.DataFrame:
    """A row for each candidate of each request. Its `position` is 0 unless a page had it."""
    rows = []
    for number, (search, request) in enumerate(zip(searches, requests, strict=True)):
        give_way()
        shown = {}
        for page in search.pages:
            for place, id in enumerate(id_texts(page.items)):
                model_rank = page.model_ranks[place] if page.model_ranks else 0
                shown[id] = page.offset + place + 1, page.offset, model_rank
        for engine_rank, id in enumerate(id_texts(request.candidates.ids), 1):
            where = shown.pop(id, (0, 0, 0))
            is_clicked = bool(where[0]) and id in search.revenue
            revenue = search.revenue[id or ""] if is_clicked else 0.0
            rows.append((number, id or "", engine_rank, *where, is_clicked, revenue))
    names = ["search", "item", "engine_rank", "position", "offset", "model_rank"]
    frame = pd.DataFrame(rows, columns=[*names, "clicks", "revenue"])
    frame["visitor"] = np.array([search.visitor for search in searches], np.uint64)[frame["search"]]
    words = pd.Series([plain_text(search.words) for search in searches])
    frame["words"] = pd.factorize(words)[0][frame["search"]]
    return frame
