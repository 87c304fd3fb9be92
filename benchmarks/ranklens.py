"""RankLens under the last-list protocol, with the default plan and with the example config.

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

from benchmarks.common import PUBLIC_DATA, ROOT, print_table, running_prefect, scratch, write_config
from clickrank import Ranker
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
    def prepare(cls, folder: Path) -> "LastLists":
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
        lists = rows.drop_duplicates("search_id").sort_values("timestamp", kind="stable")
        last = set(lists[lists.duplicated("user_id")].groupby("user_id").tail(1)["search_id"])
        kept = (event for event in events if event.get("ranking", event["id"]) not in last)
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


def main() -> None:
    with scratch() as folder, running_prefect() as server:
        from flows.train import train

        data, rows = LastLists.prepare(folder), []
        for name, config in data.configs().items():
            result = server.run(train, config=str(config), workdir=str(folder / name))
            took = sum(stage["seconds"] for stage in result["stages"])
            score = data.ndcg(Ranker.load(result["model"]).score)
            rows.append([name, f"{score:.4f}", f"{took:.0f} s"])
        print(f"{data.held_out['search_id'].nunique():,} held-out lists")
        print_table(["config", "NDCG@10", "all stages"], rows)


if __name__ == "__main__":
    main()
