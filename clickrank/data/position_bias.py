"""The attention curve of a data set, from its training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from clickrank.config import Position
from clickrank.data.attention import Attention, find_attention, with_exploration
from clickrank.data.bots import clicks_like_a_bot
from clickrank.data.dataset import Dataset
from clickrank.data.splits import visitor_keys
from clickrank.io.fields import GRADE, MODEL_RANK, QUERY
from clickrank.util.groups import row_keys
from clickrank.util.names import listing
from clickrank.util.notices import Notice
from encoders.columns.arrays import to_arrow, to_floats
from encoders.columns.levels import distinct
from encoders.numeric.bins import bin_numbers, inner_edges
from encoders.numeric.relative import RelativeEncoder

_SAMPLE_ROWS, _EXPLORED_ROWS, _SHUFFLE_ROWS = 500_000, 2_000_000, 80_000
_NEGLIGIBLE, _MAX_MARGIN = 0.01, 0.1  # of the variance in position
_FEW_SHOWINGS = 10  # of the median row's item
_FEW_BOTS = 0.002  # of searches
NO_POSITIONS = Notice(
    "no_positions", "Most rows have no position, so position bias is not corrected."
)
UNIDENTIFIED = Notice(
    "unidentified_attention",
    "The log cannot identify the attention curve, that is, tell position bias from a good ranking: "
    "too few items were shown again for the same query at another position. Half of the fall in "
    "clicks is put down to position, in the weighted metric too. Shuffle some lists, serve with "
    "--explore, or set position.attention.",
)


def attention_of(data: Dataset, settings: Position) -> tuple[Attention | None, list[Notice]]:
    """The curve, if the log has positions, and any warnings."""
    roles = data.columns
    if not roles.position:
        return None, []
    names, visitor = [*roles.query, roles.item], roles.user or roles.session
    read = list(dict.fromkeys(filter(None, [*names, visitor, roles.position, QUERY, GRADE])))
    sample = _first_rows(data, lambda part: data.labelled.read(part, read), _SAMPLE_ROWS)
    positions, grades = to_floats(to_arrow(sample[roles.position])), sample[GRADE].to_numpy()
    if np.mean(positions >= 0) < 0.5:
        return None, [NO_POSITIONS]
    clicked = grades > grades.min()
    bots = _bots(sample, visitor, clicked)
    warnings = _about_bots(sample, bots, visitor)
    columns = {name: to_arrow(sample[name]) for name in names}
    keys = [row_keys(columns, key) for key in dict.fromkeys([tuple(names), (roles.item,)])]
    order = _list_order(replace(data, refit=False), [])
    attention = find_attention(
        np.where(bots, np.nan, positions),
        clicked,
        # If an item's position says nothing, the estimate is the whole fall, whatever the ranker.
        [] if order == "unknown" else keys,
        settings.attention,
        sparse=order == "ranked" and bool(np.median(_occurrences(keys[-1])) < _FEW_SHOWINGS),
    )
    if not settings.attention and MODEL_RANK in data.labelled.column_names():
        attention = _explored(attention, data, visitor, grades.min())
        mean = attention.at(positions[~bots & (positions >= 0)]).mean()
        attention = attention.model_copy(update={"mean": float(mean)})
    if attention.source == "assumed":
        warnings.append(UNIDENTIFIED)
    return attention, warnings


def _first_rows(
    data: Dataset, read: Callable[[int], pa.Table], limit: int, having: str | None = None
) -> pa.Table:
    """Training rows. Parts are ranges of query keys, so these do not depend on their number."""
    tables = []
    for part in data.parts:
        rows, kept = read(part), data.subsets(part) == 0
        kept &= ~np.isnan(rows[having].to_numpy()) if having else True
        tables.append(rows.take(np.flatnonzero(kept)[:limit]))
        if not (limit := limit - len(tables[-1])):
            break
    return pa.concat_tables(tables)


def _bots(rows: pa.Table, visitor: str | None, clicked: np.ndarray) -> np.ndarray:
    by_visitor = clicks_like_a_bot(visitor_keys(rows, visitor), clicked)
    return by_visitor | clicks_like_a_bot(rows[QUERY].to_numpy(), clicked)


def _explored(earlier: Attention, data: Dataset, visitor: str | None, lowest: int) -> Attention:
    """Few answers are explored, so they are sought beyond the sample."""
    position = str(data.columns.position)
    names = list(filter(None, [visitor, position, QUERY, GRADE, MODEL_RANK]))
    rows = _first_rows(
        data, lambda part: data.labelled.read(part, names), _EXPLORED_ROWS, having=MODEL_RANK
    )
    if not len(rows):
        return earlier
    clicked = rows[GRADE].to_numpy() > lowest
    human = ~_bots(rows, visitor, clicked)
    ranks, positions = (rows[name].to_numpy()[human] for name in (MODEL_RANK, position))
    return with_exploration(earlier, ranks, positions, clicked[human])


def _about_bots(sample: pa.Table, bots: np.ndarray, visitor: str | None) -> list[Notice]:
    queries = sample[QUERY].to_numpy()
    if (share := len(np.unique(queries[bots])) / len(np.unique(queries))) < _FEW_BOTS:
        return []
    sentence = (
        f"{share:.1%} of training searches are by visitors who click most of what they are shown, "
        "as bots do. The attention estimate leaves them out, but training does not."
    )
    if visitor and len(ids := sample[visitor].filter(bots).drop_null().to_pandas()):
        sentence += f" The busiest: {listing(ids.value_counts().index)}."
    return [Notice("bots", sentence)]


def looks_shuffled(data: Dataset, varying: list[str]) -> bool:
    """Whether the lists are in random order. Then there is no bias, only noise.

    The engine's rank counts as a column: where it predicts the position, an uncorrected model would
    learn the bias from it.
    """
    return _list_order(data, [*varying, *filter(None, [data.columns.engine_rank])]) == "shuffled"


def _list_order(data: Dataset, varying: list[str]) -> Literal["ranked", "shuffled", "unknown"]:
    """Ranked if the item or a column predicts the position.

    That nothing predicts it proves little, since a ranker may know more than the log. Shuffled
    therefore also needs many items that were shown again for the same query.
    """
    roles = data.columns
    read = partial(data.table, names=[*varying, *roles.query, roles.item])
    batch = data.batch(_first_rows(data, read, _SHUFFLE_ROWS), False)
    percentiles = RelativeEncoder(["rank"]).bind([str(roles.position)]).encode(batch)[0]
    keys = [row_keys(batch.columns, names) for names in ([*roles.query, roles.item], [roles.item])]
    for name in varying:
        if data.schema.kinds[name] == "number":
            numbers = batch.numbers(name)
            keys.append(bin_numbers(numbers, inner_edges(numbers, 10, "quantile")))
        elif data.schema.kinds[name] == "category":
            keys.append(batch.levels([name]).codes)
    shares = [_explained(np.nan_to_num(percentiles, nan=0.5), key) for key in keys]
    if any(share > max(_NEGLIGIBLE, margin) for share, margin in shares):
        return "ranked"
    return "shuffled" if shares[0][1] < _MAX_MARGIN else "unknown"


def _explained(values: np.ndarray, key: np.ndarray) -> tuple[float, float]:
    """The adjusted share of the variance between keys that recur, and its margin of error.

    The margin is three standard errors of that share where the keys explain nothing.
    """
    recurs = _occurrences(key) > 1
    values, group = values[recurs], distinct(key[recurs])[1]
    sizes = np.bincount(group)
    if len(sizes) < 2 or not values.var():
        return 0, np.inf
    residuals = values - (np.bincount(group, values) / sizes)[group]
    freedom = len(values) - len(sizes)
    share = 1 - (residuals**2).sum() / freedom / values.var(ddof=1)
    return share, 3 * np.sqrt(2 * len(sizes) / freedom / len(values))


def _occurrences(key: np.ndarray) -> np.ndarray:
    """Per row, how many rows have its key."""
    group = distinct(key)[1]
    return np.bincount(group)[group]
