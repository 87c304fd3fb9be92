"""What `add` finds: on MSRD's unseen queries, in a simulated shop, and at a million queries.

python -m benchmarks.missed [films] [nights] [million] [--validation]
"""

import argparse
import json
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import latency, msrd
from benchmarks.common import (
    PUBLIC_DATA,
    day_one_config,
    print_table,
    published,
    running_prefect,
    scratch,
    trained,
    write_config,
)
from benchmarks.load import Caller
from benchmarks.replay import running_service, wait_until_served
from benchmarks.speed import measure
from clickrank import Ranker
from clickrank.simulation.keywords import KeywordShop, Wish, mistyped
from clickrank.simulation.shop import CLICK_CHANCE, START, Shop

ADD, PAGE = 20, 10
NIGHTS, VISITS = 10, 600
RETYPES = 0.4
RELEVANT = 1
MILLION = 1_000_000


def without_a_letter(query: str) -> str:
    """Of its longest word."""
    longest = max(query.split(), key=len)
    place = zlib.crc32(query.encode()) // 10 % len(longest)
    words = query.split()
    words[words.index(longest)] = longest[:place] + longest[place + 1 :]
    return " ".join(words)


def added(ranker: Ranker, queries: list[str], add: int = ADD) -> list[set[str]]:
    """The first page of each, when the engine has found nothing."""
    distinct = pd.DataFrame({"query": list(dict.fromkeys(queries)), "doc_id": None})
    pages = ranker.rank(distinct, add=add).query(f"rank <= {PAGE}").groupby("query")["doc_id"]
    found = pages.agg(set)
    return [found.get(query, set()) for query in queries]


def other_shops_queries(validation: bool) -> list[str]:
    rows = pd.read_csv(PUBLIC_DATA / "homedepot" / "train.csv.zip", encoding="latin-1")
    tenths = (5, 6) if validation else (0, 1, 2)
    return [q for q in rows["search_term"].unique() if zlib.crc32(q.encode()) % 10 in tenths]


def films(folder: Path, validation: bool) -> None:
    training, held_out = msrd.load(folder, validation)
    ranker = trained(msrd.rated_config(folder, training))
    wanted = held_out[held_out["grade"] > 0].groupby("query")["doc_id"].agg(set)
    mixed = msrd.with_mixed_grades(held_out)
    rows = []
    for name, spell in {"as typed": str, "in capitals": str.upper}.items():
        scores = ranker.score(mixed[["doc_id"]].assign(query=mixed["query"].map(spell)))
        rows.append([f"NDCG@10 of the rated films, {name}", msrd.mean_ndcg(mixed, scores)])
    for name, spell in {"as typed": str, "a letter dropped": without_a_letter}.items():
        pages = added(ranker, list(map(spell, wanted.index)))
        recalls = [len(own & page) / len(own) for own, page in zip(wanted, pages, strict=True)]
        rows.append([f"recall@10, {name}", np.mean(recalls)])
    strangers = added(ranker, other_shops_queries(validation))
    rows.append(["Home Depot's queries that get a film", np.mean(list(map(bool, strangers)))])
    print_table([f"{len(wanted):,} unseen queries", ""], [[n, f"{v:.3f}"] for n, v in rows])


def visit(
    caller: Caller, shop: KeywordShop, wish: Wish, time: float, add: int, seed: list[int]
) -> Counter[str]:
    """Who sees nothing relevant may type the catalog's words. Both shops draw the same luck."""
    random, counts = np.random.default_rng(seed), Counter[str](visits=1)
    retypes = random.random() < RETYPES and wish.typed.lower() != wish.meant
    prices = shop.catalog["price"].to_numpy()
    for attempt, text in enumerate([wish.typed, wish.meant][: 1 + retypes]):
        query = {"keywords": text, "device": "phone", "user_id": wish.user}
        query["timestamp"] = now = time + 20 * attempt
        body = {"query": query, "items": shop.search(text), "limit": PAGE, "add": add}
        answer = json.loads(caller.post("/rank", body))
        items = np.array([int(item["id"]) for item in answer["items"]], int)
        relevance = wish.relevance[items]
        chances = CLICK_CHANCE[relevance] / np.arange(1, len(items) + 1)
        of_sale = (0.1 + 0.08 * relevance) * 0.5
        counts["revenue"] += (chances * of_sale * prices[items]).sum()
        is_clicked, is_sold = random.random((2, PAGE))[:, : len(items)] < [chances, of_sale]
        event = {"search_id": answer["search_id"], "user_id": wish.user, "timestamp": now + 5}
        events = [
            event | {"event": name, "product_id": f"{item:05}"}
            for name, happens in {"click": is_clicked, "purchase": is_clicked & is_sold}.items()
            for item in items[happens]
        ]
        if events:
            caller.post("/events", {"events": events})
        has_relevant = bool((relevance >= RELEVANT).any())
        counts.update(searches=1, failed=int(not has_relevant))
        if has_relevant:
            break
    return counts


