"""The attention curve of a data set, from its training rows."""

import numpy as np
import pyarrow as pa

from clickrank.attention import Attention, find_attention
from clickrank.config import Position
from clickrank.dataset import Dataset
from clickrank.fields import GRADE
from clickrank.queries import row_keys
from encoders.core.arrays import to_arrow, to_floats

_SAMPLE_PARTS = 2
NO_POSITIONS = "Most rows have no position, so position bias is not corrected."
UNIDENTIFIED = (
    "The log cannot identify the attention curve: too few clicked items were shown at more than "
    "one position. Half of the fall in clicks is put down to position. Shuffle some lists, or set "
    "position.attention."
)


def attention_of(data: Dataset, settings: Position) -> tuple[Attention | None, list[str]]:
    """The curve, if the log has positions, and any warnings."""
    roles = data.columns
    if not roles.position:
        return None, []
    names = [*roles.query, roles.item]
    sample = pa.concat_tables(
        data.labelled.read(part, [*names, roles.position, GRADE]).filter(data.roles(part) == 0)
        for part in data.training_parts[:_SAMPLE_PARTS]
    )
    positions, grades = to_floats(to_arrow(sample[roles.position])), sample[GRADE].to_numpy()
    if np.mean(positions >= 0) < 0.5:
        return None, [NO_POSITIONS]
    columns = {name: to_arrow(sample[name]) for name in names}
    keys = [row_keys(columns, key) for key in dict.fromkeys([tuple(names), (roles.item,)])]
    attention = find_attention(positions, grades > grades.min(), keys, settings.attention)
    return attention, [UNIDENTIFIED] if settings.correct and attention.source == "assumed" else []
