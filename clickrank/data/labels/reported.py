"""Events that come apart from their search's rows. No name or id in them stops a run."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from clickrank.config import Columns, Labels
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.grading import SKIPPED, event_grades
from clickrank.io.fields import GRADE, ITEM, MODEL_RANK, OFFERED, QUERY, REPORTED
from clickrank.io.ingest import OUTSIDE
from clickrank.util.names import canonical, listing
from encoders.columns.arrays import to_arrow, to_floats
from encoders.columns.hashing import combine
from encoders.columns.tally import look_up

UNGRADED = "events whose name labels.events does not grade"
UNMATCHED = "events on a search that is not in the log, or on an item that it did not show"
UNSEEN = "returned items that no event reports as shown"
NOT_ASKED_FOR = "impression events on items that count as shown anyway"


def grade_reported(
    names: pa.Array, inside: np.ndarray, columns: Columns, labels: Labels, audit: RowAudit
) -> tuple[np.ndarray, np.ndarray]:
    """The grades, and which events are of no use. `inside` says which name their search.

    An event may be named as a flag column is.
    """
    flags = {canonical(name): grade for name, grade in (columns.flags | columns.chosen).items()}
    known = flags | event_grades(labels)
    known |= {name: grade for name, grade in flags.items() if known[name] != SKIPPED}
    levels = names.fill_null("").dictionary_encode()
    texts = levels.dictionary.to_pylist()
    audit.events.update(texts)
    codes = levels.indices.to_numpy()
    grades = np.array([known.get(canonical(text), np.nan) for text in texts])[codes]
    is_ungraded = inside & np.isnan(grades)
    audit.ungraded.update(texts[code] for code in np.unique(codes[is_ungraded]))
    audit.filtered[UNGRADED] += int(is_ungraded.sum())
    # Only what goes beyond a click is attributed: a click without a search was made elsewhere.
    lowest = min((grade for grade in known.values() if grade > 0), default=0)
    is_outside = ~inside & ~(grades > lowest) & (grades != SKIPPED)
    audit.filtered[OUTSIDE] += int(is_outside.sum())
    return grades, is_ungraded | is_outside


def has_search(rows: Mapping[str, pa.Array] | pa.Table, columns: Columns) -> np.ndarray:
    present = [np.asarray(rows[name].is_valid()) for name in [columns.item, *columns.search]]
    return np.all(present[1:] or [np.ones(len(present[0]), bool)], axis=0)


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


def as_reported(events: pa.Table, position: str | None, audit: RowAudit) -> pa.Table:
    """An offered item stays only if an event shows that it was seen, at that event's position.

    An impression's position comes before a click's. Without either, the answer's holds.
    """
    if OFFERED not in events.column_names:
        return events
    reported = is_reported(events)
    offered = events[OFFERED].to_numpy()
    pairs = combine(events[QUERY].to_numpy(), events[ITEM].to_numpy())
    grades = events[GRADE].to_numpy()
    is_ignored = reported & (grades == 0) & ~np.isin(pairs, pairs[offered])
    audit.counts[NOT_ASKED_FOR] += int(is_ignored.sum())
    if not offered.any():
        return events
    if position:
        positions = to_floats(to_arrow(events[position]))
        told = np.flatnonzero(reported & (positions >= 0))
        told = told[np.lexsort([positions[told], grades[told]])]
        keys, firsts = np.unique(pairs[told], return_index=True)
        found = look_up(keys, positions[told[firsts]], pairs, np.nan)
        has_moved = offered & (found >= 0) & (found != positions)
        events = with_column(events, position, pa.array(np.where(has_moved, found, positions)))
        # An item that the shop has moved says nothing about the service's random swaps.
        ranks = np.where(has_moved, np.float32("nan"), events[MODEL_RANK].to_numpy())
        events = with_column(events, MODEL_RANK, pa.array(ranks))
    return audit.leave_out(events, offered & ~np.isin(pairs, pairs[reported]), UNSEEN)


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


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
    if 10 * audit.counts[NOT_ASKED_FOR] > n_reported:
        yield (
            f"{audit.counts[NOT_ASKED_FOR]:,} impression events change nothing: all that their "
            'answers returned counts as shown. Send "impressions": "reported" to /rank, so that '
            "only the reported items and positions count."
        )
