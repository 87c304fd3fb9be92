"""Reading values without Arrow, beside the reading of batches."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickrank import ClickrankError, Ranker
from clickrank.catalog.cells import BatchCells
from clickrank.ranking.audit import Audit
from clickrank.ranking.query import Candidates, Query
from clickrank.util.keys import text_keys
from encoders.columns.arrays import decoded
from encoders.columns.hashing import hash_text
from tests.helpers import ROOT

ODD_TEXTS = ["", " a ", "7.0", "07.0", "NULL", "nan", "a\x00", "\x1fa", "a\u00a0", "\ud800", "[1]"]
TEXTS = st.sampled_from(["a", "b", "7", "1,5", *ODD_TEXTS]) | st.text(max_size=3)
INTEGERS = st.integers(-9, 9) | st.sampled_from([2**53 + 1, 2**70, 10**400])
TIMES = st.sampled_from(
    [
        *("2024-05-01T10:00:00Z", "2024-05-01 10:00:00.123456+02:00", "2024-05-01T10:00:00"),
        *("2024-02-30T10:00:00", "2024-05-01", "1714557600", 1714557600, 1714557600123),
    ]
)
MEMBERS = st.none() | TEXTS | INTEGERS
ALIKE = [TEXTS, INTEGERS, st.floats(), st.booleans(), TIMES, st.lists(MEMBERS, max_size=3)]
VALUES = st.one_of(
    st.lists(st.none() | values, min_size=1, max_size=4) for values in [*ALIKE, st.one_of(ALIKE)]
)


@pytest.fixture(scope="module")
def stored():
    return Ranker.load("stored", workdir=Path(ROOT, "tests", "stored", "format-1"))


def outcome(ranker, read):
    audit = Audit(ranker.known_ids)
    try:
        return decoded(read(audit)).to_pylist(), audit.warnings
    except ClickrankError as error:
        return str(error)


@settings(max_examples=400)
@given(name=st.sampled_from(["brand", "price", "tags", "time"]), values=VALUES)
def test_values_are_read_as_the_schema_reads_them(stored, name, values):
    compiled = stored.cell_reader
    if "ud800" in repr(values):  # the service refuses it, so only a frame can hold it
        values = pd.Series(values, dtype=object)
    expected = outcome(stored, lambda audit: stored.reader.column(name, values, "It", audit))
    found = outcome(stored, lambda audit: compiled.column(name, values, "It", audit).to_arrow())
    assert found == expected


@given(st.lists(st.none() | st.text(max_size=40), max_size=6))
def test_texts_have_the_keys_that_saved_encoders_hold(texts):
    np.testing.assert_array_equal(text_keys(texts), hash_text(pa.array(texts, pa.string())))


def test_a_requests_cells_are_those_of_its_batch(ranker):
    query = {"user_id": "u7", "keywords": None, "device": "phone", "price": 20, "search_id": 7}
    ids = ["00001", "new", "00002", "00003"]
    own = {
        "Price": [1, None, None, None],
        "price": [None, None, 2.5, None],
        "rating": [None, 4, None, float("inf")],
        "tags": [["b", "a", "b"], None, None, []],
    }
    audit = Audit(ranker.known_ids)
    cells = ranker.cell_reader.request(Query(query), Candidates.of(ids, own), audit)
    frame = pd.DataFrame(query | own | {"product_id": ids, "price": [1, 20, 2.5, 20]})
    batch = ranker.reader.read(frame.drop(columns="Price"))
    expected = BatchCells(batch, ranker.bundle.catalogs.values())
    for name in ("price", "rating", "absent"):
        np.testing.assert_array_equal(cells.numbers(name), expected.numbers(name))
    for name in ("product_id", "keywords", "brand", "tags", "price", "absent"):
        np.testing.assert_equal(cells.members(name), expected.members(name))
    for names in (["product_id"], ["user_id", "device"], ["keywords"], ["brand"], ["absent"], []):
        np.testing.assert_array_equal(cells.ids(names), expected.ids(names))
    assert cells.listed["items"].is_absent.tolist() == [False, True, False, False]
    assert (audit.warnings, audit.unknown["product_id"]) == ([], 1)
