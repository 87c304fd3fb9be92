"""The config's sections. A stage is handed only those it reads, and is cached by them."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from clickrank.config.activity import Activity, Recommend, with_implied_sections
from clickrank.config.formats import FORMATS, TABLE
from clickrank.config.inputs import (
    TRAFFIC_ATTRIBUTION,
    Columns,
    Data,
    Judgments,
    Labels,
    Location,
    Names,
    Section,
    Share,
    anchored,
)
from clickrank.util.names import canonical

RANKERS = {
    "model": "clickrank",
    "without_activity": "clickrank without activity",
    "logged_order": "logged order",
    "engine_order": "engine's order",
    "popularity": "item popularity",
    "last_touched": "last touched first",
    "recent_click_rate": "recent click rate",
    "seen_last": "seen last",
    "co_visitation": "co-visitation",
    "most_bought": "their most bought",
    "co_purchases": "co-purchases",
    "most_alike": "most alike",
    "random": "random order",
}
"""The built-in ones: their keys in `--json`, and their names for people."""
_RESERVED = set(map(canonical, [*RANKERS, *RANKERS.values(), "scale"]))
MAX_NAME_LENGTH = 60


class Baseline(Section):
    """Items in the order of a column, with missing values last."""

    column: str
    ascending: bool = False

    @model_validator(mode="before")
    @classmethod
    def _column_or_table(cls, raw: Any) -> Any:
        if isinstance(raw, str):
            return {"column": raw}
        if not isinstance(raw, dict):
            raise ValueError(
                'give a column, or a table like { column = "price", ascending = true }'
            )
        return cls.with_known_keys(raw)


def with_free_names(baselines: dict[str, Any]) -> dict[str, Any]:
    """Of a stored config. A name may have been reserved since it was written."""
    return {f"our {n}" if canonical(n) in _RESERVED else n: value for n, value in baselines.items()}


def _checked_names(baselines: dict[str, Baseline]) -> dict[str, Baseline]:
    for name in baselines:
        if canonical(name) in _RESERVED:
            raise ValueError(f"the name {name!r} is reserved; choose another, such as 'our {name}'")
        if not 0 < len(name.strip()) <= MAX_NAME_LENGTH:
            raise ValueError(f"a name must have 1 to {MAX_NAME_LENGTH} characters")
    return baselines


Baselines = Annotated[dict[str, Baseline], AfterValidator(_checked_names)]


class Mlflow(Section):
    tracking_uri: str | None = Field(default=None, repr=False)
    experiment: str | None = Field(default=None, min_length=1, max_length=500)

    @property
    def uri(self) -> str | None:
        return self.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")

    @model_validator(mode="before")
    @classmethod
    def _is_well_formed(cls, raw: Any) -> Any:
        """The usual message would quote the value, and a password in it."""
        if not isinstance(raw, dict) or not isinstance(raw.get("tracking_uri", ""), str):
            raise ValueError('write a section [mlflow], and in it tracking_uri = "…"')
        return raw


class Position(Section):
    correct: bool = True
    depth: int | None = Field(default=None, ge=0)
    """Rows past this position are left out. 0 keeps all, and by default the clicks decide."""
    attention: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = []

    @property
    def depth_or_none(self) -> int | None:
        """None where the clicks decide. They do not if the user has said how positions count."""
        is_left_to_us = self.correct and not self.attention
        return None if self.depth is None and is_left_to_us else self.depth or 0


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

    @model_validator(mode="before")
    @classmethod
    def _with_absolute_path(cls, raw: Any, info: ValidationInfo) -> Any:
        if isinstance(raw, dict) and isinstance(raw.get("path"), str):
            return raw | {"path": anchored(raw["path"], info.context)}
        return raw


class Train(Section):
    rounds: int = Field(default=500, ge=1)
    early_stopping: int | None = Field(default=None, ge=0)
    """By default it depends on the log's size."""
    negatives: int = Field(default=6, ge=0)
    """In a large log, the rows of grade 0 that trees are fitted on, of each list. 0 takes all."""
    rows: int = Field(default=2_000_000, ge=0)
    """About the most that trees are fitted on. 0 takes all."""
    refit: bool = True
    external_memory: bool = False
    params: dict[str, Any] = {}


class Evaluate(Section):
    cutoffs: list[Annotated[int, Field(ge=1)]] = [5, 10]
    segments: Names | None = None
    baselines: Baselines = {}


class Objective(Section):
    value: str
    weight: Share = 0.5


