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
_EVENT_COLUMNS = {
    "search": "search_id",
    "item": "item_id",
    "event": "event",
    "user": "user_id",
    "time": "timestamp",
    "position": "position",
}
FORMAT_COLUMNS = {
    "metarank": _EVENT_COLUMNS,
    "ubi": _EVENT_COLUMNS | {"query": "user_query"},
    "letor": {"search": "search_id", "item": "item_id", "label": "grade"},
}

Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Grade = Annotated[int, Field(ge=0, le=MAX_GRADE)]
Share = Annotated[float, Field(ge=0, le=1)]
Separators = dict[str, Annotated[str, Field(min_length=1)]]
Values = Annotated[list[str | int | bool], BeforeValidator(lambda v: v if type(v) is list else [v])]
Format = Literal["table", "metarank", "ubi", "letor"]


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
    interactions: Names = []
    by_event: dict[str, Names] = {}
    items: Names = []
    users: Names = []
    format: Format = "table"
    filter: dict[str, Values] = {}
    window_days: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _has_a_log(self) -> Self:
        if not self.interactions and not self.by_event:
            raise ValueError("set interactions to the log's file, folder or glob")
        return self

    @property
    def locations(self) -> dict[str, list[str]]:
        """The paths under each key."""
        logs = {f"by_event.{event}": paths for event, paths in self.by_event.items()}
        return {"items": self.items, "users": self.users, **logs, "interactions": self.interactions}

    @property
    def dialect(self) -> Dialect:
        return Dialect(**self.model_dump(include=set(Dialect.model_fields)))


class Columns(Section):
    search: Names = []
    query: Names = []
    item: str
    event: str | None = None
    label: str | None = None
    flags: dict[str, Grade] = {}
    chosen: dict[str, Grade] = {}
    parallel: Separators = {}
    user: str | None = None
    session: str | None = None
    time: str | None = None
    position: str | None = None
    categorical: Names = []
    lists: Separators = {}
    changed: str | None = None
    ignore: Names = []
    allow: Names = []

    @property
    def ids(self) -> list[str]:
        """Columns whose values are names, however much they look like numbers."""
        roles = [self.item, self.event, self.user, self.session]
        return [*self.search, *filter(None, roles), *self.categorical]

    @property
    def outcomes(self) -> list[str]:
        """Columns that the grade is made from."""
        return list(filter(None, [self.event, self.label, *self.flags, *self.chosen]))

    @property
    def never_features(self) -> list[str]:
        """A search id may be made of columns that also mean something, such as the user."""
        search = [name for name in self.search if name not in (*self.query, self.user)]
        return [*search, *self.outcomes, *filter(None, [self.session, self.time, self.position])]

    @property
    def named(self) -> dict[str, str]:
        """Each column that the data must have, and the key that names it."""
        entries = self.model_dump(exclude={"changed", "ignore", "allow"}, exclude_none=True).items()
        return {n: key for key, v in entries for n in ([v] if isinstance(v, str) else v)}

    @model_validator(mode="after")
    def _has_roles(self) -> Self:
        if not self.search and not self.query:
            raise ValueError("set search (the id of one displayed list) or query (its features)")
        if sum(map(bool, (self.event, self.label, self.flags or self.chosen))) != 1:
            raise ValueError("set exactly one of event and label; or else flags or chosen")
        if (self.parallel or self.chosen) and self.item not in self.parallel:
            raise ValueError(f"parallel must name the list of shown items, {self.item!r}")
        single = [self.item, self.user, self.time, self.position, *self.outcomes]
        for name in filter(None, single):
            if single.count(name) > 1 or (name != self.user and name in self.query):
                raise ValueError(f"{name!r} has two roles; give it one")
        for name in self.ignore:
            if name in (*self.search, *self.query, self.item, self.user, self.time):
                raise ValueError(f"{name!r} has a role, so it cannot be ignored")
        return self


