"""Writes what a user of a release has on disk, and what that release answered from it.

With a checkout of the release as PYTHONPATH: `python tests/stored/make_release.py FOLDER`.
"""

import gzip
import io
import json
import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

from clickrank import Ranker
from clickrank.activity.live import keeper, origin
from clickrank.activity.state import handle
from flows.cli.main import main
from tests.clickrank.activity import logs
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted
from tests.helpers import edit, eventually, graded_rows, project

SEARCHES, PAGES = logs.SHOP.log(sessions=150, days=2)
ITEMS = [f"{number:05}" for number in range(12)]
SOLD_OUT, REPRICED, REMOVED = ITEMS[:3]
RULES = [
    {"name": "sold out", "action": "hide", "items": {"in_stock": 0}},
    {"name": "variety", "action": "cap", "by": "brand", "most": 2, "within": 4},
]


def command(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        assert main([*map(str, arguments), "--workdir", "."]) == 0
    return printed.getvalue()


def answer_of(*arguments):
    return json.loads(command(*arguments, "--json").splitlines()[-1])


def train(config, name, candidates):
    """Keeps the config, and the candidates with the new version's scores."""
    command("train", "--config", edit(config, name=name, gate={"enabled": False}))
    shutil.copy(config, f"{name}.toml")
    scores = Ranker.load(name, workdir=".").score(candidates)
    candidates.assign(score=scores).to_parquet(f"{name}.parquet")


def train_models(folder):
    rows = graded_rows()
    config = project(folder / "plain", rows, train={"rounds": 10, "refit": True})
    train(config, "plain", rows[:40].drop(columns="grade"))

    config = shops.write(folder / "valued", objective={"value": "price"})
    rows = shops.SHOP.searches(900)[:40].drop(columns=["grade", "relevance", "position"])
    train(edit(config, train={"rounds": 10}), "valued", rows)

    config = logs.write(folder / "shop", logs.every_event(SEARCHES, PAGES))
    catalog = config.with_name("catalog.parquet")
    pd.read_parquet(catalog).assign(in_stock=1).to_parquet(catalog)
    for rounds in (8, 15):
        edit(config, train={"rounds": rounds})
        train(config, "shop", SEARCHES[-40:].drop(columns=["grade", "relevance"]))


def time_at(seconds):
    return (SEARCHES["timestamp"].max() + pd.Timedelta(seconds=600 + seconds)).isoformat()


def request_of(visitor, seconds):
    query = {"keywords": "cheap bags", "device": "phone", "timestamp": time_at(seconds)}
    query |= {"user_id": f"new{visitor}", "session_id": f"visit{visitor}"}
    return {"query": query, "items": [{"id": item, "price": 30} for item in ITEMS], "limit": 4}


def visit(api, visitor):
    """Two pages and a click. Every third visitor buys for 25."""
    request = request_of(visitor, 10 * visitor)
    first = posted(api, "/rank", **request)
    request["query"]["search_id"] = first["search_id"]
    posted(api, "/rank", **request, offset=4)
    event = {key: request["query"][key] for key in ("user_id", "session_id", "search_id")}
    event["product_id"] = first["items"][visitor % 4]["id"]
    posted(api, "/events", **event, event="click", timestamp=time_at(10 * visitor + 2))
    if visitor % 3 == 0:
        sale = {"event": "sale", "revenue": 25, "timestamp": time_at(10 * visitor + 4)}
        posted(api, "/events", **event, **sale)
    return first["search_id"]


def serve_traffic():
    """An interleaving that was stopped, then an A/B test. The snapshot is of the time between."""
    origin.UNDO_EVENTS = 1_000  # little room keeps the snapshot small
    handle._LIVE_ROOM = 10
    command("experiment", "start", "shop", "v1", "v2")
    with in_process(".", log="log") as api:
        api.put("/rules", json=RULES[:1]).raise_for_status()
        api.put("/rules", json=RULES).raise_for_status()
        changes = [{"id": SOLD_OUT, "in_stock": 0}, {"id": REPRICED, "rating": 1, "badge": "new"}]
        posted(api, "/items", items=changes)
        api.delete(f"/items/{REMOVED}").raise_for_status()
        searches = [visit(api, visitor) for visitor in range(12)]
        usual, keeper.SNAPSHOT_RECORDS = keeper.SNAPSHOT_RECORDS, 1
        eventually(lambda: len(list(Path("store").glob("*/[!.]*.snapshot"))) >= 2)
        keeper.SNAPSHOT_RECORDS = usual
    interleaving = answer_of("experiment", "report", "shop")
    command("experiment", "stop", "shop")
    command("experiment", "start", "shop", "v1", "v2", "--split", 0.5, "--metric", "revenue")
    with in_process(".", log="log") as api:
        searches += [visit(api, visitor) for visitor in range(12, 30)]
        requests = [request_of(visitor, 400) | {"limit": 12} for visitor in range(0, 30, 3)]
        rankings = [posted(api, "/rank", **request, record=False) for request in requests]
        rules = api.get("/rules").json()
    return {
        "requests": requests,
        "rankings": rankings,
        "rules": rules,
        "interleaving": interleaving,
        "split": answer_of("experiment", "report", "shop"),
        "monitor": answer_of("monitor", "--model", "shop"),
        "searches": [answer_of("explain", searches[n], "--model", "shop") for n in (3, 15)],
    }


def keep(folder, target):
    """Without the cache, the reports and what belongs to one machine."""
    left_out = ["data", "cache", "runs", ".*", "*lock", "*.html", "logs.json"]
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns(*left_out))
    for path in [*target.rglob("*.json"), *target.glob("*.toml")]:
        if str(folder) in (text := path.read_text()):
            path.write_text(text.replace(f"{folder}/", ""))
    for path in list(target.rglob("*.snapshot")):
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory(prefix="stored-") as temporary:
        os.chdir(folder := Path(temporary))
        (folder / "data").mkdir()
        train_models(folder / "data")
        Path("answers.json").write_text(json.dumps(serve_traffic(), indent=1))
        keep(folder, target)
