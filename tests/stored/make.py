"""Writes a fixture for a new format: `python -m tests.stored.make FOLDER [activity | snapshot]`.

Keep the old ones.
"""

import gzip
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from clickrank import Ranker
from clickrank.activity.live import origin
from clickrank.activity.state import handle
from clickrank.traffic.store import open_store
from tests.clickrank.activity import logs
from tests.clickrank.activity.live import traffic
from tests.clickrank.features.test_plan import CHAINS, every_kind_of_column, parquet_project
from tests.encoders.cases import CASES, DATA
from tests.helpers import edit, python


def with_activity(target):
    """Formats 2 and 3. Few events are kept singly, so that it has sums of older ones too."""
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder, (searches, pages) = Path(folder), logs.SHOP.log(sessions=150, days=2)
        events = logs.every_event(searches, pages)
        events["device"] = events["device"].mask(events["session_id"].str.endswith("7"))
        is_late = events["timestamp"] >= events["timestamp"].quantile(0.9)
        config = logs.write(folder, events[~is_late], name="stored", gate={"enabled": False})
        edit(config, position={"correct": True}, activity={"delay": "2s"}, train={"rounds": 15})
        script = (
            "import sys, clickrank.pipeline.stages.activity as a; a.MAX_SINGLE_EVENTS = 500\n"
            "from flows.cli.main import main; sys.exit(main(sys.argv[1:]))"
        )
        assert (
            python("-c", script, "train", "--config", config, "--workdir", folder).returncode == 0
        )
        shutil.copytree(
            folder / "models", target / "models", ignore=shutil.ignore_patterns(".*", "*.html")
        )
        shutil.copy(config, target / "config.toml")
        events[is_late].to_parquet(target / "activity.parquet")
        rows = searches[-160:].drop(columns=["grade", "relevance", "device"])
        rows.loc[rows.index[-8:], "timestamp"] += pd.Timedelta(
            "9D"
        )  # for the model without activity
        rows.loc[rows.index[-8:], ["user_id", "session_id"]] = "new"
        scores = Ranker.load("stored", workdir=target).score(rows, events[is_late])
        rows.assign(score=scores).to_parquet(target / "scored.parquet")


def snapshot(target):
    """Of the stored bundle of format 2 after its activity, with little room to keep it small."""
    stored = Path(__file__).with_name("format-2")
    origin.UNDO_EVENTS = 1_000
    handle._LIVE_ROOM = 10
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        store = open_store(None, Path(folder), "stored")
        events = pd.read_parquet(stored / "activity.parquet")
        traffic.fill(store, events.sort_values(["timestamp", "position"]))
        path = traffic.Version(store, Ranker.load("stored", workdir=stored), Path(folder)).save()
        target.mkdir()
        (target / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


def with_every_encoder(target):
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder, rows = Path(folder), every_kind_of_column(queries=120)
        shutil.copytree(DATA, folder, dirs_exist_ok=True)
        rows.drop_duplicates("item")[["item", "size"]].to_csv(folder / "items.csv", index=False)
        entries = [case.entry(lambda path: path.name) for case in CASES] + CHAINS
        params = {"colsample_bytree": 0.05, "min_child_weight": 0, "max_depth": 2}
        config = parquet_project(folder, rows.drop(columns="size"), name="stored", features=entries)
        edit(config, data={"items": "items.csv"}, gate={"enabled": False})
        edit(config, train={"params": params, "rounds": 150, "early_stopping": 0})
        assert python("-m", "flows.train", "--config", config, "--workdir", folder).returncode == 0
        shutil.copytree(
            folder / "models", target / "models", ignore=shutil.ignore_patterns(".*", "*.html")
        )
        for name in ("config.toml", "brands.csv", "vectors.txt"):
            shutil.copy(folder / name, target)
        shutil.copytree(folder / "embedder", target / "embedder")
        for path in target.rglob("lineage.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))
        rows = rows[:40].drop(columns=["grade", "size"])
        rows.assign(score=Ranker.load("stored", workdir=target).score(rows)).to_parquet(
            target / "scored.parquet"
        )


if __name__ == "__main__":
    kinds = {"activity": with_activity, "snapshot": snapshot}
    kinds.get("".join(sys.argv[2:]), with_every_encoder)(Path(sys.argv[1]))
