import time

import numpy as np
import pyarrow as pa

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.cells import BatchCells
from encoders.columns.batch import Batch
from encoders.columns.hashing import MISSING_KEY, hash_strings

CATALOG = Catalog(pa.table({"item": ["a", "b"], "price": [1.0, 2.0], "tags": [["x", "y"], []]}))


def test_own_values_come_before_the_catalogs():
    columns = {"item": pa.array(["b", "a", None]), "price": pa.array([None, 5.0, np.inf])}
    batch = Batch(dict(columns), 3)
    cells = BatchCells(batch, [CATALOG])
    np.testing.assert_array_equal(cells.numbers("price"), [2, 5, np.nan])
    offsets, keys = cells.members("tags")
    assert offsets.tolist() == [0, 1, 3, 4]
    assert keys.tolist() == [MISSING_KEY, *sorted(hash_strings(["x", "y"])), MISSING_KEY]
    assert cells.ids(["item"]).tolist() == [*hash_strings(["b", "a"]), 0]
    assert batch.columns == columns


def test_absent_columns_are_missing_and_the_time_is_now():
    cells = BatchCells(Batch({}, 3, np.array([4, 2, 4]), np.array([7, np.inf, 7])))
    assert np.isnan(cells.numbers("price")).all()
    assert cells.members("tags").keys.tolist() == [MISSING_KEY] * 3
    assert cells.ids(["user"]).tolist() == cells.ids([]).tolist() == [0, 0, 0]
    assert cells.groups.tolist() == [0, 1, 0]
    assert cells.times[0] == 7
    assert time.time() - 60 < cells.times[1] <= time.time()
