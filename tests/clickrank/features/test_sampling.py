import numpy as np
import pytest

from clickrank.config import Limits, load_config
from clickrank.features.sampling import sampled
from clickrank.io.fields import TEST, TRAIN, VALIDATION
from clickrank.model import trainer
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.simulation.shop import Shop


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = Shop(items=400, users=60).write(tmp_path_factory.mktemp("sampling"), 1_500, days=1)
    path.write_text(path.read_text() + "\n[train]\nrounds = 5\n")
    return path


@pytest.fixture(scope="module")
def table(config):
    with Cache.open(config.parent / "work") as cache:
        yield Pipeline(load_config(config), cache).target_encode()


def test_a_list_keeps_its_graded_rows_and_some_others_each_with_its_own_offset(table):
    whole, some = table.examples(0, TRAIN), sampled(table, 3).examples(0, TRAIN)
    kept = np.isin(whole.rows, some.rows)
    assert kept[whole.grades > 0].all()
    assert set(np.unique(some.queries[some.grades == 0], return_counts=True)[1]) == {3}
    np.testing.assert_array_equal(some.offsets, whole.offsets[kept])
    np.testing.assert_array_equal(some.matrix.toarray(), whole.matrix[kept].toarray())
    assert sampled(table, 3).sizes(TRAIN)[0] == kept.sum()


def test_the_sample_favours_no_position(table):
    whole, some = table.examples(0, TRAIN), sampled(table, 3).examples(0, TRAIN)
    everywhere, chosen = (rows.offsets[rows.grades == 0] for rows in (whole, some))
    assert everywhere.std() > 0.1
    assert abs(chosen.mean() - everywhere.mean()) < 4 * everywhere.std() / np.sqrt(len(chosen))


@pytest.mark.parametrize("negatives", [0, 3])
def test_trees_get_the_first_parts_of_a_log_with_too_many_rows(config, tmp_path, negatives):
    settings = load_config(config).model_copy(update={"limits": Limits(part_rows=5_000)})
    with Cache.open(tmp_path) as cache:
        table = Pipeline(settings, cache).target_encode()
        sizes = sampled(table, negatives).sizes(TRAIN)
        some = sampled(table, negatives, rows=sizes[0] + 1)
        assert len(sizes) > 3
        assert some.sizes(TRAIN) == sizes[:2] + [0] * (len(sizes) - 2)
        assert len(some.examples(1, TRAIN).grades) == sizes[1]
        assert some.sizes(VALIDATION) == table.sizes(VALIDATION)


@pytest.mark.parametrize("subset", [VALIDATION, TEST])
def test_held_out_lists_stay_whole(table, subset):
    some = sampled(table, 3).examples(0, subset)
    np.testing.assert_array_equal(some.rows, table.examples(0, subset).rows)


@pytest.mark.parametrize(
    ("large_rows", "eta", "is_sampled"), [(10**6, 0.05, False), (1, 0.15, True)]
)
def test_only_a_large_log_is_sampled_and_so_is_its_refit(
    config, tmp_path, monkeypatch, large_rows, eta, is_sampled
):
    fits, boost = [], trainer.boost

    def noted(schedule, *arguments, **named):
        fits.append((schedule.params["eta"], bool(schedule.negatives)))
        return boost(schedule, *arguments, **named)

    monkeypatch.setattr(trainer, "LARGE_ROWS", large_rows)
    monkeypatch.setattr(trainer, "boost", noted)
    with Cache.open(tmp_path) as cache:
        Pipeline(load_config(config), cache).publish()
    assert fits == [(eta, is_sampled)] * 2
