"""One task per stage. Each hands its stage the parts of the config that the stage reads."""

from functools import partial
from pathlib import Path

from clickrank.config import Config
from clickrank.io.artifact import Artifact, Summary
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.digests import module_files
from clickrank.pipeline.stages import clean as cleaning
from clickrank.pipeline.stages import encode as encoding
from clickrank.pipeline.stages import evaluate as evaluation
from clickrank.pipeline.stages import ingest as ingestion
from clickrank.pipeline.stages import label as labelling
from clickrank.pipeline.stages import publish as publishing
from clickrank.pipeline.stages import split as splitting
from clickrank.pipeline.stages import target_encode as target_encoding
from clickrank.pipeline.stages import train as training
from clickrank.results.run import Fit
from clickrank.util.workers import Workers
from encoders.registry import ENCODERS, encoder_class


def ingest(cache: Cache, config: Config) -> Artifact:
    """One task for all files, since a task costs more than checking a file. Each is cached."""
    files = ingestion.input_files(config)
    digests = {file.source.url: cache.content(file.source.url) for file in files}
    jobs = [(file, cache.artifact_for("file", [file, digests[file.source.url]])) for file in files]

    def stage(out: Path, workers: Workers) -> Summary:
        list(workers.map(_ingest_file, jobs))
        return {"members": [artifact.path.name for _, artifact in jobs], "sha256": digests}

    return cache.run("ingest", stage, also=[artifact for _, artifact in jobs])


def _ingest_file(job: tuple[ingestion.InputFile, Artifact]) -> None:
    file, artifact = job
    with artifact.lock():
        if not artifact.is_intact():
            artifact.write(partial(ingestion.ingest, file=file))


def label(cache: Cache, config: Config, logs: Artifact) -> Artifact:
    labelled = cache.run(
        "label",
        labelling.label,
        logs=logs,
        format=config.data.format,
        dialect=config.data.dialect,
        window_days=config.data.window_days,
        columns=config.columns,
        labels=config.labels,
        limits=config.limits,
        split=config.split if config.pooled or config.labels.transform else None,
    )
    labelling.require_few_rejections(labelled, config.limits)
    return labelled


def split(cache: Cache, config: Config, labelled: Artifact) -> Artifact:
    return cache.run("split", splitting.split, labelled=labelled, settings=config.split)


def encode(
    cache: Cache, config: Config, labelled: Artifact, split: Artifact, refit: bool
) -> Artifact:
    encoded = cache.run(
        _named("encode", refit),
        encoding.encode,
        also=[cache.content(file) for file in _files_behind_features(config)],
        labelled=labelled,
        split=split,
        entries=config.features,
        defaults=config.default_features,
        limits=config.limits,
        refit=refit,
    )
    encoding.require_no_leaks(encoded)
    return encoded


def clean(
    cache: Cache, labelled: Artifact, split: Artifact, encoded: Artifact, refit: bool
) -> Artifact:
    name = _named("clean", refit)
    return cache.run(name, cleaning.clean, labelled=labelled, split=split, encoded=encoded)


def target_encode(
    cache: Cache,
    config: Config,
    labelled: Artifact,
    split: Artifact,
    encoded: Artifact,
    cleaned: Artifact,
    refit: bool,
) -> Artifact:
    return cache.run(
        _named("target_encode", refit),
        target_encoding.target_encode,
        labelled=labelled,
        split=split,
        encoded=encoded,
        cleaned=cleaned,
        position=config.position,
    )


def train(cache: Cache, config: Config, features: Artifact, like: Artifact | None) -> Artifact:
    """A refit takes its number of rounds from the evaluated model."""
    return cache.run(
        _named("train", like is not None),
        training.train,
        also=type(cache.workers).__name__,  # a cluster's trees differ slightly
        features=features,
        external_memory=config.train.external_memory,
        params=config.train.params,
        rounds=like.summary["rounds"] if like else config.train.rounds,
        patience=0 if like else config.train.early_stopping,
    )


def evaluate(
    cache: Cache, config: Config, labelled: Artifact, split: Artifact, fit: Fit
) -> Artifact:
    return cache.run(
        "evaluate",
        evaluation.evaluate,
        title=config.name,
        settings=config.evaluate,
        labelled=labelled,
        split=split,
        **vars(fit),
    )


def publish(cache: Cache, labelled: Artifact, features: Artifact, trained: Artifact) -> Artifact:
    return cache.run(
        "publish", publishing.publish, labelled=labelled, features=features, trained=trained
    )


def _named(stage: str, refit: bool) -> str:
    return f"refit_{stage}" if refit else stage


def _files_behind_features(config: Config) -> list[str]:
    files = []
    for entry in config.features:
        if entry.encoder not in ENCODERS:
            files += module_files(encoder_class(entry.encoder).__module__)
        if "path" in entry.options:
            files.append(entry.options["path"])
    return files
