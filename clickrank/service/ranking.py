"""One request's way from candidates to the list that is shown."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np

from clickrank.activity.events import Events
from clickrank.activity.live import StoreError
from clickrank.experiments.exploration import swap_neighbours
from clickrank.experiments.interleaving import team_draft
from clickrank.io.formats.json_lines import flatten
from clickrank.service.live import ActiveModels, Loaded
from clickrank.service.request import read_request
from clickrank.serving.activity import activity_of
from clickrank.serving.audit import Audit
from clickrank.traffic.records import SEARCH_ID, Answer, Reported, as_rows, now
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names

CATCH_UP_SECONDS = 0.25


@dataclass
class Scored:
    """One version's view of the request."""

    scores: np.ndarray
    audit: Audit | None = None
    unknown: list[int] = field(default_factory=list)
    """The rows that the catalog lacks."""
    warnings: list[str] = field(default_factory=list)
    store_failure: str | None = None

    @cached_property
    def order(self) -> np.ndarray:
        return (-self.scores).argsort(kind="stable")


@dataclass
class Search:
    query: dict[str, Any]
    items: list[dict[str, Any]]
    activity: list[dict[str, Any]]
    time: str = field(default_factory=now)

    def answer(
        self, lineup: ActiveModels, explore: float, random: np.random.Generator
    ) -> tuple[Answer, list[Scored]]:
        arms = [self._scored(arm) for arm in lineup.arms or [lineup.current]]
        order, teams = arms[0].order, None
        if lineup.experiment:
            order, teams = team_draft(order, arms[1].order, random)
        is_explored = bool(random.random() < explore)
        places = np.arange(len(order))
        if is_explored:
            order = order[places := swap_neighbours(places, random)]
        shown = [self.items[row] for row in order.tolist()]
        own = dict.fromkeys(
            name for item in shown if len(item) > 1 for name in item if name != "id"
        )
        answer = Answer.model_construct(
            time=self.time,
            search_id=self._search_id(lineup),
            model=lineup.current and lineup.current.name,
            query=self.query,
            items=[item["id"] for item in shown],
            engine_ranks=(order + 1).tolist(),
            values={name: [item.get(name) for item in shown] for name in own},
            explored=is_explored,
            model_ranks=(places + 1).tolist() if is_explored else [],
            experiment=lineup.experiment and lineup.experiment.id,
            teams=[] if teams is None else teams[places].tolist(),
        )
        return answer, arms

    def _search_id(self, lineup: ActiveModels) -> str:
        names = [loaded.ranker.bundle.columns.search for loaded in lineup.versions]
        wanted = [*(search[0] for search in names if len(search) == 1), SEARCH_ID]
        given = dict(zip(match_names(list(self.query), wanted), self.query.values(), strict=True))
        found = next((given[name] for name in wanted if given.get(name) not in (None, "")), None)
        if isinstance(found, list | dict):
            raise ClickrankError("The search's id must be a text or a number.")
        return uuid4().hex if found is None else str(found)

    def _scored(self, loaded: Loaded | None) -> Scored:
        if not loaded:
            return Scored(np.arange(len(self.items), 0.0, -1))
        ranker, audit = loaded.ranker, Audit(loaded.ranker.known_ids)
        batch = read_request(ranker, self._query_for(loaded), self.items, audit)
        catalog = ranker.bundle.catalogs.get("items")
        unknown = np.flatnonzero(catalog.rows(batch) < 0).tolist() if catalog else []
        passed, warnings = self._passed(loaded)
        warnings, failure = audit.warnings + warnings, None
        if loaded.activity:
            try:
                loaded.activity.catch_up(CATCH_UP_SECONDS)
                scores = ranker.score_batch(batch, loaded.activity.memory(passed))
                return Scored(scores, audit, unknown, warnings)
            except StoreError as error:
                failure = str(error)
                warnings.append(f"Ranked without the store's activity. {failure}")
        scores = ranker.score_batch(batch, ranker.memory(passed))
        return Scored(scores, audit, unknown, warnings, failure)

    def _query_for(self, loaded: Loaded) -> dict[str, Any]:
        """With a time, and without an id that the model's log did not have."""
        ranker, query = loaded.ranker, flatten(self.query)  # as training does with the log
        if SEARCH_ID in query and SEARCH_ID not in ranker.bundle.schema.kinds:
            query = {name: value for name, value in query.items() if name != SEARCH_ID}
        if (time := ranker.bundle.columns.time or "") in ranker.reader.accepted:
            query = dict(zip(match_names(list(query), [time]), query.values(), strict=True))
            if query.get(time) is None:
                query[time] = self.time
        return query

    def _passed(self, loaded: Loaded) -> tuple[Events | None, list[str]]:
        if not self.activity:
            return None, []
        bundle, record = loaded.ranker.bundle, Reported(time=self.time, events=self.activity)
        return activity_of(bundle, as_rows([(1, record)], bundle.columns))
