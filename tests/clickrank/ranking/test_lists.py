import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, InputWarning, Ranker
from clickrank.ranking.files import score_file
from tests.helpers import graded_rows, project

ITEMS = graded_rows().head(80).drop(columns="grade")


def searches(items, fold=lambda values: "|".join(map(str, values))):
    return items.groupby("search", sort=False, as_index=False).agg(fold)


@pytest.fixture(scope="module")
def ranker(tmp_path_factory, train):
    parallel = dict.fromkeys(["item", "quality", "grade"], "|")
    columns = {"search": "search", "item": "item", "label": "grade", "parallel": parallel}
    config = project(tmp_path_factory.mktemp("lists"), searches(graded_rows()), columns)
    return Ranker.load(train(config)["model"])


def scored(ranker, frame, folder, suffix=".csv"):
    source = folder / f"in{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(source, index=False)
    count, warnings = score_file(ranker, str(source), str(folder / "out.parquet"), 75)
    rows = pd.read_parquet(folder / "out.parquet")
    assert count == len(rows)
    return rows, warnings


@pytest.mark.parametrize(
    ("frame", "suffix"),
    [
        (ITEMS, ".csv"),
        (searches(ITEMS), ".csv"),
        (searches(ITEMS, list), ".csv"),
        (searches(ITEMS, list), ".parquet"),
        (searches(ITEMS).drop(columns="search"), ".csv"),
        (searches(graded_rows().head(80)).rename(columns=str.title), ".csv"),
    ],
)
def test_lists_score_as_their_items_do(ranker, frame, suffix, tmp_path):
    expected = ranker.score(ITEMS)
    assert len(set(expected)) > 5
    rows, warnings = scored(ranker, frame, tmp_path, suffix)
    assert (rows.rename(columns=str.lower)["item"].tolist(), warnings) == ([*ITEMS["item"]], [])
    np.testing.assert_array_equal(rows["score"], expected)
    ranked = ranker.rank(frame).rename(columns=str.lower)
    assert ranked["item"].tolist() == ranker.rank(ITEMS)["item"].tolist()
    np.testing.assert_array_equal(ranked["score"], ranker.score(ranked))


def test_equal_rows_without_a_search_id_are_two_searches(ranker, tmp_path):
    frame = searches(ITEMS).drop(columns="search").iloc[[0, 0]]
    rows, _ = scored(ranker, frame, tmp_path)
    assert rows.groupby("search")["rank"].max().to_dict() == {1: 8, 2: 8}


def test_ranked_items_have_their_searchs_index(ranker):
    assert ranker.rank(searches(ITEMS).iloc[[7, 2]]).index.tolist() == [7] * 8 + [2] * 8


def test_a_search_without_items_is_counted_and_uneven_lists_are_refused(ranker, tmp_path):
    frame = searches(ITEMS)
    frame.loc[4, ["item", "quality"]] = None
    rows, warnings = scored(ranker, frame, tmp_path)
    assert (len(rows), warnings) == (72, ["1 of 10 rows list no items, and are left out."])
    with pytest.warns(InputWarning, match="1 of 10 rows"):
        ranker.rank(frame)
    frame.loc[6, "quality"] = "1|2"
    with pytest.raises(ClickrankError, match="row 7: its parallel lists differ in length"):
        scored(ranker, frame, tmp_path)


def test_one_value_per_row_cannot_answer_lists(ranker):
    for method in (ranker.score, ranker.explain):
        with pytest.raises(ClickrankError, match=r"`Ranker\.rank` takes lists"):
            method(searches(ITEMS))
