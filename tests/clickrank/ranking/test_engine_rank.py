import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clickrank import Ranker
from tests.helpers import GRADED, graded_rows, pipeline, project


def ranked_rows(seed=0):
    """Only the engine knows the quality. The rows are in its order."""
    rows = graded_rows(seed=seed).sort_values(["search", "quality"], ascending=[True, False])
    rank = rows.groupby("search").cumcount() + 1
    return rows.assign(rank=rank).drop(columns="quality").reset_index(drop=True)


def trained(folder, rows, **columns):
    with pipeline(project(folder, rows, GRADED | {"engine_rank": "rank"} | columns)) as stages:
        return Ranker.load(stages.publish().path)


@pytest.fixture(scope="module", params=[{}, {"position": "rank"}], ids=["alone", "as position"])
def ranker(request, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("engine"), ranked_rows(), **request.param)


@pytest.fixture
def candidates():
    return ranked_rows(seed=1).drop(columns="grade")


def test_the_order_of_rows_stands_in_for_the_column(ranker, candidates):
    expected = ranker.score(candidates)
    assert_array_equal(ranker.score(candidates.drop(columns="rank")), expected)
    assert_array_equal(ranker.score(candidates.assign(rank=np.nan)), expected)
    interleaved = candidates.sort_values("rank", kind="stable")
    assert_array_equal(ranker.score(interleaved.drop(columns="rank")), expected[interleaved.index])


def test_the_column_outranks_the_order_of_rows(ranker, candidates):
    shuffled = candidates.sample(frac=1, random_state=0)
    expected = ranker.score(candidates)[shuffled.index]
    assert_array_equal(ranker.score(shuffled), expected)
    assert (ranker.score(shuffled.drop(columns="rank")) != expected).any()


@pytest.mark.parametrize("first", [0, 21])
def test_ranks_may_count_from_anywhere(ranker, candidates, first):
    moved = candidates.assign(rank=candidates["rank"] - 1 + first)
    assert_array_equal(ranker.score(moved), ranker.score(candidates))


def test_a_log_that_counts_from_zero_gives_the_same_model(tmp_path, candidates):
    rows = ranked_rows()
    from_one = trained(tmp_path / "one", rows).score(candidates)
    from_zero = trained(tmp_path / "zero", rows.assign(rank=rows["rank"] - 1)).score(candidates)
    assert_array_equal(from_zero, from_one)
    assert np.corrcoef(from_one, candidates["rank"])[0, 1] < -0.8
