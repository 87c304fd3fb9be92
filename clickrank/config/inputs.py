"""The sections that say where the logs are and what they hold."""

import codecs
import glob
import os
import zoneinfo
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from clickrank.config.database_url import (
    VARIABLE,
    database_name,
    is_database_url,
    passwords,
    with_file_path,
)
from clickrank.config.durations import Duration, seconds_of
from clickrank.config.formats import FORMATS, TABLE, LogFormat
from clickrank.util.names import suggestion

MAX_GRADE = 31  # XGBoost's limit
DEFAULT_GRADES = {
    "impression": 0,
    "view": 0,
    "click": 1,
    "add_to_cart": 2,
    "cart": 2,
    "sale": 3,
    "purchase": 3,
    "order": 3,
}
TRAFFIC_ATTRIBUTION = "7d"
NO_LISTS = "If the log has only views, carts and orders, add the section [recommend] instead"

Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Grade = Annotated[int, Field(ge=0, le=MAX_GRADE)]
Share = Annotated[float, Field(ge=0, le=1)]
Separators = dict[str, Annotated[str, Field(min_length=1)]]
Values = Annotated[list[str | int | bool], BeforeValidator(lambda v: v if type(v) is list else [v])]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def with_known_keys(cls, raw: dict[str, Any]) -> dict[str, Any]:
        """For a table that is written within a section."""
        for key in sorted(raw.keys() - cls.model_fields):
            raise ValueError(f"unknown key {key}. {suggestion(key, cls.model_fields)}".rstrip("."))
        return raw


Parameter = str | bool | int | float | datetime | date


class Database(Section):
    """A query, in the place of a path."""

    url: str
    query: str = Field(pattern=r"\w")
    params: dict[str, Parameter | list[Parameter]] = {}
    time: str | None = None
    late_days: int | None = Field(default=None, ge=0)

    def label(self, key: str, day: str = "") -> str:
        """What messages and reports call it. `key` is the config's key for it."""
        return f"{database_name(self.url)} ({key}{', ' if day else ''}{day})"

    @field_validator("url")
    @classmethod
    def _has_no_password(cls, url: str, info: ValidationInfo) -> str:
        if passwords(url):
            raise ValueError(
                "it holds a password or a key. Put that in an environment variable, and name it "
                "in its place, as in postgresql://user:${DB_PASSWORD}@host/shop"
            )
        if "://" not in url and not VARIABLE.fullmatch(url):
            raise ValueError("it is not like sqlite:///shop.db or postgresql://user@host/shop")
        return with_file_path(url, info.context.joinpath) if info.context else url

    @model_validator(mode="after")
    def _late_days_have_a_time(self) -> Self:
        if self.late_days is not None and not self.time:
            raise ValueError("late_days needs time, the column that says each row's day")
        return self


def anchored(path: str, folder: Path | None) -> str:
    """`folder` is the config's. Loading gives it to the validators as their context."""
    if not folder or "://" in path:
        return path
    given = Path(path).expanduser()
    exists = (folder / given).exists()
    return os.path.normpath((folder if exists else Path(glob.escape(str(folder)))) / given)


def _location(value: Any, info: ValidationInfo) -> Any:
    """Its errors never quote the value, which may hold a password."""
    if isinstance(value, Database):
        return value
    if isinstance(value, str) and not is_database_url(value):
        return anchored(value, info.context)
    if not isinstance(value, dict):
        raise ValueError('give a path, or a database as { url = "…", query = "…" }')
    try:
        return Database.model_validate(Database.with_known_keys(value), context=info.context)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem.get("ctx", {}).get("error", problem["msg"])
        raise ValueError(": ".join(map(str, [*problem["loc"][:1], reason]))) from None


