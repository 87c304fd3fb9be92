"""Comparing an engine's scores with `Ranker`'s. It only searches, and changes nothing there."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clickrank.export.engine import RESCORED
from clickrank.export.files import catalog_items
from clickrank.export.model import EngineModel
from clickrank.io.context import ReadContext
from clickrank.io.formats.tables import read_table
from clickrank.io.sources import find_sources
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing

TOLERANCE = 1e-5
SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class Agreement:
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
    blank = {name: None for name in model.ranker.required_columns if name not in items}
    return items.sample(min(len(items), 10 * RESCORED), random_state=0).assign(**blank)


def check(model: EngineModel, url: str, candidates: pd.DataFrame) -> Agreement:
    """Raises ClickrankError unless the scores agree."""
    item, batch = model.bundle.columns.item, model.ranker.reader.read(candidates, "The sample")
    if item not in batch.columns or batch.columns[item].null_count:
        raise ClickrankError(f"The sample needs an id in every row of the column {item!r}.")
    batch.times = None  # an index holds the items as they are now
    ids = np.array(batch.columns[item].to_pylist(), object)
    asked = {name: v for name, v in batch.columns.items() if name in model.sides.request}
    requests = [{name: v[row].as_py() for name, v in asked.items()} for row in range(len(ids))]
    expected, found = model.ranker.score_batch(batch), np.full(len(ids), np.nan)
    for rows in pd.Series(ids).groupby(np.array(list(map(repr, requests)))).indices.values():
        parameters = model.parameters(requests[rows[0]])
        for start in range(0, len(rows), RESCORED):
            some = rows[start : start + RESCORED]
            scores = model.engine.scores(url, list(dict.fromkeys(ids[some])), parameters)
            found[some] = [scores.get(own, np.nan) for own in ids[some]]
    present = ~np.isnan(found)
    if not present.any():
        raise ClickrankError(f"The engine has none of the sample's items, such as {ids[0]!r}.")
    differences = np.abs(found - model.forest.shift - expected)[present]
    # An engine's score is one single-precision number, however large the shift has made it.
    wrong = differences > np.maximum(TOLERANCE, np.spacing(found[present].astype(np.float32)))
    largest = float(differences.max())
    if wrong.any():
        raise ClickrankError(
            f"{wrong.sum():,} of {present.sum():,} scores differ, by up to {largest:.2g}, for "
            f"the items {listing(map(repr, dict.fromkeys(ids[present][wrong])))}. Do they have "
            "this export's fields, from the same values as in the sample or the bundle's catalog?"
        )
    return Agreement(int(present.sum()), largest, sorted(set(ids[~present])))
