"""The steps of a request: its candidates, less the hidden ones; their scores; their order.

The service, `Ranker` and the file commands all take these steps, and end with `ranking.arrange`.
Here one query is scored; `frames` scores many at once.
"""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from clickrank.activity.features import Memory
from clickrank.catalog.catalog import Catalog
from clickrank.ranking.audit import Audit
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.ranking import Scored
from clickrank.ranking.reasons import Reason, reason_to_add, reasons_for
from clickrank.ranking.scorer import Scorer
from clickrank.rules.effects import Effect, Occasion, RuleSet
from clickrank.rules.rule import FILTER, ID
from clickrank.rules.terms import Term, terms_of
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from clickrank.util.notices import Notice

if TYPE_CHECKING:
    from clickrank.ranking.recommender import Wish
    from clickrank.retrieval.retriever import Allowed

DELETED = "(deleted)"
"""Stands in the log where a rule's name would."""
Source = Callable[[int, "Allowed | None"], list[str]]
"""Gives about so many candidates for a recommendation, the likeliest first."""


class Arm(NamedTuple):
    """A version, and the activity that it knows for one request."""

    scorer: Scorer
    memory: Memory | None
    notices: Sequence[Notice] = ()
    """About the request's own events."""
    is_logged: bool = False
    query: Query | None = None
    """What the version reads in place of the request's, if its user has been erased."""
    wish: "Wish | None" = None
    """Of a recommendation, once `with_wish` has read it."""


def visible(
    query: Query, candidates: Candidates, catalog: Catalog, rules: RuleSet, now: float | None = None
) -> Candidates:
    """Without those that are deleted or that a rule hides, and with what rules do to the rest.

    In a replay, `now` stands for the clock.
    """
    deleted = catalog.deleted(candidates.keys)
    if not rules.rules and not deleted:
        return candidates
    # What has sold out since a request's own time is sold out for its visitor too.
    items = catalog.at(candidates.keys, max(query.time, now or time.time()))
    given = {canonical(name): values for name, values in candidates.values.items()}

    @cache
    def column(name: str) -> Sequence[Any]:
        return candidates.ids if name == ID else items.values(name, given.get(name))

    effects = rules.effects(occasion_of(query, catalog, rules), column, len(candidates.ids))
    for row in deleted:
        effects.rows[row] = Effect(hidden_by=DELETED)
    if effects.is_empty:
        return candidates
    hidden: dict[str, list[int]] = {}
    for row, effect in enumerate(effects.rows):
        if effect.hidden_by:
            hidden.setdefault(effect.hidden_by, []).append(row)
    left = candidates._replace(effects=effects)
    if hidden:
        left = left.take(effects.visible)._replace(hidden=hidden, request=candidates)
    is_moved = left.effects and not left.effects.is_empty and not query.keep_order
    return left if is_moved else left._replace(effects=None)


def retrieved(
    query: Query, find: Source, size: int, catalog: Catalog, rules: RuleSet
) -> Candidates:
    """A recommendation's visible candidates.

    Retrieval passes over what the filter hides. Where other hidden and gone items then leave the
    page short, it passes over those too.
    """
    occasion = occasion_of(query, catalog, rules)
    filtering = rules.hiding(occasion, FILTER) if query.rules else []
    ids = find(size, partial(_is_shown, query, catalog, filtering, False) if filtering else None)
    candidates = listed(query, ids, catalog, rules)
    if len(candidates.ids) >= min(query.page.stop, len(ids)):
        return candidates
    ids = find(size, partial(_is_shown, query, catalog, rules.hiding(occasion), True))
    return listed(query, ids, catalog, rules)


def with_wish(query: Query, arm: Arm) -> Arm:
    """For a recommendation, with what the version makes of it and of its visitor."""
    if arm.wish or not query.is_recommendation:
        return arm
    assert arm.memory  # every recommender has activity
    scorer = arm.scorer
    recommender = scorer.require_recommender()
    audit = Audit(scorer.known_ids)
    cells = scorer.cell_reader.request(arm.query or query, Candidates.of([None]), audit)
    (visitor,) = recommender.visitors(cells, arm.memory)
    given = query.given(scorer.bundle.columns.item)
    return arm._replace(wish=recommender.wish(visitor, given, query.kind, query.exclude))


