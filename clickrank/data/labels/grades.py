"""The grade of each single event, also of those that come apart from their search's rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Columns, Labels
from clickrank.config.inputs import MAX_GRADE
from clickrank.data.labels.audit import RowAudit
from clickrank.events.meanings import Meaning, Meanings
from clickrank.ingest.files import OUTSIDE
from clickrank.io.fields import GRADE, ITEM, MODEL_RANK, OFFERED, QUERY, REPORTED
from clickrank.io.values.conversion import per_level
from clickrank.io.values.numbers import outcomes_as_digits, parse_numbers
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing
from clickrank.util.notices import Notice
from encoders.columns.arrays import to_arrow, to_floats
from encoders.columns.hashing import combine
from encoders.columns.sums import look_up

SKIPPED = -np.inf
UNGRADED = "events whose name labels.events does not grade"
UNMATCHED = "events on a search that is not in the log, or on an item that it did not show"
UNSEEN = "returned items that no event reports as shown"
NOT_ASKED_FOR = "impression events on items that count as shown anyway"


def grade_events(
    rows: Mapping[str, pa.Array], columns: Columns, labels: Labels, file: str
) -> np.ndarray:
    """NaN where a row has no event or label, and SKIPPED for events that don't count."""
    if columns.event:
        return _by_event(rows[columns.event], columns, labels, file)
    if not columns.label:
        flags = (columns.flags | columns.chosen).items()
        return np.max([grade * flag_values(rows[name]) for name, grade in flags], axis=0)
    outcomes = to_floats(rows[columns.label])
    is_graded_later = labels.transform or labels.edges or labels.method == "rate"
    return outcomes if is_graded_later else checked_grades(outcomes, columns.label, file)


def checked_grades(grades: np.ndarray, column: str, file: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        invalid = (grades < 0) | (grades > MAX_GRADE) | (grades % 1 > 0)
    if invalid.any():
        raise ClickrankError(
            f"{file}, column {column!r}: {grades[invalid][0]:g} is not a grade. "
            f"Grades are whole numbers from 0 to {MAX_GRADE}. To cut an outcome into grades, "
            'set labels.transform = "quantile", or labels.edges.'
        )
    return grades


def flag_values(texts: pa.Array) -> np.ndarray:
    """1 or 0, and NaN for what is neither. An empty cell is 0."""

    def parse(levels: pa.Array) -> pa.Array:
        return pc.greater(parse_numbers(outcomes_as_digits(levels), "."), 0)

    return to_floats(per_level(texts.fill_null("0"), parse))


def grades_of(meanings: Sequence[Meaning]) -> np.ndarray:
    """NaN for a name without a grade."""
    grades = np.array([meaning.grade for meaning in meanings], float)
    grades[[meaning.is_skipped for meaning in meanings]] = SKIPPED
    return grades


def _by_event(events: pa.Array, columns: Columns, labels: Labels, file: str) -> np.ndarray:
    table = Meanings.of(columns, labels)
    meanings, codes = table.of_column(events)
    grades = grades_of(meanings)
    unknown = np.flatnonzero(np.isnan(grades[:-1])).tolist()
    # A prefix of a known event name that occurs only in the last row means a truncated file.
    if unknown and codes[-1] in unknown and (codes == codes[-1]).sum() == 1:
        last = meanings[codes[-1]].name
        if any(name.startswith(last) for name in [*table.grades, *table.skipped]):
            unknown.remove(codes[-1])
    if unknown:
        names = map(repr, events.filter(np.isin(codes, unknown)).unique().to_pylist())
        raise ClickrankError(
            f"{file}, column {columns.event!r}: unknown event {listing(names)}. "
            f"Grade it in labels.events (which has {listing(labels.events, 10)}), "
            "or leave it out with labels.skip."
        )
    return grades[codes]


def grade_reported(
    names: pa.Array, inside: np.ndarray, table: Meanings, audit: RowAudit
) -> tuple[np.ndarray, np.ndarray]:
    """The grades, and which events are of no use. `inside` says which name their search."""
    meanings, codes = table.of_column(names)
    grades = grades_of(meanings)[codes]
    audit.events.update(names.fill_null("").unique().to_pylist())
    is_ungraded = inside & np.isnan(grades)
    audit.ungraded.update(names.filter(is_ungraded).fill_null("").unique().to_pylist())
    audit.filtered[UNGRADED] += int(is_ungraded.sum())
    # Only what goes beyond a click is attributed: a click without a search was made elsewhere.
    lowest = min(filter(None, table.grades.values()), default=0)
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
        seen_at = look_up(keys, positions[told[firsts]], pairs, np.nan)
        has_moved = offered & (seen_at >= 0) & (seen_at != positions)
        events = with_column(events, position, pa.array(np.where(has_moved, seen_at, positions)))
        # An item that the shop has moved says nothing about the service's random swaps.
        ranks = np.where(has_moved, np.float32("nan"), events[MODEL_RANK].to_numpy())
        events = with_column(events, MODEL_RANK, pa.array(ranks))
    return audit.leave_out(events, offered & ~np.isin(pairs, pairs[reported]), UNSEEN)


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def about_reported(audit: RowAudit, n_reported: int, narrowed: bool) -> Iterator[Notice]:
    """`narrowed` says that a window or a filter leaves out answers on purpose."""
    if audit.ungraded:
        yield Notice(
            "ungraded_events",
            f"{audit.filtered[UNGRADED]:,} events give no grade, since labels.events lacks "
            f"{listing(map(repr, sorted(audit.ungraded)))}. They still count as activity. "
            "Grade them, or list them in labels.skip.",
        )
    if 2 * audit.filtered[UNMATCHED] > n_reported and not narrowed:
        yield Notice(
            "unmatched_events",
            f"{audit.filtered[UNMATCHED]:,} of {n_reported:,} events match no logged answer. "
            "Check that each carries the search_id of its answer, and spells items as it does.",
        )
    if 10 * audit.counts[NOT_ASKED_FOR] > n_reported:
        yield Notice(
            "idle_impressions",
            f"{audit.counts[NOT_ASKED_FOR]:,} impression events change nothing: all that their "
            'answers returned counts as shown. Send "impressions": "reported" to /rank, so that '
            "only the reported items and positions count.",
        )
