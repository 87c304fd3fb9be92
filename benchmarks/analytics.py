"""The simulated shop as GA4, Segment and Snowplow would export it, beside its clean log.

Each export has its vendor's traps. Models are judged by true relevance, on a later day's searches.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import print_table, scratch, trained, write_config
from clickrank.evaluation.metrics import ndcg
from clickrank.simulation.shop import Shop

Record = dict[str, Any]
IGLU = "iglu:com.snowplowanalytics.snowplow{}/jsonschema/1-0-0"


class Step(NamedTuple):
    """One thing that a shopper did."""

    kind: str
    time: pd.Timestamp
    user: str
    visit: int
    term: str
    items: list[str]
    number: int


def steps(searches: pd.DataFrame) -> Iterator[Step]:
    """The term has its list's time. Orders come later, and name no list."""
    number = 0
    for visit, (_, rows) in enumerate(searches.groupby("search_id", sort=False)):
        first = rows.iloc[0]
        own = [("search", 0, []), ("list", 0, rows["product_id"].tolist())]
        for kind, grade in (("click", 1), ("cart", 2), ("order", 3)):
            chosen = rows["product_id"][rows["grade"] >= grade].tolist()
            lists = [chosen] if kind == "order" and chosen else [[item] for item in chosen]
            own += [(kind, 20 * grade, items) for items in lists]
        for kind, seconds, items in own:
            number += 1
            time = first["timestamp"] + pd.Timedelta(seconds=seconds)
            yield Step(kind, time, first["user_id"], visit, first["keywords"], items, number)


