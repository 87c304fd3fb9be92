import numpy as np
import pandas as pd

from tests.helpers import grades, labelled, output, project

POOLED = {"query": "keywords", "item": "item", "label": "clicks"}


def showings(times):
    """Each of 40 queries shows six items, whose click rates run from 0 to 50%."""
    levels = [[f"q{n}" for n in range(40)], range(6), range(times)]
    rows = pd.MultiIndex.from_product(levels, names=["keywords", "item", "n"]).to_frame(index=False)
    clicked = np.random.default_rng(0).random(len(rows)) < rows["item"] / 10
    return rows.drop(columns="n").assign(clicks=clicked.astype(int))


def test_held_out_clicks_do_not_change_the_grades_of_training_queries(tmp_path, train):
    log = showings(30)
    result = train(project(tmp_path, log, POOLED))
    training = output(result, "label")[output(result, "split")["__split"] == "train"]
    log.loc[~log["keywords"].isin(training["keywords"]), "clicks"] = 1
    rows, summary = labelled(project(tmp_path, log, POOLED))
    assert summary["grading"] == "rate"
    assert grades(training, "keywords", "item").items() < grades(rows, "keywords", "item").items()


def test_an_item_without_clicks_has_grade_0_however_rarely_it_was_shown(tmp_path):
    rows, summary = labelled(project(tmp_path, showings(4), POOLED))
    assert summary["grading"] == "rate"
    assert set(rows.loc[rows["item"] == "0", "__grade"]) == {0}
