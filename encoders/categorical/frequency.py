"""How common a level is."""

from collections.abc import Sequence

from encoders.base.encoder import Output, State
from encoders.base.per_level import CategoricalEncoder
from encoders.columns.batch import Batch
from encoders.columns.levels import Levels
from encoders.columns.tally import add_tallies, look_up


class FrequencyEncoder(CategoricalEncoder):
    """The level's share of training rows; for a list, the mean over its members. Unseen is 0.

    Parameters
    ----------
    cross : bool, default=False
        Encode the combination of all columns as one category, instead of each column.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import FrequencyEncoder
    >>> encoder = FrequencyEncoder().fit(pd.DataFrame({"brand": ["a", "a", "a", "b"]}))
    >>> encoder.transform(pd.DataFrame({"brand": ["a", "unseen"]})).tolist()
    [[0.75], [0.0]]
    """

    row_wise = True

    def __init__(self, cross: bool = False):
        self.cross = cross

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        return {"tally": super().learn_key(levels, batch), "rows": batch.n_rows}

    def merge_key(self, statistics: Sequence[State]) -> State:
        return {
            "tally": add_tallies([part["tally"] for part in statistics]),
            "rows": sum(part["rows"] for part in statistics),
        }

    def finish_key(self, statistics: State) -> State:
        counts = statistics["tally"]
        return {"keys": counts["keys"], "shares": counts["count"] / statistics["rows"]}

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        shares = look_up(table["keys"], table["shares"], levels.keys, 0)
        return [levels.gather(shares[levels.codes])]

    def key_names(self, table: State, key: str) -> list[str]:
        return [f"{key}_frequency"]