def ga4(step: Step) -> list[Record]:
    """Sessions' ids clash, numbers are text or `(not set)`, and some visitors refuse consent."""
    names = {"search": "view_search_results", "list": "view_item_list", "click": "select_item"}
    names |= {"cart": "add_to_cart", "order": "purchase"}
    params = {"ga_session_id": {"int_value": str(step.visit // 3), "string_value": None}}
    if step.kind == "search":
        params["search_term"] = {"int_value": None, "string_value": step.term}
    is_listed = step.kind == "list" and step.visit % 10
    items = [
        {
            "item_id": item,
            "item_list_index": str(place) if is_listed else "(not set)",
            "item_list_name": "results" if step.kind in ("list", "click") else "(not set)",
        }
        for place, item in enumerate(step.items, 1)
    ]
    record = {
        "event_name": names[step.kind],
        "event_timestamp": str(step.time.value // 1_000),
        "event_params": [{"key": key, "value": value} for key, value in params.items()],
        "user_pseudo_id": None if step.visit % 50 == 0 else step.user,
        "user_id": None,
        "items": items,
    }
    return [record]


def segment(step: Step) -> list[Record]:
    """Clicks name no list, and only orders have the user's id."""
    names = {
        "search": "Products Searched",
        "list": "Product List Viewed",
        "click": "Product Clicked",
    }
    names |= {"cart": "Product Added", "order": "Order Completed"}
    products = [{"product_id": item, "position": n} for n, item in enumerate(step.items, 1)]
    properties: Record = {"query": step.term}
    if step.kind in ("list", "order"):
        properties = {"list_id": "results"} if step.kind == "list" else {}
        properties["products"] = products
    elif step.kind != "search":
        properties = {"product_id": step.items[0]}
    record = {
        "type": "track",
        "event": names[step.kind],
        "messageId": f"m{step.number}-{step.time.value}",
        "anonymousId": f"cookie of {step.user}",
        "userId": step.user if step.kind == "order" or step.visit % 2 else None,
        "timestamp": step.time.isoformat().replace("+00:00", "Z"),
        "properties": properties,
    }
    return [record, record | {"type": "page", "event": None}][: 1 + (step.kind == "search")]


def snowplow(step: Step) -> list[Record]:
    """As its flat table has them. Positions and names may be absent, and events may repeat."""
    types = {
        "list": "list_view",
        "click": "list_click",
        "cart": "add_to_cart",
        "order": "transaction",
    }
    vendor = "com_snowplowanalytics_snowplow"
    record: Record = {
        "event_id": f"e{step.number}-{step.time.value}",
        "collector_tstamp": f"{step.time + pd.Timedelta(seconds=3):%Y-%m-%d %H:%M:%S.000}",
        "derived_tstamp": f"{step.time:%Y-%m-%d %H:%M:%S.000}",
        "domain_userid": step.user,
        "domain_sessionid": f"{step.user} {step.time:%F} {step.visit}",
    }
    if step.kind == "search":
        record[f"unstruct_event_{vendor}_site_search_1"] = {"terms": step.term.split()}
    else:
        name = "results" if step.kind == "list" and step.visit % 2 else None
        action = {"type": types[step.kind], "name": name}
        record[f"unstruct_event_{vendor}_ecommerce_snowplow_ecommerce_action_1"] = action
        record[f"contexts_{vendor}_ecommerce_product_1"] = [
            {"id": item, "position": place if step.visit % 3 else None}
            for place, item in enumerate(step.items, 1)
        ]
    return [record] * (1 + (step.number % 20 == 0))


def enriched_line(record: Record) -> str:
    fields = [""] * 131
    places = {"collector_tstamp": 3, "event_id": 6, "domain_userid": 15, "domain_sessionid": 123}
    for name, place in (places | {"derived_tstamp": 124}).items():
        fields[place] = record[name]
    for name, value in record.items():
        if name.startswith("unstruct_event"):
            own = "/site_search" if "terms" in value else ".ecommerce/snowplow_ecommerce_action"
            data = {"schema": IGLU.format(own), "data": value}
            fields[58] = json.dumps({"schema": IGLU.format("/unstruct_event"), "data": data})
        if name.startswith("contexts"):
            parts = [{"schema": IGLU.format(".ecommerce/product"), "data": own} for own in value]
            fields[52] = json.dumps({"schema": IGLU.format("/contexts"), "data": parts})
    return "\t".join(fields)


VENDORS = {"ga4": ga4, "segment": segment, "snowplow": snowplow}


def write_export(path: Path, vendor: str, searches: pd.DataFrame) -> None:
    """The ending of the path chooses the kind of file. The events are in no order."""
    records = [record for step in steps(searches) for record in VENDORS[vendor](step)]
    records = [records[n] for n in np.random.default_rng(0).permutation(len(records))]
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pd.DataFrame(records).to_parquet(path)
    else:
        line = enriched_line if path.suffix == ".tsv" else json.dumps
        path.write_text("".join(f"{line(record)}\n" for record in records))


def true_ndcg(config: Path, later: pd.DataFrame, names: dict[str, str]) -> float:
    ranker = trained(config)
    frame = later.drop(columns=["grade", "relevance", "position"]).rename(columns=names)
    queries = pd.factorize(later["search_id"])[0]
    return float(np.nanmean(ndcg(queries, later["relevance"].to_numpy(), ranker.score(frame))))


def main() -> None:
    shop = Shop()
    later = shop.searches(3_000, day=7)
    with scratch() as folder:
        rows = [["clean log", f"{true_ndcg(shop.write(folder), later, {}):.3f}"]]
        for vendor, ending in (("ga4", "jsonl"), ("segment", "jsonl"), ("snowplow", "tsv")):
            for day in range(6):
                write_export(folder / vendor / f"{day}.{ending}", vendor, shop.searches(1_000, day))
            data = {"interactions": vendor, "format": vendor, "items": "catalog.parquet"}
            config = write_config(
                folder / f"{vendor}.toml", data=data, columns={"item_key": "product_id"}
            )
            names = {"product_id": "item_id", "keywords": "search_term"}
            rows.append([vendor, f"{true_ndcg(config, later, names):.3f}"])
    print_table(["log", "true NDCG@10"], rows)


if __name__ == "__main__":
    main()
