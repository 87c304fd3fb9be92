"""Ten simulated nights of messy traffic through the service, beside the same shop's perfect log.

Both shops rank 100 candidates, show pages of ten, and train each night with the day-one config.
The messy one also has reloads, crawlers, purchases without a search id, and a rare field.
With `--faults`, it runs `benchmarks.bad_month` instead.
"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks import bad_month
from benchmarks.common import day_one_config, print_table, running_prefect, scratch
from benchmarks.load import Caller
from benchmarks.replay import running_service, wait_until_served
from benchmarks.site import PROBE_DAY, PROBES, Site, ndcg_of_lists, requests
from clickrank.simulation.shop import Shop

CRAWLED = 15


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


def run_bad_month(shop: Shop, nights: int, searches: int) -> None:
    with running_prefect(), scratch() as folder:
        result = bad_month.run(shop, folder, bad_month.drawn(shop, nights), searches, PROBES // 2)
    rows = [
        ["sold-out or deleted items shown", result.gone_shown],
        ["trainings that failed", result.failed_trainings],
        ["revenue: the shop's count", f"{result.revenue:,.0f}"],
        ["revenue: the monitor's", f"{result.monitored_revenue:,.0f}"],
        [
            "true NDCG@10, first and last",
            f"{result.ndcg[0]:.3f}, {result.ndcg[-1]:.3f}",
        ],
        ["its worst fall from one night to the next", f"{result.worst_fall:.3f}"],
        ["the best rated first", f"{rule_ndcg(shop):.3f}"],
    ]
    print_table([f"{nights} nights", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=10)
    parser.add_argument("--searches", type=int, default=1_000, help="a day")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", action="store_true", help="a fault each night")
    options = parser.parse_args()
    shop = Shop(options.seed, list_length=100)
    if options.faults:
        run_bad_month(shop, options.nights, options.searches)
        return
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
