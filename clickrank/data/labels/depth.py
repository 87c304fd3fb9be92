"""Rows that nobody passed over: those below where anybody looks, and mere product views.

The rows below would teach that an item is bad because the last ranker put it low.
"""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Columns
from clickrank.data.bots import clicks_like_a_bot
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.job import Job
from clickrank.io.artifact import Artifact
from clickrank.io.fields import GRADE, OUTCOME_TIME, QUERY
from clickrank.util.groups import run_numbers
from clickrank.util.notices import Notice
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_floats

MIN_CLICKED_SEARCHES = 100
MAX_CLICKS_BELOW = 0.01
MIN_ROWS_BELOW = 0.5
MIN_DEPTH = 3
"""If clicks end even sooner, the log is more likely sorted by its grades."""
_DEAD = 0.05  # a position's click rate, as a share of that of the positions above it
NO_IMPRESSIONS = Notice(
    "no_impressions",
    "This log seems to have no impressions. Its items come one at a time, as product views do, and "
    "not in lists, so a search model would take each view for an item that was passed over. Remove "
    "columns.search and add the section [recommend], or let `clickrank init` draft that.",
)
_MIN_EVENTS = 20


def cut_lists(
    job: Job, given: int | None, workers: Workers, audit: RowAudit
) -> tuple[float | None, list[Notice]]:
    """Rewrites the parts. Returns the last position that is kept, and warnings."""
    position = job.columns.position
    if not position or given == 0 or (not given and job.labels.transform):
        return None, []
    rows = Artifact(path=job.out)
    tallies = pd.concat(workers.map(partial(_tally, rows, position), rows.parts))
    tally = tallies.groupby(level=0).sum()
    depth = given or seen_depth(tally)
    if depth is None or not (below := tally[tally.index > depth].sum())["rows"]:
        return depth, []
    job.rewrite_parts(partial(_seen_rows, position, depth), workers)
    audit.counts[f"rows below position {depth:g} left out"] += int(below["rows"])
    shares = below / tally.sum()
    warning = (
        f"The lists are far longer than anybody looks: {shares['rows']:.0%} of the rows lie below "
        f"position {depth:g}, and get {shares['clicks']:.1%} of the clicks. They are left out, as "
        "unseen. Log only what was shown (with the service, send `limit`), or set position.depth."
    )
    return depth, [] if given else [Notice("long_lists", warning)]


def seen_depth(tally: pd.DataFrame) -> float | None:
    """From the `rows` and `clicks` of each position. None if most of the list is seen."""
    rows = tally["rows"].to_numpy()
    clicks = tally["clicks"].to_numpy()
    if clicks.sum() < MIN_CLICKED_SEARCHES:
        return None
    last = int(np.searchsorted(clicks.cumsum(), (1 - MAX_CLICKS_BELOW) * clicks.sum()))
    usual = clicks[: last + 1].sum() / rows[: last + 1].sum()
    while last + 1 < len(rows) and clicks[last + 1] > _DEAD * usual * rows[last + 1]:
        last += 1
    if last + 1 < MIN_DEPTH or rows[last + 1 :].sum() < MIN_ROWS_BELOW * rows.sum():
        return None
    return float(tally.index[last])


def _tally(rows: Artifact, position: str, part: int) -> pd.DataFrame:
    """A search's clicks weigh 1 together, and a bot's nothing."""
    table = rows.read(part, [QUERY, GRADE, position])
    queries = table[QUERY].to_numpy()
    clicked = table[GRADE].to_numpy() > 0
    clicked = clicked & ~clicks_like_a_bot(queries, clicked)
    searches = run_numbers(queries)
    weights = clicked / np.maximum(np.bincount(searches, clicked), 1)[searches]
    positions = to_floats(to_arrow(table[position]))
    return pd.DataFrame({"rows": 1, "clicks": weights}).groupby(positions).sum()


def _seen_rows(position: str, depth: float, part: int, rows: pa.Table) -> pa.Table:
    return rows.filter(~(to_floats(to_arrow(rows[position])) > depth))


def come_one_by_one(visits: np.ndarray, times: np.ndarray) -> bool:
    """Whether few of these events share their moment, as the items of a shown list do."""
    is_in_list = pd.DataFrame({"visit": visits, "time": times}).duplicated(keep=False)
    return len(visits) >= _MIN_EVENTS and bool(is_in_list.mean() < 0.3)


def about_impressions(rows: Artifact, columns: Columns) -> list[Notice]:
    has_lists = columns.position or columns.engine_rank or columns.parallel
    if has_lists or not (columns.event and columns.time):
        return []
    sample = rows.read(0, [QUERY, GRADE, OUTCOME_TIME]).to_pandas()
    lowest = sample[sample[GRADE] == sample[GRADE].min()]
    is_views = come_one_by_one(lowest[QUERY].to_numpy(), lowest[OUTCOME_TIME].to_numpy())
    return [NO_IMPRESSIONS] if is_views else []
