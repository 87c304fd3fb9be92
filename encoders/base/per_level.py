"""The base of encoders that keep one table of levels per column, or one for their cross."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse

from encoders.base.encoder import AdditiveEncoder, Output, State
from encoders.columns.batch import Batch
from encoders.columns.levels import Levels
from encoders.columns.sums import Tally, look_up, most_common, tally


def count_levels(levels: Levels) -> Tally:
    table = tally(levels.keys, np.bincount(levels.codes, minlength=len(levels.keys)))
    table["names"] = np.array(levels.names(levels.keys.searchsorted(table["keys"])), dtype=object)
    return table


def vocabulary(table: Tally, limit: int | None = None, min_count: int = 1) -> State:
    """The most common levels, numbered in the order of their names."""
    kept = most_common(table, limit, min_count)
    names = table["names"][kept]
    order = names.argsort(kind="stable")
    return {"keys": table["keys"][kept], "places": order.argsort(), "names": names[order].tolist()}


def indices_in(words: State, keys: np.ndarray) -> np.ndarray:
    """Each key's index in the vocabulary, or -1."""
    return look_up(words["keys"], words["places"], keys, -1)


def sparse_rows(columns: np.ndarray, offsets: np.ndarray, width: int) -> sparse.csr_matrix:
    """A matrix with ones in `columns`. A column of -1 is left out."""
    known = columns >= 0
    starts = np.concatenate(([0], np.cumsum(known)))[offsets].astype(np.int32)
    data = np.ones(starts[-1], np.float32)
    indices = columns[known].astype(np.int32)
    matrix = sparse.csr_matrix((data, indices, starts), shape=(len(offsets) - 1, width))
    matrix.sort_indices()
    return matrix


class CategoricalEncoder(AdditiveEncoder):
    """Subclasses handle one key, which is a column or a cross. By default they name its levels."""

    cross: bool

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        return count_levels(levels)

    def finish_key(self, statistics: State) -> State:
        return vocabulary(statistics)

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        raise NotImplementedError

    def key_names(self, table: State, key: str) -> list[str]:
        raise NotImplementedError

    @property
    def keys(self) -> list[list[str]]:
        return [self.columns_] if self.cross else [[column] for column in self.columns_]

    def learn(self, batch: Batch) -> State:
        return _map(lambda key: self.learn_key(batch.levels(key), batch), self.keys, batch.threads)

    def finish(self, statistics: State) -> State:
        return [self.finish_key(part) for part in statistics]

    def encode(self, batch: Batch) -> Output:
        outputs = _map(
            lambda pair: self.encode_key(pair[1], batch.levels(pair[0]), batch),
            list(zip(self.keys, self.state_, strict=True)),
            batch.threads,
        )
        if len(outputs) == 1:
            return outputs[0]
        if self.sparse_output:
            return sparse.hstack(outputs, format="csr")
        return [column for output in outputs for column in output]

    def output_names(self) -> list[str]:
        return [
            name
            for key, table in zip(self.keys, self.state_, strict=True)
            for name in self.key_names(table, "_x_".join(key))
        ]


def _map(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    if threads == 1 or len(items) == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:  # Arrow and numpy release the GIL while they work
        return list(pool.map(function, items))
