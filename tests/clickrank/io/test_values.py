import pytest

from clickrank.config import Dialect
from clickrank.io.values.conversion import as_id, convert
from encoders.columns.arrays import to_arrow


@pytest.mark.parametrize(
    "value",
    [7, 7.0, 7.5, "7.0", "07.0", " 7\u00a0", "007", True, None, float("nan"), "", "NULL", "NA"],
)
def test_one_id_is_read_as_a_column_of_them(value):
    assert [as_id(value)] == convert(to_arrow([value]), "category", Dialect(), None).to_pylist()
