import numpy as np
import pyarrow as pa
import pytest

from encoders import RelativeEncoder
from encoders.columns.batch import Batch
from encoders.columns.hashing import combine

CATALOG = {
    "title": pa.array(["red red tent", "", "blue shoes", "red shoes", None]),
    "tags": pa.array([["a", "b"], [], ["c"], ["b", "d", "e"], None]),
    "price": pa.array([3.0, np.inf, 1.0, 3.0, None]),
}
ROWS = np.array([3, -1, 0, 3, 1])


def entries(levels):
    return levels.keys[levels.codes].tolist(), levels.names(levels.codes)


def test_a_replaced_column_is_converted_again():
    batch = Batch(dict(CATALOG), 5)
    assert batch.numbers("price")[0] == 3
    batch.columns["price"] = pa.array([7.0] * 5)
    assert batch.numbers("price")[0] == 7


@pytest.mark.parametrize("user", ["u1", "u2", "u3", None])
def test_a_cross_with_one_level_has_the_keys_of_its_pairs_in_order(user):
    batch = Batch(CATALOG | {"user": pa.array([user] * 5, pa.string())}, 5)
    crossed, tags = batch.levels(["user", "tags"]), batch.levels(["tags"])
    keys, names = entries(crossed)
    assert keys == combine(batch.levels(["user"]).keys, tags.keys[tags.codes]).tolist()
    assert names == [f"{user or '(missing)'} × {name}" for name in tags.names(tags.codes)]
    assert crossed.keys.tolist() == sorted(set(keys))


def test_columns_measured_together_are_as_if_measured_alone():
    random = np.random.default_rng(0)
    values = random.choice([np.nan, 0, 1, 2.5, 7], (3, 40))
    batch = Batch(
        dict(zip("abc", map(pa.array, values), strict=True)), 40, random.integers(5, size=40)
    )
    encoder = RelativeEncoder(["rank", "ratio", "difference", "z", "order", "of_max"])
    alone = [column for name in "abc" for column in encoder.bind([name]).encode(batch)]
    np.testing.assert_array_equal(encoder.bind("abc").encode(batch), alone)
