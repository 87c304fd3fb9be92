"""Lists that are far longer than anybody looks, cut to the part that was seen.

The rows below would teach that an item is bad because the last ranker put it low.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from clickrank.data.bots import clicks_like_a_bot
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.job import Job
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import GRADE, QUERY
from clickrank.util.groups import run_numbers
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_floats

MIN_CLICKED_SEARCHES = 100
MAX_CLICKS_BELOW = 0.01
MIN_ROWS_BELOW = 0.5
MIN_DEPTH = 3
"""If clicks end even sooner, the log is more likely sorted by its grades."""
_DEAD = 0.05  # a position's click rate, as a share of that of the positions above it


def cut_lists(
    job: Job, given: int | None, workers: Workers, audit: RowAudit
) -> tuple[float | None, list[str]]:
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
    kept = job.out / "_kept"  # apart from the input, so that a lost worker's part can be redone
    list(workers.map(partial(_rewrite, rows, position, depth, kept), rows.parts))
    for path in kept.iterdir():
        path.replace(job.out / path.name)
    kept.rmdir()
    audit.counts[f"rows below position {depth:g} left out"] += int(below["rows"])
    shares = below / tally.sum()
    warning = (
        f"The lists are far longer than anybody looks: {shares['rows']:.0%} of the rows lie below "
        f"position {depth:g}, and get {shares['clicks']:.1%} of the clicks. They are left out, as "
        "unseen. Log only what was shown (with the service, send `limit`), or set position.depth."
    )
    return depth, [] if given else [warning]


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


def _rewrite(rows: Artifact, position: str, depth: float, kept: Path, part: int) -> None:
    table = rows.read(part)
    write_part(kept, part, table.filter(~(to_floats(to_arrow(table[position])) > depth)))
