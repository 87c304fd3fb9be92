import numpy as np
import pyarrow as pa
import pytest

from clickrank.gate.changes import sudden_changes
from clickrank.io.fields import GRADE, SOURCE


@pytest.mark.parametrize(("size", "ratio"), [(30, 0.3), (50, None), (200, None), (300, 3)])
def test_a_much_smaller_or_larger_file_is_reported(size, ratio):
    sources = np.repeat([0, 1, 2], [100, 100, size])
    rows = pa.table({SOURCE: sources, GRADE: np.arange(len(sources)) % 2})
    expected = [f"Volume: the new files have {ratio} times the rows of a usual one."]
    assert list(map(str, sudden_changes(rows, sources == 2, []))) == (expected if ratio else [])
