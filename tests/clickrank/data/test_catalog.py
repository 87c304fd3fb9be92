import pandas as pd
import pyarrow as pa

from clickrank.catalog.catalog import Catalog
from clickrank.io.fields import CHANGED
from encoders.columns.batch import Batch


def test_a_row_that_takes_effect_in_the_future_is_not_served_now():
    changed = pd.to_datetime(["2020-01-01", "2200-01-01", "2200-01-01"], utc=True)
    catalog = Catalog(pa.table({"id": ["a", "a", "b"], "price": [1, 2, 3], CHANGED: changed}))
    catalog.fill(batch := Batch({"id": pa.array(["a", "b"])}, 2))
    assert batch.columns["price"].to_pylist() == [1, None]


def test_long_text_is_not_copied_to_each_row():
    catalog = Catalog(pa.table({"id": ["a", "b"], "text": ["word " * 10_000, None]}))
    catalog.fill(batch := Batch({"id": pa.array(["a", "b", "c"] * 1_000)}, 3_000))
    assert batch.columns["text"].nbytes < 100_000
    texts = batch.documents("text")
    assert texts.lengths[texts.codes][:3].tolist() == [10_000, 0, 0]
