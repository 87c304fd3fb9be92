import numpy as np
import pytest
import xgboost

from clickrank import ClickrankError, Ranker
from clickrank.evaluation.metrics import ndcg
from clickrank.model import trainer
from clickrank.model.params import check_params, with_defaults
from clickrank.model.trainer import Schedule, boost
from clickrank.model.trees import as_model, trees_of
from clickrank.results.fit import Trained
from tests.helpers import edit, graded_rows, output, project, typed


def lists(seed, length):
    random = np.random.default_rng(seed)
    X = random.normal(size=(40 * length, 3))
    y = (X[:, 0] + random.normal(size=len(X)) > 1) * 1
    return xgboost.DMatrix(X, y, group=[length] * 40)


def test_early_stopping_goes_by_the_ndcg_of_whole_lists():
    booster, curve = boost(
        Schedule(with_defaults({}), 60, 0), lists(0, 100), check := lists(1, 100)
    )
    whole = ndcg(np.repeat(np.arange(40), 100), check.get_label(), booster.predict(check), k=100)
    assert curve[-1] == pytest.approx(whole.mean(), abs=1e-4)


def test_early_stopping_minimises_a_loss():
    params = with_defaults({"objective": "reg:squarederror", "eval_metric": "rmse", "eta": 0.01})
    booster, _ = boost(Schedule(params, 120, 20), lists(0, 50), lists(1, 50))
    assert booster.num_boosted_rounds() == 120


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"tree_method": "exact"}, "must be .hist"),
        ({"tree_method": "approx"}, "must be .hist"),
        ({"lambdarank_unbiased": True}, r"columns\.position"),
        ({"monotone_constraints": "(1,0)"}, "by feature name"),
        ({"interaction_constraints": [[0, 1]]}, "by feature name"),
    ],
)
def test_what_cannot_be_honoured_is_refused(params, message):
    with pytest.raises(ClickrankError, match=message):
        check_params(params)


def test_a_monotone_constraint_holds_for_the_named_column(tmp_path, train):
    rows = graded_rows().eval("dip = quality ** 2 + quality")
    params = {"monotone_constraints": {"quality": -1}}
    config = project(tmp_path, rows, train={"params": params})
    ranker, query = Ranker.load(train(config)["model"]), rows[:8]
    values = np.linspace(-3, 3, 25)
    scores = [ranker.score(query.assign(quality=[v, *query["quality"][1:]]))[0] for v in values]
    assert (np.diff(scores) <= 0).all()
    with pytest.raises(ClickrankError, match="Did you mean 'quality'"):
        train(edit(config, train={"params": {"monotone_constraints": {"qualty": 1}}}))


def test_an_interaction_constraint_keeps_other_features_out_of_a_branch(tmp_path, train):
    rows = graded_rows().assign(other=np.random.default_rng(1).normal(size=2_400))
    params = {"interaction_constraints": [["quality"], ["other"]], "min_child_weight": 0}
    plan = [{"encoder": "number", "columns": ["quality", "other"]}]
    config = project(
        tmp_path, rows, default_features=False, features=plan, train={"params": params}
    )
    for tree in trees_of(as_model(Ranker.load(train(config)["model"]).bundle.booster)):
        splits = np.array(tree["split_indices"])[np.array(tree["left_children"]) >= 0]
        assert len(set(splits)) == 1


def test_the_refit_fills_gaps_only_if_the_tested_model_did(tmp_path, train, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_ROWS", 1_900)  # between the two models' rows
    result = train(project(tmp_path, graded_rows(), train={"refit": True}))
    assert len(output(result, "refit_clean")) > 1_900
    assert [typed(result, n, Trained).filled for n in ("train", "refit_train")] == [False, False]


@pytest.mark.parametrize("fill_from", [0, 10**9])
def test_an_indicator_that_the_first_part_lacks_is_learned(tmp_path, train, monkeypatch, fill_from):
    monkeypatch.setattr(trainer, "_SAMPLE_ROWS", 100)
    monkeypatch.setattr(trainer, "MIN_ROWS", fill_from)
    rows, plan = graded_rows(600), [{"encoder": "one_hot", "columns": "badge"}]
    settings = {"limits": {"part_rows": 1_000}, "default_features": False, "features": plan}
    config = project(tmp_path, rows.assign(badge=rows["item"]), **settings)
    first_part = output(train(config), "label")["search"][:1_300]
    rare = ~rows["search"].isin(first_part) & (rows["quality"] > 1)
    rows["badge"] = np.where(rare, "rare", np.where(rows.index % 2, "a", "b"))
    ranker = Ranker.load(train(project(tmp_path, rows, **settings))["model"])
    scores = ranker.score(rows[:3].assign(badge=["a", "b", "rare"]))
    assert scores[2] > scores[:2].max() + 0.3
