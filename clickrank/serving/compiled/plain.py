"""The step for encoders without a kernel, such as a user's own."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from clickrank.features.block import Block, Selection, as_array
from clickrank.features.chain import Chain, FittedStep
from clickrank.io.fields import ACTIVITY
from clickrank.serving.compiled.cells import RequestCells
from clickrank.serving.compiled.step import Slots, slots_of
from encoders.columns.batch import Batch


class PlainLinks:
    """Runs some links of a chain, and those they read from, on a batch of just their columns."""

    def __init__(
        self,
        chain: Chain,
        links: Sequence[FittedStep],
        slots: Slots,
        activity_names: Sequence[str] = (),
    ):
        features = [name for link in links for name in link.features if name in slots]
        self._chain = chain.making(features)
        self.columns = self._chain.columns
        self.layout = self._chain.layout().only(features)
        self._selection = Selection(self._chain.layout(), self.layout)
        self._slots = slots_of(self.layout.names, slots)
        self._activity_rows = {name: row for row, name in enumerate(activity_names)}

    def encode(self, batch: Batch) -> Block:
        return self._selection.block(self._chain.encode(batch))

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        batch = cells.batch(self.columns)
        for name in self.columns:
            if name in self._activity_rows:
                batch.columns[name] = pa.array(activity[self._activity_rows[name]])
            elif name.startswith(ACTIVITY):
                batch.columns[name] = pa.nulls(cells.n_rows, pa.float32())
        matrix[self._slots] = self.encode(batch).matrix(as_array).T
