import pyarrow as pa

from clickrank.gate.changes import fingerprints
from clickrank.io.fields import GRADE, QUERY


def of(grades):
    keys = pa.array([10, 10, 500, 500], pa.uint64())
    return fingerprints(pa.table({QUERY: keys, GRADE: pa.array(grades, pa.uint8())}))


def test_a_query_is_new_when_its_click_changes_or_moves():
    for rewritten in ([0, 1, 0, 2], [0, 1, 1, 0]):
        assert (of(rewritten) == of([0, 1, 0, 1])).tolist() == [True, False]
