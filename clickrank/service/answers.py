"""The service's answer to `/rank` or `/recommend`, in time or late, and its record.

The steps are those of `ranking.request`. Here are their pages, reloads, exploration and log.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from clickrank.activity.live.keeper import Keeper
from clickrank.io.values.scalars import id_texts
from clickrank.ranking.additions import additions
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.ranking import Rankers, Ranking, Scored, arrange
from clickrank.ranking.reasons import Reason, reason_to_add
from clickrank.ranking.request import (
    Arm,
    Source,
    explained,
    retrieved,
    score,
    visible,
    with_wish,
)
from clickrank.retrieval.retriever import STRANGER
from clickrank.rules.effects import Effects, RuleSet
from clickrank.rules.rule import check_columns, parse_rules
from clickrank.service import pages
from clickrank.service.deadline import Ticket
from clickrank.service.metrics import Metrics
from clickrank.service.models.live import LiveModel
from clickrank.service.models.versions import (
    NEW_ITEM,
    POSITION,
    ActiveModels,
    Choice,
    Loaded,
    Novelty,
)
from clickrank.service.recorder import Recorder
from clickrank.traffic.journal import SHORT_TIMEOUT, StoreError
from clickrank.traffic.records import Answer
from clickrank.util.errors import ClickrankError
from clickrank.util.notices import Notice

CATCH_UP_SECONDS = 0.1
_CHECKED_SCORES = 3
LATE = Notice("late", "This is the engine's order: the service could not rank within its deadline.")
NOT_EXCLUDED = Notice(
    "late_exclusion", "It has no items, since the visitor's own could not be read in time."
)
NO_EARLIER_PAGE = Notice(
    "no_earlier_page",
    "No earlier page of this search is known, so this one may repeat or skip items. Send the same "
    "items as for the first page, with its `search_id` in `query`, within an hour.",
)

Body = dict[str, Any]
"""The fields of a `bodies.Ranking`."""


class Live(NamedTuple):
    """What a request is answered with."""

    model: LiveModel
    models: ActiveModels
    """The model's, at the request's start."""
    choice: Choice
    recorder: Recorder
    metrics: Metrics
    novelty: Novelty

    @property
    def versions(self) -> list[Loaded]:
        """Only a watched visitor waits for the watch's other version."""
        return self.models.versions if self.choice.rankers.watch else self.models.serving

    @property
    def keepers(self) -> list[Keeper]:
        return [loaded.keeper for loaded in self.versions if loaded.keeper]


class Outcome(NamedTuple):
    ranking: Ranking
    scored: Scored | None = None
    """The leading arm's, unless the order is that of an earlier page."""
    notices: Sequence[Notice] = ()
    reload_key: bytes | None = None
    lifted: int | None = None
    """The key of a new item that exploration has put in view."""


def answer(query: Query, given: Candidates, live: Live, ticket: Ticket) -> Body | None:
    """None if the deadline or the caller's departure came first. Then nothing is recorded."""
    notices = _catch_up(live)
    with suppress(ClickrankError, OSError):  # /health tells of stored rules that are damaged
        live.model.follow_rules()
    rules = _rules(query, given, live)
    arms = [with_wish(query, loaded.arm(query)) if loaded else None for loaded in live.choice.arms]
    earlier = None
    if query.is_paged and query.search_id:
        earlier = _recalled(query, live, pages.key_of(query.model, query.search_id))
    source = _retrieval(query, live, arms, rules, earlier) if query.is_recommendation else None
    given = given.with_added(_additions(query, given, live, rules, earlier))
    candidates = _candidates(query, given, source, live, rules)
    continued = earlier and earlier.continued(query, candidates)
    outcome = Outcome(continued) if continued else _ranked(query, candidates, arms, live)
    if not ticket.claim():
        return None
    reasons = _reasons(query, candidates, outcome.ranking, live) if query.explain else None
    notices += [*outcome.notices, *_record(query, candidates, outcome, live)]
    return _body(query, candidates, outcome, notices, live, reasons)


