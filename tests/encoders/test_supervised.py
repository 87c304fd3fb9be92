import category_encoders
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import preprocessing

import encoders
from encoders import HistoryEncoder, TargetEncoder, WoEBinsEncoder, WoEEncoder
from encoders.base.encoder import as_batch
from tests.encoders.cases import sample

EXAMPLE = pd.DataFrame({"level": list("AAAABBBCC")}), [1, 1, 1, 0, 1, 1, 0, 1, 1]
LEVELS = pd.DataFrame({"level": list("ABC")})


@pytest.fixture
def data():
    frame, extras = sample(0, queries=60)
    return frame.fillna({"brand": "none"}), *extras.values()


def folds_of(frame, groups):
    return as_batch(frame, [], groups=groups, times=None, n_folds=5).folds


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"m": 0}, [0.75, 0.667, 1]),
        ({"smoothing": "sigmoid", "f": 0.25, "k": 2}, [0.75, 0.669, 0.889]),
        ({"smoothing": "sigmoid", "f": 0.25, "k": 3}, [0.75, 0.722, 0.782]),
        ({"smoothing": "sigmoid", "f": 0, "k": 3}, [0.75, 0.722, 0.778]),
    ],
)
def test_the_worked_example(options, expected):
    assert_allclose(
        TargetEncoder(**options).fit(*EXAMPLE).transform(LEVELS).ravel(), expected, atol=6e-4
    )


@pytest.mark.filterwarnings("ignore::encoders.LeakWarning")
@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("scheme", ["kfold", "leave_one_out", "ordered"])
def test_schemes_match_a_naive_loop(data, scheme, centre):
    frame, y, groups, times = data
    encoder = TargetEncoder(m=3, scheme=scheme, centre=centre, cross=True)
    encoded = encoder.fit_transform(frame[["brand", "tags"]], y, groups, times).ravel()
    target = y - pd.Series(y).groupby(groups).transform("mean").to_numpy() if centre else y
    tags = [set(row) if isinstance(row, list) and row else {None} for row in frame["tags"]]
    folds, brands = folds_of(frame, groups), frame["brand"].to_numpy()
    for row in range(len(frame)):
        seen = {
            "kfold": folds != folds[row],
            "leave_one_out": groups != groups[row],
            "ordered": times < times[row],
        }[scheme]
        prior, members = target[seen].mean() if seen.any() else 0, []
        for tag in tags[row]:
            alike = seen & (brands == brands[row]) & [tag in others for others in tags]
            members.append((target[alike].sum() + 3 * prior) / (alike.sum() + 3))
        assert encoded[row] == pytest.approx(np.mean(members))


def test_target_agrees_with_scikit_learn_and_category_encoders(data):
    X, y = data[0][["brand"]].astype(object), data[1].astype(float)
    additive = preprocessing.TargetEncoder(smooth=7.0, target_type="continuous")
    sigmoid = category_encoders.TargetEncoder(min_samples_leaf=30, smoothing=4)
    pairs = [(TargetEncoder(m=7), additive), (TargetEncoder("sigmoid", k=30, f=4), sigmoid)]
    for ours, theirs in pairs:
        assert_allclose(ours.fit(X, y).transform(X), theirs.fit(X, y).transform(X))


def test_leave_one_out_warns_and_agrees_with_category_encoders(data):
    X, y = data[0][["brand"]].astype(object), data[1].astype(float)
    with pytest.warns(encoders.LeakWarning):
        ours = TargetEncoder(m=0, scheme="leave_one_out").fit_transform(X, y)
    assert_allclose(ours, category_encoders.LeaveOneOutEncoder().fit_transform(X, y))


def test_noise_is_uniform_and_only_on_training_rows():
    X, y = pd.DataFrame({"level": ["a"] * 20_000}), np.ones(20_000)
    encoder = TargetEncoder(noise=0.1)
    noise = encoder.fit_transform(X, y).ravel() - 1
    assert_allclose(np.quantile(noise, [0, 0.25, 0.75, 1]), [-0.1, -0.05, 0.05, 0.1], atol=0.003)
    assert (encoder.transform(X) == 1).all()


