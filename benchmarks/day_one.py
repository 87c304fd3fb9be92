"""The day-one recipe on the news log: the service logs four fifths, trains, and ranks the rest."""

import json

import numpy as np
import pandas as pd

from benchmarks import news
from benchmarks.common import day_one_config, running_prefect, scratch
from benchmarks.load import Caller
from benchmarks.replay import calls, running_service, wait_until_served

NAMES = {
    news.SEARCH: "search_id",
    news.TIME: "timestamp",
    news.ITEM: "product_id",
    "device_type": "device",
}


def send(caller: Caller, rows: pd.DataFrame) -> np.ndarray:
    """Returns each row's score. Readers saw the logged order, so that is reported."""
    shown = news.candidates(rows).rename(columns=NAMES)
    views = shown[["search_id", "timestamp", "product_id"]].assign(event="view")
    views["position"] = views.groupby("search_id").cumcount() + 1
    events = pd.concat([views, views[rows["grade"] > 0].assign(event="click")])
    scores = {}
    for route, body in calls(shown, events, "search_id", "product_id", "timestamp"):
        body.update({"impressions": "reported"} if route == "/rank" else {})
        answer = json.loads(caller.post(route, body))
        scores |= {(answer["search_id"], i["id"]): i["score"] for i in answer.get("items", ())}
    pairs = zip(shown["search_id"].astype(str), shown["product_id"], strict=True)
    return np.array([scores[pair] for pair in pairs])


def main() -> None:
    from flows.train import train

    with scratch() as folder, running_prefect():
        data = news.News.prepare(folder)
        config = day_one_config(folder, columns={"query": ["device"]})
        flags = "--log", str(folder / "traffic"), "--deadline", "0"
        with running_service("shop", folder / "work", *flags) as (client, _):
            send(Caller(client.base_url.port), data.training)
            print(
                "the first version is", train(str(config), str(folder / "work"))["gate"]["outcome"]
            )
            wait_until_served(client, "shop@v1")
            scores = send(Caller(client.base_url.port), data.held_out)
    print(f"NDCG@10 of the service's answers: {data.ndcg(scores).mean():.3f}")


if __name__ == "__main__":
    main()
