"""The config's sections. A stage is handed only those it reads, and is cached by them."""

import codecs
import zoneinfo
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

MAX_GRADE = 31  # XGBoost's limit
DEFAULT_GRADES = {
    "impression": 0,
    "view": 0,
    "click": 1,
    "add_to_cart": 2,
    "cart": 2,
    "sale": 3,
    "purchase": 3,
}
FORMAT_COLUMNS = {
    "search": "search_id",
    "item": "item_id",
    "event": "event",
    "user": "user_id",
    "time": "timestamp",
    "position": "position",
}

Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Grade = Annotated[int, Field(ge=0, le=MAX_GRADE)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Dialect(Section):
    """How the files spell things."""

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    timezone: str = "UTC"

    @field_validator("encoding")
    @classmethod
    def _is_codec(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try utf-8, cp1252 or utf-16") from None
        return name

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        try:
            zoneinfo.ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone like Europe/Berlin") from None
        return name


class Data(Dialect):
    interactions: Names = Field(min_length=1)
    items: Names = []
    format: Literal["table", "metarank"] = "table"

    @property
    def dialect(self) -> Dialect:
        return Dialect(**self.model_dump(include=set(Dialect.model_fields)))


class Columns(Section):
    search: Names = []
    query: Names = []
    item: str
    event: str | None = None
    label: str | None = None
    user: str | None = None
    session: str | None = None
    time: str | None = None
    position: str | None = None
    categorical: Names = []
    lists: dict[str, Annotated[str, Field(min_length=1)]] = {}
    ignore: Names = []

    @property
    def ids(self) -> list[str]:
        """Columns whose values are names, however much they look like numbers."""
        roles = [self.item, self.event, self.user, self.session]
        return [*self.search, *filter(None, roles), *self.categorical]

    @property
    def outcomes(self) -> list[str]:
        """Columns that the grade is made from."""
        return list(filter(None, [self.event, self.label]))

    @property
    def never_features(self) -> list[str]:
        """A search id may be made of columns that also mean something, such as the user."""
        search = [name for name in self.search if name not in (*self.query, self.user)]
        return [*search, *self.outcomes, *filter(None, [self.session, self.time, self.position])]

    @property
    def named(self) -> dict[str, str]:
        """Each column that the data must have, and the key that names it."""
        entries = self.model_dump(exclude={"ignore"}, exclude_none=True).items()
        return {n: key for key, v in entries for n in ([v] if isinstance(v, str) else v)}

    @model_validator(mode="after")
    def _has_roles(self) -> Self:
        if not self.search and not self.query:
            raise ValueError("set search (the id of one displayed list) or query (its features)")
        if len(self.outcomes) != 1:
            raise ValueError("set exactly one of event and label")
        single = [self.item, self.user, self.time, self.position, *self.outcomes]
        for name in filter(None, single):
            if single.count(name) > 1 or (name != self.user and name in self.query):
                raise ValueError(f"{name!r} has two roles; give it one")
        for name in {*self.search, *self.query, self.item, self.user, self.time} & {*self.ignore}:
            raise ValueError(f"{name!r} has a role, so it cannot be ignored")
        return self


class Labels(Section):
    events: dict[str, Grade] = DEFAULT_GRADES
    skip: Names = []
    pool: bool = False


class Split(Section):
    by: Literal["time", "hash", "user", "last_per_user"] | None = None
    validation: Share = 0.15
    test: float = Field(0.15, gt=0, lt=1)
    folds: int = Field(5, ge=2, le=20)
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1")
        return self


class Feature(Section):
    """Further keys are the encoder's options."""

    model_config = ConfigDict(extra="allow", frozen=True)

    encoder: str
    columns: Names = Field(min_length=1)
    name: str | None = None
    replace: bool = False

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Train(Section):
    rounds: int = Field(500, ge=1)
    early_stopping: int = Field(50, ge=0)
    refit: bool = True
    params: dict[str, Any] = {}


class Limits(Section):
    rejected_share: Share = 0.05
    rows_per_query: int = Field(10_000, ge=2)
    list_length: int = Field(1_000, ge=1)
    indicator_columns: int = Field(200_000, ge=1)
    part_rows: int = Field(250_000, ge=100)


class Config(Section):
    name: str = Field("model", pattern=r"^\w[\w. -]{0,99}$")
    data: Data
    columns: Columns
    labels: Labels = Labels()
    split: Split = Split()
    features: list[Feature] = []
    train: Train = Train()
    limits: Limits = Limits()

    @property
    def pooled(self) -> bool:
        return self.labels.pool or not self.columns.search

    @model_validator(mode="before")
    @classmethod
    def _format_columns(cls, raw: Any) -> Any:
        data, columns = raw.get("data"), raw.get("columns", {})
        named_by_format = isinstance(data, dict) and data.get("format", "table") != "table"
        if named_by_format and isinstance(columns, dict):
            return raw | {"columns": FORMAT_COLUMNS | columns}
        return raw

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.labels.pool and not self.columns.query:
            raise ValueError("labels.pool needs columns.query, the features to pool searches by")
        if self.pooled and self.split.by not in (None, "hash"):
            raise ValueError(
                'a pooled query has no single time or user, so split.by must be "hash". '
                "Or set columns.search, without labels.pool, to keep searches apart"
            )
        needs = {"time": ["time"], "user": ["user"], "last_per_user": ["user", "time"]}
        for role in needs.get(self.split.by or "", []):
            if not getattr(self.columns, role):
                raise ValueError(f'split.by = "{self.split.by}" needs columns.{role}')
        return self
