"""Ten simulated nights of messy traffic through the service, beside the same shop's perfect log.

Both shops rank 100 candidates, show pages of ten, and train each night with the day-one config.
The messy one also has reloads, crawlers, purchases without a search id, and a rare field.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import day_one_config, print_table, running_prefect, scratch
from benchmarks.load import Caller
from benchmarks.replay import running_service, wait_until_served
from clickrank.evaluation.metrics import ndcg
from clickrank.onboarding.simulation import CLICK_CHANCE, Shop

PAGE = 10
NEXT_PAGE = 0.25
RELOADS = 0.15
CAMPAIGNS = 0.02
CRAWLED = 15
PROBES = 1_000
PROBE_DAY = 1_000
Body = dict[str, Any]


def requests(shop: Shop, count: int, day: int) -> Iterator[tuple[Body, dict[str, int]]]:
    """Each with its items' true relevance."""
    for _, rows in shop.searches(count, day).groupby("search_id", sort=False):
        query = rows.iloc[0][["keywords", "device", "user_id", "timestamp"]].to_dict()
        query["timestamp"] = query["timestamp"].timestamp()
        relevance = dict(zip(rows["product_id"], rows["relevance"].tolist(), strict=True))
        yield {"query": query, "items": list(relevance), "limit": PAGE}, relevance


@dataclass
class Site:
    """A failed request raises."""

    caller: Caller
    crawler: Caller
    """Another replica, so that crawlers have a file of the log to themselves."""
    is_messy: bool
    counts: Counter[str] = field(default_factory=Counter)

    def rank(self, body: Body, caller: Caller | None = None) -> tuple[str, list[str]]:
        self.counts["requests"] += 1
        answer = json.loads((caller or self.caller).post("/rank", body))
        return answer["search_id"], [item["id"] for item in answer["items"]]

    def visit(self, body: Body, relevance: dict[str, int], random: np.random.Generator) -> None:
        """A shopper draws the same luck in both shops."""
        looks, carts, sales = random.random((3, len(relevance)))
        n_pages = min(random.geometric(1 - NEXT_PAGE), len(relevance) // PAGE)
        reloads, has_campaign = random.random(2) < [RELOADS, CAMPAIGNS]
        query = body["query"]
        if self.is_messy and has_campaign:
            query["campaign"] = "spring"
        search_id, shown = self.rank(body)
        if self.is_messy and reloads:
            self.counts["reloads"] += 1
            self.counts["reloads in another order"] += self.rank(body)[1] != shown
        for page in range(n_pages):
            time = query["timestamp"] + 30 * page
            if page:
                later = query | {"search_id": search_id, "timestamp": time}
                shown += self.rank(body | {"query": later, "offset": PAGE * page})[1]
            events = []
            for place in range(PAGE * page, len(shown)):
                grade = relevance[shown[place]]
                if looks[place] >= CLICK_CHANCE[grade] / (place % PAGE + 1):
                    continue
                event = {"product_id": shown[place], "user_id": query["user_id"]}
                in_search = event | {"search_id": search_id}
                events.append(in_search | {"event": "click", "timestamp": time + 5})
                event = event if self.is_messy else in_search
                if carts[place] < 0.1 + 0.08 * grade:
                    events.append(event | {"event": "add_to_cart", "timestamp": time + 15})
                    if sales[place] < 0.5:
                        events.append(event | {"event": "purchase", "timestamp": time + 25})
            self.report(events, self.caller)
        self.counts["items repeated on a later page"] += len(shown) - len(set(shown))

    def crawl(self, body: Body, random: np.random.Generator) -> None:
        """It has no user, and follows links at random."""
        del body["query"]["user_id"]
        search_id, shown = self.rank(body, self.crawler)
        click = {"event": "click", "search_id": search_id, "timestamp": body["query"]["timestamp"]}
        clicks = [click | {"product_id": item} for item in shown if random.random() < 0.4]
        self.report(clicks, self.crawler)

    def report(self, events: list[Body], caller: Caller) -> None:
        if events and json.loads(caller.post("/events", {"events": events}))["rejected"]:
            raise RuntimeError(f"Some of these were rejected: {events}")

    def true_ndcg(self, shop: Shop, day: int) -> float:
        """Of new searches at the start of that day, which leave no trace."""
        grades = []
        start = next(requests(shop, 1, day))[0]["query"]["timestamp"] // 86_400 * 86_400
        for body, relevance in requests(shop, PROBES, PROBE_DAY):
            body["query"]["timestamp"] = start
            _, order = self.rank(body | {"limit": None, "record": False})
            grades.append([relevance[item] for item in order])
        return ndcg_of_lists(np.array(grades))


def ndcg_of_lists(grades: np.ndarray) -> float:
    """A row for each list, in its order."""
    queries, positions = np.indices(grades.shape)
    return float(np.nanmean(ndcg(queries.ravel(), grades.ravel(), -1.0 * positions.ravel())))


def rule_ndcg(shop: Shop) -> float:
    """The best rated first."""
    rows = shop.searches(PROBES, PROBE_DAY).merge(shop.catalog)
    rows = rows.sort_values(["search_id", "rating"], ascending=False)
    return ndcg_of_lists(rows["relevance"].to_numpy().reshape(PROBES, -1))


def run_shop(shop: Shop, folder: Path, is_messy: bool, nights: int, searches: int) -> pd.Series:
    from flows.train import train

    config = day_one_config(folder, data={"items": "catalog.parquet"})
    shop.catalog.to_parquet(folder / "catalog.parquet")
    flags = "--log", str(folder / "traffic"), "--explore", "0.1", "--deadline", "0"
    with (
        running_service("shop", folder / "work", *flags) as (client, _),
        running_service("shop", folder / "work", *flags) as (replica, _),
    ):
        site = Site(Caller(client.base_url.port), Caller(replica.base_url.port), is_messy)
        found = {"the engine's order": site.true_ndcg(shop, 0)}
        for day in range(nights):
            random = shop.random(7, day)
            for body, relevance in requests(shop, searches, day):
                site.visit(body, relevance, random)
            for body, _ in requests(shop, CRAWLED, day) if is_messy else ():
                site.crawl(body, random)
            result = train(str(config), str(folder / "work"))
            site.counts["nights refused"] += result["gate"]["outcome"] == "refused"
            if result["gate"]["outcome"] == "promoted":
                for each in (client, replica):
                    wait_until_served(each, f"shop@{Path(result['model']).name}")
            # The service has closed the connections that were idle during training.
            site.caller, site.crawler = (Caller(c.base_url.port) for c in (client, replica))
            found[f"after night {day + 1}"] = site.true_ndcg(shop, day + 1)
            print(is_messy, day + 1, found[f"after night {day + 1}"], *result["gate"]["refusals"])
    return pd.Series({name: f"{value:.3f}" for name, value in found.items()} | site.counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=10)
    parser.add_argument("--searches", type=int, default=1_000, help="a day")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    shop = Shop(options.seed, list_length=100)
    found = {}
    with running_prefect():
        for name, is_messy in {"messy": True, "perfect": False}.items():
            with scratch() as folder:
                found[name] = run_shop(shop, folder, is_messy, options.nights, options.searches)
    table = pd.concat(found, axis=1).fillna("")
    print_table(["true NDCG@10", *table.columns], list(table.itertuples()))
    print(f"The best rated first: {rule_ndcg(shop):.3f}")


if __name__ == "__main__":
    main()
