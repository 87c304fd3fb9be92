"""The model bundle."""

from pathlib import Path

from clickrank.io.artifact import Artifact
from clickrank.results.rows import Labelled
from clickrank.results.run import Fit
from clickrank.util.workers import Workers


def publish(out: Path, workers: Workers, labelled: Labelled, fit: Fit) -> Artifact:
    fit.bundle(labelled).save(out)
    return Artifact(out)
