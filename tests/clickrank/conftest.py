import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.simulation.shop import Shop
from tests.buckets import s3  # noqa: F401
from tests.clickrank.stores import place, server, store  # noqa: F401
from tests.helpers import GRADED, edit, graded_rows, output, project

SHOP = Shop(items=160, users=60, list_length=8)


@pytest.fixture(scope="session")
def result(tmp_path_factory, train):
    config = SHOP.write(tmp_path_factory.mktemp("shop"), searches=900, days=1)
    return train(edit(config, train={"rounds": 60, "refit": False}))


@pytest.fixture(scope="session")
def ranker(result):
    return Ranker.load(result["model"])


@pytest.fixture
def rows(result):
    """The raw test rows, and the score that each got in the evaluation."""
    raw = SHOP.searches(900).drop(columns=["position", "relevance", "grade"])
    scored = output(result, "evaluate")[["search_id", "product_id", "score"]]
    return raw.merge(scored.rename(columns={"score": "evaluated"}))


@pytest.fixture(scope="session")
def dated(tmp_path_factory, train):
    """A bundle that prefers a high `appeal`. That of i0 goes from 0 to 39 in the year 2199."""
    folder, log = tmp_path_factory.mktemp("dated"), graded_rows()
    appeal = log["item"].str[1:].astype(int)
    log = log.assign(grade=(appeal / 20 + log.pop("quality") > 2).astype(int))
    log["time"] = pd.Timestamp("2024-02-01") + pd.to_timedelta(log.index // 8, "h")
    items = [*((f"i{n}", n, "2024-01-01") for n in range(40)), ("i0", 39, "2199-01-01")]
    pd.DataFrame(items, columns=["item", "appeal", "since"]).to_csv(folder / "i.csv", index=False)
    columns = GRADED | {"time": "time", "changed": "since"}
    plan = {"default_features": False, "features": [{"encoder": "number", "columns": "appeal"}]}
    return train(project(folder, log, columns, data={"items": "i.csv"}, **plan))["model"]
