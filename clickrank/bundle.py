"""A model with all that scoring needs, in one folder that can be moved. See docs/bundle.md."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from clickrank.catalog import Catalog
from clickrank.config import Columns
from clickrank.errors import ClickrankError
from clickrank.features.block import Layout, Selection
from clickrank.features.chain import Chain
from clickrank.logs.schema import Schema
from encoders.core.batch import Batch

FORMAT_VERSION = 1
MANIFEST = "bundle.json"


@dataclass(frozen=True)
class Bundle:
    columns: Columns
    schema: Schema
    catalogs: dict[str, Catalog]
    chain: Chain
    layout: Layout
    """The booster's features, in its order."""
    booster: xgboost.Booster

    def matrix(self, batch: Batch) -> sparse.csr_matrix:
        for catalog in self.catalogs.values():
            catalog.fill(batch)
        return self._selection.matrix(self.chain.encode(batch))

    def scores(self, batch: Batch) -> np.ndarray:
        if not batch.n_rows:
            return np.zeros(0)
        return self.booster.inplace_predict(self.matrix(batch)).astype(np.float64)

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self.chain.layout(), self.layout)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.chain.save(folder / "encoders")
        (folder / "booster.ubj").write_bytes(self.booster.save_raw("ubj"))
        for subject, catalog in self.catalogs.items():
            catalog.save(folder / f"{subject}.parquet")
        files = sorted(p.relative_to(folder) for p in folder.rglob("*") if p.is_file())
        manifest = {
            "format_version": FORMAT_VERSION,
            "columns": self.columns.model_dump(),
            "schema": self.schema.model_dump(),
            "catalogs": list(self.catalogs),
            "features": self.layout.model_dump(),
            "sha256": {file.as_posix(): _digest(folder / file) for file in files},
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))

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


def checked_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a bundle that is whole, and of a format that this release reads."""
    if not (folder / MANIFEST).is_file():
        raise ClickrankError(f"{folder} is not a model bundle: it has no {MANIFEST}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, digests = manifest["format_version"], manifest.get("sha256", {})
    except (ValueError, KeyError, TypeError):
        raise ClickrankError(f"{folder / MANIFEST} is damaged. Copy the bundle again.") from None
    if version > FORMAT_VERSION:
        raise ClickrankError(
            f"{folder} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade clickrank."
        )
    for name, digest in digests.items():
        if not (folder / name).is_file() or _digest(folder / name) != digest:
            raise ClickrankError(f"{folder / name} is missing or damaged. Copy the bundle again.")
    return manifest


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
