"""NDCG@10 on clicks for unseen users, on the simulated shop with sessions."""

from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

from benchmarks.common import print_table, running_prefect, scratch, write_config
from clickrank import Ranker
from clickrank.evaluation.metrics import ndcg
from clickrank.simulation.sessions import Sessions
from clickrank.simulation.shop import as_events

SESSIONS = 6_000


def without_users(folder: Path, unseen: pd.Series) -> None:
    for path in [*folder.glob("logs/*.csv"), folder / "pages.csv"]:
        rows = pd.read_csv(path, dtype=str)
        rows[~rows["user_id"].isin(unseen)].to_csv(path, index=False)


def last_touched_first(rows: pd.DataFrame, events: pd.DataFrame) -> np.ndarray:
    touches = events[events["event"] != "view"].sort_values("timestamp")
    touches = touches[["timestamp", "session_id", "product_id"]]
    last = pd.merge_asof(rows, touches, on="timestamp", by="session_id", allow_exact_matches=False)
    return (
        100.0 * (last["product_id_x"] == last["product_id_y"]).to_numpy() - rows["position"].array
    )


def main() -> None:
    from flows.train import train

    searches, pages = Sessions().log(SESSIONS)
    unseen = searches["user_id"].drop_duplicates()[::5]
    rows = searches[searches["user_id"].isin(unseen)]
    events = pd.concat([as_events(rows), pages[pages["user_id"].isin(unseen)]])
    frame, lists = rows.drop(columns=["grade", "relevance"]), pd.factorize(rows["search_id"])[0]

    def measured(scores: np.ndarray) -> str:
        return f"{np.nanmean(ndcg(lists, rows['grade'].to_numpy(), np.asarray(scores))):.3f}"

    table = [["logged order", measured(-rows["position"]), "", ""]]
    table += [
        ["last touched first, then that", measured(last_touched_first(frame, events)), "", ""]
    ]
    with scratch() as folder, running_prefect():
        config = Sessions().write(folder, SESSIONS)
        without_users(folder, unseen)
        ranked = {"columns": {"engine_rank": "position"}, "position": {"correct": False}}
        for name, changes in {"clickrank": {}, "with the engine's order": ranked}.items():
            write_config(config, config, **changes)
            plain = tomlkit.parse(config.read_text()).unwrap()
            del plain["activity"]
            configs = config, write_config(folder / "plain.toml", **plain)
            model, other = (
                Ranker.load(train(str(c), str(folder / c.stem))["model"]) for c in configs
            )
            scores = model.score(frame, events), model.score(frame), other.score(frame)
            table.append([name, *map(measured, scores)])
    print_table(["", "with activity", "none passed", "a model without [activity]"], table)


if __name__ == "__main__":
    main()
