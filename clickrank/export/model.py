"""A bundle as a search engine runs it: fields per document, parameters per request, and trees."""

import hashlib
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.export import opensearch, solr
from clickrank.export.engine import RESCORED, Engine, Input, Slot, Table, packed, slots_for
from clickrank.export.trees import forest_of
from clickrank.features.block import Selection, as_array
from clickrank.features.chain import Chain, FittedStep
from clickrank.features.exportable import Sides, level_source, obstacle
from clickrank.model.bundle import Bundle
from clickrank.model.manifest import checked_manifest
from clickrank.model.registry import find_bundle
from clickrank.model.trees import used_features
from clickrank.ranking.audit import Audit, InputWarning
from clickrank.ranking.scorer import Scorer
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing, match_names
from encoders.columns.batch import Batch
from encoders.columns.levels import Levels
from encoders.columns.sums import look_up

ENGINES: dict[str, Engine] = {"solr": solr, "opensearch": opensearch}


class ItemLevels:
    """Numbers an item column's levels in the training rows from 1. All others are 0.

    No cross has seen those others, so they share one value for any request. That makes the
    export exact for items that are added later, too.
    """

    def __init__(self, column: str, chain: Chain):
        source = level_source(column, chain.steps)
        (table,) = next(link for link in chain.links if link.step is source).encoder.state_
        self.column, self._keys = column, table["keys"]

    def __len__(self) -> int:
        return len(self._keys)

    def numbers(self, items: Batch) -> np.ndarray:
        levels, numbers = items.levels([self.column]), np.arange(1, len(self._keys) + 1)
        return look_up(self._keys, numbers, levels.keys, 0)[levels.codes]

    def encode(self, link: FittedStep, request: Batch) -> dict[str, np.ndarray]:
        """Each of the link's features, by level number."""
        keys = np.concatenate((np.zeros(1, np.uint64), self._keys))  # no text hashes to 0
        others = [name for name in link.step.columns if name != self.column]
        given = {name: request.levels([name]).take(np.zeros(len(keys), np.intp)) for name in others}
        given[self.column] = Levels(keys, np.arange(len(keys)), None, lambda _: [])
        return Chain([link]).encode(_BatchOfLevels({}, len(keys), given=given)).dense


@dataclass
class _BatchOfLevels(Batch):
    """A bundle keeps the hashes of levels, not their text."""

    given: dict[str, Levels] = field(default_factory=dict)

    def levels(self, names: Sequence[str]) -> Levels:
        return self.given[names[0]] if len(names) == 1 else super().levels(names)


