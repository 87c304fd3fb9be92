"""The JSON that the routes take and give."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from clickrank.events.ga4 import is_of_protocol
from clickrank.events.vendors import in_call
from clickrank.experiments.design import Metric
from clickrank.ranking.reasons import Reason
from clickrank.retrieval.columns import Kind
from clickrank.traffic.limits import MAX_EVENTS, MAX_OWN_RULES
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing

Id = str | StrictInt
DEFAULT_LIMIT = 20
MAX_POSITION = 1_000_000


@with_config(extra="allow")
class Item(TypedDict):
    """Further keys are columns. They take the place of the catalog's values."""

    id: Id


class Asking(BaseModel):
    """What `/rank` and `/recommend` share."""

    model_config = ConfigDict(extra="forbid")

    query: dict[str, Any] = Field({}, description="The query's and the user's columns.")
    activity: list[dict[str, Any]] = Field(
        [], max_length=MAX_EVENTS, description="Events that count for this request only."
    )
    limit: StrictInt | None = Field(None, ge=1, le=MAX_POSITION, description="The page's size.")
    offset: StrictInt = Field(0, ge=0, le=MAX_POSITION, description="Items before the page.")
    impressions: Literal["returned", "reported"] = Field(
        "returned", description="With `reported`, only events say what was shown."
    )
    record: StrictBool = Field(True, description="False for a trial, which leaves no trace.")
    explain: StrictBool = Field(False, description="Gives each item its reasons.")
    rules: list[Any] = Field(
        [], max_length=MAX_OWN_RULES, description="For this request, after the stored ones."
    )
    filter: dict[str, Any] = Field({}, description="Conditions on the items, as in a rule.")
    model: str | None = Field(None, description="By default, the service's first that can answer.")


class Recommending(Asking):
    """The query may name an item or a list of items, under the log's name, to find others for."""

    limit: StrictInt = Field(DEFAULT_LIMIT, ge=1, le=MAX_POSITION, description="The page's size.")
    kind: Kind | None = Field(
        None, description="By default, one id asks for similar items, and a list is a cart."
    )
    exclude: Literal["seen", "bought"] | None = Field(
        None, description="Leaves out those of the visitor's own items."
    )


class Ranked(BaseModel):
    id: Id
    score: float
    added: bool = Field(False, description="With `add`: true if the engine did not send it.")
    engine_rank: int | None = Field(None, description="With `explain`: its place in the request.")
    reasons: list[Reason] = Field([], description="With `explain`: the largest first.")
    rules: list[str] = Field([], description="With `explain`: those that moved it.")


class ShownItem(BaseModel):
    id: Id
    position: int
    engine_rank: int | None = Field(description="Null for an added item.")
    reasons: list[Reason]
    rules: list[str] = Field(description="Those that moved it.")
    events: list[str] = Field(description="What the visitor did with it.")


class PastSearch(BaseModel):
    search_id: str
    time: str
    model: str | None
    query: dict[str, Any]
    experiment: str | None
    items: list[ShownItem] = Field(description="Of all the pages that were returned.")
    hidden: dict[str, list[Id]] = Field(description="By the rule's name.")
    reproduced: bool = Field(description="Whether the model gives the scores of then again.")
    notes: list[str]


class Ranking(BaseModel):
    model: str | None = Field(description="Null where the engine's order is passed through.")
    search_id: str = Field(description="Send it with the events that follow this answer.")
    experiment: str | None = Field(description="The experiment that made this answer.")
    arms: list[str] = Field(description="Its rankers of this answer: versions, or `engine`.")
    items: list[Ranked] = Field(description="The page, best first.")
    unknown: list[Id] = Field(description="Not in the catalog; ranked without its columns.")
    warnings: list[str] = Field(description="About the request's values, the store and the log.")


