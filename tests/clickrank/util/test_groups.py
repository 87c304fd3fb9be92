import pyarrow as pa

from clickrank.util.groups import row_keys


def keys(**columns):
    return row_keys({name: pa.array(v) for name, v in columns.items()}, list(columns)).tolist()


def test_the_order_within_a_list_does_not_matter():
    first, second, third = keys(filters=[["a", "b"], ["b", "a"], ["a"]])
    assert first == second != third


def test_values_do_not_run_into_each_other():
    assert len(set(keys(left=["a_b", "a", "c"], right=["c", "b_c", "a_b"]))) == 3