def test_the_target_can_be_logged(data):
    X, y = data[0][["brand"]], data[1]
    logged = TargetEncoder(target_transform="log").fit_transform(X, y)
    assert_allclose(logged, TargetEncoder().fit_transform(X, np.log1p(y)))


def test_woe_and_information_value_match_their_formulas(data):
    X, event = data[0][["brand"]], data[1] >= 2
    counts = pd.crosstab(X["brand"], event)
    shares = counts / counts.sum()
    woe = np.log((counts + 0.5) / counts.sum()) @ [1, -1]
    encoder = WoEEncoder(event_from=2).fit(X, data[1])
    assert_allclose(encoder.transform(X).ravel(), X["brand"].map(woe))
    assert encoder.information_values_["brand"] == pytest.approx((shares @ [1, -1] * woe).sum())
    assert encoder.transform(pd.DataFrame({"brand": ["unseen"]})).item() == 0


def test_woe_is_the_opposite_of_category_encoders(data):
    X, y = data[0][["brand"]].astype(object), (data[1] > 0).astype(int)
    theirs = category_encoders.WOEEncoder(regularization=0).fit(X, y).transform(X)
    assert_allclose(WoEEncoder(adjustment=0).fit(X, y).transform(X), -theirs)


def test_only_neighbouring_bins_merge():
    X = pd.DataFrame({"x": np.arange(600.0)})
    y = np.where((X["x"] >= 200) & (X["x"] < 400), X["x"] % 2, X["x"] % 10 == 0)
    encoder = WoEBinsEncoder(bins=6, strategy="uniform").fit(X, y)
    assert_allclose(encoder.edges_["x"], [200, 400], atol=1)
    by_hand = X // 200
    assert_allclose(encoder.transform(X), WoEEncoder().fit(by_hand, y).transform(by_hand))


def test_neighbours_match_a_naive_search(data):
    _, y, groups, _ = data
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(len(y), 2)), columns=["a", "b"])
    encoded = encoders.NeighboursEncoder(k=7, scale=False).fit_transform(X, y, groups)
    folds = folds_of(X, groups)
    for row in range(len(X)):
        others = folds != folds[row]
        distances = np.linalg.norm(X[others] - X.iloc[row], axis=1)
        nearest = distances.argsort()[:7]
        assert_allclose(encoded[row], [y[others][nearest].mean(), distances[nearest].mean()])


def test_history_matches_a_naive_loop(data):
    frame, y, groups, times = data
    encoder = HistoryEncoder(lags=[2], windows=["3d"], half_lives=["2d"], gap="1d")
    encoded = encoder.fit_transform(frame[["brand"]], y, groups, times)
    log = pd.DataFrame({"brand": frame["brand"], "y": y, "day": times / 86_400})
    for row, (brand, _, day) in enumerate(log.to_numpy()):
        past = log[(log["brand"] == brand) & (log["day"] < day - 1)]
        steps, window = past.groupby("day")["y"].mean(), past[past["day"] >= day - 4]
        expected = [
            steps.iloc[-2] if len(steps) > 1 else np.nan,
            len(window),
            window["y"].mean(),
            np.average(past["y"], weights=2 ** (past["day"] / 2)) if len(past) else np.nan,
        ]
        assert_allclose(encoded[row], expected)


def test_history_continues_from_the_end_of_training():
    X = pd.DataFrame({"item": ["a", "a", "b"]})
    encoder = HistoryEncoder(windows=["36h"], half_lives=[])
    encoder.fit(X, [0, 3, 1], times=pd.to_datetime(["2025-01-01", "2025-01-03", "2025-01-03"]))
    assert encoder.transform(X[:1]).tolist() == [[3, 1, 3]]
    assert encoder.transform(X[:1], times=["2025-01-02"]).tolist() == [[0, 1, 0]]
