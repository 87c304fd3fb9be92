"""Simulated orders. Each item has a partner, and each customer a usual item and its rivals."""

import numpy as np
import pandas as pd

CONFIG = """\
name = "orders"

[data]
interactions = "orders.csv"
items = "catalog.parquet"

[columns]
item = "product_id"
order = "order_id"
user = "user_id"
time = "timestamp"
ignore = ["title", "image"]

[recommend]
"""
_DAYS = 730


def order_lines(
    groups: np.ndarray, n_orders: int, n_customers: int, end: pd.Timestamp, seed: int = 0
) -> pd.DataFrame:
    """Two years of them. Items and users are numbers, and items of one of the `groups` are rivals.

    A fifth of the orders are guests'.
    """
    random = np.random.default_rng(seed)
    n_items = len(groups)

    def popular(size: int) -> np.ndarray:
        return (n_items * random.random(size) ** 2).astype(int)

    by_group = groups.argsort(kind="stable")
    sizes = np.bincount(groups)
    starts = sizes.cumsum() - sizes
    customers = random.integers(n_customers, size=n_orders)
    usual = popular(n_customers)[customers]
    places = (sizes[groups[usual]] * random.random(n_orders) ** 2).astype(int)
    rivals = by_group[starts[groups[usual]] + places]
    first = np.where(random.random(n_orders) < 0.5, usual, rivals)
    # Each sort of line, and the share of the orders that have one.
    sorts = [(first, 1), (random.permutation(n_items)[first], 0.6), (popular(n_orders), 0.4)]
    orders = [np.flatnonzero(random.random(n_orders) < share) for _, share in sorts]
    items = np.concatenate([own[rows] for (own, _), rows in zip(sorts, orders, strict=True)])
    order = np.concatenate(orders)
    ages = np.sort(random.integers(_DAYS * 86_400, size=n_orders))[::-1]
    users = pd.array(customers, "Int64")
    users[random.random(n_orders) < 0.2] = pd.NA
    lines = {
        "order_id": order,
        "user_id": users[order],
        "timestamp": end - pd.to_timedelta(ages[order], "s"),
        "product_id": items,
    }
    return pd.DataFrame(lines).sort_values("order_id", kind="stable", ignore_index=True)
