"""A trained model into the registry, and through the gate."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from clickrank.config import Config
from clickrank.data.dataset import Dataset
from clickrank.gate.checks import HELD_OUT, Decision, decide
from clickrank.gate.seen import SeenQueries
from clickrank.io.artifact import Artifact
from clickrank.model.registry import Registry, Version
from clickrank.pipeline.stages.publish import assemble
from clickrank.results.run import Run

REPORT = "report.html"


@dataclass(frozen=True)
class Release:
    version: Version
    outcome: Literal["promoted", "refused", "unchanged"]

    @property
    def decision(self) -> Decision:
        return Decision(**self.version.lineage["gate"])

    def __str__(self) -> str:
        sentence = {
            "promoted": f"{self.version} is now the current model.",
            "refused": f"{self.version} was refused.",
            "unchanged": f"Nothing has changed since {self.version}, so there is no new version.",
        }
        reasons = self.decision.refusals if self.outcome == "refused" else []
        return " ".join([sentence[self.outcome], *reasons])


def release(
    registry: Registry,
    config: Config,
    run: Run,
    bundle: Artifact,
    report: Path,
    origin: dict[str, Any],
) -> Release:
    """`origin` holds the digests of the data and the versions of the libraries."""
    newest, current = next(reversed(registry.versions()), None), registry.current()
    is_known = newest and newest.is_whole() and newest.lineage["made_from"] == bundle.path.name

    def fill(folder: Path) -> dict[str, Any]:
        held_out = assemble(run.labelled, run.fit.features, run.fit.trained)
        trusted = [type(link.encoder).__module__ for link in held_out.chain.links]
        decision = decide(
            run, held_out, current if current and current.is_whole() else None, trusted
        )
        shutil.copytree(bundle.path, folder, ignore=shutil.ignore_patterns("_*"))
        shutil.copyfile(report, folder / REPORT)
        SeenQueries.of(Dataset.open(run.labelled, run.split)).save(folder)
        if config.train.refit:
            held_out.save(folder / HELD_OUT)
        return origin | {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "made_from": bundle.path.name,
            "config": config.model_dump(mode="json"),
            "queries": run.labelled.summary["queries"],
            "fair_metric": run.findings["fair_metric"],
            "metrics": run.metrics,
            "gate": decision.model_dump(),
        }

    version = newest if newest and is_known else registry.add(fill)
    # One that was never promoted gets its due: the run may have died just before that.
    if version.number <= registry.pointer().highest_promoted:
        return Release(version, "unchanged")
    if config.gate.enabled and version.lineage["gate"]["refusals"]:
        return Release(version, "refused")
    registry.promote(version)
    return Release(version, "promoted")
