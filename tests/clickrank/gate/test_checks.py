import numpy as np

from tests.helpers import edit, graded_rows, output, project


def usable_test_queries(result):
    rows = output(result, "label")[output(result, "split")["__split"] == "test"]
    distinct_grades = rows.groupby("search")["__grade"].nunique()
    return set(distinct_grades.index[distinct_grades > 1])


def test_models_are_compared_on_queries_that_neither_trained_on(tmp_path, train):
    config = project(tmp_path, graded_rows(), split={"test": 0.4})
    first, second = train(config), train(edit(config, split={"seed": 1}))
    shared = usable_test_queries(first) & usable_test_queries(second)
    assert f"on {len(shared)} queries that neither saw" in second["gate"]["notes"][0]


def test_the_comparison_is_with_the_current_model_before_its_refit(tmp_path, train):
    memorising = {"max_depth": 10, "min_child_weight": 0, "eta": 0.5}
    config = project(tmp_path, graded_rows(), train={"refit": True, "params": memorising})
    train(config)
    gate = train(edit(config, train={"refit": False}))["gate"]
    assert gate["outcome"] == "promoted"
    assert gate["notes"][0].startswith("Against the current model: +0.000")


def test_a_model_that_is_worse_within_the_noise_is_promoted(tmp_path, train):
    config = project(tmp_path, graded_rows())
    gates = [train(edit(config, train={"params": {"seed": seed}}))["gate"] for seed in (0, 1, 0)]
    assert [gate["outcome"] for gate in gates] == ["promoted"] * 3
    assert any("current model: -0." in gate["notes"][0] for gate in gates[1:])


def test_a_model_that_beats_random_order_but_not_popularity_is_refused(tmp_path, train):
    rows = graded_rows(1_000)
    appeal = rows["item"].str[1:].astype(int) / 5 + rows["quality"]
    only_quality = [{"encoder": "number", "columns": "quality"}]
    rows["grade"] = np.where(appeal > 5, 1, 0)
    config = project(tmp_path, rows, default_features=False, features=only_quality)
    (refusal,) = train(config)["gate"]["refusals"]
    assert "does not beat" in refusal
    assert "popularity" in refusal
