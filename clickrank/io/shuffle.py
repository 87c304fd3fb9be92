"""An on-disk shuffle that puts all events of a query into one bucket.

A bucket is a range of query keys, so the order of queries doesn't depend on how many there are.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.io.fields import QUERY


def buckets_of(keys: np.ndarray, n_buckets: int) -> np.ndarray:
    return (keys >> 32) * n_buckets >> 32


def scatter(events: pa.Table, path: Path, n_buckets: int, key: str = QUERY) -> None:
    scatter_to(events, path, buckets_of(events[key].to_numpy(), n_buckets), n_buckets)


def scatter_to(events: pa.Table, path: Path, buckets: np.ndarray, n_buckets: int) -> None:
    """Write one record batch per bucket."""
    path.parent.mkdir(exist_ok=True)
    buckets = buckets.astype(np.uint16)
    if n_buckets > 1:
        events = events.take(buckets.argsort(kind="stable"))
    whole = pa.record_batch([c.combine_chunks() for c in events.columns], schema=events.schema)
    sizes = np.bincount(buckets, minlength=n_buckets)
    with pa.ipc.new_file(path, events.schema) as writer:
        for end, size in zip(sizes.cumsum(), sizes, strict=True):
            writer.write_batch(whole.slice(end - size, size))


def gather(folder: Path, bucket: int) -> pa.Table:
    batches = []
    for path in sorted(folder.iterdir()):
        with pa.OSFile(str(path)) as file:
            batches.append(pa.ipc.open_file(file).get_batch(bucket))
    return pa.Table.from_batches(batches).combine_chunks()
