"""The results of one training run, taken together."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xgboost

from clickrank.data.catalog import Catalog
from clickrank.features.chain import Chain
from clickrank.model.bundle import Bundle
from clickrank.results.evaluation import Evaluated
from clickrank.results.fit import BOOSTER, ENCODERS, Cleaned, Encoded, Features, Trained
from clickrank.results.rows import Labelled, SplitQueries, catalog_path
from clickrank.util.names import listing


def log_warnings(labelled: Labelled) -> list[str]:
    files = [f"{Path(name).name} ({why})" for name, why in labelled.left_out_files.items()]
    return labelled.warnings + ([f"Files that were not read: {listing(files)}."] if files else [])


@dataclass(frozen=True)
class Fit:
    """The stages from `encode` to `train`."""

    encoded: Encoded
    cleaned: Cleaned
    features: Features
    trained: Trained

    def bundle(self, labelled: Labelled) -> Bundle:
        """Without the steps that left no feature, so that scoring doesn't ask for their columns."""
        chain = Chain.load(self.features.path / ENCODERS)
        kept = set((layout := self.features.selection.kept).names)
        chain = chain.needed_for([link.step for link in chain.links if kept & set(link.features)])
        catalogs = {
            subject: Catalog.load(catalog_path(labelled.path, subject)).only(chain.columns)
            for subject, attributes in labelled.catalogs.items()
            if set(attributes) & set(chain.columns)
        }
        booster = xgboost.Booster(model_file=self.trained.path / BOOSTER)
        return Bundle(labelled.columns, labelled.schema, catalogs, chain, layout, booster)

    @property
    def constant_columns(self) -> list[str]:
        return self.cleaned.constant + self.features.constant

    @property
    def n_columns(self) -> int:
        """Before the constant ones were dropped."""
        return len(self.features.stored.names) + len(self.cleaned.constant)

    @property
    def warnings(self) -> list[str]:
        found = self.encoded.warnings + self.features.warnings + self.trained.warnings
        if 2 * len(self.constant_columns) > self.n_columns:
            found.append(
                f"More than half of the columns are constant ({len(self.constant_columns):,} of "
                f"{self.n_columns:,}). The log may have too few queries with mixed grades."
            )
        return found


@dataclass(frozen=True)
class Run:
    name: str
    labelled: Labelled
    split: SplitQueries
    fit: Fit
    """The held-out model's, which all metrics describe."""
    evaluated: Evaluated

    @property
    def warnings(self) -> list[str]:
        return self.evaluated.warnings + log_warnings(self.labelled) + self.fit.warnings

    @property
    def dropped(self) -> dict[str, Any]:
        return {"queries": self.fit.cleaned.dropped_queries, "columns": self.fit.constant_columns}
