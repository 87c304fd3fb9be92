"""The steps of `request` for many queries at once, as frames and files have them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from clickrank.activity.features import Memory
from clickrank.catalog.cells import BatchCells
from clickrank.io.values.conversion import convert
from clickrank.ranking.audit import Audit
from clickrank.ranking.query import Candidates, Exclude, Given, Query
from clickrank.ranking.ranking import Scored, arrange
from clickrank.ranking.request import retrieved, visible
from clickrank.ranking.scorer import Scorer
from clickrank.retrieval.columns import Kind
from clickrank.rules.effects import RuleSet
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within
from clickrank.util.names import canonical, listing, match_names
from clickrank.util.notices import Notice
from clickrank.util.progress import counting
from encoders.columns.arrays import is_list, to_arrow
from encoders.columns.batch import Batch

if TYPE_CHECKING:
    from clickrank.ranking.compiled.cells import RequestCells

MAX_LIMIT = 1_000
_REQUESTS_AT_ONCE = 1_000


@dataclass(frozen=True)
class Asked:
    """Requests for recommendations. The item column, if there is one, names items to go by."""

    table: pa.Table
    origin: str
    limit: int
    exclude: Exclude
    kind: str | None
    filter: Sequence[Any]
    """As rules, which the `RuleSet` has too."""

    def __post_init__(self) -> None:
        if type(self.limit) is not int or not 1 <= self.limit <= MAX_LIMIT:
            raise ClickrankError(f"The limit must be a whole number from 1 to {MAX_LIMIT:,}.")
        if self.exclude not in (None, "seen", "bought"):
            raise ClickrankError(f'Exclude "seen" or "bought" items, not {self.exclude!r}.')
        if self.kind not in (None, *get_args(Kind)):
            raise ClickrankError(f"The kinds are {listing(get_args(Kind))}, not {self.kind!r}.")


class Recommended(NamedTuple):
    """Request after request, each best first."""

    requests: np.ndarray
    """Rows of the table."""
    columns: dict[str, pa.Array]
    """The item, `score` and `rank`."""


def columns_for_rules(scorer: Scorer, rules: RuleSet, names: Iterable[Any]) -> dict[str, int]:
    """Of the columns that `score` needs beside its rows, the canonical names and the places."""
    if not rules.rules and not scorer.newest_catalog.has_deletions:
        return {}
    wanted = {*rules.item_columns, *rules.query_columns, canonical(scorer.bundle.columns.item)}
    places = {canonical(str(name)): place for place, name in enumerate(names)}
    return {name: place for name, place in places.items() if name in wanted}


def score(
    scorer: Scorer,
    rows: "Batch | RequestCells",
    columns: Mapping[str, pa.Array],
    memory: Memory | None,
    rules: RuleSet,
) -> np.ndarray:
    """Scores that sort as the rules want. A hidden row gets minus infinity, and sways no other."""
    if not (rules.rules or scorer.newest_catalog.has_deletions) or not rows.n_rows:
        return _scores(scorer, rows, memory)
    item = canonical(scorer.bundle.columns.item)
    given = columns.get(item, pa.nulls(rows.n_rows))
    ids = convert(given, "category", scorer.bundle.schema.dialect, None)
    keys = Batch({item: ids}, len(ids)).row_keys([item])
    if rules.rules:
        lists = list(_visible_lists(scorer, rows, ids, keys, columns, rules))
        kept = np.sort(np.concatenate([places for places, _ in lists]))
    else:
        lists = []
        kept = np.delete(np.arange(rows.n_rows), scorer.newest_catalog.deleted(keys))
    scores = np.full(rows.n_rows, -np.inf)
    if len(kept):
        scores[kept] = _scores(
            scorer, rows if len(kept) == rows.n_rows else rows.take(kept), memory
        )
    for places, candidates in lists:
        scores[places] = _arranged(candidates, scores[places])
    return scores


def recommend(
    scorer: Scorer, asked: Asked, memory: Memory | None, rules: RuleSet, audit: Audit
) -> Iterator[Recommended]:
    assert memory  # every recommender has activity
    roles = scorer.bundle.columns
    names = match_names(asked.table.column_names, scorer.reader.accepted)
    table = asked.table.rename_columns(names)
    wanted = list(filter(None, [roles.session, roles.user, roles.item]))
    if not set(wanted) & set(names):
        sentence = (
            f"{asked.origin} has none of the columns {listing(map(repr, wanted))}, so each row "
            "gets what is trending."
        )
        audit.add(Notice("no_visitor", sentence))
    with counting("requests", len(table)) as count:
        for start in range(0, len(table), _REQUESTS_AT_ONCE):
            part = replace(asked, table=table.slice(start, _REQUESTS_AT_ONCE))
            requests, columns = _recommend(scorer, part, memory, rules, audit)
            count.done += len(part.table)
            yield Recommended(requests + start, columns)


def _scores(scorer: Scorer, rows: "Batch | RequestCells", memory: Memory | None) -> np.ndarray:
    if isinstance(rows, Batch):
        return scorer.score_batch(rows, memory) + scorer.engine_bonus(rows.queries())
    return scorer.score_cells(rows, memory) + scorer.engine_bonus(rows.groups)


def _arranged(candidates: Candidates, scores: np.ndarray) -> np.ndarray:
    return arrange(candidates, [Scored(scores)]).row_scores() if candidates.effects else scores


def _visible_lists(
    scorer: Scorer,
    rows: "Batch | RequestCells",
    ids: pa.Array,
    keys: np.ndarray,
    columns: Mapping[str, pa.Array],
    rules: RuleSet,
) -> Iterator[tuple[np.ndarray, Candidates]]:
    """For each query, the rows that are not hidden, and those as candidates."""
    cells = BatchCells(rows) if isinstance(rows, Batch) else rows
    texts = ids.to_numpy(zero_copy_only=False)
    values = {name: column.to_pylist() for name, column in columns.items()}
    order = cells.groups.argsort(kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(cells.groups[order])) + 1):
        query = Query(_fields(values, places[0], rules), arrival="", time=cells.times[places[0]])
        of_items = {
            name: list(map(values[name].__getitem__, places.tolist()))
            for name in rules.item_columns.intersection(values)
        }
        # Here the engine's rows are those of the frame.
        candidates = Candidates(texts[places].tolist(), keys[places], of_items, places)
        candidates = visible(query, candidates, scorer.newest_catalog, rules)
        yield candidates.engine_rows, candidates


def _fields(values: Mapping[str, list[Any]], row: int, rules: RuleSet) -> dict[str, Any]:
    """Of a query, those that the rules read."""
    return {name: values[name][row] for name in rules.query_columns.intersection(values)}


def _recommend(
    scorer: Scorer, asked: Asked, memory: Memory, rules: RuleSet, audit: Audit
) -> Recommended:
    recommender, reader = scorer.require_recommender(), scorer.reader
    item, table = scorer.bundle.columns.item, asked.table
    givens = _given_items(scorer, table)
    named = columns_for_rules(scorer, rules, table.column_names)
    values = {name: table[place].to_pylist() for name, place in named.items()}
    table = table.select([name for name in table.column_names if name != item])
    table = table.append_column(item, pa.nulls(len(givens), pa.string()))
    queries = reader.batch(reader.columns(table, asked.origin, audit), np.arange(len(givens)))
    cells = BatchCells(queries)
    size = max(recommender.settings.candidates, asked.limit)
    lists, sources, notices = [], [], dict[str, Notice]()
    for row, visitor in enumerate(recommender.visitors(cells, memory)):
        fields = _fields(values, row, rules) | {item: givens[row].ids}
        query = Query(fields, limit=asked.limit, rules=asked.filter, time=cells.times[row])
        wish = recommender.wish(visitor, givens[row], asked.kind, asked.exclude)
        notices |= {notice.code: notice for notice in wish.notices}
        find = partial(recommender.candidates, wish, rules.pinned_ids, memory)
        lists.append(retrieved(query, find, size, scorer.newest_catalog, rules))
        if lists[-1].ids:
            sources.append(wish.visitor)
    audit.add(*notices.values())

    sizes = [len(candidates.ids) for candidates in lists]
    requests = np.arange(len(lists)).repeat(sizes)
    ids = pa.array([id for candidates in lists for id in candidates.ids], pa.string())
    scores = np.zeros(0)
    if sources:
        columns = {name: column.take(requests) for name, column in queries.columns.items()}
        batch = reader.batch(columns | {item: ids}, requests)
        scorer.add_activity(batch, memory, sources)
        parts = np.split(scorer.score_batch(batch), np.cumsum(sizes)[:-1])
        scores = np.concatenate(list(map(_arranged, lists, parts)))
    ranks = ranks_within(requests, scores)
    kept = np.lexsort((ranks, requests))
    kept = kept[ranks[kept] <= asked.limit]
    results = {item: ids.take(kept), "score": pa.array(scores[kept]), "rank": pa.array(ranks[kept])}
    return Recommended(requests[kept], results)


def _given_items(scorer: Scorer, table: pa.Table) -> list[Given]:
    """For each request. In a column of texts, only one with several ids is a cart."""
    if (item := scorer.bundle.columns.item) not in table.column_names:
        return [Given([], False)] * len(table)
    cells = to_arrow(table[item])
    carts = convert(cells, "list", scorer.bundle.schema.dialect, "|").to_pylist()
    lists = (list(filter(None, ids or ())) for ids in carts)
    return [Given(ids, is_list(cells.type) or len(ids) > 1) for ids in lists]
