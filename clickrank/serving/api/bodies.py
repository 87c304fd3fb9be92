"""The JSON that the routes take and give."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt

Id = str | StrictInt


class Item(BaseModel):
    """Further keys are columns. They take the place of the catalog's values."""

    model_config = ConfigDict(extra="allow")
    id: Id


class Ranked(BaseModel):
    id: Id
    score: float


class Ranking(BaseModel):
    model: str
    items: list[Ranked] = Field(description="Best first.")
    unknown: list[Id] = Field(description="Not in the catalog; ranked without its columns.")
    warnings: list[str] = Field(description="Unreadable values, unknown fields and unknown ids.")


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(description="Stale: the model may not be current.")
    model: str
    digest: str = Field(description="The SHA-256 of the version's bundle.json.")
    needs: list[str] = Field(description="The columns that a request must have.")
    problem: str | None = Field(description="Why the status is not ok.")


class Refusal(BaseModel):
    detail: str
