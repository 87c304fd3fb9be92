import numpy as np
import pytest

from flows.cli.main import main
from tests.helpers import GRADED, edit, graded_rows, project

ROWS = graded_rows(600)
RANDOM = np.random.default_rng(0).random(len(ROWS))
CLICK = ROWS["grade"] > 0
SALE = CLICK & (RANDOM < 0.05)


def check(config):
    return main(["check", "--config", str(config), "--workdir", str(config.parent / "work")])


@pytest.mark.parametrize(
    "values",
    [
        np.where(SALE, 10 + RANDOM, np.nan),
        np.where(SALE, 10 + RANDOM, 0),
        np.where(CLICK, None, "not opened"),
        np.where(CLICK, 20 + 60 * RANDOM, 3 * RANDOM),
        np.where(SALE, "checkout", np.where(RANDOM < 0.5, "grid", "list")),
    ],
    ids=["on sales only", "zero otherwise", "empty on clicks", "dwell time", "one level"],
)
def test_a_column_that_gives_the_label_away_stops_the_run(tmp_path, capsys, values):
    config = project(tmp_path, ROWS.assign(extra=values))
    assert check(config) == 1
    assert "Column 'extra' gives the label away" in capsys.readouterr().err
    assert check(edit(config, columns={"allow": "extra"})) == 0
    assert check(edit(config, columns=GRADED | {"allow": None, "ignore": "extra"})) == 0


def test_strong_features_and_signs_of_a_negative_are_no_leaks(tmp_path):
    rows = ROWS.assign(
        sold_out=~CLICK & (RANDOM < 0.5),
        strong=ROWS["grade"] * 2 + np.random.default_rng(1).normal(size=len(ROWS)),
    )
    assert check(project(tmp_path, rows)) == 0


@pytest.mark.parametrize("limit", ["levels", "indicator_columns"])
def test_too_many_levels_are_refused(tmp_path, capsys, limit):
    config = project(tmp_path, graded_rows(items=20), limits={limit: 10})
    assert check(config) == 1
    assert f"limits.{limit}" in capsys.readouterr().err


def test_a_query_column_that_is_filled_on_clicked_rows_is_a_leak(tmp_path, capsys):
    rows = ROWS.assign(order_value=np.where(CLICK, 10 + RANDOM, np.nan))
    assert check(project(tmp_path, rows, GRADED | {"query": "order_value"})) == 1
    assert "'order_value' gives the label away" in capsys.readouterr().err


def test_a_catalog_column_can_leak_but_a_popular_item_cannot(tmp_path, capsys):
    rows = ROWS.assign(item=[f"i{n}" for n in ROWS.index])
    rows[["item"]].assign(times_sold=CLICK * 1).to_csv(tmp_path / "items.csv", index=False)
    assert check(project(tmp_path, rows, data={"items": "items.csv"})) == 1
    assert "'times_sold' gives the label away" in capsys.readouterr().err

    rows = ROWS.assign(grade=ROWS["grade"].mask(ROWS["item"] == "i1", 1))
    items = rows[["item"]].drop_duplicates()
    items.assign(brand=items["item"] == "i1").to_csv(tmp_path / "items.csv", index=False)
    assert check(project(tmp_path, rows, data={"items": "items.csv"})) == 0