def run_shop(shop: KeywordShop, folder: Path, add: int) -> list[Counter[str]]:
    """Each day's counts. The last is that after the tenth night."""
    from flows.train import train

    folder.mkdir()
    config = day_one_config(folder, data={"items": "catalog.parquet"})
    shop.catalog.to_parquet(folder / "catalog.parquet")
    flags = "--log", str(folder / "traffic"), "--explore", "0.1", "--deadline", "0"
    days = []
    with running_service("shop", folder / "work", *flags) as (client, _):
        for day in range(NIGHTS + 1):
            caller, counts = Caller(client.base_url.port), Counter[str]()
            for number, wish in enumerate(shop.wishes(VISITS, day)):
                time = START.timestamp() + 86_400 * (day + number / VISITS)
                counts.update(visit(caller, shop, wish, time, add, [day, number]))
            days.append(counts)
            if day < NIGHTS:
                result = train(str(config), str(folder / "work"))
                if (outcome := result["gate"]["outcome"]) == "promoted":
                    wait_until_served(client, f"shop@{Path(result['model']).name}")
                print(add, day, dict(counts), outcome, *result["gate"]["refusals"], flush=True)
    return days


def nights(folder: Path, validation: bool) -> None:
    shop = KeywordShop(Shop(seed=2 if validation else 1, items=1_200))
    with running_prefect():
        shops = {add: run_shop(shop, folder / str(add), add) for add in (0, ADD)}
    rows = []
    spans = {"first": slice(1, 2), "all ten": slice(1, None), "tenth": slice(-1, None)}
    for name, span in spans.items():
        without, with_add = (sum(days[span], Counter[str]()) for days in shops.values())
        failed = (f"{own['failed'] / own['searches']:.1%}" for own in (without, with_add))
        rows.append([name, *failed, f"{with_add['revenue'] / without['revenue'] - 1:+.1%}"])
    print_table(["after the night", "no relevant item", "with add", "true revenue"], rows)


def write_million(folder: Path) -> tuple[Path, list[str]]:
    """Titles of six simulated words by Zipf's law. Each query has two or three of one title's.

    The log names no visitors, so that every query teaches.
    """
    random = np.random.default_rng(0)
    letters = random.integers(ord("a"), ord("z") + 1, (200_000, 9), np.uint8)
    sizes = random.integers(4, 10, len(letters))
    words = np.array([row[:n].tobytes().decode() for row, n in zip(letters, sizes, strict=True)])
    weights = 1 / np.arange(10, len(words) + 10)
    titles = words.astype(object)[
        random.choice(len(words), (MILLION, 6), p=weights / weights.sum())
    ]
    ids = np.arange(MILLION).astype(str)
    catalog = pd.DataFrame({"item_id": ids, "title": list(map(" ".join, titles))})
    catalog.assign(price=random.lognormal(3, 1, MILLION)).to_parquet(folder / "catalog.parquet")
    wanted = random.integers(MILLION, size=2 * MILLION)
    queries = [" ".join(titles[item, : random.integers(2, 4)]) for item in wanted]
    log = pd.DataFrame({"query": queries, "item": wanted}).drop_duplicates("query")[:MILLION]
    shown = np.column_stack([log["item"], random.integers(MILLION, size=(MILLION, 2))])
    rows = {"query": log["query"].repeat(3), "item_id": ids[shown.ravel()]}
    pd.DataFrame(rows | {"grade": np.tile([1, 0, 0], MILLION)}).to_parquet(folder / "log.parquet")
    config = write_config(
        folder / "million.toml",
        name="million",
        data={"interactions": "log.parquet", "items": "catalog.parquet"},
        columns={"query": "query", "item": "item_id", "label": "grade"},
        split={"validation": 0.005, "test": 0.005},
        train={"rounds": 100, "rows": 200_000, "refit": False},
    )
    return config, queries


def million(folder: Path, validation: bool) -> None:
    config, queries = write_million(folder)
    stage = measure("benchmarks.missed", "--only-stage", config)
    print(f"\nThe stage: {stage.stages['similar_queries']:.0f} s and {stage.gigabytes:.1f} GB.")
    random = np.random.default_rng(1)
    texts = [mistyped(query, random) for query in queries[: 2 * latency.TURNS * latency.TURN]]
    items = random.integers(MILLION, size=(len(texts), latency.ITEMS)).astype(str).tolist()
    bodies = [{"query": {"query": t}, "items": own} for t, own in zip(texts, items, strict=True)]

    flags = "--log", str(folder / "traffic"), "--deadline", "0"
    with running_service(published(config), folder / "work", *flags) as (client, server):
        caller, rows = Caller(client.base_url.port), []
        for add in (0, ADD):  # each query is new to the service, and has a typo
            own = [body | {"add": add} for body in bodies[bool(add) :: 2]]
            cost = latency.cost(
                lambda number, own=own: caller.post("/rank", own[number]),
                lambda: latency.cpu_seconds(server),
            )
            rows.append([add, *cost])
        print_table(["add", "CPU time", "the bare booster", "times that"], rows)
        print(f"The worker has {server.memory_info().rss / 1e9:.1f} GB.")


def only_stage(config: Path) -> None:
    """In a process of its own, for its memory. It prints what `speed.measure` reads."""
    from clickrank.config import load_config
    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.order import Pipeline

    with Cache.open(config.parent / "work") as cache:
        Pipeline(load_config(config), cache).similar_queries()
    print(json.dumps({"stages": [r._asdict() for r in cache.records], "metrics": {"ndcg@10": 0}}))


def main() -> None:
    parts = {part.__name__: part for part in (films, nights, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--validation", action="store_true", help="other queries and seeds")
    parser.add_argument("--only-stage", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_stage:
        only_stage(options.only_stage)
        return
    for name in options.parts:
        with scratch() as folder:
            parts[name](folder, options.validation)


if __name__ == "__main__":
    main()
