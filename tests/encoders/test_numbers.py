import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, impute, preprocessing
from sklearn.metrics.pairwise import paired_cosine_distances

import encoders
from tests.encoders.cases import sample

FRAME, EXTRAS = sample(0)
NUMBERS = pd.DataFrame(np.random.default_rng(0).lognormal(size=(200, 3)), columns=list("abc"))


@pytest.mark.parametrize("strategy", ["quantile", "uniform"])
def test_bins_agree_with_scikit_learn(strategy):
    theirs = preprocessing.KBinsDiscretizer(
        6, encode="ordinal", strategy=strategy, quantile_method="linear"
    )
    ours = encoders.BinsEncoder(6, strategy, output="index").fit(NUMBERS)
    assert_array_equal(
        ours.transform(NUMBERS * 3 - 1), theirs.fit(NUMBERS).transform(NUMBERS * 3 - 1)
    )


@pytest.mark.parametrize("output", ["mean", "median"])
def test_a_bin_can_stand_for_its_values(output):
    expected = NUMBERS["a"].groupby(np.digitize(NUMBERS["a"], [1, 2])).transform(output)
    encoder = encoders.BinsEncoder(edges=[1, 2], output=output)
    assert_allclose(encoder.fit_transform(NUMBERS[["a"]]).ravel(), expected)


def test_impute_agrees_with_scikit_learn():
    theirs = impute.SimpleImputer(add_indicator=True).fit_transform(FRAME[["price"]])
    assert_allclose(encoders.ImputeEncoder().fit_transform(FRAME[["price"]]), theirs)


def test_projections_agree_with_scikit_learn():
    pca = decomposition.PCA(2).fit_transform(preprocessing.scale(NUMBERS))
    assert_allclose(encoders.ProjectionEncoder().fit_transform(NUMBERS), pca, atol=1e-9)
    svd = decomposition.TruncatedSVD(2, random_state=0).fit_transform(NUMBERS)
    assert_allclose(encoders.ProjectionEncoder(2, "svd", False).fit_transform(NUMBERS), svd)


def test_clusters_find_their_blobs():
    X = pd.DataFrame({"x": [0, 2, 100, 102], "y": 0})
    found = encoders.ClustersEncoder(2, scale=False).fit_transform(X)
    assert pd.factorize(found.iloc[:, 0])[0].tolist() == [0, 0, 1, 1]
    assert sorted(found.iloc[0, 1:]) == [1, 101]


@pytest.mark.filterwarnings("error")
def test_fewer_distinct_points_than_clusters_give_all_outputs_and_no_warning():
    X = pd.DataFrame({"x": [0.3, 0.1 + 0.2, 0.3, 5, 5, 5]})
    found = encoders.ClustersEncoder(4).fit_transform(X)
    assert pd.factorize(found.iloc[:, 0])[0].tolist() == [0, 0, 0, 1, 1, 1]
    assert found.shape == (6, 5)
    assert_allclose(found.iloc[:, 1:].min(axis=1), 0, atol=1e-8)


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("square", [9, 0]),
        ("root", [3**0.5, 0]),
        ("log", [np.log(3), np.nan]),
        ("log1p", [np.log(4), 0]),
        ("sum", [3]),
        ("difference", [3]),
        ("product", [0]),
        ("ratio", [np.nan]),
        ("polar", [3, 0]),
    ],
)
def test_arithmetic(operation, expected):
    assert_allclose(encoders.ArithmeticEncoder(operation).fit_transform([[3, 0]])[0], expected)


def test_group_statistics_agree_with_pandas():
    names = ["mean", "median", "std", "min", "max"]
    grouped = FRAME.groupby("brand", dropna=False)["price"]
    encoded = encoders.GroupStatisticsEncoder(names).fit_transform(FRAME[["brand", "price"]])
    assert_allclose(encoded, np.column_stack([grouped.transform(name) for name in names]))


def test_relative_measures_agree_with_pandas():
    price = FRAME["price"]
    query = price.groupby(EXTRAS["groups"])
    expected = [
        (query.rank() - 0.5) / query.transform("count"),
        price / query.transform("median"),
        price - query.transform("median"),
        (price - query.transform("mean")) / query.transform("std", ddof=0).replace(0, 1),
        query.rank(),
        price / query.transform("max"),
    ]
    encoder = encoders.RelativeEncoder(["rank", "ratio", "difference", "z", "order", "of_max"])
    encoded = encoder.fit_transform(FRAME[["price"]], groups=EXTRAS["groups"])
    assert_allclose(encoded, np.column_stack(expected), atol=1e-12)


def test_date_parts_and_holidays_are_local():
    parts = ["year", "month", "day", "weekday", "hour", "minute", "part_of_day"]
    encoder = encoders.DateEncoder(parts, "US-CA", "America/Los_Angeles")
    found = encoder.fit_transform(pd.DataFrame({"at": ["2024-07-05T02:30Z", "2024-07-05T20:00Z"]}))
    assert found.iloc[0].tolist() == ["Independence Day", 2024, 7, 4, 3, 19, 30, 3, 1]
    assert found.iloc[1].tolist() == ["none", 2024, 7, 5, 4, 13, 0, 2, 0]


def test_cosine_agrees_with_scikit_learn():
    X = FRAME[["vector", "other_vector"]].dropna()
    expected = 1 - paired_cosine_distances(*(np.stack(X[name]) for name in X))
    assert_allclose(encoders.CosineEncoder().fit_transform(X).ravel(), expected)


def test_vectors_of_another_length_are_named():
    with pytest.raises(ValueError, match="'b' has a vector of 3 numbers instead of 2"):
        encoders.CosineEncoder().fit_transform(pd.DataFrame({"a": [[1.0, 2]], "b": [[1.0, 2, 3]]}))


def test_outcomes_are_logged_or_cut_by_quantiles():
    revenue = NUMBERS["a"].where(NUMBERS["b"] > 2, 0)
    assert_allclose(
        encoders.TargetTransform("log", None).fit_transform(revenue).ravel(), np.log1p(revenue)
    )
    expected = (pd.qcut(revenue[revenue > 0], 2, labels=False) + 1).reindex(
        revenue.index, fill_value=0
    )
    differs = encoders.TargetTransform(grades=2).fit_transform(revenue).ravel() != expected
    assert (revenue[differs] == revenue[revenue > 0].median()).all()  # pandas closes bins above
