"""Recommending from orders, beside one-line rules and `implicit`.

Each customer's last order is held out. The files have no dates, so those orders get one time, and
each earlier order comes 0.5 to 1.5 gaps before the next.

python -m benchmarks.orders beauty beauty-ids sports tafeng gifts [--validation]
"""

import argparse
import json
import resource
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.common import PUBLIC_DATA, print_table, published, scratch, write_config
from clickrank import Ranker

NOW = pd.Timestamp("2024-01-01", tz="UTC")
K = 10
Lists = dict[str, list[str]]
"""Items, by customer."""


class Shop(NamedTuple):
    lines: pd.DataFrame
    """`customer`, `order`, `item` and `time`."""
    held_out: Lists
    catalog: pd.DataFrame | None
    rebuys: bool
    """Whether an item that the customer has may be recommended."""
    is_by_customer: bool = True
    """Whether the held-out orders are under their customers' names."""


def shop_of(orders: dict[str, list[list[int]]], gap_days: float, validation: bool) -> Shop:
    """Ids are numbered by first appearance, which must tell nothing, so they become names."""
    random = np.random.default_rng(0)
    rows, held_out = [], {}
    for customer, baskets in orders.items():
        *earlier, last = baskets[: len(baskets) - validation]
        held_out[f"c{customer}"] = [f"i{item}" for item in last]
        days = (random.uniform(0.5, 1.5, len(earlier)) * gap_days).cumsum()[::-1]
        for number, (basket, age) in enumerate(zip(earlier, days, strict=True)):
            rows += [(f"c{customer}", f"o{customer}-{number}", f"i{n}", age) for n in basket]
    lines = pd.DataFrame(rows, columns=["customer", "order", "item", "time"])
    lines["time"] = NOW - pd.to_timedelta(lines["time"], "D").dt.round("s")
    return Shop(lines, held_out, None, True)


def amazon(name: str, has_attributes: bool, validation: bool) -> Shop:
    folder = PUBLIC_DATA / "amazon"
    customers = map(str.split, (folder / f"{name}.txt").read_text().splitlines())
    shop = shop_of({id: [[int(n)] for n in items] for id, *items in customers}, 30, validation)
    catalog = None
    if has_attributes:
        listed = json.loads((folder / f"{name}_item2attributes.json").read_text())
        rows = [(f"i{item}", [f"a{n}" for n in own]) for item, own in listed.items()]
        catalog = pd.DataFrame(rows, columns=["item", "attributes"])
    return shop._replace(lines=shop.lines.drop(columns="order"), catalog=catalog, rebuys=False)


def tafeng(validation: bool) -> Shop:
    customers = json.loads((PUBLIC_DATA / "tafeng" / "tafeng_merged.json").read_text())
    orders = {id: [own for own in baskets if own != [-1]] for id, baskets in customers.items()}
    return shop_of(orders, 10, validation)


def gifts(validation: bool) -> Shop:
    """Its real export, with guests and returns. The last four weeks' orders are held out."""
    days = sorted((PUBLIC_DATA / "gifts").glob("*.csv"))
    export = pd.concat((pd.read_csv(day, dtype=str) for day in days), ignore_index=True)
    names = {"CustomerID": "customer", "InvoiceNo": "order", "StockCode": "item"}
    lines = (
        export[list(names)].rename(columns=names).assign(quantity=export["Quantity"].astype(int))
    )
    times = pd.to_datetime(export["InvoiceDate"], utc=True)
    lines["time"] = NOW + (times - times.max()) + pd.Timedelta(weeks=4 + 4 * validation)
    later = lines[lines["time"].between(NOW, NOW + pd.Timedelta(weeks=4)) & (lines["quantity"] > 0)]
    held_out = later.groupby("order")["item"].agg(lambda items: sorted(set(items))).to_dict()
    return Shop(lines[lines["time"] < NOW], held_out, None, True, is_by_customer=False)


SHOPS: dict[str, Callable[[bool], Shop]] = {
    "beauty": lambda validation: amazon("Beauty", True, validation),
    "beauty-ids": lambda validation: amazon("Beauty", False, validation),
    "sports": lambda validation: amazon("Sports_and_Outdoors", True, validation),
    "tafeng": tafeng,
    "gifts": gifts,
}


def carts_of(shop: Shop) -> tuple[dict[str, str], Lists]:
    """From each held-out order of 2 to 50 items, one at random; and the others."""
    random = np.random.default_rng(1)
    orders = {name: items for name, items in shop.held_out.items() if 2 <= len(items) <= 50}
    given = {name: items[random.integers(len(items))] for name, items in orders.items()}
    return given, {name: [n for n in items if n != given[name]] for name, items in orders.items()}


def of_model(ranker: Ranker, requests: pd.DataFrame, **options: str | None) -> Lists:
    found = ranker.recommend(requests.assign(time=NOW), limit=K, **options)
    return found["item"].groupby(level=0).agg(list).to_dict()


