from pathlib import Path

import numpy as np
import pytest

from clickrank import Ranker
from clickrank.results.run import Evaluated
from tests.helpers import GRADED, graded_rows, output, project, typed

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def rows():
    rows = graded_rows(600)
    search = rows.index // 8
    rows[MARKUP] = np.where(search % 3, "common", [f"<b>{n}</b>" for n in search])
    return rows.assign(user=[f"u{n // 2}" for n in search], position=rows.index % 8 + 1)


@pytest.fixture(scope="module")
def result(tmp_path_factory, train, rows):
    columns = GRADED | {"query": MARKUP, "user": "user", "position": "position"}
    return train(project(tmp_path_factory.mktemp("report"), rows, columns))


def test_the_report_works_offline_and_log_text_stays_text(result, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{result['report']}")
    assert page.inner_text("h1").startswith("The model beats every baseline")
    assert Path(result["model"]).name in page.inner_text("header")
    assert MARKUP in page.inner_text("main")
    assert page.locator("img, script").count() == 0
    assert page.locator("svg").count() == 2
    assert len(requests) == 1


def test_segments_and_counts_cover_the_test_queries(result, rows):
    findings = typed(result, "evaluate", Evaluated)
    roles = output(result, "label").assign(role=output(result, "split")["__split"])
    test = (
        roles.query("role == 'test'").groupby("search").agg({"__grade": "nunique", "user": "first"})
    )
    usable = test[test["__grade"] > 1]
    assert result["metrics"]["queries"] == len(usable)
    assert result["metrics"]["single_label_queries"] == len(test) - len(usable)
    sizes = {(row.by, row.name): row.queries for row in findings.segments}
    assert (
        sizes["Users", "new"]
        == (~usable["user"].isin(roles.query("role == 'train'")["user"])).sum()
    )
    searches = roles.drop_duplicates("search").set_index("search")
    n_trained = searches.query("role == 'train'")[MARKUP].value_counts()
    is_frequent = searches[MARKUP][usable.index].map(n_trained) >= 10
    assert sizes.get(("Queries", "frequent"), len(usable)) == is_frequent.sum()
    assert findings.importances[0].column == findings.information[0].column == "quality"


def test_explanations_add_up_to_the_score(result, rows):
    ranker, some = Ranker.load(result["model"]), rows[80:160]
    explained = ranker.explain(some)
    assert explained.index.equals(some.index)
    assert explained.std().idxmax() == "quality"
    np.testing.assert_allclose(explained.sum(axis=1), ranker.score(some), atol=1e-5)


def test_a_column_of_rare_levels_is_not_called_useless(tmp_path, train):
    rows = graded_rows(1_500)
    rows["rare"] = [f"level{row % 3_001}" for row in rows.index]
    rows["noise"] = np.random.default_rng(0).choice(["a", "b"], len(rows))
    findings = typed(train(project(tmp_path, rows)), "evaluate", Evaluated)
    bands = {row.column: row.band for row in findings.information}
    assert (bands["rare"], bands["noise"]) == ("unknown", "useless")
