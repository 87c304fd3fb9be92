"""One request's way from candidates to their order."""

from dataclasses import dataclass, field

import numpy as np

from clickrank.activity.events import Events
from clickrank.experiments.exploration import swap_neighbours
from clickrank.experiments.interleaving import team_draft
from clickrank.service.live import ActiveModels, Loaded
from clickrank.service.ordering import PLACE, Ordering, item_keys
from clickrank.service.request import query_for, read_request
from clickrank.service.search import Search
from clickrank.serving.activity import activity_of
from clickrank.serving.audit import Audit
from clickrank.traffic.records import Reported
from clickrank.traffic.rows import as_rows


@dataclass
class Scored:
    """One version's view of the request."""

    scores: np.ndarray
    audit: Audit | None = None
    is_unknown: np.ndarray | None = None
    """Per row, whether the catalog lacks its item."""
    warnings: list[str] = field(default_factory=list)

    @property
    def order(self) -> np.ndarray:
        return (-self.scores).argsort(kind="stable")


def score(search: Search, loaded: Loaded | None, repeats: str | None = None) -> Scored:
    """None stands for the engine's order.

    `repeats` is the id of the search that this one repeats, whose impressions it must not see.
    """
    if not loaded:
        return Scored(np.arange(len(search.ids), 0.0, -1))
    ranker = loaded.ranker
    audit = Audit(ranker.known_ids, loaded.is_logged)
    query = query_for(ranker, search, repeats)
    cells = read_request(ranker, query, search.ids, search.values, audit)
    rows = cells.catalog_rows.get("items")
    passed, warnings = _passed_events(search, loaded)
    memory = loaded.keeper.activity.memory(passed) if loaded.keeper else None
    scores = ranker.score_cells(cells, memory)
    return Scored(scores, audit, None if rows is None else rows < 0, audit.warnings + warnings)


def leading(arms: list[Scored]) -> Scored:
    """The arm whose scores an answer has: the first that is a model."""
    return next((arm for arm in arms if arm.audit), arms[0])


def arrange(
    search: Search, search_id: str, arms: list[Scored], models: ActiveModels, explore: float
) -> Ordering:
    """Two arms are interleaved. Then neighbours are swapped in the `explore` share of lists."""
    rows = arms[0].order
    places = np.zeros(len(rows), PLACE)
    ranks = None
    if len(arms) == 2 or explore:
        # The same coins fall for a visitor who reloads.
        random = np.random.default_rng(search.seed(models.roles, models.rankers.experiment))
        if len(arms) == 2:
            rows, places["team"] = team_draft(rows, arms[1].order, random)
        if random.random() < explore:
            ranks = swap_neighbours(np.arange(len(rows)), random)
            rows = rows[ranks]
            places["team"] = places["team"][ranks]
            places["model_rank"] = ranks + 1
    first = leading(arms)
    places["row"] = rows
    places["key"] = item_keys(search.ids)[rows]
    places["score"] = first.scores[rows]
    if first.is_unknown is not None:
        places["is_unknown"] = first.is_unknown[rows]
    return Ordering(search_id, models.rankers, ranks is not None, places)


def _passed_events(search: Search, loaded: Loaded) -> tuple[Events | None, list[str]]:
    if not search.activity:
        return None, []
    bundle = loaded.ranker.bundle
    record = Reported(time=search.time, events=search.activity)
    return activity_of(bundle, as_rows([(1, record)], loaded.ranker.event_names))
