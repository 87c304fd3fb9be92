"""What each customer has bought, for years. A bundle keeps it beside the neighbours."""

import numpy as np
import pyarrow as pa

from clickrank.activity.events import NO_KEY, Arrays
from clickrank.activity.spec import MAX_SALES, SALE_SECONDS
from clickrank.config.durations import DAY
from clickrank.util.groups import is_run_start, run_numbers, run_starts

MAX_PURCHASES = 30_000_000
"""Of all customers together. The latest stay."""
SAME_ORDER_SECONDS = 3_600.0
"""An export and the service may give one order slightly different times."""
NO_PURCHASES = pa.table(
    {"user": np.zeros(0, np.uint64), "row": np.zeros(0, np.int32), "time": np.zeros(0)}
)


def customers_of(touches: Arrays) -> np.ndarray:
    """Each touch's user, or else the one who logs in later in its visit."""
    users, visits = touches["user"], touches["visit"]
    places = np.where(users == NO_KEY, touches.size - 1, np.arange(touches.size))
    following = np.minimum.accumulate(places[::-1])[::-1]
    return np.where(visits[following] == visits, users[following], NO_KEY)


def remembered(sales: Arrays, end: float) -> pa.Table:
    """`user`, `row` and `time`: each customer's together, the newest first."""
    kept = Arrays({name: sales[name] for name in NO_PURCHASES.column_names})
    oldest = end - SALE_SECONDS
    if kept.size > MAX_PURCHASES:
        oldest = max(oldest, np.partition(kept["time"], -MAX_PURCHASES)[-MAX_PURCHASES])
    kept = kept.take((kept["user"] != NO_KEY) & (kept["time"] >= oldest))
    kept = kept.take(np.lexsort((-kept["time"], kept["user"])))
    places = np.arange(kept.size) - run_starts(kept["user"])[run_numbers(kept["user"])]
    return kept.take(places < MAX_SALES).to_table()


def count_rebuys(purchases: pa.Table, n_items: int) -> Arrays:
    """Per item, how often a customer bought it again, and the usual days before that."""
    bought = Arrays.from_table(purchases)
    bought = bought.take(bought["row"].argsort(kind="stable"))
    gaps = -np.diff(bought["time"], prepend=0)
    is_again = ~is_run_start(bought["row"], bought["user"]) & (gaps > SAME_ORDER_SECONDS)
    rows = bought["row"][is_again]
    rebuys = np.bincount(rows, minlength=n_items)
    logs = np.bincount(rows, np.log(gaps[is_again] / DAY), n_items) / np.maximum(rebuys, 1)
    return Arrays(rebuys=rebuys, interval=np.exp(logs) * (rebuys > 0))
