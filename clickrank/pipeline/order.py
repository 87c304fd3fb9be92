"""The stages in their order. Each is handed the parts of the config that it reads."""

from dataclasses import dataclass
from functools import cached_property

from clickrank.config import Config
from clickrank.features.entries import files_read
from clickrank.io.artifact import Artifact
from clickrank.io.ingest import input_files
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.digests import module_files
from clickrank.pipeline.stages.activity import activity, spec_of
from clickrank.pipeline.stages.clean import clean
from clickrank.pipeline.stages.encode import encode, require_no_leaks
from clickrank.pipeline.stages.evaluate import evaluate
from clickrank.pipeline.stages.ingest import content_digests, fetch_queries, ingest
from clickrank.pipeline.stages.label import label, require_few_rejections
from clickrank.pipeline.stages.publish import publish
from clickrank.pipeline.stages.split import split
from clickrank.pipeline.stages.target_encode import target_encode
from clickrank.pipeline.stages.train import train
from clickrank.results.activity import Described
from clickrank.results.fit import Cleaned, Encoded, Features, Trained
from clickrank.results.rows import Ingested, Labelled, SplitQueries
from clickrank.results.run import Fit, Run
from encoders.registry import ENCODERS, encoder_class


@dataclass
class Pipeline:
    """Asking for a stage's result runs that stage, after those that it needs."""

    config: Config
    cache: Cache
    tested: Fit | None = None
    """Set for a refit of that model, in which all queries are training queries."""

    @cached_property
    def ingested(self) -> Ingested:
        cache = self.cache
        files = input_files(self.config, fetch_queries(self.config, cache))
        digests = content_digests(files, cache.folder)
        jobs = [
            (f, cache.artifact_for("file", "traffic", [f, digests[f.source.origin]])) for f in files
        ]
        return cache.cached("ingest", ingest, "traffic")(jobs, digests)

    @cached_property
    def labelled(self) -> Labelled:
        config, data = self.config, self.config.data
        labelled = self.cache.cached("label", label, "data")(
            self.ingested,
            format=data.format,
            dialect=data.dialect,
            window_days=data.window_days,
            columns=config.columns,
            labels=config.labels,
            limits=config.limits,
            split=config.split if config.pooled or config.labels.transform else None,
        )
        require_few_rejections(labelled, config.limits)
        return labelled

    @cached_property
    def split(self) -> SplitQueries:
        return self.cache.cached("split", split, "data")(self.labelled, self.config.split)

    @cached_property
    def activity(self) -> Described | None:
        if not (config := self.config).activity:
            return None
        stage, spec = (
            self.cache.cached("activity", activity, "features"),
            spec_of(config, config.activity),
        )
        settings = spec, config.position, config.limits.part_rows
        described = stage(self.ingested, self.labelled, self.split, *settings)
        require_few_rejections(described, config.limits)
        return described

    @cached_property
    def encoded(self) -> Encoded:
        config, refit = self.config, bool(self.tested)
        contents = list(map(self.cache.content, _files_behind_features(config)))
        encoded = self.cache.cached(self._named("encode"), encode, "features", contents)(
            self.labelled,
            self.split,
            self.activity,
            config.features,
            config.default_features,
            config.limits,
            refit,
        )
        require_no_leaks(encoded)
        return encoded

    @cached_property
    def cleaned(self) -> Cleaned:
        stage = self.cache.cached(self._named("clean"), clean, "features")
        return stage(self.labelled, self.split, self.encoded)

    @cached_property
    def features(self) -> Features:
        stage = self.cache.cached(self._named("target_encode"), target_encode, "features")
        settings = self.config.position, self.config.limits.levels
        return stage(
            self.labelled, self.split, self.activity, self.encoded, self.cleaned, *settings
        )

    @cached_property
    def fit(self) -> Fit:
        features, tested, fallback = self.features, self.tested, None
        trained = self._train("train", tested.trained if tested else None, with_activity=True)
        if self.activity and features.without_activity().selection.kept.names:
            fallback = self._train(
                "train_fallback", tested.fallback if tested else None, with_activity=False
            )
        return Fit(self.encoded, self.cleaned, features, trained, self.activity, fallback)

    @cached_property
    def run(self) -> Run:
        stage = self.cache.cached("evaluate", evaluate, "evaluation")
        evaluated = stage(self.config.evaluate, self.labelled, self.split, self.fit)
        return Run(self.config.name, self.labelled, self.split, self.fit, evaluated)

    @cached_property
    def published(self) -> Artifact:
        refit = self.variant(self.config, self.fit)
        final = refit.fit if self.config.train.refit else self.fit
        return self.cache.cached("publish", publish, "model")(self.labelled, final)

    def variant(self, config: Config, tested: Fit | None = None) -> "Pipeline":
        """The stages after `split` again, with the same rows and split."""
        other = Pipeline(config, self.cache, tested)
        other.labelled, other.split = self.labelled, self.split
        if config.activity == self.config.activity:
            other.activity = self.activity
        return other

    def _train(self, name: str, tested: Trained | None, with_activity: bool) -> Trained:
        backend = type(self.cache.workers).__name__  # a cluster's trees differ slightly
        stage = self.cache.cached(self._named(name), train, "model", backend)
        settings = self.config.train.model_copy(update={"refit": False})  # which changes no tree
        return stage(self.features, self.encoded, settings, tested, with_activity)

    def _named(self, stage: str) -> str:
        return f"refit_{stage}" if self.tested else stage


def _files_behind_features(config: Config) -> list[str]:
    files = []
    for entry in config.features:
        if entry.encoder not in ENCODERS:
            files += module_files(encoder_class(entry.encoder).__module__)
        files += files_read(entry)
    return files
