"""One request's way from candidates to the list that is shown."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from clickrank.activity.events import Events
from clickrank.experiments.exploration import swap_neighbours
from clickrank.experiments.interleaving import team_draft
from clickrank.io.formats.json_lines import flatten
from clickrank.service.live import ActiveModels, Loaded
from clickrank.service.request import read_request
from clickrank.serving.activity import activity_of
from clickrank.serving.audit import Audit
from clickrank.traffic.journal import StoreError
from clickrank.traffic.records import SEARCH_ID, Answer, Reported, as_rows, now
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names

CATCH_UP_SECONDS = 0.1


@dataclass
class Search:
    """A request to `/rank`."""

    query: dict[str, Any]
    ids: list[Any]
    values: dict[str, list[Any]]
    """The items' own fields, with None where an item has none."""
    activity: list[dict[str, Any]]
    time: str = field(default_factory=now)

    @classmethod
    def of(cls, query: dict[str, Any], items: list[Any], activity: list[Any]) -> "Search":
        """Each item is an id, or an object with one."""
        if dict not in map(type, items):
            return cls(query, items, {}, activity)
        objects = [item if type(item) is dict else {"id": item} for item in items]
        names = {name: None for shape in dict.fromkeys(map(tuple, objects)) for name in shape}
        values = {name: [item.get(name) for item in objects] for name in names}
        return cls(query, values.pop("id"), values, activity)


@dataclass
class Scored:
    """One version's view of the request."""

    scores: np.ndarray
    audit: Audit | None = None
    unknown: list[int] = field(default_factory=list)
    """The rows that the catalog lacks."""
    warnings: list[str] = field(default_factory=list)
    store_failure: StoreError | None = None

    @property
    def order(self) -> np.ndarray:
        return (-self.scores).argsort(kind="stable")


class Arrangement(NamedTuple):
    """The list that is shown. Each array has a value per position."""

    rows: np.ndarray
    teams: np.ndarray | None = None
    """In an experiment, the arm that placed each item."""
    places: np.ndarray | None = None
    """Where neighbours were swapped, each item's place before that."""


def score(search: Search, loaded: Loaded | None) -> Scored:
    """None stands for the engine's order."""
    if not loaded:
        return Scored(np.arange(len(search.ids), 0.0, -1))
    ranker = loaded.ranker
    audit = Audit(ranker.known_ids)
    cells = read_request(ranker, _query_for(search, loaded), search.ids, search.values, audit)
    rows = cells.catalog_rows.get("items")
    unknown = [] if rows is None else np.flatnonzero(rows < 0).tolist()
    passed, warnings = _passed_events(search, loaded)
    warnings = audit.warnings + warnings
    if not loaded.keeper:
        return Scored(ranker.score_cells(cells), audit, unknown, warnings)
    activity = loaded.keeper.activity
    failure = None
    try:
        activity.catch_up(CATCH_UP_SECONDS)
    except StoreError as error:
        failure = error
        warnings.append(f"Ranked without the store's activity since it was last read. {error}")
    scores = ranker.score_cells(cells, activity.memory(passed))
    return Scored(scores, audit, unknown, warnings, failure)


def arrange(arms: list[Scored], explore: float, random: np.random.Generator) -> Arrangement:
    """Two arms are interleaved. Then neighbours are swapped in the `explore` share of lists."""
    rows = arms[0].order
    teams = None
    if len(arms) == 2:
        rows, teams = team_draft(rows, arms[1].order, random)
    if not explore or random.random() >= explore:
        return Arrangement(rows, teams)
    places = swap_neighbours(np.arange(len(rows)), random)
    return Arrangement(rows[places], None if teams is None else teams[places], places)


def as_answer(search: Search, search_id: str, shown: Arrangement, models: ActiveModels) -> Answer:
    rows = shown.rows.tolist()
    return Answer.model_construct(
        format_version=1,
        type="answer",
        time=search.time,
        search_id=search_id,
        model=models.current and models.current.name,
        query=search.query,
        items=[search.ids[row] for row in rows],
        engine_ranks=(shown.rows + 1).tolist(),
        values={name: [own[row] for row in rows] for name, own in search.values.items()},
        explored=shown.places is not None,
        model_ranks=[] if shown.places is None else (shown.places + 1).tolist(),
        experiment=models.experiment and models.experiment.id,
        teams=[] if shown.teams is None else shown.teams.tolist(),
    )


def search_id_of(search: Search, models: ActiveModels) -> str:
    """The caller's, or a new one."""
    names = [loaded.ranker.bundle.columns.search for loaded in models.versions]
    wanted = [*(columns[0] for columns in names if len(columns) == 1), SEARCH_ID]
    given = dict(zip(match_names(list(search.query), wanted), search.query.values(), strict=True))
    found = next((given[name] for name in wanted if given.get(name) not in (None, "")), None)
    if isinstance(found, list | dict):
        raise ClickrankError("The search's id must be a text or a number.")
    return uuid4().hex if found is None else str(found)


def _query_for(search: Search, loaded: Loaded) -> dict[str, Any]:
    """With a time, and without an id that the model's log did not have."""
    bundle = loaded.ranker.bundle
    query = flatten(search.query)  # as training does with the log
    if SEARCH_ID in query and SEARCH_ID not in bundle.schema.kinds:
        query = {name: value for name, value in query.items() if name != SEARCH_ID}
    time = bundle.columns.time or ""
    if time in loaded.ranker.reader.accepted:
        query = dict(zip(match_names(list(query), [time]), query.values(), strict=True))
        if query.get(time) is None:
            query[time] = search.time
    return query


def _passed_events(search: Search, loaded: Loaded) -> tuple[Events | None, list[str]]:
    if not search.activity:
        return None, []
    bundle = loaded.ranker.bundle
    record = Reported(time=search.time, events=search.activity)
    return activity_of(bundle, as_rows([(1, record)], bundle.columns))
