"""The orders of recent searches, which the store holds for their later pages and reloads."""

import hashlib

import numpy as np

from clickrank.ranking.query import Query
from clickrank.ranking.ranking import Ranking
from clickrank.traffic.journal import Kept
from clickrank.traffic.store import Store

PAGES_SECONDS = 3_600
RELOAD_SECONDS = 600
TOLERANCE = 0.2
"""A reload keeps its order until a score has moved by this share of the scores' range."""
# The 3 is the version of `Ranking`'s bytes, so that another release's replicas do not find them.
_OF_ID = b"3 search "
OF_REQUEST = b"3 request "


def key_of(model: str | None, search_id: str) -> bytes:
    return _OF_ID + hashlib.sha256(f"{model} {search_id}".encode()).digest()[:16]


def recall(store: Store, key: bytes) -> Ranking | None:
    """Raises StoreError."""
    data = store.recall(key)
    if data and data.startswith(_OF_ID):
        data = store.recall(data)
    return Ranking.from_bytes(data) if data else None


def still_holds(earlier: Ranking, scores: np.ndarray, is_same_moment: bool) -> bool:
    """Whether a reload's scores are near enough to the earlier ones.

    At the same moment they differ only if events have come late, which should count.
    """
    moved = np.abs(scores[earlier.places["row"]] - earlier.places["score"]).max()
    return bool(moved <= (0 if is_same_moment else TOLERANCE * np.ptp(scores)))


def to_keep(query: Query, ranking: Ranking, key: bytes | None, has_beacons: bool) -> list[Kept]:
    """With pages, the request's key leads to the id's, since later pages change the ranking."""
    if not query.is_paged and not has_beacons:
        return [Kept(key, ranking.to_bytes(), RELOAD_SECONDS)] if key else []
    id_key = key_of(query.model, ranking.search_id)
    kept = [Kept(id_key, ranking.to_bytes(), PAGES_SECONDS)]
    if key:
        kept.append(Kept(key, id_key, RELOAD_SECONDS))
    return kept
