"""The simple rules that each kind of recommendation is measured beside."""

import numpy as np

from clickrank.activity.state.packed import find, new_index, put
from clickrank.retrieval.columns import AGAIN, FOR_YOU, SIMILAR, TOGETHER
from clickrank.retrieval.graph import SALES, TOUCHES, Links, Visitor
from clickrank.retrieval.pool import ALIKE, Pool
from clickrank.retrieval.retriever import NO_ROWS, Retriever
from clickrank.retrieval.taste import key_of
from clickrank.util.kernels import kernel

DEPTH = 200
RULES = {
    FOR_YOU: ["popularity", "seen_last", "co_visitation", "most_bought"],
    SIMILAR: ["co_visitation", "most_alike"],
    TOGETHER: ["popularity", "co_purchases"],
    AGAIN: ["most_bought"],
}


class Baselines:
    def __init__(self, retriever: Retriever):
        self._graph = graph = retriever.graph
        self._popular = (-graph.counts[: retriever.n_items, TOUCHES]).argsort(kind="stable")[:DEPTH]
        lacking = {
            "most_bought": not graph.counts[:, SALES].any(),
            "most_alike": not len(graph.levels.weights),
        }
        self._lacking = [name for name, lacks in lacking.items() if lacks]

    def lists(self, visitor: Visitor, pool: Pool) -> dict[str, np.ndarray]:
        """The rows that each would recommend. Where it runs out, the most popular items follow."""
        names = [name for name in RULES[visitor.kind] if name not in self._lacking]
        return {name: np.append(self._own(name, visitor, pool), self._popular) for name in names}

    def _own(self, rule: str, visitor: Visitor, pool: Pool) -> np.ndarray:
        match rule:
            case "seen_last":
                return visitor.rows[visitor.rows >= 0]
            case "most_bought":
                return _heaviest(visitor.bought, np.ones(len(visitor.bought)))
            case "co_visitation":
                return _linked(self._graph.visits, visitor.rows[:1])
            case "co_purchases":
                return _linked(self._graph.orders, visitor.rows)
            case "most_alike":
                alike = pool.values[: pool.place_of[-1]["value"], ALIKE]
                return pool.rows[(-alike).argsort(kind="stable")[: np.count_nonzero(alike)]]
        return NO_ROWS


def _linked(links: Links, rows: np.ndarray) -> np.ndarray:
    spans = [np.arange(links.offsets[row], links.offsets[row + 1]) for row in rows[rows >= 0]]
    places = np.concatenate([NO_ROWS, *spans])
    return _heaviest(links.others[places], links.weights[places])


def _heaviest(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each once, by the sum of its weights. Of equal ones, the earlier is first."""
    distinct, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
    return distinct[np.lexsort((firsts, -np.bincount(places, weights)))]


@kernel
def ranks_in(rows: np.ndarray, answers: np.ndarray, barred: np.ndarray) -> np.ndarray:
    """From 1, and infinite for an answer that is not listed. An item counts once."""
    index = new_index(len(rows) + len(barred))
    for row in barred:
        put(index, key_of(row), 0)
    rank = 0
    for row in rows:
        if find(index, key_of(row)) < 0:
            rank += 1
            put(index, key_of(row), rank)
    ranks = np.empty(len(answers))
    for place, row in enumerate(answers):
        rank = find(index, key_of(row))
        ranks[place] = rank if rank > 0 else np.inf
    return ranks
