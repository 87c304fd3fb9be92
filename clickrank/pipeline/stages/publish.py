"""The model bundle."""

from pathlib import Path, PurePath

from clickrank.config import Columns
from clickrank.data.catalog import Catalog
from clickrank.features.chain import Chain
from clickrank.features.table import FeatureTable
from clickrank.io.artifact import Artifact, Summary
from clickrank.io.schema import Schema
from clickrank.model.bundle import Bundle
from clickrank.pipeline.stages.encode import CHAIN
from clickrank.pipeline.stages.label import catalog_path
from clickrank.pipeline.stages.train import BOOSTER, load_booster
from clickrank.util.workers import Workers


def publish(
    out: Path, workers: Workers, labelled: Artifact, features: Artifact, trained: Artifact
) -> Summary:
    bundle = assemble(labelled, features, trained)
    for link in bundle.chain.links:  # its state has what it read, and a path or URL can be private
        if "path" in link.step.options:
            link.step.options["path"] = name = PurePath(link.step.options["path"]).name
            link.encoder.set_params(path=name)
    bundle.save(out)
    return {}


def assemble(labelled: Artifact, features: Artifact, trained: Artifact) -> Bundle:
    """Without the steps that left no feature, so that scoring doesn't ask for their columns."""
    summary, layout = labelled.summary, FeatureTable(features).layout
    chain, kept = Chain.load(features.path / CHAIN), set(layout.names)
    chain = chain.needed_for([link.step for link in chain.links if kept & set(link.features)])
    catalogs = {
        subject: Catalog.load(catalog_path(labelled.path, subject)).only(chain.columns)
        for subject, attributes in summary["catalogs"].items()
        if set(attributes) & set(chain.columns)
    }
    return Bundle(
        Columns.model_construct(**summary["columns"]),
        Schema(**summary["schema"]),
        catalogs,
        chain,
        layout,
        load_booster(trained.path / BOOSTER),
    )
