"""How many training rows have each word."""

from collections.abc import Sequence

import numpy as np

from encoders.base.encoder import State
from encoders.columns.documents import Documents
from encoders.columns.tally import add_tallies


def count_words(documents: Documents) -> State:
    words = documents.words
    names = np.array(words.names(np.arange(len(words.keys))), dtype=object)
    return {
        "words": {"keys": words.keys, "count": documents.rows_per_word(), "names": names},
        "rows": len(documents.codes),
        "length": documents.lengths[documents.codes].sum(),
    }


def add_word_counts(parts: Sequence[State]) -> State:
    totals = {name: sum(part[name] for part in parts) for name in ("rows", "length")}
    return totals | {"words": add_tallies([part["words"] for part in parts])}
