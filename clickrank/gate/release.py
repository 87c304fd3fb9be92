"""A trained model into the registry, and through the gate."""

import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from clickrank.config import Config
from clickrank.gate.checks import HELD_OUT, decide
from clickrank.gate.seen import SeenQueries
from clickrank.io.artifact import Artifact
from clickrank.model.registry import Registry, Version
from clickrank.results.release import REPORT, Decision, Release
from clickrank.results.run import Run


def release(
    registry: Registry,
    config: Config,
    run: Run,
    bundle: Artifact,
    report: Callable[[Release, str], str],
    origin: dict[str, Any],
) -> Release:
    """`report` is given the outcome and the time of creation.

    `origin` holds the digests of the data and the versions of the libraries.
    """
    newest, current = next(reversed(registry.versions()), None), registry.current()
    is_known = newest and newest.is_intact() and newest.lineage["made_from"] == bundle.path.name

    def outcome(version: Version, decision: Decision) -> Release:
        if version.number <= registry.pointer().highest_promoted:
            return Release(version, "unchanged", decision, current)
        if config.gate.enabled and decision.refusals:
            return Release(version, "refused", decision, current)
        return Release(version, "promoted", decision, version)

    def fill(folder: Path, version: Version) -> dict[str, Any]:
        created = datetime.now(UTC).isoformat(timespec="seconds")
        held_out = run.fit.bundle(run.labelled)
        trusted = [type(link.encoder).__module__ for link in held_out.chain.links]
        decision = decide(
            run, held_out, current if current and current.is_intact() else None, trusted
        )
        shutil.copytree(bundle.path, folder, ignore=shutil.ignore_patterns("_*"))
        (folder / REPORT).write_text(report(outcome(version, decision), created), encoding="utf-8")
        SeenQueries.of(run.labelled.dataset(run.split)).save(folder)
        if config.train.refit:
            held_out.save(folder / HELD_OUT)
        return origin | {
            "created": created,
            "made_from": bundle.path.name,
            "config": config.model_dump(mode="json"),
            "queries": run.labelled.queries,
            "fair_metric": run.evaluated.deciding_metric,
            "metrics": run.evaluated.metrics,
            "gate": decision.model_dump(),
        }

    version = newest if newest and is_known else registry.add(fill)
    # A known version that was never promoted is judged again: its run may have been killed.
    released = outcome(version, Decision(**version.lineage["gate"]))
    if released.outcome == "promoted":
        registry.promote(version)
    return released
