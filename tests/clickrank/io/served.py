"""Simulated traffic, as the service logs it."""

from datetime import UTC, datetime, timedelta

import numpy as np

from clickrank.experiments.shuffles import swap_neighbours
from clickrank.traffic.log import LogWriter
from clickrank.traffic.records import Answer, Reported
from tests.helpers import edit

START = datetime(2026, 3, 1, tzinfo=UTC)
QUALITY = np.random.default_rng(0).uniform(0.05, 0.9, 320)


def moment(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def answer(search="s1", items=("a", "b", "c"), second=0, **fields):
    usual = {"model": "v7", "query": {}, "engine_ranks": list(range(len(items), 0, -1))}
    return Answer(time=moment(second), search_id=search, items=list(items), **usual | fields)


def event(search="s1", item="b", name="click", second=5, **fields):
    row = {"search_id": search, "item_id": item, "event": name} | fields
    return Reported(time=moment(second), events=[row])


def simulated(searches, explore=0.0, exponent=1.0, seed=0):
    """Each keyword always gets its own eight items, best first."""
    random = np.random.default_rng(seed)
    lists = np.arange(320).reshape(40, 8)
    for n in range(searches):
        keyword, user = random.integers(40), random.integers(50)
        best = lists[keyword][np.argsort(-QUALITY[lists[keyword]])]
        explored = bool(random.random() < explore)
        order = swap_neighbours(np.arange(8), random) if explored else np.arange(8)
        items = best[order]
        yield answer(
            f"s{n}",
            [f"i{item}" for item in items],
            60 * n,
            query={"keyword": f"k{keyword}", "user_id": f"u{user}"},
            values={"stars": (QUALITY[items] + random.normal(0, 0.1, 8)).round(2).tolist()},
            engine_ranks=(order + 1).tolist(),
            explored=explored,
            model_ranks=(order + 1).tolist() * explored,
        )
        for item in items[random.random(8) < QUALITY[items] / np.arange(1, 9) ** exponent]:
            yield event(f"s{n}", f"i{item}", second=60 * n + 5)


def write(folder, records):
    writer = LogWriter(folder)
    for record in records:
        writer.append(record)
    writer.close()
    return max(folder.iterdir(), default=None)


def served(folder, records, **sections):
    """Writes a log and its config."""
    write(folder / "log", records)
    config = edit(folder / "config.toml", data={"interactions": "log"})
    return edit(config, train={"rounds": 10, "refit": False}, **sections)
