"""The events of a training log and of its activity files, read into the partitions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.activity.columns import EventReader
from clickrank.activity.events import (
    CLAIMED,
    CLICKED,
    NO_KEY,
    OFFERED,
    VISITORS,
    Arrays,
    Events,
    is_touch,
    lacks_context,
    searches_of,
    settled,
)
from clickrank.activity.features import ActivityFeatures
from clickrank.config.durations import DAY
from clickrank.data.erased import ERASED
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.inputs import FilePart, Inputs
from clickrank.data.labels.job import newest_plausible
from clickrank.ingest.files import IngestedFile, subject_folder
from clickrank.ingest.traffic import fitted
from clickrank.io.artifact import Artifact
from clickrank.io.context import ReadContext
from clickrank.io.sources import Source
from clickrank.util.errors import ClickrankError

IDS = ("item", *VISITORS)
_MINUTE = 60
_SAMPLE_STEP = 100


class OutsidePart(NamedTuple):
    """One part of a file's events outside searches."""

    file: IngestedFile
    number: int


class Sink(Protocol):
    """Where the events go."""

    @property
    def features(self) -> ActivityFeatures: ...

    def add_events(self, events: Events, name: str) -> None: ...


@dataclass
class Survey:
    """What reading some parts found."""

    audit: RowAudit = field(default_factory=RowAudit)
    """Of the events outside searches."""
    log_audit: RowAudit = field(default_factory=RowAudit)
    """Of the log's other rows."""
    names: Counter[str] = field(default_factory=Counter)
    page_events: set[str] = field(default_factory=set)
    minutes: Counter[int] = field(default_factory=Counter)
    """The events of each minute."""
    ids: dict[tuple[bool, str], np.ndarray] = field(default_factory=dict)
    """The distinct keys of each kind of id, outside searches (True) and in them."""
    searches: list[Arrays] = field(default_factory=list)
    waiting: list[Events] = field(default_factory=list)
    """Events that need their search, or may be retries, and so are written once `settled`."""
    newest: dict[int, float] = field(default_factory=dict)
    """Per day."""
    sample: list[np.ndarray] = field(default_factory=list)
    """The time of every `_SAMPLE_STEP`th event."""

    def add(self, other: "Survey") -> None:
        self.audit.add(other.audit)
        self.log_audit.add(other.log_audit)
        self.names += other.names
        self.minutes.update(other.minutes)
        self.page_events |= other.page_events
        self.searches += other.searches
        self.waiting += other.waiting
        self.sample += other.sample
        self.newest |= {d: max(t, self.newest.get(d, t)) for d, t in other.newest.items()}
        for kind, keys in other.ids.items():
            self.ids[kind] = pd.unique(np.append(keys, self.ids.get(kind, keys[:0])))

    def span(self, max_events: int) -> tuple[float, float]:
        """When the newest `max_events` or so start, and the newest plausible time."""
        minutes, counts = np.array(sorted(self.minutes.items())).T
        per_day = pd.Series(counts).groupby(minutes * _MINUTE // DAY).sum()
        end = newest_plausible(
            np.array([self.newest[d] for d in per_day.index]), per_day.to_numpy()
        )
        older = minutes[counts[::-1].cumsum()[::-1] > max_events]
        return min(older[-1] * _MINUTE, end) if len(older) else -np.inf, end

    def edges(self, n_events: int) -> np.ndarray:
        """Times with about that many events between each and the next."""
        step = max(n_events // _SAMPLE_STEP, 1)
        return np.sort(np.concatenate(self.sample))[step::step]

    def late_events(self) -> Events:
        """Those that waited for their search."""
        return settled(Events.joined(self.waiting), Arrays.joined(self.searches))

    def require_matching_ids(self, kinds: Sequence[str]) -> None:
        for kind in kinds:
            theirs, ours = (self.ids.get((outside, kind), ()) for outside in (True, False))
            if len(theirs) and len(ours) and not np.isin(theirs, ours).any():
                raise ClickrankError(
                    f"None of the {len(theirs):,} {kind} ids in the events outside searches occurs "
                    f"in the log. Check that both spell them alike, and activity.{kind}."
                )


def event_parts(files: list[IngestedFile], inputs: Inputs) -> list[FilePart | OutsidePart]:
    outside = [OutsidePart(f, n) for f in files for n in range(len(f.rows.get("activity", [])))]
    return [*inputs.file_parts("events"), *outside]


def read_part(
    sink: Sink,
    inputs: Inputs,
    job: tuple[int, FilePart | OutsidePart],
    ids: dict[str, pa.Array] | None = None,
) -> Survey:
    """`ids` is as for `EventReader`."""
    number, part = job
    features = sink.features
    reader = EventReader(features.spec, inputs.columns, inputs.schema, ids=ids)
    url = part.file.url if isinstance(part, OutsidePart) else inputs.files[part.source]
    context, survey = ReadContext(Source(url=url), inputs.schema.dialect, 0), Survey()
    if isinstance(part, OutsidePart):
        folder = subject_folder(part.file.path, "activity", part.file.subject)
        table = reader.with_known_names(Artifact(folder).read(part.number))
        if part.file.is_traffic:
            table = fitted(table, inputs.schema, inputs.vector_lengths, context.notes)
        is_erased = inputs.erased.mask(table, features.spec.settings.renamed)
        context.counts[ERASED] += int(is_erased.sum())
        events = reader.single_events(table.filter(~is_erased), context)
        survey.audit = RowAudit(
            rejections=context.rejections, filtered=context.counts, used=events.size
        )
    else:
        events = reader.log_events(inputs.read_kept(part, survey.log_audit), context)
        survey.log_audit.add(RowAudit(rejections=context.rejections, filtered=context.counts))
    waiting = lacks_context(events, features.context)
    if isinstance(part, OutsidePart) and part.file.is_traffic:
        waiting |= (events["search"] != NO_KEY) & np.isin(events["kind"], (CLICKED, CLAIMED))
        waiting |= (events["retry"] != NO_KEY) & is_touch(events)
    survey.waiting = [events.take(waiting)]
    del events["retry"]
    is_ready = ~waiting & (events["kind"] != OFFERED)
    sink.add_events(events if is_ready.all() else events.take(is_ready), f"{number:06}")
    survey.names = +reader.names
    survey.page_events = reader.page_events
    survey.searches = [searches_of(events)]
    times = np.sort(events["time"][events["kind"] != OFFERED])
    survey.sample = [times[::_SAMPLE_STEP].copy()]
    minutes, counts = np.unique(times // _MINUTE, return_counts=True)
    survey.minutes.update(dict(zip(minutes.astype(int).tolist(), counts.tolist(), strict=True)))
    last = times[np.diff(times // DAY, append=np.inf) > 0]
    survey.newest = {int(time // DAY): float(time) for time in last}
    # One caller's stray event must not look like a file whose ids are spelled differently.
    for kind in () if isinstance(part, OutsidePart) and part.file.is_traffic else IDS:
        keys = pd.unique(events[kind])
        survey.ids[isinstance(part, OutsidePart), kind] = keys[keys != NO_KEY]
    return survey