class Labels(Section):
    events: dict[str, Grade] = DEFAULT_GRADES
    skip: Names = []
    pool: bool = False
    method: Literal["strongest", "rate"] | None = None
    smoothing: float = Field(default=3, gt=0)
    transform: Literal["quantile", "log", "uniform"] | None = None
    grades: int = Field(default=4, ge=1, le=MAX_GRADE)
    edges: list[float] = Field(default=[], max_length=MAX_GRADE)

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if self.edges != sorted(set(self.edges)):
            raise ValueError("edges must rise")
        if self.transform and (self.edges or self.method == "rate"):
            raise ValueError('transform goes with neither edges nor method = "rate"')
        return self


class Position(Section):
    correct: bool = True
    attention: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = []


class Split(Section):
    by: Literal["time", "hash", "user", "last_per_user"] | None = None
    validation: Share = 0.15
    test: float = Field(default=0.15, gt=0, lt=1)
    folds: int = Field(default=5, ge=2, le=20)
    seed: int = Field(default=0, ge=0)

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
    rounds: int = Field(default=500, ge=1)
    early_stopping: int = Field(default=50, ge=0)
    refit: bool = True
    external_memory: bool = False
    params: dict[str, Any] = {}


class Evaluate(Section):
    cutoffs: list[Annotated[int, Field(ge=1)]] = [5, 10]
    segments: Names | None = None


class Gate(Section):
    enabled: bool = True


class Keep(Section):
    versions: int = Field(default=10, ge=1)
    cache_days: float = Field(default=7, ge=0)


class Cluster(Section):
    scheduler: str | None = None
    workers: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _is_one_cluster(self) -> Self:
        if self.scheduler and self.workers:
            raise ValueError("set scheduler for a running cluster, or workers for a local one")
        return self


class Limits(Section):
    rejected_share: Share = 0.05
    rows_per_query: int = Field(default=10_000, ge=2)
    list_length: int = Field(default=1_000, ge=1)
    levels: int = Field(default=30_000_000, ge=1)
    indicator_columns: int = Field(default=200_000, ge=1)
    part_rows: int = Field(default=250_000, ge=100)


class Config(Section):
    name: str = Field(default="model", pattern=r"^\w[\w. -]{0,99}$")
    default_features: bool = True
    data: Data
    columns: Columns
    labels: Labels = Labels()
    position: Position = Position()
    split: Split = Split()
    features: list[Feature] = []
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    gate: Gate = Gate()
    keep: Keep = Keep()
    cluster: Cluster = Cluster()
    limits: Limits = Limits()

    @property
    def pooled(self) -> bool:
        return self.labels.pool or not self.columns.search

    @model_validator(mode="before")
    @classmethod
    def _implied_columns(cls, raw: Any) -> Any:
        """The roles of the columns that clickrank makes itself."""
        data, columns = raw.get("data"), raw.get("columns", {})
        if not isinstance(data, dict) or not isinstance(columns, dict):
            return raw
        implied = dict(FORMAT_COLUMNS.get(str(data.get("format")), {}))
        if data.get("by_event"):
            implied["event"] = "event"
        if columns.get("parallel"):
            implied |= {"search": "search_id", "position": "position"}
        return raw | {"columns": implied | columns} if implied else raw

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.labels.pool and not self.columns.query:
            raise ValueError("labels.pool needs columns.query, the features to pool searches by")
        if self.pooled and self.split.by not in (None, "hash"):
            raise ValueError(
                'a pooled query has no single time or user, so split.by must be "hash". '
                "Or set columns.search, without labels.pool, to keep searches apart"
            )
        if self.labels.method == "rate" and not self.pooled:
            raise ValueError('labels.method = "rate" needs pooled queries: set labels.pool = true')
        for key, role, is_set in (
            ("data.users", "user", self.data.users),
            ("data.window_days", "time", self.data.window_days),
            ("position.attention", "position", self.position.attention),
            ("labels.transform", "label", self.labels.transform),
        ):
            if is_set and not getattr(self.columns, role):
                raise ValueError(f"{key} needs columns.{role}")
        needs = {"time": ["time"], "user": ["user"], "last_per_user": ["user", "time"]}
        for role in needs.get(self.split.by or "", []):
            if not getattr(self.columns, role):
                raise ValueError(f'split.by = "{self.split.by}" needs columns.{role}')
        return self
