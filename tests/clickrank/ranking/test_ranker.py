import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from clickrank import ClickrankError, Ranker
from clickrank.results.fit import Features
from tests.helpers import edit, output, python, typed


def test_raw_test_rows_get_the_evaluated_scores(ranker, rows):
    assert rows["evaluated"].nunique() > 50
    np.testing.assert_array_equal(ranker.score(rows), rows["evaluated"])


@pytest.mark.parametrize("refit", [False, True])
def test_raw_rows_score_as_their_stored_features_do(shop, train, refit):
    """Without encoders that see labels, a training row's features are those of scoring."""
    plan = [
        {"encoder": "relative", "columns": "price"},
        {"encoder": "frequency", "columns": ["keywords", "brand"]},
        {"encoder": "one_hot", "columns": "tags"},
        {"encoder": "group_statistics", "columns": ["category", "rating"]},
    ]
    result = train(edit(shop, default_features=False, features=plan, train={"refit": refit}))
    features = typed(result, "refit_target_encode" if refit else "target_encode", Features)
    stored = features.examples(0, "train")
    raw = output(result, "label").iloc[stored.rows][["search_id", "keywords", "product_id"]]
    booster = xgboost.Booster(model_file=Path(result["model"]) / "booster.ubj")
    expected = booster.inplace_predict(stored.matrix)
    assert len(set(expected)) > 50
    np.testing.assert_array_equal(Ranker.load(result["model"]).score(raw), expected)


def test_the_refitted_model_encodes_with_the_labels_of_all_queries(shop, train):
    plan = [{"encoder": "target", "columns": "product_id", "centre": False, "m": 4}]
    edit(shop, default_features=False, features=plan, position={"correct": False})
    result = train(edit(shop, train={"refit": True}))
    rows = output(result, "label")
    rows = rows[rows.groupby("search_id")["__grade"].transform("nunique") > 1]
    grades = rows.groupby("product_id")["__grade"]
    encoded = (grades.transform("sum") + 4 * rows["__grade"].mean()) / (
        grades.transform("size") + 4
    )
    booster = xgboost.Booster(model_file=Path(result["model"]) / "booster.ubj")
    expected = booster.inplace_predict(encoded.to_numpy(np.float32)[:, None])
    np.testing.assert_allclose(Ranker.load(result["model"]).score(rows), expected, atol=1e-6)


def test_the_evaluated_scores_are_those_of_the_stored_test_features(result):
    stored = typed(result, "target_encode", Features).examples(0, "test")
    booster = xgboost.Booster(model_file=Path(result["model"]) / "booster.ubj")
    scores = output(result, "evaluate")["score"]
    np.testing.assert_array_equal(scores, booster.inplace_predict(stored.matrix))


def test_one_query_alone_scores_as_in_a_batch(ranker, rows):
    for _, query in list(rows.groupby("search_id"))[:5]:
        alone = query.drop(columns="search_id")
        np.testing.assert_array_equal(ranker.score(alone), query["evaluated"])


@pytest.mark.parametrize("dtype", ["object", "category", "string[pyarrow]"])
def test_order_and_dtypes_do_not_matter(ranker, rows, dtype):
    mixed = rows.sample(frac=1, random_state=0).iloc[:, ::-1]
    mixed = mixed.astype(dict.fromkeys(["user_id", "keywords", "product_id"], dtype))
    np.testing.assert_array_equal(ranker.score(mixed), mixed["evaluated"])


def test_unseen_levels_and_missing_values_score(ranker, rows):
    odd = rows.head(4).assign(
        product_id=["new", None, "00001", "00002"], user_id="new", keywords=None, device=np.nan
    )
    assert np.isfinite(ranker.score(odd)).all()
    assert len(ranker.score(rows.head(0))) == 0


def test_a_missing_column_is_named(ranker, rows):
    with pytest.raises(ClickrankError, match="no column 'keywords'"):
        ranker.score(rows.drop(columns="keywords"))


def test_rank_gives_each_query_best_first(ranker, rows):
    ranked = ranker.rank(rows.sample(frac=1, random_state=0))
    for _, query in ranked.groupby("search_id"):
        assert query["score"].is_monotonic_decreasing
        assert query["rank"].tolist() == list(range(1, 9))


def test_ranker_loads_without_prefect_or_pickle(result):
    script = (
        "import sys; from clickrank import Ranker\n"
        "sys.addaudithook(lambda event, _: event == 'pickle.find_class' and sys.exit(event))\n"
        "Ranker.load(sys.argv[1]); assert 'prefect' not in sys.modules"
    )
    done = python("-c", script, result["model"])
    assert done.returncode == 0, done.stderr


def test_a_damaged_or_newer_bundle_is_refused(result, tmp_path):
    bundle = shutil.copytree(result["model"], tmp_path / "bundle")
    (bundle / "booster.ubj").write_bytes(b"cut")
    with pytest.raises(ClickrankError, match=r"booster\.ubj is missing or damaged"):
        Ranker.load(bundle)
    (bundle / "bundle.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ClickrankError, match="Upgrade clickrank"):
        Ranker.load(bundle)


def test_duplicates_get_equal_scores_and_shift_no_other(ranker, rows):
    repeated = pd.concat([rows, *[rows.iloc[::8]] * 5]).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(ranker.score(repeated), repeated["evaluated"])
    explained = ranker.explain(repeated).sum(axis=1)
    np.testing.assert_allclose(explained, repeated["evaluated"], atol=1e-5)


def test_the_same_item_with_other_values_is_no_duplicate(ranker, rows):
    scores = ranker.score(rows.iloc[[0, 0, 0, 1]].assign(price=[1, 900, 1, 5], rating=[5, 1, 5, 3]))
    assert scores[0] == scores[2] != scores[1]


def test_a_catalog_row_counts_only_once_it_has_taken_effect(dated):
    def scores(**own):
        return Ranker.load(dated).score(pd.DataFrame({"item": ["i0", "i1"]} | own)).tolist()

    assert scores() == scores(appeal=[0, 1]) != scores(appeal=[39, 1])
    assert scores(time="2200-01-01") == scores(appeal=[39, 1])
