"""The moments at which each kind of recommendation is trained and tested, and their answers."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from clickrank.activity.events import Arrays
from clickrank.activity.features import Touches
from clickrank.retrieval.columns import AGAIN, FOR_YOU, KINDS, SIMILAR, TOGETHER
from clickrank.retrieval.graph import Levels, Visitor
from clickrank.retrieval.neighbours import PAUSE_SECONDS
from clickrank.retrieval.retriever import STRANGER, Retriever, with_given
from clickrank.retrieval.taste import likeness_between
from clickrank.util.groups import is_run_start, run_starts

MIN_MOMENTS = 20
"""With fewer, a log does not teach a kind."""
_SHARES = {FOR_YOU: 4, SIMILAR: 1, TOGETHER: 2, AGAIN: 1}
_MAX_CART = 20
_COMPARED = 20
_ALIKE = 0.4
"""Of the likeness of an item's closest match. Catalogs differ too much for a fixed one."""


class Moment(NamedTuple):
    key: int
    """Of its step."""
    time: float
    user: int
    session: int
    source: int
    visitor: Visitor
    """As they were just before."""
    answers: np.ndarray
    """The rows of the items that they chose, or -1."""
    grades: np.ndarray
    is_sale: np.ndarray

    def answered_by(self, chosen: np.ndarray) -> "Moment":
        return self._replace(
            answers=self.answers[chosen], grades=self.grades[chosen], is_sale=self.is_sale[chosen]
        )

    def perhaps_anonymous(self) -> "Moment":
        """A product's page or a cart may ask with its visitor or without."""
        return self._replace(user=0, session=0, visitor=STRANGER) if self.key % 2 else self


def at_steps(retriever: Retriever, steps: Arrays, touches: Touches) -> list[Moment]:
    """For each step, with its `touches` before it. An item answers once, with its best grade."""
    steps = Arrays(steps, grade=retriever.grades.of(steps["name"]))
    steps = steps.take(np.lexsort((-steps["grade"], steps["item"], steps["key"])))
    steps = steps.take(is_run_start(steps["key"], steps["item"]))
    starts = run_starts(steps["key"])
    heads = (steps[name][starts].tolist() for name in ("key", "time", "user", "session", "source"))
    answers = retriever.rows(steps["item"]), steps["grade"], steps["is_sale"]
    moments = list[Moment]()
    spans = pairwise([*starts.tolist(), steps.size])
    for (start, end), (key, time, user, session, source) in zip(
        spans, zip(*heads, strict=True), strict=True
    ):
        visitor = retriever.visitor(touches.of_search(len(moments)), time, user)
        rows, grades, is_sale = (values[start:end] for values in answers)
        moments.append(Moment(key, time, user, session, source, visitor, rows, grades, is_sale))
    return moments


def of_each_kind(
    retriever: Retriever,
    following: list[Moment],
    orders: list[Moment],
    kinds: Collection[str],
    size: int,
) -> list[Moment]:
    """At most so many. A kind that has too few for its share leaves the rest to the others."""
    makers: dict[int, tuple[Callable[[Moment], Moment | None], list[Moment]]] = {
        FOR_YOU: (_for_you, following),
        SIMILAR: (lambda moment: _similar(retriever, moment), following),
        TOGETHER: (_together, orders),
        AGAIN: (_again, following),
    }
    turns = [
        _in_turns(filter(None, map(*makers[kind])), share)
        for kind, share in _SHARES.items()
        if KINDS[kind] in kinds
    ]
    moments = [moment for _, moment in islice(heapq.merge(*turns, key=itemgetter(0)), size)]
    counts = Counter(moment.visitor.kind for moment in moments)
    return [moment for moment in moments if counts[moment.visitor.kind] >= MIN_MOMENTS]


def _in_turns(moments: Iterable[Moment], share: int) -> Iterator[tuple[float, Moment]]:
    """Each kind gets its least number first."""
    return ((max(n - MIN_MOMENTS, 0) / share, moment) for n, moment in enumerate(moments))


def _for_you(moment: Moment) -> Moment | None:
    return moment if len(moment.visitor.rows) else None


def _again(moment: Moment) -> Moment | None:
    """Of an order, the items that its customer has bought before."""
    is_again = moment.is_sale & _is_among(moment.answers, moment.visitor.bought)
    if not is_again.any():
        return None
    return moment.answered_by(is_again)._replace(visitor=moment.visitor._replace(kind=AGAIN))


def _together(moment: Moment) -> Moment | None:
    """Some of an order's items are the cart, half of the time just one. The others complete it."""
    if (size := len(moment.answers)) < 2:
        return None
    random = np.random.default_rng(moment.key)
    n_given = random.integers(1, min(size, _MAX_CART)) if random.random() < 0.5 else 1
    cart, rest = np.split(random.permutation(size), [n_given])
    asked = moment.perhaps_anonymous().answered_by(rest)
    return asked._replace(visitor=with_given(asked.visitor, moment.answers[cart], TOGETHER))


def _similar(retriever: Retriever, moment: Moment) -> Moment | None:
    """An item that was viewed right after another, or bought in the place of one like it."""
    visitor = moment.visitor
    if not len(visitor.rows):
        return None
    if not moment.is_sale.any():
        follows_a_view = (
            visitor.ages[0] <= PAUSE_SECONDS and visitor.ages[0] not in visitor.bought_ages
        )
        given, is_answer = visitor.rows[:1], follows_a_view & (moment.answers != visitor.rows[0])
    else:
        given, is_answer = _replaced(retriever, moment)
    if not is_answer.any() or given[0] < 0:
        return None
    asked = moment.perhaps_anonymous().answered_by(is_answer)
    return asked._replace(visitor=with_given(STRANGER, given, SIMILAR))


def _replaced(retriever: Retriever, moment: Moment) -> tuple[np.ndarray, np.ndarray]:
    """The earlier purchase that is most like a new one of this order, and the lines like it."""
    bought, answers, levels = moment.visitor.bought, moment.answers, retriever.graph.levels
    is_answer = np.zeros(len(answers), bool)
    if not len(levels.weights):
        return bought, is_answer
    earlier = bought[~_is_among(bought, answers)][:_COMPARED]
    firsts = np.flatnonzero((answers >= 0) & ~_is_among(answers, bought))[:_COMPARED]
    alike = likeness_between(levels, earlier, answers[firsts])
    if not alike.size:
        return bought, is_answer
    # Ties are drawn, or what is bought often, and so was bought last, would always be the example.
    highest = alike.max(axis=1)
    closest = np.random.default_rng(moment.key).choice(np.flatnonzero(highest == highest.max()))
    if alike[closest].any():
        is_answer[firsts] = alike[closest] >= _ALIKE * _best_likeness(levels, earlier[closest])
    return earlier[[closest]], is_answer


def _best_likeness(levels: Levels, row: int) -> float:
    """Among the most popular items of its levels. It must have one."""
    own = levels.numbers[levels.offsets[row] : levels.offsets[row + 1]]
    spans = zip(levels.member_offsets[own], levels.member_offsets[own + 1], strict=True)
    others = np.concatenate([levels.members[start:end] for start, end in spans], dtype=np.int64)
    return likeness_between(levels, np.array([row]), others[others != row]).max()


def _is_among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For a few rows, this is ten times as quick as `np.isin`."""
    return (rows[:, None] == others).any(axis=1)