class Peers:
    """The rules, and `implicit` with its default settings."""

    def __init__(self, shop: Shop):
        self.lines = lines = (
            shop.lines.query("quantity > 0") if "quantity" in shop.lines else shop.lines
        )
        self.shop = shop
        self.items = pd.Index(lines["item"].unique())
        self.customers = pd.Index(lines["customer"].unique())
        self.bought = self._matrix(self.customers.get_indexer(lines["customer"]))
        self.popularity = np.asarray(self.bought.sum(axis=0)).ravel() / (len(lines) + 1)

    def for_customers(self) -> Iterator[tuple[str, float, Lists]]:
        """Each peer's name, seconds of training, and lists."""
        from implicit.als import AlternatingLeastSquares
        from implicit.nearest_neighbours import CosineRecommender

        rule = "their most bought" if self.shop.rebuys else "the most bought"
        sign = 1 if self.shop.rebuys else -1
        lists = [self._top(sign * row.toarray()[0]) for row in self.bought]
        yield rule, 0, dict(zip(self.customers, lists, strict=True))
        models = {"ALS": AlternatingLeastSquares(random_state=0), "item-item": CosineRecommender()}
        for name, model in models.items():
            started = time.perf_counter()
            model.fit(self.bought, show_progress=False)
            seconds = time.perf_counter() - started
            everyone = np.arange(len(self.customers))
            rows, _ = model.recommend(everyone, self.bought, K, not self.shop.rebuys)
            lists = [self.items[own[own >= 0]].tolist() for own in rows]
            yield f"implicit, {name}", seconds, dict(zip(self.customers, lists, strict=True))

    def for_carts(self, given: dict[str, str]) -> Iterator[tuple[str, Lists]]:
        from implicit.als import AlternatingLeastSquares
        from implicit.nearest_neighbours import CosineRecommender

        orders = self._matrix(pd.factorize(self.lines["order"])[0]).sign()
        counts = (orders.T @ sparse.diags(1 / orders.getnnz(axis=1)) @ orders).tolil()
        counts.setdiag(-1)
        counts = counts.tocsr()
        rows = dict(zip(given, self.items.get_indexer(list(given.values())).tolist(), strict=True))
        of_rows = {n: self._top((n >= 0) * counts[n].toarray()[0]) for n in set(rows.values())}
        yield "co-purchases", {name: of_rows[row] for name, row in rows.items()}
        models = {"ALS": AlternatingLeastSquares(random_state=0), "item-item": CosineRecommender()}
        for peer, model in models.items():
            model.fit(orders, show_progress=False)
            alike = {n: model.similar_items(n, K + 1)[0] for n in of_rows if n >= 0}
            lists = of_rows | {
                n: self.items[own[own != n][:K]].tolist() for n, own in alike.items()
            }
            yield f"implicit, {peer}", {name: lists[row] for name, row in rows.items()}

    def _matrix(self, rows: np.ndarray) -> sparse.csr_matrix:
        columns = self.items.get_indexer(self.lines["item"])
        return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)))

    def _top(self, scores: np.ndarray) -> list[str]:
        """Popularity breaks ties."""
        scores = -scores - 1e-3 * self.popularity
        best = scores.argpartition(K)[:K]
        return self.items[best[scores[best].argsort()]].tolist()


def scored(lists: Lists, answers: Lists) -> dict[str, float]:
    discounts = 1 / np.log2(np.arange(K) + 2)
    values = []
    for name, wanted in answers.items():
        hits = np.array([item in wanted for item in lists.get(name, [])], bool)
        gain = discounts[: len(hits)] @ hits / discounts[: len(wanted)].sum()
        values.append((hits.sum() / len(wanted), gain, hits.sum() / K))
    return dict(zip(("recall", "ndcg", "precision"), np.mean(values, axis=0), strict=True))


def report(name: str, shop: Shop, with_peers: bool, **sections: dict) -> None:
    with scratch() as folder:
        shop.lines.to_parquet(folder / "orders.parquet")
        data = {"interactions": "orders.parquet"}
        if shop.catalog is not None:
            shop.catalog.to_parquet(folder / "items.parquet")
            data["items"] = "items.parquet"
        roles = {"user" if n == "customer" else n: n for n in shop.lines}
        sections = {"data": data, "columns": roles, "recommend": {}} | sections
        started = time.perf_counter()
        model = published(write_config(folder / "shop.toml", **sections))
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"\n{name}: {len(shop.lines):,} lines, {seconds:.0f} s, {peak:.1f} GB")
        compare(shop, Ranker.load(model), seconds, with_peers)


def compare(shop: Shop, ranker: Ranker, seconds: float, with_peers: bool) -> None:
    peers = Peers(shop) if with_peers else None
    if shop.is_by_customer:
        next_orders(shop, ranker, seconds, peers)
    if "order" in shop.lines:
        given, rest = carts_of(shop)
        carts = pd.DataFrame({"item": [[item] for item in given.values()]}, list(given))
        found = [("clickrank", of_model(ranker, carts)), *(peers.for_carts(given) if peers else ())]
        rows = [[name, f"{scored(lists, rest)['precision']:.2%}"] for name, lists in found]
        print_table([f"completing {len(given):,} orders", "precision@10"], rows)


def next_orders(shop: Shop, ranker: Ranker, seconds: float, peers: Peers | None) -> None:
    customers = pd.DataFrame({"customer": list(shop.held_out)}, list(shop.held_out))
    ours = of_model(ranker, customers, exclude=None if shop.rebuys else "bought")
    # Each item has five reviews in all, so one with fewer in training must be somebody's answer.
    counts = shop.lines["item"].value_counts().to_dict()
    common = {n: own for n, own in shop.held_out.items() if counts.get(own[0], 0) >= 5}
    subsets = [shop.held_out] if shop.rebuys else [shop.held_out, common]
    rows = [
        [ranker_name, f"{took:.0f} s"]
        + ["{recall:.4f} / {ndcg:.4f}".format(**scored(lists, answers)) for answers in subsets]
        for ranker_name, took, lists in [
            ("clickrank", seconds, ours),
            *(peers.for_customers() if peers else ()),
        ]
    ]
    header = ["the next order", "training", "recall@10 / NDCG@10", "answers with 5 in training"]
    print_table(header[: len(rows[0])], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shops", nargs="+", choices=SHOPS)
    parser.add_argument("--validation", action="store_true", help="on the second-last orders")
    options = parser.parse_args()
    for name in options.shops:
        report(name, SHOPS[name](options.validation), not options.validation)


if __name__ == "__main__":
    main()
