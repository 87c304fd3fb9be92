"""For `[recommend]`: each item's closest others and each customer's purchases, before some time."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.activity.events import Arrays
from clickrank.activity.spec import Grades
from clickrank.catalog.catalog import Catalog, catalog_path
from clickrank.results.rows import ITEMS, Counted, SessionLog
from clickrank.retrieval.likeness import compared_columns, indexed, levels_of
from clickrank.retrieval.neighbours import Neighbours, as_lists
from clickrank.retrieval.purchases import count_rebuys, customers_of, remembered
from clickrank.util.workers import Workers

_OF_VISITS = {"neighbours": "other", "after": "after", "near": "near"}
_OF_ORDERS = {"partners": "other", "orders": "count", "together": "near"}


def neighbours(out: Path, workers: Workers, log: SessionLog, before: float, most: int) -> Counted:
    # Imported here, so that other runs do not import Numba.
    from clickrank.retrieval.counting import count_baskets, count_items, count_links

    items = pq.read_table(log.path / ITEMS)
    keys, end = items["key"].to_numpy(), min(before, log.end)
    touches = Arrays.joined(workers.map(partial(_touches, log, keys, before), log.parts))
    purchases = remembered(touches.take(touches["is_sale"]), end)
    counts = count_items(touches, len(keys), end) | count_rebuys(purchases, len(keys))
    columns = {"key": keys, "id": items["id"]}
    columns |= {name: values.astype(np.float32) for name, values in counts.items()}
    for count, names in ((count_links, _OF_VISITS), (count_baskets, _OF_ORDERS)):
        links = count(touches, len(keys), end, most)
        columns |= {
            name: as_lists(links["item"], len(keys), links[of]) for name, of in names.items()
        }

    compared, levels = _catalog_levels(log, keys, before)
    columns["levels"], shared = indexed(levels, counts["monthly"])
    Neighbours(pa.table(columns), shared, purchases).save(out)
    return Counted(out, compared)


def _touches(log: SessionLog, keys: np.ndarray, before: float, part: int) -> Arrays:
    touches = Arrays.from_table(log.read(part, ["visit", "time", "user", "item", "name"]))
    touches = touches.take(touches["time"] < before)
    grades, names = Grades(log.spec), touches.pop("name")
    touches["user"] = customers_of(touches)
    touches["row"] = keys.searchsorted(touches.pop("item")).astype(np.int32)
    return Arrays(touches, grade=grades.of(names).astype(np.int8), is_sale=grades.is_sale(names))


def _catalog_levels(
    log: SessionLog, keys: np.ndarray, time: float
) -> tuple[dict[str, bool], Arrays]:
    if "items" not in log.catalogs:
        return {}, levels_of({}, {})
    catalog = Catalog.load(catalog_path(log.path, "items")).only(log.candidates)
    # The published neighbours go by the newest rows, and those of training by the rows of then.
    rows = catalog.rows_of(keys, np.full(len(keys), time if time < log.end else np.inf))
    compared = compared_columns(catalog)
    return compared, levels_of({name: catalog.take(name, rows) for name in compared}, compared)
