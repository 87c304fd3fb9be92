"""A simulated shop's orders: a machine goes with its refill, and customers buy refills again."""

from functools import cache

import numpy as np
import pandas as pd

from tests.clickrank.retrieval import shop
from tests.helpers import pipeline, run_gate

START = pd.Timestamp("2023-01-01", tz="UTC")
NOW = START + pd.Timedelta(days=731)
N_TYPES, MAKES = 20, 4
ROLES = {"item": "sku", "user": "customer", "time": "time", "order": "order"}
CATALOG = pd.DataFrame(
    [
        (f"{part}-{kind}-{make}", f"{part} {kind}", f"Steel {part} no. {kind}{make}", 10 + 5 * make)
        for part in ("machine", "refill")
        for kind in range(N_TYPES)
        for make in range(MAKES)
    ],
    columns=["sku", "category", "title", "price"],
)


def lines(customers=700, seed=0):
    """Two years. Each customer keeps to one type, and sometimes changes its make."""
    random = np.random.default_rng(seed)
    rows = []
    for customer in range(customers):
        kind, make = random.integers(N_TYPES), random.integers(MAKES)
        is_guest = random.random() < 0.3
        for number, day in enumerate(np.sort(random.uniform(0, 730, 1 if is_guest else 6))):
            parts = ["refill"]
            if not number or random.random() < 0.3:
                make = (make + random.integers(1, MAKES)) % MAKES
                parts.append("machine")
            skus = {f"{part}-{kind}-{make}" for part in parts}
            skus |= set(random.choice(CATALOG["sku"], int(random.random() < 0.3)))
            who = None if is_guest else f"c{customer}"
            rows += [(f"#{customer}-{number}", who, day, sku) for sku in sorted(skus)]
    log = pd.DataFrame(rows, columns=["order", "customer", "time", "sku"])
    return log.assign(time=START + pd.to_timedelta(log["time"], "D").dt.round("s"))


def write(folder, log, roles=ROLES, **sections):
    return shop.write(folder, log, roles, catalog=CATALOG, file="orders.csv", rounds=30, **sections)


@cache
def trained(new_folder):
    """The workdir, and the run. The customer `old` bought one thing, two years ago."""
    folder = new_folder("orders")
    old = pd.DataFrame([{"order": "#old", "customer": "old", "time": START, "sku": "refill-7-1"}])
    with pipeline(write(folder, pd.concat([lines(), old]))) as stages:
        assert run_gate(stages).outcome == "promoted"
        return folder / "work", stages.run()