class Gate(Section):
    enabled: bool = True
    promote: bool = True
    watch: Share = 0.1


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
    default_features: bool | Literal["exportable"] = True
    data: Data
    columns: Columns
    labels: Labels = Labels()
    position: Position = Position()
    split: Split = Split()
    activity: Activity | None = None
    recommend: Recommend | None = None
    judgments: Judgments | None = None
    features: list[Feature] = []
    train: Train = Train()
    objective: Objective | None = None
    evaluate: Evaluate = Evaluate()
    gate: Gate = Gate()
    keep: Keep = Keep()
    cluster: Cluster = Cluster()
    limits: Limits = Limits()
    mlflow: Mlflow | None = Field(default=None, exclude=True)
    """Left out of dumps, and so of lineage and digests: its URI may hold a password."""

    @field_validator("default_features", mode="wrap")
    @classmethod
    def _is_a_plan(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:  # one message, instead of one for each type
            raise ValueError(f'must be true, false or "exportable"; got {value!r}') from None

    @property
    def pooled(self) -> bool:
        return self.labels.pool or not self.columns.search

    @property
    def locations(self) -> dict[str, list[Location]]:
        """The paths and queries of all inputs, under each key."""
        of_data = {f"data.{key}": paths for key, paths in self.data.locations.items()}
        return of_data | ({"activity.events": self.activity.events} if self.activity else {})

    @property
    def baseline_columns(self) -> list[str]:
        """Those in `columns.ignore` that a baseline or the objective reads."""
        wanted = {canonical(baseline.column) for baseline in self.evaluate.baselines.values()}
        if self.objective:
            wanted.add(canonical(self.objective.value))
        return [name for name in self.columns.ignore if canonical(name) in wanted]

    def of_judgments(self, judgments: Judgments) -> "Config":
        """The config that reads rated queries under this one's column names."""
        data = Data(
            interactions=judgments.files,
            format="judgments",
            topics=judgments.topics,
            **self.data.dialect.model_dump(),
        )
        columns = Columns(query=self.columns.query[:1], item=self.columns.item, label="grade")
        return Config(data=data, columns=columns, limits=self.limits)

    @model_validator(mode="before")
    @classmethod
    def _implied_columns(cls, raw: Any) -> Any:
        """The roles of the columns that clickrank makes itself."""
        data, columns, labels = raw.get("data"), raw.get("columns", {}), raw.get("labels", {})
        if not isinstance(data, dict) or not isinstance(columns, dict):
            return raw
        format = FORMATS.get(str(data.get("format")), TABLE)
        columns = format.roles(columns, pool=isinstance(labels, dict) and bool(labels.get("pool")))
        if format.needs_linking and "recommend" not in raw and isinstance(labels, dict):
            raw = raw | {"labels": {"attribution": TRAFFIC_ATTRIBUTION} | labels}
        if data.get("by_event"):
            columns = {"event": "event"} | columns
        if columns.get("parallel"):
            columns = {"search": "search_id", "position": "position"} | columns
        if columns:
            raw = raw | {"columns": columns}
        return with_implied_sections(raw) if isinstance(raw.get("recommend"), dict) else raw

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.recommend:
            self._suits_recommending()
        if self.labels.pool and not self.columns.query:
            raise ValueError("labels.pool needs columns.query, the features to pool searches by")
        by = self.split.by
        if self.pooled and by not in (None, "hash"):
            raise ValueError(
                'a pooled query has no single time or user, so split.by must be "hash". '
                "Or set columns.search, without labels.pool, to keep searches apart"
            )
        if self.pooled and (self.activity or self.columns.engine_rank):
            raise ValueError(
                f"{'[activity]' if self.activity else 'columns.engine_rank'} describes single "
                "searches, so it needs columns.search, without labels.pool"
            )
        if self.pooled and self.judgments and self.judgments.weight:
            raise ValueError(
                "judgments.weight counts searches, so it needs columns.search, without labels.pool"
            )
        if self.labels.method == "rate" and not self.pooled:
            raise ValueError('labels.method = "rate" needs pooled queries: set labels.pool = true')
        attributes = self.labels.attribution_seconds(is_traffic=False) > 0
        if attributes and not (self.columns.user or self.columns.session):
            raise ValueError("labels.attribution needs columns.user or columns.session")
        if attributes and (self.labels.transform or self.labels.edges):
            raise ValueError(
                "labels.attribution grades events by their names, which labels.transform and "
                "labels.edges cannot cut"
            )
        for key, role, is_set in (
            ("[activity]", "time", self.activity),
            ("[judgments]", "query", self.judgments),
            ("judgments.weight", "search", self.judgments and self.judgments.weight),
            ("data.users", "user", self.data.users),
            ("data.window_days", "time", self.data.window_days),
            ("position.attention", "position", self.position.attention),
            ("position.depth", "position", self.position.depth),
            ("labels.attribution", "time", attributes),
            ("labels.attribution", "search", attributes),
            ("labels.transform", "label", self.labels.transform),
            (f'split.by = "{by}"', "user", by in ("user", "last_per_user")),
            (f'split.by = "{by}"', "time", by in ("time", "last_per_user")),
        ):
            if is_set and not getattr(self.columns, role):
                raise ValueError(f"{key} needs columns.{role}")
        for name, baseline in self.evaluate.baselines.items():
            if canonical(baseline.column) in map(canonical, self.columns.outcomes):
                raise ValueError(
                    f"evaluate.baselines.{name}: the grade is made from {baseline.column!r}, "
                    "so no ranker can know it"
                )
        return self

    def _suits_recommending(self) -> None:
        roles = self.columns
        if not roles.time or not (roles.session or roles.user or roles.order):
            raise ValueError(
                "[recommend] needs columns.time, and columns.session, columns.user or columns.order"
            )
        if self.judgments:
            raise ValueError("a model with [recommend] reads no query, so it takes no [judgments]")
        if self.activity and not {"visitor", "attribute"} & set(self.activity.families):
            raise ValueError('[recommend] needs "attribute" or "visitor" in activity.families')
