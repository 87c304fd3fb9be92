"""What the service records of its traffic, for its store and its log. See docs/bundle.md.

Records keep values as the caller sent them, so they need no model, and suit any later one.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

FORMAT_VERSION = 3
"""Each version only added fields, so their defaults are what an earlier record means."""


class Listed(NamedTuple):
    """Items in the engine's order."""

    ids: list[str | int]
    values: dict[str, list[Any]]
    """Their own columns."""


class Answer(BaseModel):
    """One page of a ranked list, or all of it. Each list here is in the order of that page."""

    format_version: Literal[1, 2, 3] = 3
    type: Literal["answer"] = "answer"
    time: str
    """The service's clock. A time in `query` comes first."""
    search_id: str
    model: str | None
    """None where the engine's order was passed through."""
    query: dict[str, Any]
    items: list[str | int]
    engine_ranks: list[int]
    """Each item's place in the request, from 1."""
    values: dict[str, list[Any]] = {}
    """The items' own columns."""
    explored: bool = False
    """Whether neighbours were swapped at random."""
    model_ranks: list[int] = []
    """Where explored, each item's position before that; 0 for one that a rule placed."""
    experiment: str | None = None
    watch: str | None = None
    """The id of the watch that interleaved it. Its second arm is the new version."""
    teams: list[int] = []
    """Where interleaved, the arm (0 or 1) that placed each item, or -1 where both agreed."""
    worths: list[float] = []
    """In a watch of a version with an objective, what a click on each item counts for."""
    added: dict[str, str] = {}
    """Of the whole list, the ids that the engine did not send, each with why.

    Their `engine_ranks` follow the others', and mean nothing to a model.
    """
    keep_order: bool = False
    """Whether the caller had sorted the items, as by price, and asked to keep that order."""
    offset: int = 0
    """How many positions come before this page."""
    later: int = 0
    """How many come after it."""
    impressions: Literal["returned", "reported"] = "returned"
    """With "reported", an item was shown only if an event says so."""
    for_model: str | None = None
    """In a service of several models, the name of the one that was asked."""
    is_recommendation: bool = False
    """Whether it answers `/recommend`. Then the order of retrieval stands for the engine's."""
    kind: str | None = None
    """Of recommendation, if the request named one."""
    assigned: dict[str, int] = {}
    """By the id of each A/B test that the visitor is in, their arm."""
    rules: list[list[str]] = []
    """Sets of names of rules."""
    moved_by: list[int] = []
    """For each item, which of those sets moved it, or -1."""
    revision: int = 0
    """Of the stored rules, if those were applied."""
    is_late: bool = False
    """Whether it is the engine's order only because the deadline had passed."""
    hidden: dict[str, list[str | int]] = {}
    """By the rule's name, on a first page."""
    hidden_ranks: list[int] = []
    """Their places in the request, in the order in which `hidden` lists them."""
    hidden_values: dict[str, list[Any]] = {}
    """Their own columns, in that order."""
    own_rules: list[Any] = []
    """Those of the request and of its filter, on a first page."""
    milliseconds: float | None = None
    """From the request to its answer."""
    first_scores: list[float] = []
    """The model's, of the first few items, by which a later explanation is checked."""
    candidates: list[str | int] = []
    """On a first page that is not the whole list: all that was ranked, in the engine's order."""
    candidate_values: dict[str, list[Any]] = {}
    """Their own columns."""

    @property
    def positions(self) -> range:
        return range(self.offset + 1, self.offset + len(self.items) + 1)

    @property
    def is_miss(self) -> bool:
        """Of a first page: whether the engine found nothing."""
        n_sent = len(self.candidates or self.items) - len(self.added)
        return not (n_sent or self.hidden or self.offset or self.is_recommendation)

    @property
    def is_aligned(self) -> bool:
        """Whether each list has a value per item."""
        optional: list[list[Any]] = [self.model_ranks, self.moved_by, self.worths]
        groups: list[tuple[list[Any], Iterable[list[Any]]]] = [
            (self.items, [self.engine_ranks, *self.values.values(), *filter(None, optional)]),
            (self.candidates, self.candidate_values.values()),
            (self.hidden_ranks, self.hidden_values.values()),
        ]
        return all(len(values) == len(ids) for ids, lists in groups for values in lists)

    def ranked(self) -> Listed:
        """Of a first page: the list that the model saw, on this page and on later ones."""
        if self.candidates:
            return Listed(self.candidates, self.candidate_values)
        order = sorted(range(len(self.items)), key=self.engine_ranks.__getitem__)
        values = {name: [column[row] for row in order] for name, column in self.values.items()}
        return Listed([self.items[row] for row in order], values)

    def requested(self) -> Listed:
        """With the hidden items too. Before format 3 their places are unknown, so it lacks them."""
        ids, values = self.ranked()
        if not self.hidden_ranks:
            return Listed(ids, values)
        hidden = [id for of_rule in self.hidden.values() for id in of_rule]
        places = sorted(zip(self.hidden_ranks, range(len(hidden)), strict=False))

        def merged(column: list[Any], of_hidden: list[Any] | None) -> list[Any]:
            whole = list(column)
            for rank, row in places:
                whole.insert(rank - 1, of_hidden[row] if of_hidden else None)
            return whole

        columns = {name: merged(own, self.hidden_values.get(name)) for name, own in values.items()}
        return Listed(merged(ids, hidden), columns)


class Reported(BaseModel):
    """The rows of one call to `/events`."""

    format_version: Literal[1, 2, 3] = 3
    type: Literal["events"] = "events"
    time: str
    """The service's clock, for rows without a time."""
    events: list[dict[str, Any]]


class ItemChange(BaseModel):
    id: str
    values: dict[str, Any] = {}
    """None empties a field."""
    time: Any = None
    """As the caller gave it. By default, the record's."""
    is_removal: bool = False
    before: dict[str, Any] = {}
    """The model's catalog's values, of those fields that change for the first time."""


class ItemChanges(BaseModel):
    """Of one call. The store keeps these apart from its journal."""

    format_version: Literal[2, 3] = 3
    type: Literal["items"] = "items"
    time: str
    items: list[ItemChange]


Record = Answer | Reported
LOGGED = TypeAdapter[Record | ItemChanges](
    Annotated[Record | ItemChanges, Field(discriminator="type")]
)
RECORD = TypeAdapter[Record](Annotated[Record, Field(discriminator="type")])


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def n_rows(record: Record | ItemChanges) -> int:
    return len(record.events if isinstance(record, Reported) else record.items)


def arrival(record: Record | ItemChanges) -> float:
    """When the service received it, or 0 if that is unreadable."""
    try:
        return datetime.fromisoformat(record.time).timestamp()
    except ValueError:
        return 0.0