def late_answer(
    query: Query, given: Candidates, live: Live, ticket: Ticket | None = None
) -> tuple[Body, Callable[[], object]] | None:
    """The engine's order, or what was trending; and a function that records it.

    The store has the activity for `exclude`, and the visitor's arm for the rules. Without a ticket,
    it waits for neither.
    """
    if ticket:
        live = live._replace(choice=live.models.choose(query, live.recorder.store))
    rules = _rules(query, given, live)
    notices = [LATE]
    source = None
    if query.is_recommendation and query.needs_visitor and not ticket:
        notices.append(NOT_EXCLUDED)
    elif query.is_recommendation:
        notices += _catch_up(live) if query.needs_visitor else []
        source = _trending(query, _recommenders(live)[0], rules)
    candidates = _candidates(query, given, source, live, rules)
    if ticket and not ticket.claim():
        return None
    live = live._replace(
        choice=Choice(rankers=Rankers(keep_order=query.keep_order), may_explore=False)
    )
    outcome = _arranged(query, candidates, [score(query, candidates, None, None)], live, None)
    if query.record:
        live.metrics.late.inc()
    body = _body(query, candidates, outcome, notices, live)
    return body, partial(_record_late, query, candidates, outcome, live)


def _catch_up(live: Live) -> list[Notice]:
    """With what has been added to the store."""
    if not live.recorder.has_store:
        return []
    try:
        live.recorder.changes.catch_up(CATCH_UP_SECONDS)
        for keeper in live.keepers:
            keeper.activity.catch_up(CATCH_UP_SECONDS)
    except StoreError as error:
        failure = live.recorder.note("read", str(error))
        sentence = f"Ranked without the store's activity since it was last read. {failure}"
        return [Notice("store_failed", sentence)]
    return []


def _rules(query: Query, given: Candidates, live: Live) -> RuleSet:
    added = parse_rules(query.rules) if query.rules else []
    if added and (known := live.model.vocabulary()):
        of_items, of_queries = [*known[0], *given.values], [*known[1], *query.fields]
        check_columns(added, of_items, of_queries, are_stored=live.choice.is_preview)
    return live.model.rules.with_own(added, live.choice.rules)


def _candidates(
    query: Query, given: Candidates, source: Source | None, live: Live, rules: RuleSet
) -> Candidates:
    """Those that are not gone, and that no rule hides."""
    catalog = live.model.catalog
    if source:
        usual = _recommenders(live)[0].ranker.require_recommender().settings.candidates
        size = min(max(usual, query.page.stop), live.model.settings.max_items)
        return retrieved(query, source, size, catalog, rules)
    return visible(query, given, catalog, rules)


def _additions(
    query: Query, given: Candidates, live: Live, rules: RuleSet, earlier: Ranking | None
) -> dict[str, str]:
    """A later page has those of its first, whatever has been learned since."""
    if earlier and query.offset:
        sent = set(id_texts(given.ids)) if earlier.added else set()
        return {id: why for id, why in earlier.added.items() if id not in sent}
    if not query.add or not live.choice.may_add:
        return {}
    scorers = [loaded.ranker for loaded in live.choice.arms if loaded]
    return additions(query, given, scorers, live.model.catalog, rules)


def _recommenders(live: Live) -> list[Loaded]:
    """A visitor who is held back gets the current version's candidates, without its scores."""
    versions = [*filter(None, live.choice.arms)] or [*filter(None, [live.models.ranking])]
    if not versions:
        raise ClickrankError("There is no model yet. Train one with [recommend].")
    return versions


def _retrieval(
    query: Query, live: Live, arms: list[Arm | None], rules: RuleSet, earlier: Ranking | None
) -> Source:
    """Of all arms. Those of an earlier page stay, whatever the visitor has touched since."""
    models = [*filter(None, arms)] or [with_wish(query, _recommenders(live)[0].arm(query))]
    sources = [
        partial(arm.scorer.require_recommender().candidates, arm.wish, rules.pinned_ids, arm.memory)
        for arm in models
        if arm.wish
    ]
    kept = []
    if earlier and query.offset:
        kept = models[0].scorer.require_recommender().ids_of(earlier.places["key"])
    return lambda *asked: list(dict.fromkeys(chain(kept, *(find(*asked) for find in sources))))


def _trending(query: Query, loaded: Loaded, rules: RuleSet) -> Source:
    """As of training."""
    recommender = loaded.ranker.require_recommender()
    wish = with_wish(query, loaded.arm(query)).wish if query.needs_visitor else None
    given = query.given(loaded.ranker.bundle.columns.item)
    wish = wish or recommender.wish(STRANGER, given, query.kind, None)
    return partial(recommender.candidates, wish.trending(), rules.pinned_ids, None)


