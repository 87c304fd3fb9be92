"""One search's whole list, from which its pages are cut."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from clickrank.experiments.interleaving import SHARED
from clickrank.service.live import Rankers
from clickrank.service.search import Search
from clickrank.traffic.records import Answer
from clickrank.util.keys import text_keys

PLACE = np.dtype(
    [
        ("row", np.int32),  # in the request, or -1 if that lacks the item
        ("key", np.uint64),  # of the item's id
        ("score", np.float32),
        ("team", np.int8),  # in an experiment, the arm that placed the item
        ("model_rank", np.int32),  # the position before neighbours were swapped
        ("is_unknown", np.bool_),  # to the catalog
        ("is_recorded", np.bool_),
    ]
)


@dataclass
class Ordering:
    search_id: str
    rankers: Rankers
    is_explored: bool
    places: np.ndarray
    """One for each position."""

    def to_bytes(self) -> bytes:
        head = to_json([self.search_id, self.rankers, self.is_explored])
        return head + b"\n" + self.places.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ordering":
        head, _, places = data.partition(b"\n")
        search_id, (model, experiment, arms), is_explored = json.loads(head)
        rankers = Rankers(model, experiment, tuple(arms))
        return cls(search_id, rankers, is_explored, np.frombuffer(places, PLACE).copy())

    def continued(self, search: Search) -> "Ordering | None":
        """For another request under this id, or None if that is another search.

        An item that is gone keeps its position, so that no later one moves to a page that was
        shown already. New items come last.
        """
        keys = item_keys(search.ids)
        rows_of: dict[int, deque[int]] = defaultdict(deque)
        for row, key in enumerate(keys.tolist()):
            rows_of[key].append(row)
        places = self.places.copy()
        places["row"] = [(rows_of[key] or deque([-1])).popleft() for key in places["key"].tolist()]
        new_rows = sorted(row for rows in rows_of.values() for row in rows)
        if len(new_rows) == len(keys):
            return None
        if not search.offset and (new_rows or (places["row"] < 0).any()):
            return None
        added = np.zeros(len(new_rows), PLACE)
        added["row"] = new_rows
        added["key"] = keys[new_rows]
        added["score"] = places["score"].min()
        added["team"] = SHARED
        added["model_rank"] = len(places) + 1 + np.arange(len(added))
        return replace(self, places=np.concatenate([places, added]))

    def page(self, search: Search) -> tuple[np.ndarray, list[float]]:
        """The page's places, and the scores of its positions.

        Those fall with the position, also where items were swapped or interleaved.
        """
        places = self.places[search.page]
        scores = np.sort(self.places["score"])[::-1][search.page]
        is_there = places["row"] >= 0
        if is_there.all():
            return places, scores.tolist()
        return places[is_there], scores[is_there].tolist()

    def as_answer(self, search: Search, places: np.ndarray) -> Answer:
        rows = places["row"].tolist()
        is_plain = not search.offset and search.impressions == "returned"
        return Answer.model_construct(
            format_version=1 if is_plain else 2,
            type="answer",
            time=search.time,
            search_id=self.search_id,
            model=self.rankers.model,
            query=search.query,
            items=[search.ids[row] for row in rows],
            engine_ranks=(places["row"] + 1).tolist(),
            values={name: [own[row] for row in rows] for name, own in search.values.items()},
            explored=self.is_explored,
            model_ranks=places["model_rank"].tolist() if self.is_explored else [],
            experiment=self.rankers.experiment,
            teams=places["team"].tolist() if self.rankers.experiment else [],
            offset=search.offset,
            later=max(len(self.places) - search.offset - len(rows), 0),
            impressions=search.impressions,
        )


def item_keys(ids: list[Any]) -> np.ndarray:
    return text_keys(list(map(str, ids)))
