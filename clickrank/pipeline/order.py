"""The stages in their order. Each is handed the parts of the config that it reads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar

from clickrank.config import Config, Recommend
from clickrank.data.dataset import Dataset, JudgedRows
from clickrank.features.plan import files_read
from clickrank.ingest.files import input_files
from clickrank.io.artifact import Artifact
from clickrank.io.sources import Source
from clickrank.pipeline.cache import Cache, P, R, Stage, module_files
from clickrank.pipeline.stages.activity import activity, spec_of
from clickrank.pipeline.stages.calibrate import calibrate, require_value_column
from clickrank.pipeline.stages.evaluate import evaluate
from clickrank.pipeline.stages.features import clean, encode, require_no_leaks, target_encode
from clickrank.pipeline.stages.ingest import content_digests, ingest
from clickrank.pipeline.stages.join_judgments import join_judgments
from clickrank.pipeline.stages.label import label, require_few_rejections
from clickrank.pipeline.stages.link import link
from clickrank.pipeline.stages.neighbours import neighbours
from clickrank.pipeline.stages.queries import similar_queries
from clickrank.pipeline.stages.sessions import sessions
from clickrank.pipeline.stages.split import split
from clickrank.pipeline.stages.train import publish, train
from clickrank.results.fit import Cleaned, Encoded, Features, Fit, Recommending, Trained
from clickrank.results.rows import (
    ActivityColumns,
    Counted,
    Ingested,
    Labelled,
    SessionLog,
    SplitQueries,
    Taught,
)
from clickrank.results.run import Run
from clickrank.retrieval.columns import KINDS
from clickrank.traffic.erasures import erasures_beside
from encoders.registry import ENCODERS, encoder_class

T = TypeVar("T")


def _once(stage: Callable[["Pipeline"], T]) -> Callable[["Pipeline"], T]:
    """Several stages need the same earlier one, which must show as one task."""

    @wraps(stage)
    def remembered(pipeline: "Pipeline") -> T:
        if stage.__name__ not in pipeline.results:
            pipeline.results[stage.__name__] = stage(pipeline)
        return pipeline.results[stage.__name__]

    return remembered


@dataclass
class Pipeline:
    """Each method runs its stage, after those that it needs, and returns the result."""

    config: Config
    cache: Cache
    tested: Fit | None = None
    """Set for a refit of that model, in which all queries are training queries."""
    prefix: str = ""
    """Of the stages' names, in a refit, and where they read something other than the log."""
    results: dict[str, Any] = field(default_factory=dict, init=False)

    @_once
    def ingest(self) -> Ingested:
        files = input_files(
            self.config, _fetch_queries(self.config, self.cache), self.cache.workdir
        )
        digests = content_digests(files, self.cache.folder)
        jobs = [
            (file, self.cache.artifact_for("file", ingest, [file, digests[file.source.origin]]))
            for file in files
        ]
        erased = erasures_beside(file.source.url for file in files)
        logs = self._cached(ingest)(jobs, digests, erased)
        if not any(file.log_format.needs_linking for file in files):
            return logs
        return self._cached(link)(logs, files, bool(self.config.recommend))

    @_once
    def label(self) -> Labelled:
        """The graded rows: the log's searches, or with `[recommend]` retrieved candidates."""
        config = self.config
        if settings := config.recommend:
            cut = self.sessions().cut
            counted = self.neighbours("neighbours", settings, cut)
            labelled = self.candidates(settings, counted, cut)
        else:
            labelled = self._searches()
        if config.judgments and (weight := config.judgments.weight) and (judged := self.judged()):
            labelled = self._cached(join_judgments)(labelled, judged, weight)
        require_few_rejections(labelled, config.limits)
        if config.objective:
            require_value_column(config.objective, labelled)
        return labelled

    @_once
    def judged(self) -> JudgedRows | None:
        if not (settings := self.config.judgments):
            return None
        rated = Pipeline(self.config.of_judgments(settings), self.cache, prefix="judgments_")
        return JudgedRows(rated.label(), settings.weight > 0)

    @_once
    def sessions(self) -> SessionLog:
        config = self.config
        assert config.activity and config.recommend
        log = self._cached(sessions)(
            self.ingest(),
            spec_of(config, config.activity),
            config.data.dialect,
            config.data.window_days,
            config.columns,
            config.recommend.moments,
            config.limits,
        )
        require_few_rejections(log, config.limits)
        return log

    def candidates(
        self,
        settings: Recommend,
        counted: Counted,
        start: float,
        kinds: Sequence[str] = KINDS,
        content: str = "",
    ) -> Labelled:
        """`content` tells neighbours apart that are no stage's result."""
        # Imported here, so that other runs do not import Numba.
        from clickrank.pipeline.stages.candidates import candidates

        sizes = settings.candidates, settings.moments, self.config.limits.part_rows
        stage = self._cached(candidates, also=content)
        return stage(self.sessions(), counted, start, list(kinds), *sizes)

    @_once
    def recommending(self) -> Recommending | None:
        """With the neighbours of the whole log, which the published model uses."""
        if not (settings := self.config.recommend):
            return None
        return Recommending(settings, self.neighbours("final_neighbours", settings, math.inf))

    def neighbours(self, name: str, settings: Recommend, before: float) -> Counted:
        return self._cached(neighbours, name)(self.sessions(), before, settings.neighbours)

    def _searches(self) -> Labelled:
        config, data = self.config, self.config.data
        return self._cached(label)(
            self.ingest(),
            format=data.format,
            dialect=data.dialect,
            window_days=data.window_days,
            columns=config.columns,
            labels=config.labels,
            depth=config.position.depth_or_none,
            limits=config.limits,
            split=config.split if config.pooled or config.labels.transform else None,
        )

    @_once
    def split(self) -> SplitQueries:
        return self._cached(split)(self.label(), self.config.split)

    @_once
    def activity(self) -> ActivityColumns | None:
        if not (config := self.config).activity:
            return None
        spec, part_rows = spec_of(config, config.activity), config.limits.part_rows
        sessions = self.sessions() if config.recommend else None
        described = self._cached(activity)(
            self.ingest(), sessions, self.label(), self.split(), spec, config.position, part_rows
        )
        require_few_rejections(described, config.limits)
        return described

    @_once
    def similar_queries(self) -> Taught | None:
        config, labelled = self.config, self.label()
        if config.recommend or not labelled.schema.texts:
            return None
        data = labelled.dataset(self.split(), bool(self.tested))
        embeddings = [entry for entry in config.features if entry.encoder == "embedding"]
        contents = [self.cache.content(file) for entry in embeddings for file in files_read(entry)]
        # A refit has the tested model's features, though its further rows may teach the first item.
        tested = self.tested and self.tested.taught
        gives_features = bool(tested.columns) if tested else config.default_features is True
        stage = self._cached(similar_queries, also=contents)
        return stage(labelled, data, config.position, embeddings, gives_features)

    def dataset(self) -> Dataset:
        data = self.label().dataset(self.split(), bool(self.tested), self.activity())
        return replace(data, evidence=self.similar_queries())

    @_once
    def encode(self) -> Encoded:
        config = self.config
        contents = list(map(self.cache.content, _files_behind_features(config)))
        settings = config.features, config.default_features, config.limits
        encoded = self._cached(encode, also=contents)(
            self.dataset(), self.label().logged, *settings
        )
        require_no_leaks(encoded)
        return encoded

    @_once
    def clean(self) -> Cleaned:
        return self._cached(clean)(self.dataset(), self.encode())

    @_once
    def target_encode(self) -> Features:
        settings = self.config.position, self.config.limits.levels
        return self._cached(target_encode)(self.dataset(), self.encode(), self.clean(), *settings)

    @_once
    def fit(self) -> Fit:
        features, tested, fallback = self.target_encode(), self.tested, None
        trained = self._train("train", tested.trained if tested else None, with_activity=True)
        has_fallback = self.activity() and not self.config.recommend
        if has_fallback and features.without_activity().selection.kept.names:
            fallback = self._train(
                "train_fallback", tested.fallback if tested else None, with_activity=False
            )
        earlier = self.label(), self.split(), self.activity(), self.encode(), self.clean()
        fit = Fit(
            *earlier, features, trained, fallback, self.recommending(), self.similar_queries()
        )
        if tested:  # a refit has no held-out lists, and as many trees
            return replace(fit, calibrated=tested.calibrated)
        if not (objective := self.config.objective) or not objective.weight:
            return fit
        return replace(fit, calibrated=self._cached(calibrate)(objective, fit))

    @_once
    def run(self) -> Run:
        evaluated = self._cached(evaluate)(self.config.evaluate, self.fit(), self.judged())
        return Run(self.config.name, self.fit(), evaluated, self.judged())

    @_once
    def publish(self) -> Artifact:
        refit = self.variant(self.config, self.fit())
        return self._cached(publish)(refit.fit() if self.config.train.refit else self.fit())

    def variant(self, config: Config, tested: Fit | None = None) -> "Pipeline":
        """The stages after `split` again, with the same rows and split."""
        other = Pipeline(config, self.cache, tested, "refit_" if tested else "")
        other.results = {"label": self.label(), "split": self.split()}
        other.results |= {"recommending": self.recommending(), "judged": self.judged()}
        if "sessions" in self.results:
            other.results["sessions"] = self.sessions()
        if config.activity == self.config.activity:
            other.results["activity"] = self.activity()
        return other

    def _train(self, name: str, tested: Trained | None, with_activity: bool) -> Trained:
        backend = type(self.cache.workers).__name__  # a cluster's trees differ slightly
        stage = self._cached(train, name, backend)
        settings = self.config.train.model_copy(update={"refit": False})  # which changes no tree
        return stage(self.target_encode(), self.encode(), settings, tested, with_activity)

    def _cached(self, stage: Stage[P, R], name: str = "", also: Any = None) -> Callable[P, R]:
        return self.cache.cached(self.prefix + (name or stage.__name__), stage, also)


def _fetch_queries(config: Config, cache: Cache) -> dict[str, list[Source]]:
    """The files of the rows under each key."""
    fetched: dict[str, list[Source]] = {}
    for key, locations in config.locations.items():
        for number, database in enumerate(locations, 1):
            if not isinstance(database, str):
                from clickrank.io.sql.cache import fetch  # SQLAlchemy is slow to import

                entry = f"{key}.{number}" if len(locations) > 1 else key
                files = fetch(database, entry, lambda name, of: cache.artifact_for(name, fetch, of))
                fetched.setdefault(key, []).extend(files)
    return fetched


def _files_behind_features(config: Config) -> list[str]:
    files = []
    for entry in config.features:
        if entry.encoder not in ENCODERS:
            files += module_files(encoder_class(entry.encoder).__module__)
        files += files_read(entry)
    return files
