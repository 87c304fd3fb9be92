"""What `clickrank export --to` does: writes a model's files, or checks an engine's scores."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from clickrank.export.engine import RESCORED
from clickrank.export.model import EngineModel
from clickrank.io.context import ReadContext
from clickrank.io.formats.tables import read_table
from clickrank.io.sources import find_sources
from clickrank.util.errors import ClickrankError
from clickrank.util.files import replacing
from clickrank.util.names import listing

_ITEMS_AT_ONCE = 10_000
TOLERANCE = 1e-5
SAMPLE_ROWS = 10_000


def write_export(model: EngineModel, folder: Path, items: pd.DataFrame) -> list[Path]:
    """No file is replaced until all are written."""
    files = model.engine.definitions(model.name, model.inputs, model.fields, model.forest.trees)
    files["request"] = model.parameters(dict.fromkeys(model.request_columns))
    paths = [*(folder / f"{name}.json" for name in files), folder / "items.jsonl"]
    with ExitStack() as stack:
        *drafts, lines = (stack.enter_context(replacing(path)) for path in paths)
        for draft, (name, content) in zip(drafts, files.items(), strict=True):
            draft.write_text(_line(content) if name == "model" else json.dumps(content, indent=2))
        with lines.open("w") as file:
            for start in range(0, len(items), _ITEMS_AT_ONCE):
                documents = model.documents(items[start : start + _ITEMS_AT_ONCE])
                file.writelines(map(_line, model.engine.updates(documents)))
    return paths


def catalog_items(model: EngineModel) -> pd.DataFrame:
    """The ids in the bundle's catalog. A model that reads no catalog column has none."""
    catalog = model.bundle.catalogs.get("items")
    ids = pc.unique(catalog.table[catalog.key]).drop_null().to_pylist() if catalog else []
    return pd.DataFrame({model.bundle.columns.item: ids}, dtype=str)


def _line(content: Any) -> str:
    return json.dumps(content, separators=(",", ":")) + "\n"


class Agreement(NamedTuple):
    compared: int
    largest_difference: float
    absent: list[str]
    """The ids of the candidates that the engine doesn't have."""


def sample_candidates(model: EngineModel, input: str | None) -> pd.DataFrame:
    """The first rows of a file, or else some of the catalog for a request without values."""
    if input:
        schema, source = model.bundle.schema, find_sources([input], "--input")[0]
        tables = read_table(ReadContext(source, schema.dialect, SAMPLE_ROWS, list(schema.kinds)))
        if (first := next(filter(len, tables), None)) is None:
            raise ClickrankError(f"--input {input} has no rows.")
        return first.slice(0, SAMPLE_ROWS).to_pandas(types_mapper=pd.ArrowDtype)
    items = catalog_items(model)
    if items.empty:
        raise ClickrankError("The model has no catalog to sample. Give candidates with --input.")
    blank = {name: None for name in model.scorer.reader.required if name not in items}
    return items.sample(min(len(items), 10 * RESCORED), random_state=0).assign(**blank)


def check(model: EngineModel, url: str, candidates: pd.DataFrame) -> Agreement:
    """Raises ClickrankError unless the scores agree."""
    item, batch = model.bundle.columns.item, model.scorer.reader.read(candidates, "The sample")
    if item not in batch.columns or batch.columns[item].null_count:
        raise ClickrankError(f"The sample needs an id in every row of the column {item!r}.")
    batch.times = None  # an index holds the items as they are now
    ids = np.array(batch.columns[item].to_pylist(), object)
    asked = {name: v for name, v in batch.columns.items() if name in model.sides.request}
    requests = [{name: v[row].as_py() for name, v in asked.items()} for row in range(len(ids))]
    expected, actual = model.scorer.score_batch(batch), np.full(len(ids), np.nan)
    for rows in pd.Series(ids).groupby(np.array(list(map(repr, requests)))).indices.values():
        parameters = model.parameters(requests[rows[0]])
        for start in range(0, len(rows), RESCORED):
            some = rows[start : start + RESCORED]
            scores = model.engine.scores(url, list(dict.fromkeys(ids[some])), parameters)
            actual[some] = [scores.get(id, np.nan) for id in ids[some]]
    present = ~np.isnan(actual)
    if not present.any():
        raise ClickrankError(f"The engine has none of the sample's items, such as {ids[0]!r}.")
    differences = np.abs(actual - model.forest.shift - expected)[present]
    # An engine's score is one single-precision number, however large the shift has made it.
    wrong = differences > np.maximum(TOLERANCE, np.spacing(actual[present].astype(np.float32)))
    largest = float(differences.max())
    if wrong.any():
        raise ClickrankError(
            f"{wrong.sum():,} of {present.sum():,} scores differ, by up to {largest:.2g}, for "
            f"the items {listing(map(repr, dict.fromkeys(ids[present][wrong])))}. Do they have "
            "this export's fields, from the same values as in the sample or the bundle's catalog?"
        )
    return Agreement(int(present.sum()), largest, sorted(set(ids[~present])))