def _ranked(query: Query, candidates: Candidates, arms: list[Arm | None], live: Live) -> Outcome:
    """A reload keeps its order while the scores are much the same."""
    key = _reload_key(query, candidates, live)
    earlier = _recalled(query, live, key) if key else None
    earlier = earlier and earlier.continued(query, candidates)
    earlier_id = earlier.search_id if earlier else None
    scored = [score(query, candidates, arm, earlier_id) for arm in arms]
    if live.model.settings.strict:
        _refuse_mistakes(scored)
    first = scored[live.choice.leading]
    # A caller has no say in a watch, and so hears nothing of its other version.
    heard = [first] if live.choice.rankers.watch else scored
    notices = [notice for arm in heard for notice in arm.notices]
    if earlier and pages.still_holds(earlier, first.scores, query.has_time):
        earlier.places["score"] = first.scores[earlier.places["row"]]
        return Outcome(earlier, first, notices, key)
    if query.offset and query.record:
        notices.append(NO_EARLIER_PAGE)
    outcome = _arranged(query, candidates, scored, live, earlier_id)
    return outcome._replace(notices=notices, reload_key=key)


def _reload_key(query: Query, candidates: Candidates, live: Live) -> bytes | None:
    """Equal for a visitor's identical requests, until they touch something or the context changes.

    None where nothing needs to be remembered: only activity makes a list differ from the last.
    """
    if not live.keepers or not query.has_visitor or not candidates.ids:
        return None
    return pages.OF_REQUEST + query.digest(
        candidates,
        [keeper.activity.last_touches(query.values) for keeper in live.keepers],
        [loaded.digest for loaded in live.versions],
        live.choice.rankers,
        candidates.effects and candidates.effects.digest,
        live.recorder.changes.latest_arrival(candidates.keys),
    )


def _recalled(query: Query, live: Live, key: bytes) -> Ranking | None:
    if not query.record and not live.recorder.has_store:
        return None
    try:
        return pages.recall(live.recorder.store(), key)
    except StoreError as error:
        live.recorder.note("read", str(error))
        return None


def _refuse_mistakes(scored: list[Scored]) -> None:
    if mistakes := [str(notice) for arm in scored if arm.audit for notice in arm.audit.mistakes]:
        raise ClickrankError(" ".join(["Refused under --strict:", *dict.fromkeys(mistakes)]))


def _arranged(
    query: Query, candidates: Candidates, scored: list[Scored], live: Live, search_id: str | None
) -> Outcome:
    choice, first = live.choice, scored[live.choice.leading]
    explore = live.model.settings.explore if choice.may_explore else 0.0
    random, lifted = None, None
    swaps = lifts = False
    if len(scored) == 2 or explore:
        # The same coins fall for a visitor who reloads.
        random = np.random.default_rng(query.seed(candidates, choice.rankers.experiment))
        swaps, lifts = (random.random(2) < explore).tolist()
    if random and lifts and (loaded := choice.arms[choice.leading]):
        effects = candidates.effects or Effects.none(len(candidates.ids))
        row = live.novelty.choose(loaded, candidates.keys, first.order, effects, random)
        if row is not None:
            lifted = int(candidates.keys[row])
            candidates = candidates._replace(effects=effects.pinning(row, POSITION, NEW_ITEM))
    ranking = arrange(candidates, scored, random, swaps, choice.leading)
    ranking.search_id = search_id or query.search_id or uuid4().hex
    ranking.rankers = choice.rankers
    ranking.assigned = choice.assigned
    return Outcome(ranking, first, lifted=lifted)


def _reasons(
    query: Query, candidates: Candidates, ranking: Ranking, live: Live
) -> list[list[Reason]] | None:
    """For each item of the page. None where no model ranked."""
    rows = ranking.on_page(query)["row"].tolist()
    for loaded in live.choice.arms if rows else ():
        if loaded and loaded.name == ranking.rankers.model:
            return explained(query, candidates, loaded.arm(query), ranking.search_id, rows)[0]
    return None


def _record(
    query: Query, candidates: Candidates, outcome: Outcome, live: Live, is_late: bool = False
) -> list[Notice]:
    """A page that is asked for again is recorded once."""
    ranking = outcome.ranking
    if not query.record or not (live.recorder.is_recording or query.is_paged):
        return []
    places = ranking.on_page(query)
    if places["is_recorded"].all() and (candidates.ids or query.offset):
        return []
    if outcome.lifted:
        live.novelty.count(outcome.lifted)
    record = _as_record(query, candidates, ranking, places)
    record.is_late = is_late
    record.revision = 0 if live.choice.rules else live.model.rules.number
    ranking.places["is_recorded"][query.page] = True
    kept = pages.to_keep(query, ranking, outcome.reload_key, bool(live.model.settings.origins))
    failures = live.recorder.append(record, SHORT_TIMEOUT, kept)
    return [Notice("not_recorded", f"This answer is not recorded. {why}") for why in failures]