class EngineModel:
    """Computes what an engine needs to score like `Ranker`: `documents` and `parameters`."""

    def __init__(self, bundle: Bundle, to: str, *, is_packed: bool = False):
        if to not in ENGINES:
            raise ClickrankError(f"Cannot export to {to!r}. Choose {' or '.join(ENGINES)}.")
        attributes = {subject: catalog.attributes for subject, catalog in bundle.catalogs.items()}
        sides = Sides.of(bundle.columns, attributes, bundle.schema.kinds)
        used = set(used_features(bundle.booster, bundle.layout.names))
        _require_exportable(bundle, used, sides)
        self.bundle = bundle
        self.engine = ENGINES[to]
        self.scorer = Scorer(bundle)
        self.sides = sides

        chain = bundle.chain
        links = [link for link in chain.links if used & set(link.features)]
        of_item = {id(link): sides.item_columns(link.step, chain.steps) for link in links}
        asking = [link for link in links if sides.request_columns(link.step, chain.steps)]
        self._crosses = [(link, of_item[id(link)][0]) for link in asking if of_item[id(link)]]
        crossed = {name: column for link, column in self._crosses for name in link.features}
        requested = {name for link in asking for name in link.features} & used
        self._of_item = _Features(chain, used - requested)
        self._of_request = _Features(chain, requested - set(crossed))
        self.request_columns = self._needed(chain.making(requested), "users", sides.request)

        self.forest = forest_of(bundle.booster, bundle.layout.names, never_missing=crossed)
        # Each model has its own names, so one never reads the fields that another has indexed.
        codings = [(coding.feature, coding.descending) for coding in self.forest.codings]
        identity = repr([self.forest.trees, codings])
        if is_packed:
            identity += "packed"
        self.name = f"cr{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        self._levels = {
            column: (self._named(f"level{number}", column), ItemLevels(column, chain))
            for number, column in enumerate(dict.fromkeys(crossed.values()))
        }
        self.inputs: list[Input] = []
        for number, coding in enumerate(self.forest.codings):
            name = self._named(str(number), coding.feature)
            if coding.feature in crossed:
                self.inputs.append(
                    Input(name, self._levels[crossed[coding.feature]][0], f"p{number}")
                )
            elif coding.feature in requested:
                self.inputs.append(Input(name, None, f"p{number}"))
            else:
                self.inputs.append(Input(name, name, None))
        pairs = list(zip(self.inputs, self.forest.codings, strict=True))
        self._indexed = {input.name: coding for input, coding in pairs if not input.parameter}
        self._asked = [(input, coding) for input, coding in pairs if input.parameter]
        self._slots = self._pack_inputs() if is_packed else {}
        self.fields = list(dict.fromkeys(input.field for input in self.inputs if input.field))

    @classmethod
    def load(
        cls, bundle: str | Path, to: str, *, workdir: str | Path | None = None
    ) -> "EngineModel":
        """Open the model that was exported.

        Parameters
        ----------
        bundle : str or Path
            As for `Ranker.load`. Name the version, as in `shop@v3`: the engine holds only that one.
        to : {"solr", "opensearch"}
            The engine.
        workdir : str or Path, optional
            As for `Ranker.load`.
        """
        folder = find_bundle(bundle, workdir)
        is_packed = to == "opensearch" and checked_manifest(folder)["packed_export"]
        return cls(Bundle.load(folder), to, is_packed=is_packed)

    def documents(self, items: pd.DataFrame) -> list[dict[str, Any]]:
        """For each item, its `id` and the fields to index.

        Parameters
        ----------
        items : DataFrame
            The item column, and any catalog columns. The bundle's catalog fills in the others.
        """
        item = self.bundle.columns.item
        batch = self._read(items, "The items", [item], self.sides.item, "items")
        if absent := batch.columns[item].null_count:
            raise ClickrankError(f"The items, column {item!r}: {absent:,} rows have no id.")
        values = self._of_item.values(batch)
        fields = {field: levels.numbers(batch) for field, levels in self._levels.values()}
        fields |= {name: c.codes(values[c.feature]) for name, c in self._indexed.items()}
        stored: Mapping[str, Any] = (
            {self.name: packed(fields, self._slots)} if self._slots else fields
        )
        columns = {name: stored[name] for name in self.fields}
        return pa.table({"id": batch.columns[item], **columns}).to_pylist()

    def parameters(self, request: Mapping[str, Any], top: int = RESCORED) -> dict[str, Any]:
        """What to add to a search: to Solr's parameters, or to the body of OpenSearch's `_search`.

        Parameters
        ----------
        request : mapping
            The query's and the user's values, under the log's column names. None is missing.
        top : int, default=100
            How many of the engine's best results the model reorders.
        """
        frame = pd.DataFrame([dict(request)])
        batch = self._read(frame, "The request", self.request_columns, self.sides.request, "users")
        values = self._of_request.values(batch)
        for link, column in self._crosses:
            values |= self._levels[column][1].encode(link, batch)
        given: dict[str, int | Table] = {}
        for input, coding in self._asked:
            codes = coding.codes(values[coding.feature])
            given[str(input.parameter)] = (
                _table(input.field, codes) if input.field else int(codes[0])
            )
        return self.engine.parameters(self.name, given, int(top))

    def _pack_inputs(self) -> dict[str, Slot]:
        """Points the inputs at one field with the model's name. Returns each code's place in it."""
        largest = {field: len(levels) for field, levels in self._levels.values()}
        largest |= {name: len(coding.thresholds) + 1 for name, coding in self._indexed.items()}
        slots = slots_for(largest)
        self.inputs = [
            input._replace(field=self.name, slot=slots[input.field]) if input.field else input
            for input in self.inputs
        ]
        return slots

    def _named(self, number: str, meaning: str) -> str:
        """Feature names hold users' text, such as a category; an engine's names are syntax."""
        return f"{self.name}_{number}_{'_'.join(re.findall('[A-Za-z0-9]+', meaning))[:30]}"

    def _needed(self, chain: Chain, subject: str, side: Collection[str]) -> list[str]:
        """The columns of one side, with the catalog's key in place of its attributes."""
        catalog = self.bundle.catalogs.get(subject)
        keys = dict.fromkeys(catalog.attributes, catalog.key) if catalog else {}
        return list(dict.fromkeys(keys.get(name, name) for name in chain.columns if name in side))

    def _read(
        self,
        frame: pd.DataFrame,
        origin: str,
        required: Sequence[str],
        accepted: Collection[str],
        subject: str,
    ) -> Batch:
        names = match_names(list(map(str, frame.columns)), accepted)
        if missing := [repr(name) for name in required if name not in names]:
            raise ClickrankError(f"{origin}: there is no column {listing(missing, 10)}.")
        if repeated := [repr(name) for name in accepted if names.count(name) > 1]:
            raise ClickrankError(f"{origin}: there is more than one column {listing(repeated)}.")
        audit = Audit(self.scorer.known_ids)
        columns = {
            name: self.scorer.reader.column(name, frame[given], origin, audit)
            for name, given in zip(names, frame.columns, strict=True)
            if name in accepted
        }
        for warning in audit.warnings:
            warnings.warn(warning, InputWarning, stacklevel=3)
        batch = self.scorer.reader.batch(columns, np.zeros(len(frame)))
        if (catalog := self.bundle.catalogs.get(subject)) and catalog.key in columns:
            catalog.fill(batch)
        return batch


