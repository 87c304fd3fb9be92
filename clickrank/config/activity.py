"""The sections for what visitors do: `[activity]`, and `[recommend]`, which builds on it."""

from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from clickrank.config.durations import Duration, seconds_of
from clickrank.config.inputs import DEFAULT_GRADES, Columns, Locations, Names, Section
from clickrank.util.names import canonical

Family = Literal["visitor", "attribute", "item", "query_item", "list", "engine", "neighbours"]
SEARCH, EVENT = "search_id", "event"
VIEW, PURCHASE = "view", "purchase"
_ACTIVITY = {"families": ["item", "attribute"], "half_lives": ["1h", "1d", "7d"]}
# A hundred rows a query make each round slow, so the trees are fewer and each learns more.
_TRAIN = {"rounds": 200, "early_stopping": 30, "negatives": 20}
_PARAMS = {"eta": 0.1, "max_depth": 6}


class Activity(Section):
    events: Locations = []
    delay: Duration = "0s"
    half_lives: list[str] = Field(default=["10min", "1h", "1d", "7d"], min_length=1)
    families: list[Family] = list(get_args(Family))
    skip: Names = []
    user: str | None = None
    session: str | None = None
    time: str | None = None
    item: str | None = None
    event: str | None = None

    @property
    def renamed(self) -> dict[str, str]:
        """The columns of events outside searches that are not named as the log's."""
        roles = {"user", "session", "time", "item", "event"}
        return self.model_dump(include=roles, exclude_none=True)

    @property
    def delay_seconds(self) -> float:
        return seconds_of(self.delay)

    @field_validator("half_lives")
    @classmethod
    def _are_half_lives(cls, texts: list[str]) -> list[str]:
        if min(map(seconds_of, texts)) == 0:
            raise ValueError("a half-life must be above 0")
        return list(dict.fromkeys(text.replace(" ", "") for text in texts))

    @field_validator("skip")
    @classmethod
    def _canonical(cls, names: list[str]) -> list[str]:
        return list(map(canonical, names))


class Recommend(Section):
    candidates: int = Field(default=100, ge=20, le=1_000)
    neighbours: int = Field(default=100, ge=5, le=1_000)
    moments: int = Field(default=80_000, ge=100)
    engine_weight: float = Field(default=1, ge=0, allow_inf_nan=False)
    default_event: str = Field(default=VIEW, min_length=1)
    """The name of an event that has none."""


def with_implied_sections(raw: dict[str, Any]) -> dict[str, Any]:
    """The defaults that `[recommend]` gives the other sections."""
    given = {name: raw.get(name) or {} for name in ("columns", "labels", "activity", "train")}
    if not all(isinstance(section, dict) for section in given.values()):
        return raw
    columns = {"search": SEARCH} | given["columns"]
    if not any(columns.get(key) for key in ("event", "label", "flags", "chosen")):
        columns["event"] = EVENT
        if columns.get("order") or not columns.get("session"):
            raw = raw | {"recommend": {"default_event": PURCHASE} | raw["recommend"]}
    labels = given["labels"]
    if columns["search"] in (SEARCH, [SEARCH]):
        labels = {"events": DEFAULT_GRADES | {VIEW: 1}} | labels
    train = _TRAIN | given["train"]
    if isinstance(params := train.get("params", {}), dict):
        train["params"] = _PARAMS | params
    activity = _ACTIVITY | given["activity"]
    return raw | {"columns": columns, "labels": labels, "activity": activity, "train": train}


def implied_values(columns: Columns, settings: Recommend) -> dict[str, str | None]:
    """Values for the implied columns, which a log may lack."""
    values: dict[str, str | None] = {SEARCH: ""} if columns.search == [SEARCH] else {}
    if columns.event == EVENT:
        values[EVENT] = settings.default_event
    return values
