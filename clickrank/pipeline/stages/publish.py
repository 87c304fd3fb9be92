"""The model bundle."""

from pathlib import Path, PurePath

from clickrank.io.artifact import Artifact
from clickrank.results.rows import Labelled
from clickrank.results.run import Fit
from clickrank.util.workers import Workers


def publish(out: Path, workers: Workers, labelled: Labelled, fit: Fit) -> Artifact:
    bundle = fit.bundle(labelled)
    for link in bundle.chain.links:  # its state has what it read, and a path or URL can be private
        if "path" in link.step.options:
            link.step.options["path"] = name = PurePath(link.step.options["path"]).name
            link.encoder.set_params(path=name)
    bundle.save(out)
    return Artifact(out)
