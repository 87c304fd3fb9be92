"""What holds for every encoder."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import encoders
from encoders.base.encoder import as_batch
from encoders.columns.arrays import to_arrow
from encoders.registry import ENCODERS
from tests.encoders.cases import CASES, plain, sample

pytestmark = pytest.mark.filterwarnings("ignore::encoders.LeakWarning")
every_case = pytest.mark.parametrize("case", CASES, ids=str)
some_seeds = given(seed=st.integers(0, 10_000))
few = settings(max_examples=3)


def same(left, right):
    pd.testing.assert_frame_equal(plain(left), plain(right), rtol=1e-9, atol=1e-9)


def fitted(case, seed=0):
    frame, extras = sample(seed)
    return case.build().fit(frame[case.columns], **extras)


def new_rows(case, seed):
    frame, extras = sample(seed + 1)
    return frame[case.columns], {"groups": extras["groups"], "times": extras["times"]}


def test_every_encoder_has_a_case():
    assert {case.name for case in CASES} == set(ENCODERS)


@every_case
def test_saved_and_loaded_it_encodes_alike(case, tmp_path):
    encoder, (rows, context) = fitted(case), new_rows(case, 0)
    encoders.save(encoder, tmp_path / "encoder.npz")
    loaded = encoders.load(tmp_path / "encoder.npz")
    assert plain(loaded.transform(rows, **context)).equals(
        plain(encoder.transform(rows, **context))
    )
    assert list(loaded.get_feature_names_out()) == list(encoder.get_feature_names_out())


@every_case
@few
@some_seeds
def test_row_order_and_index_do_not_matter(case, seed):
    frame, extras = sample(seed)
    order = np.random.default_rng(seed).permutation(len(frame))
    shuffled = frame[case.columns].iloc[order].set_axis(["same"] * len(frame))
    expected = plain(case.build().fit_transform(frame[case.columns], **extras)).iloc[order]
    same(case.build().fit_transform(shuffled, **{k: v[order] for k, v in extras.items()}), expected)


@every_case
def test_one_query_alone_is_encoded_as_in_a_batch(case):
    encoder, (rows, context) = fitted(case), new_rows(case, 0)
    alone = encoder.transform(rows[8:12], **{name: v[8:12] for name, v in context.items()})
    assert plain(alone).equals(plain(plain(encoder.transform(rows, **context))[8:12]))


@pytest.mark.parametrize("case", [c for c in CASES if ENCODERS[c.name].row_wise], ids=str)
def test_a_row_wise_encoder_gives_a_row_alone_the_same_output(case):
    encoder, (rows, context) = fitted(case), new_rows(case, 0)
    if "tags" in rows:  # typed, or a lone missing value would not be known for a list
        rows = rows.assign(tags=pd.arrays.ArrowExtensionArray(to_arrow(rows["tags"])))
    together = plain(encoder.transform(rows, **context))
    for row in range(0, len(rows), 7):
        alone = plain(encoder.transform(rows[row : row + 1]))
        expected = plain(together[row : row + 1])
        pd.testing.assert_frame_equal(alone, expected, check_dtype=False, check_exact=True)


def test_which_encoders_need_more_than_the_row():
    needing = {name for name, kind in ENCODERS.items() if not kind.row_wise}
    assert needing == {"relative", "history", "text_match"}


@pytest.mark.parametrize("parent", [encoders.Encoder, *ENCODERS.values()])
def test_a_subclass_is_row_wise_only_if_it_says_so(parent):
    class Silent(parent):
        pass

    class Declared(parent):
        row_wise = True

    assert (Silent.row_wise, Declared.row_wise) == (False, True)


@every_case
@pytest.mark.parametrize("dtype", [object, "string[python]", "category", "large_string[pyarrow]"])
def test_text_dtypes_do_not_matter(case, dtype):
    frame, extras = sample(0)
    other = frame.astype(dict.fromkeys(["brand", "title", "keywords"], dtype))
    other = other.astype({"price": "Float64", "size": "double[pyarrow]"})
    same(*(case.build().fit_transform(rows[case.columns], **extras) for rows in (frame, other)))


@every_case
def test_the_spellings_of_missing_are_one(case):
    encoder = fitted(case)
    rows = pd.DataFrame(dict.fromkeys(case.columns, (None, np.nan, pd.NA)), dtype=object)
    output = plain(encoder.transform(rows))
    assert output.shape == (3, len(encoder.get_feature_names_out()))
    assert len(output.drop_duplicates()) == 1


@every_case
def test_unseen_values_and_no_rows_are_encoded(case):
    encoder, (rows, _) = fitted(case), new_rows(case, 0)
    unseen = {"brand": "new", "tags": [["new"]], "title": "unheard of", "price": 1e9}
    row = rows[:1].assign(**{name: value for name, value in unseen.items() if name in rows})
    output = plain(encoder.transform(row))
    assert not np.isinf(output.select_dtypes("number")).any(axis=None)
    assert encoder.transform(rows[:0]).shape == (0, output.shape[1])


@pytest.mark.parametrize("case", [c for c in CASES if c.build().supervised], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_labels_reach_other_queries_but_not_their_own(case, seed):
    frame, extras = sample(seed)
    random, groups = np.random.default_rng(seed), extras["groups"]
    y = extras["y"] + random.random(len(frame))  # fractions, so that sums are rounded
    times = extras["times"] + random.random(len(frame))  # a query's rows are not logged at once
    own = groups == groups[times.argsort()[len(frame) // 2]]  # has earlier and later queries

    def encoded(labels):
        y[own] = labels
        return plain(case.build().fit_transform(frame[case.columns], y, groups, times))

    # Each label crosses every event threshold, and the query's mean.
    before, after = encoded([0.1, 0.3, 0.7, 2.9]), encoded([2.3, 2.1, 2.7, 0.1])
    # Trees can split on a rounding error. Only leave-one-out, which warns, may leave one.
    exact = case.options.get("scheme") != "leave_one_out"
    pd.testing.assert_frame_equal(before[own], after[own], check_exact=exact, rtol=0, atol=1e-12)
    assert (before[~own] - after[~own]).abs().max(axis=None) > 1e-3


@pytest.mark.parametrize("case", [c for c in CASES if ENCODERS[c.name].mergeable], ids=str)
def test_the_statistics_of_parts_add_up(case):
    (frame, extras), (rows, context) = sample(0), new_rows(case, 0)
    encoder = fitted(case)
    whole = encoder.transform(rows, **context)
    parts = [
        as_batch(
            frame[case.columns][p], case.columns, n_folds=5, **{k: v[p] for k, v in extras.items()}
        )
        for p in (slice(4), slice(4, 60), slice(60, None))
    ]
    encoder.state_ = encoder.finish(encoder.merge([encoder.learn(part) for part in parts]))
    same(encoder.transform(rows, **context), whole)
