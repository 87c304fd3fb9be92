"""A model with all that scoring needs, in one folder that can be moved. See docs/bundle.md."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import xgboost
from scipy import sparse

from clickrank.activity.spec import History, Spec
from clickrank.catalog.catalog import Catalog
from clickrank.config import Columns, Recommend
from clickrank.features.block import Layout, Selection, as_matrix
from clickrank.features.chain import Chain
from clickrank.io.fields import PREFIX
from clickrank.io.values.schema import Schema
from clickrank.model.manifest import checked_manifest, write_manifest
from clickrank.model.objective import Valuation
from clickrank.model.trees import narrowed, used_features
from clickrank.retrieval.lessons import EVIDENCE, Lessons, embed_of
from clickrank.retrieval.neighbours import Neighbours
from clickrank.util.errors import ClickrankError
from encoders.columns.batch import Batch
from encoders.columns.documents import texts_of

if TYPE_CHECKING:
    from clickrank.retrieval.finder import Finder
    from clickrank.retrieval.queries import SimilarQueries


class Trees(NamedTuple):
    layout: Layout
    booster: xgboost.Booster

    @classmethod
    def load(cls, path: Path, layout: dict[str, Any]) -> "Trees":
        return cls(Layout(**layout), xgboost.Booster(model_file=bytearray(path.read_bytes())))


class BundledActivity(NamedTuple):
    spec: Spec
    history: History
    fallback: Trees | None = None
    """The model for searches about which nothing recent is known."""


class BundledNeighbours(NamedTuple):
    settings: Recommend
    compared: dict[str, bool]
    """The catalog's columns by which items are alike, and whether each is split into words."""
    kinds: list[str]
    """Those that its log taught."""
    neighbours: Neighbours


@dataclass(frozen=True)
class BundledLessons:
    lessons: Lessons
    chain: Chain
    """The whole one, which has the sentence embeddings if any were configured."""

    @cached_property
    def similar(self) -> "SimilarQueries":
        from clickrank.retrieval.queries import SimilarQueries  # which imports Numba

        source = self.lessons.source
        embed = embed_of((link.encoder for link in self.chain.links), source.text)
        embed = embed if source.usual_cosine is not None else None
        return SimilarQueries(self.lessons, embed, self.lessons.catalog_vocabulary().__contains__)

    @cached_property
    def finder(self) -> "Finder":
        from clickrank.retrieval.finder import Finder

        return Finder(self.lessons, self.similar)


