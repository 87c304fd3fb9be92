from unittest import SkipTest

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator

import encoders
from encoders.registry import ENCODERS
from tests.encoders.cases import CASES, DATA, plain, sample

# The checks feed each estimator plain matrices of one to ten columns, without times.
UNCHECKABLE = {
    "bm25": "takes exactly two columns",
    "overlap": "takes exactly two columns",
    "cosine": "takes exactly two columns, of vectors",
    "embedding": "takes two or more columns, of text",
    "list_slots": "takes exactly one column",
    "lookup": "takes as many columns as its table has keys",
    "history": "needs times",
}
CROSS_FITTING = "fit_transform is out of fold, so it differs from fit().transform()"
IN_QUERY = "a row's value depends on the other rows of its query"
EXCEPTIONS = {
    "check_transformer_general": (["target", "woe", "woe_bins", "neighbours"], CROSS_FITTING),
    "check_transformer_data_not_an_array": (
        ["target", "woe", "woe_bins", "neighbours"],
        CROSS_FITTING,
    ),
    "check_methods_subset_invariance": (["relative"], IN_QUERY),
}
OPTIONS = {"word_vectors": {"path": str(DATA / "vectors.txt")}, "bins": {"output": "index"}}


@pytest.mark.parametrize("name", sorted(set(ENCODERS) - set(UNCHECKABLE)))
def test_the_estimator_checks_pass(name):
    failures = {}
    for estimator, check in estimator_checks_generator(ENCODERS[name](**OPTIONS.get(name, {}))):
        try:
            check(estimator)
        except SkipTest:
            continue
        except Exception as error:
            failures[check.func.__name__] = str(error)[:200]
    if ENCODERS[name](**OPTIONS.get(name, {})).bind(["a", "b"]).category_outputs:
        # Some checks compare outputs by subtracting them, which categories don't allow.
        failures = {c: why for c, why in failures.items() if "for -: 'str' and 'str'" not in why}
    excused = {check for check, (names, _) in EXCEPTIONS.items() if name in names}
    assert {check: why for check, why in failures.items() if check not in excused} == {}


@pytest.mark.filterwarnings("ignore::encoders.LeakWarning")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_pipeline_routes_groups_and_times(case):
    frame, extras = sample(0)
    context = {"groups": extras["groups"], "times": extras["times"]}
    with sklearn.config_context(enable_metadata_routing=True):
        encoder = case.build().set_fit_request(groups=True, times=True)
        pipeline = make_pipeline(encoder.set_transform_request(groups=True, times=True))
        piped = pipeline.fit_transform(frame[case.columns], **extras)
        assert pipeline.transform(frame[case.columns], **context).shape == piped.shape
    assert plain(piped).equals(plain(case.build().fit_transform(frame[case.columns], **extras)))


def test_encoders_chain_in_a_pipeline():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"price": random.normal(size=2_000), "brand": random.integers(50, size=2_000)})
    y = (X["price"].abs() > 1).astype(int)
    model = make_pipeline(
        make_column_transformer(
            (make_pipeline(encoders.BinsEncoder(20), encoders.WoEEncoder()), ["price"]),
            (make_pipeline(encoders.RareMergeEncoder(40), encoders.OneHotEncoder()), ["brand"]),
        ),
        LogisticRegression(),
    )
    assert model.fit(X[:1_500], y[:1_500]).score(X[1_500:], y[1_500:]) > 0.9