File = Annotated[str, AfterValidator(lambda path, info: path and anchored(path, info.context))]
Location = str | Database
Locations = Annotated[
    list[Annotated[Location, BeforeValidator(_location)]],
    BeforeValidator(lambda v: [v] if isinstance(v, str | dict | Database) else v),
]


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
    interactions: Locations = []
    by_event: dict[str, Locations] = {}
    items: Locations = []
    users: Locations = []
    format: Literal[*FORMATS] = TABLE.name  # type: ignore[valid-type]
    topics: File | None = None
    """For judgments that name queries by id, the file of their texts."""
    filter: dict[str, Values] = {}
    window_days: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _has_a_log(self) -> Self:
        if not self.interactions and not self.by_event:
            raise ValueError("set interactions to the log's file, folder or glob")
        logs = [*self.interactions, *(log for logs in self.by_event.values() for log in logs)]
        if not self.log_format.fits_a_query and Database in map(type, logs):
            raise ValueError(f'a query gives a table, so format cannot be "{self.format}"')
        return self

    @property
    def locations(self) -> dict[str, list[Location]]:
        """The paths and queries under each key."""
        logs = {f"by_event.{event}": paths for event, paths in self.by_event.items()}
        return {"items": self.items, "users": self.users, **logs, "interactions": self.interactions}

    @property
    def log_format(self) -> LogFormat:
        return FORMATS[self.format]

    @property
    def dialect(self) -> Dialect:
        return Dialect(**self.model_dump(include=set(Dialect.model_fields)))


class Judgments(Section):
    """Rated queries beside a log of clicks."""

    files: Locations = Field(min_length=1)
    topics: File | None = None
    weight: int = Field(default=0, ge=0, le=100)
    """In training, how many searches a rated query counts as."""


class Columns(Section):
    search: Names = []
    query: Names = []
    item: str
    event: str | None = None
    label: str | None = None
    flags: dict[str, Grade] = {}
    chosen: dict[str, Grade] = {}
    parallel: Separators = {}
    shown: str | None = None
    """In a file of searches beside one of events, the list of the ids that each showed."""
    label_suffix: str | None = Field(default=None, min_length=1)
    user: str | None = None
    session: str | None = None
    time: str | None = None
    order: str | None = None
    quantity: str | None = None
    status: str | None = None
    position: str | None = None
    engine_rank: str | None = None
    categorical: Names = []
    lists: Separators = {}
    item_key: str | None = None
    user_key: str | None = None
    changed: str | None = None
    ignore: Names = []
    allow: Names = []

    @property
    def ids(self) -> list[str]:
        """Columns whose values are names, however much they look like numbers."""
        roles = [self.item, self.event, self.user, self.session, self.order, self.status]
        return [*self.search, *filter(None, roles), *self.categorical]

    @property
    def outcomes(self) -> list[str]:
        """Columns that the grade is made from."""
        return list(filter(None, [self.event, self.label, *self.flags, *self.chosen]))

    @property
    def of_orders(self) -> list[str]:
        return list(filter(None, [self.order, self.quantity, self.status]))

    @property
    def never_features(self) -> list[str]:
        """A search id may be made of columns that also mean something, such as the user."""
        search = [name for name in self.search if name not in (*self.query, self.user)]
        others = [self.session, self.time, self.position, self.engine_rank, *self.of_orders]
        return [*search, *self.outcomes, *filter(None, others)]

    @property
    def named(self) -> dict[str, str]:
        """Each column that the data must have, and the key that names it."""
        others = {"shown", "label_suffix", "item_key", "user_key", "changed", "ignore", "allow"}
        entries = self.model_dump(exclude=others, exclude_none=True).items()
        return {n: key for key, v in entries for n in ([v] if isinstance(v, str) else v)}

    @model_validator(mode="after")
    def _has_roles(self) -> Self:
        if not self.search and not self.query:
            raise ValueError(
                f"set search (the id of one displayed list) or query (its features). {NO_LISTS}"
            )
        if sum(map(bool, (self.event, self.label, self.flags or self.chosen))) != 1:
            raise ValueError("set exactly one of event and label; or else flags or chosen")
        if (self.parallel or self.chosen) and self.item not in self.parallel:
            raise ValueError(f"parallel must name the list of shown items, {self.item!r}")
        if self.label_suffix and not (self.parallel and self.label):
            raise ValueError("label_suffix needs parallel, and label to name the column it makes")
        if self.user_key and not self.user:
            raise ValueError("user_key needs user, the log's column that it is joined to")
        single = [self.item, self.user, self.time, self.position, *self.outcomes]
        if self.engine_rank != self.position:
            single.append(self.engine_rank)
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
    attribution: Duration | None = None

    def attribution_seconds(self, is_traffic: bool) -> float:
        """How long after a click an event without a search id belongs to the click's search."""
        return seconds_of(self.attribution or (TRAFFIC_ATTRIBUTION if is_traffic else "0s"))

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if self.edges != sorted(set(self.edges)):
            raise ValueError("edges must rise")
        if self.transform and (self.edges or self.method == "rate"):
            raise ValueError('transform goes with neither edges nor method = "rate"')
        return self