@dataclass(frozen=True)
class Bundle:
    columns: Columns
    schema: Schema
    catalogs: dict[str, Catalog]
    chain: Chain
    layout: Layout
    """The booster's features, in its order."""
    booster: xgboost.Booster
    activity: BundledActivity | None = None
    optional: tuple[str, ...] = ()
    """Columns that candidates may leave out, since the training log's searches often did."""
    valuation: Valuation | None = None
    item_catalog: Catalog | None = None
    """With every column. `catalogs` has only those that the model reads."""
    catalog_time: float | None = None
    """When the items' files were made, unless their rows have times of their own."""
    recommending: BundledNeighbours | None = None
    taught: BundledLessons | None = None

    @property
    def read_columns(self) -> list[str]:
        columns = [name for name in self.chain.columns if name not in EVIDENCE]
        if self.taught and self.reads_evidence:
            columns += [self.taught.lessons.source.text, self.columns.item]
        return list(dict.fromkeys([*columns, *([self.valuation.value] if self.valuation else [])]))

    @cached_property
    def reads_evidence(self) -> bool:
        return not EVIDENCE.keys().isdisjoint(self.chain.columns)

    @property
    def encoder_modules(self) -> list[str]:
        """For `trusted`, where the config that named them is the caller's own."""
        return [type(link.encoder).__module__ for link in self.chain.links]

    def without_activity(self) -> "Bundle | None":
        if not self.activity or not (trees := self.activity.fallback):
            return None
        chain = self.chain.making(trees.layout.names)
        valuation = self.valuation and self.valuation.of_fallback()
        return replace(self, chain=chain, activity=None, valuation=valuation, **trees._asdict())

    def narrowed(self) -> "Bundle":
        """With only the features that the trees use. It gives the same scores."""
        used = used_features(self.booster, self.layout.names)
        booster = narrowed(self.booster, self.layout.names, used)
        chain = self.chain.making(used)
        return replace(self, chain=chain, layout=self.layout.only(used), booster=booster)

    def predict(self, batch: Batch) -> np.ndarray:
        scores = self.booster.inplace_predict(self.matrix(batch), validate_features=False)
        return scores.astype(np.float64)

    def fill(self, batch: Batch) -> None:
        for catalog in self.catalogs.values():
            catalog.fill(batch)
        if self.taught and self.reads_evidence and EVIDENCE.keys().isdisjoint(batch.columns):
            texts = texts_of(batch.columns[self.taught.lessons.source.text])
            evidence = self.taught.similar.evidence(*texts, batch.row_keys([self.columns.item]))
            batch.add_numbers(dict(zip(EVIDENCE, evidence, strict=True)))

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
        whole = {"items": self.item_catalog} if self.item_catalog else {}
        for subject, catalog in (self.catalogs | whole).items():
            catalog.save(folder / f"{subject}.parquet")
        spec, history, fallback = self.activity or (None, None, None)
        if history is not None:
            history.save(folder / "activity")
        if fallback:
            (folder / "fallback.ubj").write_bytes(fallback.booster.save_raw("ubj"))
        recommend = None
        if self.recommending:
            settings, compared, kinds, neighbours = self.recommending
            neighbours.save(folder / "neighbours")
            recommend = {"settings": settings.model_dump(), "compared": compared, "kinds": kinds}
        if self.taught:
            self.taught.lessons.save(folder / "lessons")
        read = self.catalogs["items"].attributes if "items" in self.catalogs else []
        description = {
            "columns": self.columns.model_dump(),
            "schema": self.schema.model_dump(),
            "catalogs": list(self.catalogs),
            "item_catalog": {"read": read, "time": self.catalog_time} if whole else None,
            "packed_export": True,
            "features": self.layout.model_dump(),
            "optional_columns": self.optional,
            "objective": self.valuation and self.valuation.model_dump(),
            "activity": spec and spec.model_dump(mode="json"),
            "fallback_features": fallback and fallback.layout.model_dump(),
            "recommend": recommend,
            "lessons": bool(self.taught),
        }
        write_manifest(folder, description)

    @classmethod
    def load(cls, folder: Path, trusted: Collection[str] = ()) -> "Bundle":
        manifest = checked_manifest(folder)
        try:
            chain = Chain.load(folder / "encoders", trusted)
            for link in chain.links:
                link.encoder.warm_up()
        except ValueError as error:
            raise ClickrankError(f"Cannot load {folder}. {error}") from None
        activity = fallback = recommending = item_catalog = None
        if layout := manifest["fallback_features"]:
            fallback = Trees.load(folder / "fallback.ubj", layout)
        if spec := manifest["activity"]:
            activity = BundledActivity(Spec(**spec), History.load(folder / "activity"), fallback)
        if recommend := manifest["recommend"]:
            settings = Recommend(**recommend["settings"])
            neighbours = Neighbours.load(folder / "neighbours")
            compared, kinds = recommend["compared"], recommend["kinds"]
            recommending = BundledNeighbours(settings, compared, kinds, neighbours)
        catalogs = {name: Catalog.load(folder / f"{name}.parquet") for name in manifest["catalogs"]}
        if items := manifest["item_catalog"]:
            item_catalog = catalogs.get("items") or Catalog.load(folder / "items.parquet")
            if "items" in catalogs:
                catalogs["items"] = item_catalog.only(items["read"])
        taught = None
        if manifest["lessons"]:
            taught = BundledLessons(Lessons.load(folder / "lessons"), chain)
        return cls(
            Columns.model_construct(**manifest["columns"]),
            Schema(**manifest["schema"]),
            catalogs,
            chain,
            *Trees.load(folder / "booster.ubj", manifest["features"]),
            activity=activity,
            optional=tuple(manifest["optional_columns"]),
            valuation=manifest["objective"] and Valuation(**manifest["objective"]),
            item_catalog=item_catalog,
            catalog_time=items and items["time"],
            recommending=recommending,
            taught=taught,
        )


class Vocabulary(NamedTuple):
    """The names of a bundle's columns, which can be read without loading anyone's encoders."""

    of_items: list[str]
    of_queries: list[str]

    @classmethod
    def of(cls, columns: Columns, schema: Schema, catalog: list[str]) -> "Vocabulary":
        barred = {*columns.outcomes, *catalog}
        logged = [name for name in (*schema.kinds, *columns.ignore) if name not in barred]
        return cls([*catalog, *logged], logged)

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        manifest = checked_manifest(folder)
        items = folder / "items.parquet"
        names = pq.read_schema(items).names[1:] if items.exists() else []
        columns = Columns.model_construct(**manifest["columns"])
        listed = [name for name in names if not name.startswith(PREFIX)]
        return cls.of(columns, Schema(**manifest["schema"]), listed)
