"""The JSON that the routes take and give."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Id = str | StrictInt
MAX_EVENTS = 20_000


@with_config(extra="allow")
class Item(TypedDict):
    """Further keys are columns. They take the place of the catalog's values."""

    id: Id


class Ranked(BaseModel):
    id: Id
    score: float


class Ranking(BaseModel):
    model: str | None = Field(description="Null where the engine's order is passed through.")
    search_id: str = Field(description="Send it with the events that follow this answer.")
    experiment: str | None = Field(description="The experiment that interleaved this answer.")
    arms: list[str] = Field(description="Its two rankers: versions, or `engine`.")
    items: list[Ranked] = Field(description="The page, best first.")
    unknown: list[Id] = Field(description="Not in the catalog; ranked without its columns.")
    warnings: list[str] = Field(description="About the request's values, the store and the log.")


class Events(BaseModel):
    """Without `events`, the body is itself one event."""

    model_config = ConfigDict(extra="allow")
    events: list[Any] = Field([], max_length=MAX_EVENTS, description="Rows in the log's names.")

    @property
    def rows(self) -> list[Any]:
        return self.events if "events" in self.model_fields_set else [self.model_extra]


class Rejected(BaseModel):
    index: int = Field(description="In `events`, from 0.")
    reason: str


class Receipt(BaseModel):
    accepted: int
    rejected: list[Rejected]
    warnings: list[str]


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
    needs: list[str] = Field(description="The columns that a request must have.")
    problem: str | None = Field(description="Why the status is not ok.")
    notes: list[str] = Field(description="What the service has put right by itself.")


class Refusal(BaseModel):
    detail: str
