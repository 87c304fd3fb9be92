"""Ranking by expected value."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.evaluation.metrics import VALUE, Ranking
from clickrank.simulation.shop import CLICK_CHANCE, Shop
from flows.cli.main import main
from tests.helpers import edit, pipeline, recomputed, run_gate

SHOP = Shop(items=200, users=100, list_length=12)
NEW = SHOP.searches(400, day=9)
CANDIDATES = NEW.drop(columns=["grade", "relevance", "position"])


def shop(folder, catalog=SHOP.catalog, **objective):
    config = SHOP.write(folder, searches=2_000, days=1)
    catalog.to_parquet(folder / "catalog.parquet")
    return edit(
        config,
        objective={"value": "price"} | objective,
        train={"rounds": 60, "params": {"eta": 0.15}},
    )


def true_ndcg(scores, with_price):
    sales = CLICK_CHANCE[NEW["relevance"]] * (0.1 + 0.08 * NEW["relevance"].to_numpy())
    gains = sales * NEW.merge(SHOP.catalog, how="left")["price"].to_numpy() ** with_price
    ranking = Ranking.of(pd.factorize(NEW["search_id"])[0], gains, scores)
    return np.divide(*ranking.dcg(ranking.grades, 10)).mean()


def test_weight_trades_sales_for_revenue_and_a_new_one_trains_no_tree(tmp_path, train, capsys):
    config, results = shop(tmp_path), {}
    for weight in (0, 0.5, 1):
        results[weight] = train(edit(config, objective={"weight": weight}))
        assert results[weight]["gate"]["outcome"] == "promoted"
    assert recomputed(results[1]) == ["calibrate", "evaluate", "publish"]
    assert "NDCG@10 by value" in results[1]["gate"]["notes"][0]
    assert VALUE in results[1]["metrics"] and VALUE not in results[0]["metrics"]
    rankers = [Ranker.load(result["model"]) for result in results.values()]
    revenue, sales = ([true_ndcg(r.score(CANDIDATES), power) for r in rankers] for power in (1, 0))
    assert min(revenue[1:]) > revenue[0] + 0.01
    assert sales[0] > sales[1] > sales[2]

    few = CANDIDATES[:24]
    np.testing.assert_allclose(rankers[1].score(few), rankers[1].score(CANDIDATES)[:24])
    np.testing.assert_allclose(
        rankers[1].explain(few).sum(axis=1), rankers[1].score(few), atol=1e-5
    )
    assert "Value against relevance" in Path(results[1]["report"]).read_text()
    export = [
        "export",
        "--model",
        results[1]["model"],
        "--to",
        "solr",
        "--output",
        str(tmp_path / "o"),
    ]
    assert main(export) == 1
    assert "[objective]" in capsys.readouterr().err


def test_an_ignored_value_with_gaps_and_losses_and_few_sales(tmp_path):
    profit = (SHOP.catalog["price"] * SHOP.catalog["margin"]).to_numpy(copy=True)
    profit[:30] = np.tile([np.nan, 0, -4], 10)
    config = shop(tmp_path, SHOP.catalog.assign(profit=profit), value="profit", weight=1)
    with pipeline(edit(config, columns={"ignore": ["profit"]}, activity={})) as stages:
        assert run_gate(stages).outcome == "promoted"
        warnings = " ".join(map(str, stages.run().warnings))
        ranker = Ranker.load(stages.publish().path)
    for words in ("have no 'profit'", "of zero or less", "events of the top grade"):
        assert words in warnings
    assert "profit" not in ranker.bundle.chain.columns
    search = (
        CANDIDATES[:1]
        .loc[[0] * 6]
        .assign(product_id=["00001", "00002", "00000", "00040", "00041", "00042"])
    )
    assert set(ranker.rank(search)["product_id"][-2:]) == {"00001", "00002"}
    same = search[:2].assign(product_id="00040", profit=[np.median(profit[30:]), 1e-9])
    assert np.isfinite(scores := ranker.score(same)).all() and scores[0] > scores[1]


@pytest.mark.parametrize(
    ("value", "words"), [("prise", "Did you mean 'price'"), ("brand", "category")]
)
def test_a_value_that_is_no_number_is_refused_before_training(tmp_path, value, words):
    with (
        pipeline(shop(tmp_path, value=value)) as stages,
        pytest.raises(ClickrankError, match=words),
    ):
        stages.label()


def test_a_list_column_of_the_catalog_may_have_blank_cells(tmp_path):
    tags = [None if n % 7 == 0 else f"t{n % 3}|t{n % 5}" for n in range(len(SHOP.catalog))]
    config = shop(tmp_path, SHOP.catalog.assign(tags=tags))
    edit(config, columns={"lists": {"tags": "|"}}, train={"rounds": 5, "refit": False})
    with pipeline(config) as stages:
        ranker = Ranker.load(stages.publish().path)
    assert ranker.bundle.schema.kinds["tags"] == "list"
    assert np.isfinite(ranker.score(CANDIDATES)).all()
