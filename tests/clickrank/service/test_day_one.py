"""The guide in docs/service.md: no model, visitors, a nightly run, and better results."""

import numpy as np

from clickrank.simulation.shop import CLICK_CHANCE, Shop
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import ROOT, edit, eventually

SHOP = Shop(items=160, users=60, list_length=8)


def visit(api, searches, day):
    """Simulated visitors, who look less the further down. Returns how relevant the top was.

    They bring their own ids and times, so that each run has the same log.
    """
    random, top = np.random.default_rng(day), []
    for _, rows in SHOP.searches(searches, day).groupby("search_id"):
        query = rows.iloc[0][["search_id", "keywords", "device", "user_id"]].to_dict()
        query["timestamp"] = rows.iloc[0]["timestamp"].isoformat()
        answer = posted(api, "/rank", query=query, items=rows["product_id"].tolist())
        relevance = dict(zip(rows["product_id"], rows["relevance"], strict=True))
        shown = list(scores(answer))
        top += [relevance[item] for item in shown[:2]]
        click = {"event": "click", "search_id": answer["search_id"], "user_id": query["user_id"]}
        click["timestamp"] = query["timestamp"]
        clicks = [
            click | {"product_id": item}
            for position, item in enumerate(shown, 1)
            if random.random() < CLICK_CHANCE[relevance[item]] / position**0.5
        ]
        assert posted(api, "/events", events=clicks)["accepted"] == len(clicks)
    return np.mean(top)


def test_from_no_model_to_a_proven_one_with_no_step_by_hand(tmp_path, train, capsys):
    config, workdir = tmp_path / "shop.toml", tmp_path / "work"
    config.write_text(
        (ROOT / "docs" / "service.md").read_text().split("```toml")[1].split("```")[0]
    )
    SHOP.catalog.to_parquet(tmp_path / "catalog.parquet")
    edit(config, data={"items": "catalog.parquet"})
    with in_process(workdir, log=str(tmp_path / "traffic"), explore=0.5) as api:
        assert api.get("/health").json()["model"] is None
        before = visit(api, 1_000, day=0)
        assert train(config)["gate"]["outcome"] == "promoted"
        eventually(lambda: api.get("/health").json()["model"] == "shop@v1")
        assert visit(api, 100, day=1) > before + 0.3

        where = ["--workdir", str(workdir)]
        assert main(["experiment", "start", "shop", "engine", "v1", *where]) == 0
        eventually(lambda: api.get("/health").json()["experiment"])
        visit(api, 250, day=2)
        capsys.readouterr()
        assert main(["experiment", "report", "shop", *where]) == 0
        assert "v1 is better" in capsys.readouterr().out
