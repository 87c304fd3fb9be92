"""RankLens under the last-list protocol.

The last list of each user who has two or more is taken out of the log before training sees it.
"""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

from benchmarks.common import PUBLIC_DATA, ROOT, write_config
from benchmarks.contest import Contest
from benchmarks.problem import Problem
from benchmarks.results import EXAMPLE, SPLIT
from clickrank.evaluation.metrics import ndcg


@dataclass
class LastLists:
    log: Path
    """The events without the held-out lists."""
    training: pd.DataFrame
    held_out: pd.DataFrame
    """Only the lists with mixed labels."""
    items: pd.DataFrame

    @classmethod
    def prepare(cls, folder: Path, validation: bool = False) -> "LastLists":
        """With `validation`, the last lists are left out, and those before them are held out."""
        with gzip.open(PUBLIC_DATA / "ranklens" / "events.jsonl.gz", "rt") as file:
            events = [json.loads(line) for line in file]
        of_kind = {
            kind: [event for event in events if event["event"] == kind]
            for kind in ("item", "ranking", "interaction")
        }
        clicks = {(event["ranking"], event["item"]) for event in of_kind["interaction"]}
        rows = pd.DataFrame(
            [
                (e["id"], e["user"], int(e["timestamp"]), i["id"], (e["id"], i["id"]) in clicks)
                for e in of_kind["ranking"]
                for i in e["items"]
            ],
            columns=["search_id", "user_id", "timestamp", "item_id", "grade"],
        ).astype({"grade": int})
        unused = last_lists(rows) if validation else set()
        rows = rows[~rows["search_id"].isin(unused)]
        hidden = unused | (last := last_lists(rows))
        kept = (event for event in events if event.get("ranking", event["id"]) not in hidden)
        (folder / "events.jsonl").write_text("".join(json.dumps(e) + "\n" for e in kept))
        is_last = rows["search_id"].isin(last)
        mixed = rows.groupby("search_id")["grade"].transform("nunique") > 1
        items = pd.DataFrame(
            {"item_id": e["item"]} | {field["name"]: field["value"] for field in e["fields"]}
            for e in of_kind["item"]
        )
        return cls(folder / "events.jsonl", rows[~is_last], rows[is_last & mixed], items)

    def configs(self) -> dict[str, Path]:
        example = tomlkit.parse((ROOT / "examples" / "ranklens.toml").read_text()).unwrap()
        example["data"]["interactions"] = self.log.name
        plain = {key: value for key, value in example.items() if key not in ("features", "train")}
        named = {"default plan": plain, "example config": example}
        return {n: write_config(self.log.with_name(f"{n}.toml"), **c) for n, c in named.items()}

    def ndcg(self, score: Callable[[pd.DataFrame], np.ndarray]) -> float:
        rows = self.held_out
        scores = np.asarray(score(rows.drop(columns="grade")))
        return ndcg(pd.factorize(rows["search_id"])[0], rows["grade"].to_numpy(), scores).mean()


def last_lists(rows: pd.DataFrame) -> set[str]:
    lists = rows.drop_duplicates("search_id").sort_values("timestamp", kind="stable")
    return set(lists[lists.duplicated("user_id")].groupby("user_id").tail(1)["search_id"])


def contest(folder: Path, validation: bool = False) -> Contest:
    data = LastLists.prepare(folder, validation)
    log = {"interactions": data.log.name, "format": "metarank"}
    minimal = write_config(folder / "minimal.toml", name="ranklens", data=log)
    configs = data.configs()

    def for_rivals() -> tuple[Problem, pd.DataFrame]:
        rows, items = data.training, data.items.drop(columns=["title", "description"])
        attributes = ["item_id", "director", "writer", "genres", "tags", "actors"]
        encoded = [[*user, name] for user in ([], ["user_id"]) for name in attributes]
        is_last = rows["search_id"].isin(last_lists(rows))
        problem = Problem(rows, is_last, items, ["user_id"], encoded=encoded)
        return problem, data.held_out.drop(columns="grade")

    variants = {SPLIT: configs["default plan"], EXAMPLE: configs["example config"]}
    return Contest(minimal, data.held_out, for_rivals, variants)
