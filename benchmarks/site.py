"""A simulated shop's web site, whose visitors go through the service."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.load import Caller
from clickrank.evaluation.metrics import ndcg
from clickrank.simulation.shop import CLICK_CHANCE, Shop

PAGE = 10
NEXT_PAGE = 0.25
RELOADS = 0.15
CAMPAIGNS = 0.02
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
    prices: pd.Series | None = None
    """With them, a purchase is an order with revenue, and some are sent twice."""
    counts: Counter[str] = field(default_factory=Counter)
    revenue: Counter[str] = field(default_factory=Counter)
    """By user."""
    gone: set[str] = field(default_factory=set)
    """The items that no answer may have."""

    def rank(self, body: Body, caller: Caller | None = None) -> tuple[str, list[str]]:
        self.counts["requests"] += 1
        answer = json.loads((caller or self.caller).post("/rank", body))
        items = [item["id"] for item in answer["items"]]
        self.counts["gone items shown"] += len(self.gone.intersection(items))
        return answer["search_id"], items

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
            orders = [self._as_order(event) for event in events if event["event"] == "purchase"]
            self.report(events, self.caller)
            if reloads:
                again = [order | {"timestamp": time + 28} for order in filter(None, orders)]
                self.report(again, self.caller)
        self.counts["items repeated on a later page"] += len(shown) - len(set(shown))

    def _as_order(self, purchase: Body) -> Body | None:
        if self.prices is None:
            return None
        self.counts["orders"] += 1
        purchase["order_id"] = self.counts["orders"]
        purchase["revenue"] = round(self.prices[purchase["product_id"]])
        self.revenue[purchase["user_id"]] += purchase["revenue"]
        return purchase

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

    def true_ndcg(self, shop: Shop, day: int, n_probes: int = PROBES) -> float:
        """Of new searches at the start of that day, which leave no trace."""
        grades = []
        start = next(requests(shop, 1, day))[0]["query"]["timestamp"] // 86_400 * 86_400
        for body, relevance in _probes(shop, n_probes):
            body["query"]["timestamp"] = start
            _, order = self.rank(body | {"limit": None, "record": False})
            grades.append([relevance[item] for item in order])
        return ndcg_of_lists(grades)


@cache
def _probes(shop: Shop, count: int) -> list[tuple[Body, dict[str, int]]]:
    return list(requests(shop, count, PROBE_DAY))


def ndcg_of_lists(lists: Sequence[Sequence[int]]) -> float:
    """Each has its grades in its order."""
    queries = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    scores = -1.0 * np.arange(len(queries))
    return float(np.nanmean(ndcg(queries, np.concatenate(lists), scores)))
