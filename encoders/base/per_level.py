"""The base of encoders that keep one table of levels per column, or one for their cross."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse

from encoders.base.encoder import Encoder, Output, State
from encoders.columns.batch import Batch
from encoders.columns.levels import Levels
from encoders.columns.tally import add_tallies, tally


class CategoricalEncoder(Encoder):
    """Subclasses handle one key, which is a column or a cross. By default they count its levels."""

    mergeable = True
    cross: bool

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        return tally(levels.keys, np.bincount(levels.codes, minlength=len(levels.keys)))

    def merge_key(self, statistics: Sequence[State]) -> State:
        return add_tallies(statistics)

    def finish_key(self, statistics: State) -> State:
        return statistics

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        raise NotImplementedError

    def key_names(self, table: State, key: str) -> list[str]:
        raise NotImplementedError

    @property
    def keys(self) -> list[list[str]]:
        return [self.columns_] if self.cross else [[column] for column in self.columns_]

    def learn(self, batch: Batch) -> State:
        return _map(lambda key: self.learn_key(batch.levels(key), batch), self.keys, batch.threads)

    def merge(self, statistics: Sequence[State]) -> State:
        return [self.merge_key(parts) for parts in zip(*statistics, strict=True)]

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