class Events(BaseModel):
    """Without `events`, the body is itself one event."""

    model_config = ConfigDict(extra="allow")
    events: list[Any] = Field([], max_length=MAX_EVENTS, description="Rows in the log's names.")

    @property
    def rows(self) -> list[Any]:
        own = {"events": self.events} if "events" in self.model_fields_set else {}
        body = own | (self.model_extra or {})
        if own and len(body) > 1 and not is_of_protocol(body):
            others = listing(map(ascii, self.model_extra or {}))
            raise ClickrankError(f"Put {others} into each event, not beside `events`.")
        return in_call(body)


_LABEL = r"^v?[0-9]{1,9}$"
EventList = Annotated[list[Any], Field(max_length=MAX_EVENTS)]


class Items(BaseModel):
    model_config = ConfigDict(extra="forbid")
    items: list[Any] = Field(max_length=MAX_EVENTS, description="Each has an id, and what changes.")


class NewRules(BaseModel):
    """The answer of `GET /rules` will do, with other rules in it."""

    rules: list[Any]
    revision: StrictInt | None = Field(None, description="The one that you started from.")
    by: str | None = Field(None, description="Your name, for the model's history.")
    note: str | None = Field(None, description="Likewise, why.")


class Rules(BaseModel):
    revision: int = Field(description="0 before any were saved.")
    time: str | None
    source: str | None
    rules: list[dict[str, Any]]
    warnings: list[str] = []


class SavedRules(Rules):
    saved: bool = Field(True, description="False after a dry run.")


class Steering(BaseModel):
    model_config = ConfigDict(extra="forbid")
    by: str | None = Field(None, description="Your name, for the model's history.")
    note: str | None = Field(None, description="Likewise, why.")


class Rollback(Steering):
    current: str | None = Field(
        None, pattern=_LABEL, description="The version that must still be current, such as v3."
    )


class Promotion(Rollback):
    version: str = Field(pattern=_LABEL, description="Such as v4.")


class Steered(BaseModel):
    current: str = Field(description="Such as shop@v4. Each replica loads it within seconds.")
    notes: list[str]


class NewExperiment(Steering):
    arms: tuple[str, str] | None = Field(None, description="Such as v3, engine or v3:no-rules.")
    split: float | None = Field(None, gt=0, lt=1, description="For A/B: the second arm's share.")
    holdback: float | None = Field(None, gt=0, lt=1, description="Or: the engine's share.")
    metric: Metric | None = Field(None, description="Which decides an A/B test or a holdback.")


class ExperimentRun(BaseModel):
    id: str
    arms: tuple[str, str]
    split: float | None
    metric: Metric | None
    started: datetime
    stopped: datetime | None


class Rejected(BaseModel):
    index: int = Field(description="Among the posted rows, from 0.")
    reason: str


class Receipt(BaseModel):
    accepted: int
    rejected: list[Rejected]
    warnings: list[str]

    @classmethod
    def of(cls, n_rows: int, faults: dict[int, str], warnings: list[str]) -> "Receipt":
        """`faults` says, by index, why a row was not kept."""
        rejected = [Rejected(index=index, reason=why) for index, why in sorted(faults.items())]
        return cls(accepted=n_rows - len(faults), rejected=rejected, warnings=warnings)


class Erased(BaseModel):
    records: int = Field(description="How many of the store's records held the user's data.")


class Health(BaseModel):
    status: Literal["ok", "stale", "degraded"] = Field(
        description="Stale: the model may not be current. Degraded: the store or the log fails."
    )
    model: str | None
    digest: str | None = Field(description="The SHA-256 of the version's bundle.json.")
    experiment: str | None
    arms: Sequence[str]
    watch: str | None = Field(description="Whether a new version is watched, in sentences.")
    needs: list[str] = Field(description="The columns that a request must have.")
    models: dict[str, str | None] = Field(description="Each model's version.")
    problem: str | None = Field(description="Why the status is not ok.")
    notes: list[str] = Field(description="What the service has put right by itself.")


class Refusal(BaseModel):
    detail: str
