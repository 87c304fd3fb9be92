"""Events that were reported to the service. No name or id in them stops a run."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from clickrank.config import Columns, Labels
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.grading import SKIPPED, event_grades
from clickrank.io.fields import ITEM, QUERY, REPORTED
from clickrank.util.names import canonical, listing
from encoders.columns.hashing import combine

UNGRADED = "events whose name labels.events does not grade"
UNMATCHED = "events on a search that is not in the log, or on an item that it did not show"


def grade_reported(
    names: pa.Array, columns: Columns, labels: Labels, audit: RowAudit
) -> tuple[np.ndarray, np.ndarray]:
    """The grades, and which events have none. An event may be named as a flag column is."""
    flags = {canonical(name): grade for name, grade in (columns.flags | columns.chosen).items()}
    known = flags | event_grades(labels)
    known |= {name: grade for name, grade in flags.items() if known[name] != SKIPPED}
    levels = names.fill_null("").dictionary_encode()
    texts = levels.dictionary.to_pylist()
    audit.events.update(texts)
    audit.ungraded.update(text for text in texts if canonical(text) not in known)
    grades = np.array([known.get(canonical(t), np.nan) for t in texts])[levels.indices.to_numpy()]
    audit.filtered[UNGRADED] += int(np.isnan(grades).sum())
    return grades, np.isnan(grades)


def is_reported(events: pa.Table) -> np.ndarray:
    if REPORTED not in events.column_names:
        return np.zeros(len(events), bool)
    return events[REPORTED].to_numpy()


def without_unmatched(events: pa.Table, audit: RowAudit) -> pa.Table:
    """Logging starts at some time and old files are deleted, so some are to be expected."""
    if not (reported := is_reported(events)).any():
        return events
    pairs = combine(events[QUERY].to_numpy(), events[ITEM].to_numpy())
    return audit.leave_out(events, reported & ~np.isin(pairs, pairs[~reported]), UNMATCHED)


def about_reported(audit: RowAudit, n_reported: int, narrowed: bool) -> Iterator[str]:
    """`narrowed` says that a window or a filter leaves out answers on purpose."""
    if audit.ungraded:
        yield (
            f"{audit.filtered[UNGRADED]:,} events give no grade, since labels.events lacks "
            f"{listing(map(repr, sorted(audit.ungraded)))}. They still count as activity. "
            "Grade them, or list them in labels.skip."
        )
    if 2 * audit.filtered[UNMATCHED] > n_reported and not narrowed:
        yield (
            f"{audit.filtered[UNMATCHED]:,} of {n_reported:,} events match no logged answer. "
            "Check that each carries the search_id of its answer, and spells items as it does."
        )
