import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score

from clickrank.config import load_config
from clickrank.config.sections import Baseline
from clickrank.evaluation.comparison import order_scores
from clickrank.gate.checks import findings
from clickrank.model.registry import Version
from clickrank.reporting.html import render_report
from clickrank.reporting.summary import run_markdown, summary
from clickrank.results.release import Decision, Release
from clickrank.util.errors import ClickrankError
from encoders.columns.batch import Batch
from tests.helpers import GRADED, graded_rows, pipeline, project


def test_named_baselines_order_by_their_columns_and_are_shown_everywhere(tmp_path):
    rows = graded_rows().assign(
        price=lambda rows: (-rows["quality"]).round().where(rows.index % 5 > 0)
    )
    rows["solr"] = rows.index % 8 + 1
    baselines = {"cheapest first": {"column": "Price", "ascending": True}, "best": "quality"}
    columns = GRADED | {"engine_rank": "solr"}
    with pipeline(project(tmp_path, rows, columns, evaluate={"baselines": baselines})) as stages:
        run = stages.run()
    test = rows[rows["search"].isin(pd.read_parquet(run.evaluated.path)["search"])]
    for name, scores in {
        "cheapest first": -test["price"].fillna(99),
        "best": test["quality"],
        "engine_order": -test["solr"],
    }.items():
        expected = ndcg_score(*(v.to_numpy().reshape(-1, 8) for v in (test["grade"], scores)), k=10)
        assert run.evaluated.metrics.baselines[name]["ndcg@10"] == pytest.approx(expected)
    released = Release(Version(tmp_path / "v1"), "promoted", Decision(), None)
    for show in (summary, run_markdown, render_report):
        assert "cheapest first" in show(run, released)


def test_later_columns_break_ties_and_missing_values_come_last():
    times = pa.array([None, 5, 1, 9, 5], pa.timestamp("us", "UTC"))
    batch = Batch({"flag": pa.array([1.0, 0, 0, None, 0]), "added": times}, 5)
    order = [Baseline(column="flag"), Baseline(column="added", ascending=True)]
    ranks = pd.Series(order_scores(order, batch)).rank(method="dense", ascending=False)
    np.testing.assert_array_equal(ranks, [1, 3, 2, 4, 3])


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        ({"model": "quality"}, "'model' is reserved"),
        ({"Scale": "quality"}, "'Scale' is reserved"),
        ({"logged order": "quality"}, "is reserved"),
        ({"item popularity": "quality"}, "is reserved"),
        ({" ": "quality"}, "1 to 60 characters"),
        ({"a": {"column": "quality", "ascendng": True}}, "Did you mean 'ascending'"),
        ({"a": 3}, "give a column"),
        ({"a": "grade"}, "the grade is made from 'grade'"),
    ],
)
def test_a_bad_baseline_is_refused_with_the_config(tmp_path, baselines, message):
    with pytest.raises(ClickrankError, match=message):
        load_config(project(tmp_path, graded_rows(1), evaluate={"baselines": baselines}))


def test_a_baseline_needs_a_column_with_an_order(tmp_path):
    for column, message in {"qualty": "Did you mean 'quality'", "item": "has no order"}.items():
        config = project(tmp_path, graded_rows(), evaluate={"baselines": {"a": column}})
        with pipeline(config) as stages, pytest.raises(ClickrankError, match=message):
            stages.run()


def test_an_ignored_column_is_a_baseline_but_no_feature_and_passes_the_gate(tmp_path):
    rows = graded_rows().assign(Solr_Score=lambda rows: rows["grade"] + rows["quality"])
    columns, baselines = GRADED | {"ignore": ["solr score"]}, {"solr": "solr score"}
    with pipeline(project(tmp_path, rows, columns, evaluate={"baselines": baselines})) as stages:
        run = stages.run()
    assert run.labelled.candidates == ["item", "quality"]
    decision = Decision.of(findings(run, None, [], None))
    assert not decision.refusals
    assert "It is behind solr" in decision.warnings[0]
