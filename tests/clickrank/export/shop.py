"""A simulated shop with gaps, awkward text, and a gain from each kind of exported feature."""

import json
import shutil

import numpy as np
import pandas as pd

from tests.helpers import edit, pipeline, project

HOSTILE = [
    "} efi.p0=9 {!func}1",
    'it\'s "quoted" \\',
    "${p0} $id0 {{p0}} {{#toJson}}",
    "*:* OR (a,b)&rq=",
    "靴 café <b>",
]
BRANDS = [*HOSTILE, "plain", None]
WORDS = [*HOSTILE, "shoes", None]
COLUMNS = {
    "search": "search",
    "query": ["words", "budget", "filters"],
    "item": "item",
    "user": "user",
    "label": "grade",
}
USERS = pd.DataFrame({"user": [f"u{n}" for n in range(20)], "age": [None, *range(20, 58, 2)]})


def items(count=150, seed=0):
    random = np.random.default_rng(seed)
    price = random.normal(size=count).round(2)
    return pd.DataFrame(
        {
            "item": [*HOSTILE, *(f"{n:04}" for n in range(count - len(HOSTILE)))],
            "brand": random.choice(np.array(BRANDS, object), count),
            "price": np.where(random.random(count) < 0.2, np.nan, price),
            "size": np.where(random.random(count) < 0.2, np.nan, random.normal(size=count) * 1e-7),
            "tags": [list(random.choice(HOSTILE, n % 3, replace=False)) for n in range(count)],
        }
    )


def searches(catalog, count, length, seed=0):
    random = np.random.default_rng(seed)
    requests = pd.DataFrame(
        {
            "search": [f"s{n}" for n in range(count)],
            "user": random.choice(USERS["user"], count),
            "words": random.choice(np.array(WORDS, object), count),
            "budget": random.choice([np.nan, -1.5, 0, 0.1, 2], count),
            "filters": [list(random.choice(HOSTILE, n % 3, replace=False)) for n in range(count)],
        }
    )
    shown = [random.choice(catalog["item"], length, replace=False) for _ in range(count)]
    return requests.assign(item=shown).explode("item", ignore_index=True)


def trained(folder, **sections):
    """The bundle's folder."""
    log = searches(catalog := items(), 900, 10)
    rows = log.merge(catalog, how="left").merge(USERS, how="left")
    appeal = (
        rows["price"].fillna(2) * np.sign(rows["budget"].fillna(1))
        + (rows["size"] * 1e7).fillna(-2) * (rows["age"].fillna(99) > 35)
        + 2 * (rows["words"] == rows["brand"])
        + rows["tags"].map(lambda tags: HOSTILE[0] in tags)
        + 2 * (pd.factorize(rows["user"])[0] % 10 == pd.factorize(rows["item"])[0] % 10)
        + 2 * rows.apply(lambda row: row["brand"] in row["filters"], axis=1)
    )
    log["grade"] = (appeal + np.random.default_rng(1).normal(size=len(log)) > 1.5).astype(int)
    config = project(folder, log.iloc[:0], COLUMNS, default_features="exportable")
    tables = {"interactions": log, "items": catalog, "users": USERS}
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet")
    cross = {"encoder": "woe", "columns": ["user", "item"]}
    edit(config, data={name: f"{name}.parquet" for name in tables}, features=[cross])
    edit(config, train={"rounds": 150, "params": {"nthread": 1, "max_depth": 6}})
    with pipeline(edit(config, **sections)) as stages:
        return stages.publish().path


def without_packing(bundle, folder):
    """A copy of the bundle, as releases wrote it that gave OpenSearch a field per feature."""
    shutil.copytree(bundle, folder)
    manifest = json.loads((folder / "bundle.json").read_text())
    del manifest["packed_export"]
    (folder / "bundle.json").write_text(json.dumps(manifest | {"format_version": 3}))
    return folder


def hard_candidates(model, requests, length):
    """A catalog, partly of new items, and searches of it. Numbers lie at and beside thresholds."""
    random, catalog = np.random.default_rng(2), items(1_000, seed=3)
    rows = searches(catalog.iloc[:300], requests // 2, length, seed=4)
    rows = pd.concat([rows, searches(catalog, requests - requests // 2, length, seed=5)])
    rows["search"] = np.repeat(np.arange(requests), length)
    for name in ("price", "size"):
        at = np.concatenate([c.thresholds for c in model.forest.codings if c.feature == name])
        near = [at, np.nextafter(at, -np.inf), np.nextafter(at, np.inf), [np.nan] * 9, [0, 1e300]]
        catalog[name] = random.choice(np.concatenate(near, dtype=float), len(catalog))
    catalog.loc[::9, "brand"] = "an unseen brand"
    rows.loc[rows["search"] % 7 == 0, "user"] = HOSTILE[0]
    rows.loc[rows["search"] % 11 == 0, "words"] = "unseen\n'} ${words}"
    return catalog, rows.merge(catalog, how="left")
