"""Diginetica's sessions, as split for the GCE-GNN paper: predict each case's next item.

Training sessions get times 70 s apart, and their events 1 s apart. A case is asked for just after
the last of them, and knows the training sessions and its own items only.
"""

import argparse
import pickle
import resource
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import PUBLIC_DATA, print_table, running_prefect, scratch, write_config
from clickrank import Ranker
from clickrank.activity.features import TOUCHED
from clickrank.evaluation.metrics import ranker_name
from clickrank.retrieval.baselines import Baselines, ranks_in
from clickrank.retrieval.retriever import NO_ROWS
from clickrank.util.keys import text_keys

START = pd.Timestamp("2016-01-01", tz="UTC")
Case = tuple[list[int], int]


class PlainLists(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> None:
        raise pickle.UnpicklingError(f"The file names {module}.{name}, and must hold lists only.")


def load(validation: bool) -> tuple[list[list[int]], list[Case]]:
    """The training sessions and the cases. For validation, those are of the last 5% of sessions."""
    with (PUBLIC_DATA / "diginetica" / "all_train_seq.txt").open("rb") as file:
        sessions = PlainLists(file).load()
    if validation:
        cut = len(sessions) * 95 // 100
        return sessions[:cut], [(s[:n], s[n]) for s in sessions[cut:] for n in range(1, len(s))]
    with (PUBLIC_DATA / "diginetica" / "test.txt").open("rb") as file:
        return sessions, list(zip(*PlainLists(file).load(), strict=True))


def write_log(folder: Path, sessions: list[list[int]], **sections: dict) -> Path:
    rows = [(n, 70 * n + step, item) for n, s in enumerate(sessions) for step, item in enumerate(s)]
    log = pd.DataFrame(rows, columns=["session", "time", "item"])
    log.assign(time=START + pd.to_timedelta(log["time"], "s")).to_parquet(folder / "views.parquet")
    roles = {name: name for name in log}
    sections = {
        "data": {"interactions": "views.parquet"},
        "columns": roles,
        "recommend": {},
    } | sections
    return write_config(folder / "views.toml", **sections)


def recommended(ranker: Ranker, cases: dict[int, Case], asked: pd.Timestamp) -> pd.Series:
    """All candidates of each case, best first. Each case's events end a second before `asked`."""
    events = [
        (number, step - len(seen), item)
        for number, (seen, _) in cases.items()
        for step, item in enumerate(seen)
    ]
    activity = pd.DataFrame(events, columns=["session", "time", "item"])
    activity["session"] = "case " + activity["session"].astype(str)
    activity["time"] = asked + pd.to_timedelta(activity["time"], "s")
    requests = pd.DataFrame({"session": [f"case {n}" for n in cases], "time": asked}, list(cases))
    found = ranker.recommend(requests, activity, limit=100)
    return found["item"].astype(int).groupby(level=0).agg(list)


def ranks_of_model(ranker: Ranker, cases: list[Case], asked: pd.Timestamp) -> np.ndarray:
    """Cases share a call for speed. One whose candidate another has touched is asked for again."""
    ranks = np.full(len(cases), np.inf)
    waiting = np.random.default_rng(0).permutation(len(cases)).tolist()
    for size in (24, 24, 12, 12, 6, 3, 1):
        calls = [waiting[start : start + size] for start in range(0, len(waiting), size)]
        waiting = []
        for call in calls:
            touched = Counter(item for number in call for item in cases[number][0])
            for number, items in recommended(ranker, {n: cases[n] for n in call}, asked).items():
                seen, answer = cases[number]
                if not (touched - Counter(seen)).keys().isdisjoint(items):
                    waiting.append(number)
                elif answer in items:
                    ranks[number] = items.index(answer) + 1
        waiting = np.random.default_rng(size).permutation(waiting).tolist()
    return ranks


def ranks_of_baselines(ranker: Ranker, cases: list[Case]) -> pd.DataFrame:
    retriever = ranker.require_recommender().retriever
    baselines, found = Baselines(retriever), []
    for seen, answer in cases:
        touches = np.zeros(len(seen), TOUCHED)
        touches["item"] = text_keys(list(map(str, seen[::-1])))
        touches["time"] = -np.arange(len(seen))
        visitor = retriever.visitor(touches)
        lists = baselines.lists(visitor, retriever.gather(visitor))
        row = retriever.rows(text_keys([str(answer)]))
        found.append(
            {ranker_name(name): ranks_in(own, row, NO_ROWS)[0] for name, own in lists.items()}
        )
    return pd.DataFrame(found)


def report(ranker: Ranker, cases: list[Case], n_sessions: int) -> None:
    asked = START + pd.Timedelta(seconds=70 * (n_sessions + 1))
    ranks = ranks_of_baselines(ranker, cases).assign(clickrank=ranks_of_model(ranker, cases, asked))
    hits = ranks <= 20
    rows = [
        [n, f"{100 * hits[n].mean():.2f}", f"{100 * (hits[n] / ranks[n]).mean():.2f}"]
        for n in ranks
    ]
    print_table(["ranker", "hit@20, %", "MRR@20, %"], rows)
    print(f"{np.isfinite(ranks['clickrank']).mean():.1%} of {len(cases):,} answers were retrieved.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="leave the test cases alone")
    options = parser.parse_args()
    sessions, cases = load(options.validation)
    with scratch() as folder, running_prefect() as server:
        from flows.train import train

        config = write_log(folder, sessions)
        started = time.perf_counter()
        result = server.run(train, config=str(config), workdir=str(folder / "work"))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"Training took {time.perf_counter() - started:.0f} s and {peak:.1f} GB.")
        print({stage["name"]: round(stage["seconds"]) for stage in result["stages"]})
        report(Ranker.load(result["model"]), cases, len(sessions))


if __name__ == "__main__":
    main()
