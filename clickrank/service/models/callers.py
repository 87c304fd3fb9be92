"""The kinds of request that callers have lately sent, which a new version must be able to take."""

import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from clickrank.ranking.audit import Audit
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.scorer import Scorer
from clickrank.traffic.journal import LONG_TIMEOUT, StoreError
from clickrank.traffic.records import Answer
from clickrank.traffic.store import Store, decoded
from clickrank.util.errors import ClickrankError
from clickrank.util.turns import give_way

RECENT_REQUESTS = 1_000
RECENT_SECONDS = 86_400
MAX_KINDS = 100
STRAYS, BUSY = 3, 200
"""A kind with so few requests, among so many, is a mistake. It holds no version back."""
_SAMPLE_ITEMS = 10
_ANSWER = b'"type":"answer"'


class _Latest(NamedTuple):
    query: Query
    candidates: Candidates
    number: int
    time: float
    arrivals: list[str]
    """Of the kind's last few requests. One may be noted again from the store."""


class Callers:
    """Requests are of one kind if they have the same fields, with values of the same types."""

    def __init__(self, is_strict: bool, asked_as: str | None):
        self._asked_as = asked_as
        self._is_strict = is_strict
        self._latest: dict[Hashable, _Latest] = {}
        self._n_requests = 0
        self._noted: set[int] = set()
        """The positions of the store's entries that were last read."""
        self._lock = threading.Lock()
        self.last_model: str | None = None
        """The version that made the newest stored answer."""

    @property
    def is_busy(self) -> bool:
        return self._n_requests >= BUSY

    def note(self, query: Query, candidates: Candidates, seconds: float | None = None) -> None:
        """A request that was answered, by default just now."""
        if not candidates.ids and not query.is_recommendation:  # it tells nothing of its items
            return
        types = map(type, query.values.values())
        kind = (
            *query.values,
            *types,
            *candidates.values,
            *query.fields,
            query.is_recommendation,
            query.kind,
        )
        with self._lock:
            self._n_requests += 1
            earlier = self._latest.pop(kind, None)
            arrivals = sorted({query.arrival, *(earlier.arrivals if earlier else ())})
            self._latest[kind] = _Latest(
                query, candidates, self._n_requests, seconds or time.time(), arrivals[-STRAYS - 1 :]
            )
            if len(self._latest) > MAX_KINDS:
                del self._latest[next(iter(self._latest))]

    def note_stored(self, store: Store) -> None:
        """Those of other processes, and from before this one started."""
        with suppress(StoreError):  # /health tells of a store that fails
            entries = store.newest(RECENT_REQUESTS, LONG_TIMEOUT)
            unread = [entry for entry in entries if entry.position not in self._noted]
            self._noted = {entry.position for entry in entries}
            for entry in unread:
                give_way()
                if _ANSWER not in entry.data[:60]:  # a call's events may be many to decode
                    continue
                if isinstance(answer := decoded(entry), Answer) and self._is_ours(answer):
                    self.last_model = answer.model or self.last_model
                    with suppress(ValueError):
                        seconds = datetime.fromisoformat(answer.time).timestamp()
                        query = Query(
                            answer.query,
                            is_recommendation=answer.is_recommendation,
                            kind=answer.kind,
                            arrival=answer.time,
                        )
                        self.note(query, Candidates.of(answer.items, answer.values), seconds)

    def fields(self) -> tuple[list[str], list[str]]:
        """The names that items have had, and those that queries have."""
        with self._lock:
            requests = list(self._latest.values())
        of_items = [name for latest in requests for name in latest.candidates.values]
        return of_items, [name for latest in requests for name in latest.query.fields]

    def refusals(self, scorer: Scorer) -> dict[Hashable, str]:
        """What the version would answer to each recent kind of request that it cannot take."""
        with self._lock:
            first = self._n_requests - RECENT_REQUESTS
            since = time.time() - RECENT_SECONDS
            recent = {
                kind: latest
                for kind, latest in self._latest.items()
                if latest.number > first and latest.time > since and not self._is_stray(latest)
            }
        answers = {kind: self._refusal(scorer, latest) for kind, latest in recent.items()}
        return {kind: refusal for kind, refusal in answers.items() if refusal}

    def _is_stray(self, latest: _Latest) -> bool:
        return self.is_busy and len(latest.arrivals) <= STRAYS

    def _is_ours(self, answer: Answer) -> bool:
        is_ranked = bool(answer.items) and not answer.is_miss
        return is_ranked and answer.is_aligned and answer.for_model == self._asked_as

    def _refusal(self, scorer: Scorer, latest: _Latest) -> str:
        audit = Audit(scorer.known_ids)
        sample = latest.candidates.take(list(range(len(latest.candidates.ids)))[:_SAMPLE_ITEMS])
        try:
            if latest.query.is_recommendation:
                scorer.require_recommender().require_kind(latest.query.kind)
                return ""
            scorer.cell_reader.request(latest.query, sample, audit)
        except ClickrankError as error:
            return str(error)
        return " ".join(map(str, audit.mistakes)) if self._is_strict else ""
