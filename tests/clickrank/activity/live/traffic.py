"""A simulated shop's traffic as records, and a version that follows them."""

import json
from functools import cache

import pandas as pd
import pytest

from clickrank.activity.live.keeper import Keeper
from clickrank.activity.live.snapshots import Snapshots
from clickrank.catalog.cells import BatchCells
from clickrank.pipeline.stages import activity as stage
from clickrank.ranking.activity import activity_of
from clickrank.traffic.records import Answer, Reported, now
from tests.clickrank.activity.logs import SHOP, every_event, trained, write

SEARCHES, PAGES = SHOP.log(sessions=400, days=3)
EVENTS = every_event(SEARCHES, PAGES).sort_values("timestamp", kind="stable")
CANDIDATES = SEARCHES.drop(columns=["grade", "relevance"])
CUT = CANDIDATES["timestamp"].quantile(0.7, interpolation="lower")
EARLY, LATE = EVENTS[EVENTS["timestamp"] < CUT], EVENTS[EVENTS["timestamp"] >= CUT]
NEW = CANDIDATES[CANDIDATES["timestamp"] >= CUT]
END = EVENTS["timestamp"].max()
LAST = NEW[NEW["search_id"] == NEW["search_id"].iloc[-1]]
NEXT = LAST.assign(search_id="next", timestamp=END + pd.Timedelta("1min"))
USER, ITEM = NEXT["user_id"].iloc[0], NEXT["product_id"].iloc[0]


@cache
def model(new_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "MAX_SINGLE_EVENTS", 2_000)
        return trained(write(new_folder("live"), EARLY))[0]


class Version:
    """As the service holds one. Its snapshots are in the folder."""

    def __init__(self, store, ranker, folder, digest="1"):
        self.ranker = ranker
        self.snapshots = Snapshots(folder / "snapshots")
        schema = ranker.bundle.schema
        self.keeper = Keeper(store, self.snapshots, ranker.bundle_memory, schema, digest)
        self.live = self.keeper.activity

    def features(self, frame, passed=None):
        ranker = self.ranker
        cells = BatchCells(ranker.reader.read(frame), ranker.bundle.catalogs.values())
        self.live.catch_up()
        events = None if passed is None else activity_of(ranker.bundle, passed)[0]
        found = self.live.memory(events).read(cells)
        return pd.DataFrame(found.T, frame.index, ranker.activity_columns).filter(like="activity.")

    def save(self):
        self.live.catch_up()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("clickrank.activity.live.keeper.SNAPSHOT_BYTES", 0)
            self.keeper.save_if_due()
        return self.snapshots.path(self.snapshots.names()[0])


def as_records(events):
    """Showings as answers. A click names only its search."""
    rows = json.loads(events.to_json(orient="records", date_format="iso", date_unit="us"))
    answers, found = {}, []
    for row in ({n: v for n, v in row.items() if v is not None} for row in rows):
        search = row.get("search_id")
        if search is None or row["event"] != "view":
            own = ["search_id", "timestamp", "product_id", "event", "price"] if search else row
            found.append(reported({name: row[name] for name in own}))
            continue
        if search not in answers:
            query = {n: v for n, v in row.items() if n not in ("product_id", "event", "position")}
            answers[search] = Answer(
                time=now(),
                search_id=str(search),
                model="v1",
                query=query,
                items=[],
                engine_ranks=[],
            )
            found.append(answers[search])
        answers[search].items.append(row["product_id"])
        answers[search].engine_ranks.append(len(answers[search].items))
    return found


def reported(*events):
    return Reported(time=now(), events=list(events))


def touch(time, **more):
    when = {} if time is None else {"timestamp": pd.Timestamp(time).isoformat()}
    return {"user_id": USER, "product_id": ITEM, "event": "click"} | when | more


def fill(store, events):
    for record in as_records(events):
        store.append(record)