def listed(query: Query, ids: list[str], catalog: Catalog, rules: RuleSet) -> Candidates:
    """Of items that we have found ourselves, the visible ones that the catalog lists."""
    candidates = Candidates.of(ids)
    if unlisted := set(catalog.unlisted(candidates.keys)):
        candidates = Candidates.of([id for row, id in enumerate(ids) if row not in unlisted])
    return visible(query, candidates, catalog, rules)


def _is_shown(
    query: Query, catalog: Catalog, hiding: list[list[Term]], must_exist: bool, keys: np.ndarray
) -> np.ndarray:
    from clickrank.ranking.shelf import not_hidden  # so that batches do not wait for Numba

    is_shown = not_hidden(catalog, hiding, max(query.time, time.time()), keys)
    if must_exist:
        is_shown[[*catalog.deleted(keys), *catalog.unlisted(keys)]] = False
    return is_shown


def occasion_of(query: Query, catalog: Catalog, rules: RuleSet) -> Occasion:
    if not rules.compares:
        return Occasion(query.fields, query.time)
    if ids := query.given(rules.id_column).ids:
        items = catalog.at(Candidates.of(ids).keys, max(query.time, time.time()))
        return Occasion(query.fields, query.time, lambda n: ids if n == ID else items.values(n))
    filters = (terms_of(rule.items) for rule in rules.rules if rule.name == FILTER)
    if any(term.test == "same" for terms in filters for term in terms):
        raise ClickrankError(
            f"The filter has `same`, so the query must name an item under {rules.id_column!r}."
        )
    return Occasion(query.fields, query.time)


def score(query: Query, candidates: Candidates, arm: Arm | None, repeats: str | None) -> Scored:
    """No arm stands for the engine's order.

    `repeats` is the id of the search that this one repeats, whose impressions it must not see.
    """
    if not arm or not candidates.ids:
        return Scored(np.arange(len(candidates.ids), 0.0, -1))
    scorer = arm.scorer
    audit = Audit(scorer.known_ids, arm.is_logged)
    cells = scorer.cell_reader.request(arm.query or query, candidates, audit, repeats)
    wish = with_wish(query, arm).wish
    scores = scorer.score_cells(cells, arm.memory, wish and [wish.visitor])
    if scorer.recommender and not query.is_recommendation:
        scores += scorer.engine_bonus(cells.groups)
    notices = [*audit.notices, *arm.notices, *(wish.notices if wish else ())]
    is_absent = cells.listed["items"].is_absent if "items" in cells.listed else None
    valuation = scorer.bundle.valuation
    worths = valuation.worth(cells.numbers(valuation.value)) if valuation else None
    return Scored(scores, audit, is_absent, notices, worths)


def explained(
    query: Query, candidates: Candidates, arm: Arm, search_id: str, rows: list[int]
) -> tuple[list[list[Reason]], np.ndarray]:
    """The reasons of some rows, and all scores. The search does not see its own impressions."""
    scorer = arm.scorer
    cells = scorer.cell_reader.request(
        arm.query or query, candidates, Audit(scorer.known_ids), search_id
    )
    batch = cells.batch(scorer.reader.accepted)
    wish = with_wish(query, arm).wish
    scorer.add_activity(batch, arm.memory, wish and [wish.visitor])
    is_blended = not query.is_recommendation
    scores = scorer.score_batch(batch.copy())
    if is_blended:
        scores += scorer.engine_bonus(cells.groups)
    reasons = reasons_for(scorer, batch, rows, is_blended)
    for row, own in zip(rows, reasons, strict=True):
        if why := candidates.added.get(candidates.ids[row]):
            own.insert(0, reason_to_add(why))
    return reasons, scores