class _Features:
    def __init__(self, chain: Chain, names: Collection[str]):
        self._chain = chain.making(names)
        self._selection = Selection(self._chain.layout(), self._chain.layout().only(names))

    def values(self, batch: Batch) -> dict[str, np.ndarray]:
        """As XGBoost sees them: an absent indicator is missing."""
        block = self._selection.block(self._chain.encode(batch))
        return dict(zip(self._selection.kept.names, block.matrix(as_array).T, strict=True))


def _table(field: str, codes: np.ndarray) -> Table:
    default = int(np.bincount(codes).argmax())
    (levels,) = (codes != default).nonzero()
    return Table(field, dict(zip(levels.tolist(), codes[levels].tolist(), strict=True)), default)


def _require_exportable(bundle: Bundle, used: set[str], sides: Sides) -> None:
    if bundle.activity:
        raise ClickrankError(
            "Cannot export a model with [activity]: its features change with every event. "
            'Train one without that section, and with default_features = "exportable".'
        )
    if bundle.valuation:
        raise ClickrankError(
            "Cannot export a model with [objective]: the engine would rank by relevance alone. "
            f"Train one with weight = 0, and add {bundle.valuation.value!r} in the engine's query."
        )
    if not bundle.booster.get_score():
        raise ClickrankError("Cannot export this model: it gives every item the same score.")
    steps, in_the_way = bundle.chain.steps, dict[str, list[str]]()
    for link in bundle.chain.links:
        if used & set(link.features) and (reason := obstacle(link.step, steps, sides)):
            in_the_way.setdefault(reason, []).append(str(link.step))
    if in_the_way:
        lines = "".join(f"\n  {', '.join(names)}: {why}" for why, names in in_the_way.items())
        raise ClickrankError(
            f"Cannot export this model, because an engine cannot compute these features:{lines}\n"
            'Set default_features = "exportable", remove any of them from [[features]], '
            "and train again."
        )
