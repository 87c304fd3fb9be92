"""A model with all that scoring needs, in one folder that can be moved. See docs/bundle.md."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePath

import xgboost
from scipy import sparse

from clickrank.config import Columns
from clickrank.data.catalog import Catalog
from clickrank.features.block import Layout, Selection, as_matrix
from clickrank.features.chain import Chain
from clickrank.io.schema import Schema
from clickrank.model.manifest import checked_manifest, write_manifest
from clickrank.util.errors import ClickrankError
from encoders.core.batch import Batch


@dataclass(frozen=True)
class Bundle:
    columns: Columns
    schema: Schema
    catalogs: dict[str, Catalog]
    chain: Chain
    layout: Layout
    """The booster's features, in its order."""
    booster: xgboost.Booster

    def fill(self, batch: Batch) -> None:
        for catalog in self.catalogs.values():
            catalog.fill(batch)

    def matrix(self, batch: Batch) -> sparse.csr_matrix:
        self.fill(batch)
        block = Selection(self.chain.layout(), self.layout).block(self.chain.encode(batch))
        return block.matrix(as_matrix)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for link in self.chain.links:  # its state has what it read, and a path can be private
            if "path" in link.step.options:
                link.step.options["path"] = name = PurePath(link.step.options["path"]).name
                link.encoder.set_params(path=name)
        self.chain.save(folder / "encoders")
        (folder / "booster.ubj").write_bytes(self.booster.save_raw("ubj"))
        for subject, catalog in self.catalogs.items():
            catalog.save(folder / f"{subject}.parquet")
        description = {
            "columns": self.columns.model_dump(),
            "schema": self.schema.model_dump(),
            "catalogs": list(self.catalogs),
            "features": self.layout.model_dump(),
        }
        write_manifest(folder, description)

    @classmethod
    def load(cls, folder: Path, trusted: Collection[str] = ()) -> "Bundle":
        manifest = checked_manifest(folder)
        try:
            chain = Chain.load(folder / "encoders", trusted)
        except ValueError as error:
            raise ClickrankError(f"Cannot load {folder}. {error}") from None
        booster = xgboost.Booster(model_file=bytearray((folder / "booster.ubj").read_bytes()))
        return cls(
            Columns.model_construct(**manifest["columns"]),
            Schema(**manifest["schema"]),
            {name: Catalog.load(folder / f"{name}.parquet") for name in manifest["catalogs"]},
            chain,
            Layout(**manifest["features"]),
            booster,
        )
