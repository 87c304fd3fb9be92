"""A trained model into the registry, and through the gate."""

import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version as installed
from pathlib import Path
from typing import Any

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.history import succeeding
from clickrank.config.sections import Gate
from clickrank.data.reference import Reference
from clickrank.gate.catalog import catalog_faults
from clickrank.gate.changes import SeenQueries, column_changes
from clickrank.gate.checks import HELD_OUT, findings
from clickrank.gate.promotions import needs_probation, promote
from clickrank.gate.sample import TestQueries
from clickrank.model.bundle import Bundle
from clickrank.model.history import GATE, Author
from clickrank.model.newest_catalog import newest_catalog, save_catalog
from clickrank.model.registry import REPORT, Registry, Version, without_locations
from clickrank.model.services import why_unloadable
from clickrank.pipeline.cache import Cache, code_digest, library_versions
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.stages.evaluate import evaluate
from clickrank.ranking.scorer import Scorer
from clickrank.reporting.html import render_report
from clickrank.results.release import Decision, Outcome, Refusal, Release
from clickrank.results.rows import Labelled
from clickrank.rules.effects import RuleSet
from clickrank.rules.revisions import RuleHistory
from clickrank.traffic.erasures import add_erasures
from clickrank.util.errors import ClickrankError, ConflictError

_JUDGEMENTS = 3


def release(pipeline: Pipeline) -> Release:
    """If somebody promotes or rolls back meanwhile, it is judged against their version."""
    for _ in range(_JUDGEMENTS - 1):
        with suppress(ConflictError):
            return _release(pipeline)
    return _release(pipeline)


def _release(pipeline: Pipeline) -> Release:
    started = time.time()
    config, run, bundle = pipeline.config, pipeline.run(), pipeline.publish()
    registry = Registry(pipeline.cache.workdir, config.name).pull()
    current, known = registry.current(), _made_from(registry, bundle.path.name)
    if known and known.number <= registry.pointer().highest_promoted:
        return Release(known, "unchanged", Decision(**known.lineage["gate"]), current)

    is_demo = registry.is_demo(pipeline.ingest().sha256)
    held_out = run.fit.bundle()
    trusted = held_out.encoder_modules
    rival = None if current and not is_demo and registry.is_demo_version(current) else current
    published = Bundle.load(bundle.path, trusted)
    needed = Scorer(published).reader.required
    last_catalog = _last_catalog(registry) if rival == current else None
    files = [file.url for file in pipeline.ingest().files if "items" in (file.subject, *file.rows)]
    faults = list(catalog_faults(last_catalog, published.item_catalog, _rules(registry), files))
    notices = findings(run, rival, trusted, partial(_relabel, pipeline))
    if unloadable := why_unloadable(registry, bundle.path):
        notices.insert(0, Refusal("unloadable", unloadable))
    decision = Decision.of([*faults, *notices, *column_changes(rival, needed)])
    verdict: Outcome = "probation" if needs_probation(registry, config.gate.watch) else "promoted"
    if unloadable or (config.gate.enabled and decision.refusals):
        verdict = "refused"
    elif not config.gate.promote:
        verdict = "kept"

    def outcome(version: Version) -> Release:
        return Release(version, verdict, decision, version if verdict == "promoted" else current)

    def fill(folder: Path, version: Version) -> dict[str, Any]:
        created = datetime.now(UTC).isoformat(timespec="seconds")
        shutil.copytree(bundle.path, folder, ignore=shutil.ignore_patterns("_*"))
        (folder / REPORT).write_text(
            render_report(run, outcome(version), created), encoding="utf-8"
        )
        add_erasures(folder, pipeline.ingest().erased)
        SeenQueries.of(run.fit.data).save(folder)
        Reference.of(run.fit.data).save(folder)
        if config.train.refit:
            held_out.save(folder / HELD_OUT)
        ours = {"clickrank": installed("clickrank"), "code": code_digest(evaluate)}
        lineage = {
            "data": pipeline.ingest().sha256,
            "versions": ours | library_versions(),
            "created": created,
            "made_from": bundle.path.name,
            "demo": is_demo,
            "config": config.model_dump(mode="json"),
            "queries": run.labelled.queries,
            "required_columns": needed,
            "fair_metric": run.evaluated.deciding_metric,
            "metrics": run.evaluated.metrics.as_json(),
            "gate": decision.model_dump(),
        }
        return without_locations(lineage)

    # A version never changes, so it stands for this run only if it was judged alike.
    if not (known and _judgement(known) == (config.gate, decision.refusals)):
        known = registry.add(fill)
    TestQueries.keep(run, TestQueries.place(registry.workdir, bundle.path.name))
    # Also if the model is refused: stock has changed all the same. But a trial changes nothing.
    if not faults and config.gate.promote:
        items = published.item_catalog
        catalog = items and succeeding(last_catalog, items, published.catalog_time, started)
        save_catalog(registry, catalog, known)
    if verdict in ("promoted", "probation"):
        promote(registry, known, Author(GATE), judged=current.number if current else 0)
    return outcome(known)


def _made_from(registry: Registry, bundle: str) -> Version | None:
    """The last promoted version or the newest, if it has that bundle. Trials may lie between."""
    versions = [registry.numbered(registry.pointer().highest_promoted), *registry.versions()[-1:]]
    return next((v for v in versions if v.is_intact() and v.lineage["made_from"] == bundle), None)


def _last_catalog(registry: Registry) -> Catalog | None:
    """A damaged one must not stand in the way of replacing it."""
    with suppress(ClickrankError):
        return newest_catalog(registry)
    return None


def _rules(registry: Registry) -> RuleSet:
    """The service tells of stored rules that are damaged."""
    with suppress(ClickrankError):
        return RuleSet(RuleHistory(registry).current().rules)
    return RuleSet([])


def _judgement(version: Version) -> tuple[Gate, list[str]]:
    return version.gate, version.lineage["gate"]["refusals"]


def _relabel(pipeline: Pipeline, wanted: list[str], as_typed: list[str]) -> Labelled:
    """With a plain cache, so that these stages do not show as the run's."""
    config, cache = pipeline.config, pipeline.cache
    ignore = [name for name in config.columns.ignore if name not in wanted]
    categorical = [*config.columns.categorical, *as_typed]
    columns = config.columns.model_copy(update={"ignore": ignore, "categorical": categorical})
    config = config.model_copy(update={"columns": columns})
    return Pipeline(config, Cache(cache.workdir, cache.workers, cache.hold)).label()