def _record_late(query: Query, candidates: Candidates, outcome: Outcome, live: Live) -> None:
    """A visitor stays in their arm of an A/B test, which bears the cost of being late."""
    outcome.ranking.assigned = live.models.choose(query, live.recorder.store).assigned
    _record(query, candidates, outcome, live, is_late=True)


def _as_record(
    query: Query, candidates: Candidates, ranking: Ranking, places: np.ndarray
) -> Answer:
    rows = places["row"].tolist()
    is_partial = not query.offset and len(rows) < len(candidates.ids)
    rankers = ranking.rankers
    is_interleaved = len(rankers.arms) == 2 or rankers.watch
    request = candidates.request or candidates
    hidden = {} if query.offset else candidates.hidden
    hidden_rows = [row for of_rule in hidden.values() for row in of_rule]
    return Answer.model_construct(
        time=query.arrival,
        search_id=ranking.search_id,
        model=rankers.model,
        query=query.values,
        items=list(map(candidates.ids.__getitem__, rows)),
        engine_ranks=(candidates.engine_rows[places["row"]] + 1).tolist(),
        values=_values_of(candidates, rows),
        explored=ranking.is_explored,
        model_ranks=places["model_rank"].tolist() if ranking.is_explored else [],
        experiment=rankers.experiment,
        watch=rankers.watch,
        teams=places["team"].tolist() if is_interleaved else [],
        worths=places["worth"].tolist() if rankers.watch and places["worth"].any() else [],
        added=candidates.added,
        keep_order=query.keep_order,
        offset=query.offset,
        later=max(len(ranking.places) - query.offset - len(rows), 0),
        impressions=query.impressions,
        for_model=query.model,
        is_recommendation=query.is_recommendation,
        kind=query.kind,
        assigned=ranking.assigned,
        rules=list(map(list, ranking.rule_sets)),
        moved_by=(places["moved_by"] - 1).tolist() if ranking.rule_sets else [],
        hidden={rule: [request.ids[row] for row in of_rule] for rule, of_rule in hidden.items()},
        hidden_ranks=[row + 1 for row in hidden_rows],
        hidden_values=_values_of(request, hidden_rows) if hidden_rows else {},
        own_rules=[] if query.offset else query.rules,
        milliseconds=round(1_000 * (perf_counter() - query.started), 1),
        first_scores=places["score"][:_CHECKED_SCORES].tolist(),
        candidates=candidates.ids if is_partial else [],
        candidate_values=candidates.values if is_partial else {},
    )


def _values_of(candidates: Candidates, rows: list[int]) -> dict[str, list[Any]]:
    return {name: list(map(column.__getitem__, rows)) for name, column in candidates.values.items()}


def _body(
    query: Query,
    candidates: Candidates,
    outcome: Outcome,
    notices: list[Notice],
    live: Live,
    reasons: list[list[Reason]] | None = None,
) -> Body:
    ranking, ids = outcome.ranking, candidates.ids
    places, scores = ranking.on_page(query), ranking.page_scores(query)
    rows = places["row"].tolist()
    items = [{"id": ids[row], "score": score} for row, score in zip(rows, scores, strict=True)]
    for place, item in enumerate(items if query.explain else ()):
        moved_by = places["moved_by"][place]
        item["engine_rank"] = int(candidates.engine_rows[rows[place]]) + 1
        item["reasons"] = reasons[place] if reasons else []
        item["rules"] = ranking.rule_sets[moved_by - 1] if moved_by else []
    for item in items if candidates.added else ():
        if why := candidates.added.get(item["id"]):
            item["added"] = True
            if query.explain:
                item |= {"engine_rank": None, "reasons": item["reasons"] or [reason_to_add(why)]}
    warnings = list(map(str, dict.fromkeys(notices)))
    if query.record:
        audit = outcome.scored and outcome.scored.audit
        live.metrics.answered(len(ids), len(warnings), audit.unknown if audit else {})
    return {
        "model": ranking.rankers.model,
        "search_id": ranking.search_id,
        "experiment": ranking.rankers.experiment,
        "arms": ranking.rankers.arms,
        "items": items,
        "unknown": [ids[row] for row in sorted(places["row"][places["is_unknown"]].tolist())],
        "warnings": warnings,
    }
