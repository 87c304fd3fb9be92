"""The items that a request may add to the engine's: pinned ones, and those that its words find."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import pandas as pd

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.cells import times_or_now
from clickrank.io.values.conversion import as_text
from clickrank.io.values.scalars import id_texts
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.reader import NO_RANK
from clickrank.ranking.request import listed, occasion_of
from clickrank.ranking.scorer import Scorer
from clickrank.rules.effects import NO_EFFECT, RuleSet
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, match_names

MAX_ADDED = 100
PINNED = "pinned by a rule"
_DEEPEST = 1_000
"""How many are looked at if rules hide the likeliest."""


def additions(
    query: Query, sent: Candidates, scorers: Sequence[Scorer], catalog: Catalog, rules: RuleSet
) -> dict[str, str]:
    """Up to `query.add` ids that no rule hides, each with why. The versions take turns."""
    pinned = dict.fromkeys(rules.pinning(occasion_of(query, catalog, rules)))
    for id in id_texts(sent.ids) if pinned else ():
        pinned.pop(id or "", None)
    for most in (query.add, _DEEPEST):
        proposals = [_proposals(query, sent, scorer, most) for scorer in scorers]
        proposed: dict[str, str] = {}
        for id, why in filter(None, chain(*zip_longest(*(own.items() for own in proposals)))):
            proposed.setdefault(id, why)
        shown = listed(query, list(pinned | proposed), catalog, rules)
        effects = shown.effects.rows if shown.effects else [NO_EFFECT] * len(shown.ids)
        added = {
            id: proposed.get(id, PINNED)
            for id, effect in zip(shown.ids, effects, strict=True)
            if effect.pin or id in proposed  # a pin may have further conditions
        }
        if len(added) >= query.add or all(len(own) < most for own in proposals):
            break
    return dict(list(added.items())[: query.add])


def with_added_rows(
    scorer: Scorer, frame: pd.DataFrame, add: int, rules: RuleSet
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The frame with each query's added items, as the caller gets it and as it is scored."""
    if type(add) is not int or not 0 <= add <= MAX_ADDED:
        raise ClickrankError(f"add must be a whole number from 0 to {MAX_ADDED}.")
    roles, batch = scorer.bundle.columns, scorer.reader.read(frame)
    names = match_names(list(map(str, frame.columns)), scorer.reader.logged)
    spelling = dict(zip(names, frame.columns, strict=True))
    shared = [spelling[name] for name in _of_queries(scorer, rules, names)]
    ids = np.array(batch.columns[roles.item].to_pylist(), object)
    is_sent = ids.astype(bool)
    times = times_or_now(batch.times, len(frame))
    firsts, added = list[int](), list[str]()
    for rows in pd.Series(batch.queries()).groupby(batch.queries()).indices.values():
        (fields,) = frame[shared].iloc[rows[:1]].dropna(axis=1).to_dict("records") or [{}]
        query = Query({str(n): v for n, v in fields.items()}, add=add, time=times[rows[0]])
        sent = Candidates.of(ids[rows[is_sent[rows]]].tolist())
        added += (own := additions(query, sent, [scorer], scorer.newest_catalog, rules))
        firsts += [rows[0]] * len(own)
    more = frame[shared].iloc[firsts].copy()
    more[spelling[roles.item]] = pd.array(added, "str")
    whole = pd.concat([frame[is_sent].rename(columns={"added": "input_added"}), more])
    scored = whole
    if (rank := roles.engine_rank or "") in scorer.reader.accepted:
        scored = whole.copy()
        ranks = np.append(batch.numbers(rank)[is_sent], np.full(len(more), NO_RANK))
        scored[spelling.get(rank, rank)] = ranks
    return whole.assign(added=np.arange(len(whole)) >= is_sent.sum()), scored


def _of_queries(scorer: Scorer, rules: RuleSet, names: list[str]) -> list[str]:
    """The columns that an added item takes from its query."""
    roles, taught = scorer.bundle.columns, scorer.bundle.taught
    shared = {*roles.search, *roles.query, roles.user, roles.session, roles.time}
    if taught:
        of_items = {*taught.lessons.source.of_items, *scorer.catalog.attributes, roles.item}
        shared |= set(scorer.bundle.schema.kinds) - of_items - set(roles.never_features)
    return [name for name in names if name in shared or canonical(name) in rules.query_columns]


def _proposals(query: Query, sent: Candidates, scorer: Scorer, most: int) -> dict[str, str]:
    if not (taught := scorer.bundle.taught):
        return {}
    text = as_text(query.fields.get(canonical(taught.lessons.source.text)))
    return taught.finder.find(text, sent.keys, most) if text else {}
