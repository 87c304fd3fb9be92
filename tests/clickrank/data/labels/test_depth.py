import pytest

from clickrank import Ranker
from clickrank.simulation.shop import Shop, as_events
from tests.helpers import edit, labelled, pipeline

SHOP = Shop(items=400, list_length=40)


def shop_that_shows(folder, seen, logged=40):
    rows = SHOP.searches(500)
    rows["grade"] *= rows["position"] <= seen
    rows.loc[rows["search_id"].isin(["s0-1", "s0-2", "s0-3"]), "grade"] = 1  # a crawler's
    config = SHOP.write(folder, 1, days=1)
    as_events(rows[rows["position"] <= logged]).to_csv(folder / "logs" / "day-00.csv", index=False)
    return edit(config, train={"rounds": 10, "refit": False}, activity={})


def test_a_log_of_unseen_rows_gives_the_model_of_the_seen_ones(tmp_path):
    with pipeline(shop_that_shows(tmp_path / "all", seen=8)) as stages:
        assert "80% of the rows lie below position 8" in stages.label().warnings[0].sentence
        rows = stages.label().rows
        cut = Ranker.load(stages.publish().path)
    with pipeline(shop_that_shows(tmp_path / "seen", seen=8, logged=8)) as stages:
        assert (stages.label().warnings, stages.label().rows) == ([], rows)
        seen = Ranker.load(stages.publish().path)
    later = SHOP.searches(3, day=1).drop(columns=["grade", "relevance"])
    shown = [name for name in cut.activity_columns if "showings" in name or "shown" in name]
    assert cut.features(later)[shown].equals(seen.features(later)[shown])


@pytest.mark.parametrize(
    ("seen", "position", "depth"),
    [
        (40, {}, None),
        (25, {}, None),
        (8, {"depth": 0}, None),
        (8, {"correct": False}, None),
        (40, {"depth": 12}, 12),
    ],
)
def test_lists_are_cut_only_for_a_reason(tmp_path, seen, position, depth):
    rows, result = labelled(edit(shop_that_shows(tmp_path, seen), position=position))
    assert (result["depth"], result["warnings"]) == (depth, [])
    assert rows["position"].max() == (depth or 40)
