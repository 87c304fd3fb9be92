"""Time and peak memory, stage by stage, beside the baseline script.

python -m benchmarks.speed [wide] [long] [huge] [commands] [--quick]

`--quick` leaves out the baseline script and the repeated runs.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import ROOT, print_table, running_prefect, scratch, seconds, write_config
from benchmarks.workloads import (
    EVENTS_PER_SEARCH,
    LONG_SHOP,
    long_log,
    wide_log,
    with_default_training,
)
from clickrank.simulation.shop import as_events

_SET_ON_IMPORT = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


class Measurement(NamedTuple):
    stages: dict[str, float]
    wall: float
    gigabytes: float
    ndcg: float
    model: str

    @property
    def before_train(self) -> float:
        return sum(list(self.stages.values())[: list(self.stages).index("train")])

    @property
    def over_training(self) -> float:
        """All stages, as a multiple of those that are XGBoost's."""
        training = sum(took for name, took in self.stages.items() if "train" in name)
        return sum(self.stages.values()) / training

    def column(self) -> dict[str, float]:
        total = sum(self.stages.values())
        return self.stages | {
            "before train": self.before_train,
            "all stages": total,
            "start-up and the rest": self.wall - total,
        }


def measure(*arguments: object, checkout: Path = ROOT) -> Measurement:
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", *map(str, arguments)]
    own_threads = {key: value for key, value in os.environ.items() if key not in _SET_ON_IMPORT}
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=checkout, env=own_threads
    ) as process:
        while process.poll() is None:
            try:
                peak = max(peak, process.memory_info().rss)
                output = process.communicate(timeout=0.02)[0]
            except subprocess.TimeoutExpired:
                continue
    if process.returncode:
        raise SystemExit(f"This failed: {command}")
    result, wall = json.loads(output), time.perf_counter() - started
    stages = {stage["name"]: stage["seconds"] for stage in result["stages"]}
    return Measurement(stages, wall, peak / 1e9, result["metrics"]["ndcg@10"], result.get("model"))


def clickrank(config: Path) -> Measurement:
    workdir = config.with_suffix(".work")  # each config starts with an empty cache
    return measure("flows.train", "--config", config, "--workdir", workdir, "--json")


def with_activity(config: Path) -> Measurement:
    """Only memory and the stages before `train` count here, so one round will do."""
    active = config.with_name("activity.toml")
    return clickrank(write_config(active, config, activity={}, train={"rounds": 1}))


def compare(title: str, **runs: Measurement) -> None:
    columns = [run.column() for run in runs.values()]
    rows = []
    for name in columns[-1]:
        times = [column.get(name) for column in columns]
        ratio = f"{times[0] / times[-1]:.1f}×" if times[0] and times[1:] else ""
        rows.append([name, *("" if t is None else f"{t:.2f} s" for t in times), ratio])
    rows.append(["peak memory", *(f"{run.gigabytes:.2f} GB" for run in runs.values()), ""])
    rows.append(["NDCG@10", *(f"{run.ndcg:.3f}" for run in runs.values()), ""])
    print_table([title, *runs, "ratio"], rows)


def beside_baseline(title: str, config: Path, quick: bool) -> Measurement:
    runs = {} if quick else {"baseline": measure("benchmarks.baseline", config)}
    compare(title, **runs, clickrank=(own := clickrank(config)))
    return own


def wide(folder: Path, quick: bool) -> None:
    beside_baseline("wide", wide_log(folder), quick)


def long(folder: Path, quick: bool) -> None:
    config = long_log(folder, 2_000_000)
    fixed = beside_baseline("long", config, quick)
    print(f"\nall stages: {fixed.over_training:.2f}× train")

    default = clickrank(with_default_training(config))
    compare("long, default config", clickrank=default)
    print(f"\nall stages: {default.over_training:.2f}× train and refit_train")

    took = with_activity(config).before_train
    print(f"before train with [activity]: {took:.2f} s, {took / fixed.before_train - 1:+.0%}")
    if quick:
        return

    print(f"nothing changed: all stages {sum(clickrank(config).stages.values()):.2f} s")
    parsed = set(folder.glob("*.work/cache/file-*"))
    day = as_events(LONG_SHOP.searches(2_000_000 // 30 // EVENTS_PER_SEARCH, day=30))
    day.to_csv(folder / "logs" / "day-30.csv", index=False)
    took = clickrank(config).stages["ingest"]
    new = set(folder.glob("*.work/cache/file-*")) - parsed
    print(f"one new day: {len(new)} file parsed, {took:.2f} s")


def huge(folder: Path, quick: bool) -> None:
    """With the defaults, and an empty `[activity]`."""
    small, large = (
        with_default_training(long_log(folder / str(events), events), activity={})
        for events in (2_000_000, 20_000_000)
    )
    compare("events", **{"20 million": clickrank(large), "2 million": clickrank(small)})
    if not quick:
        print(f"nothing changed: all stages {sum(clickrank(large).stages.values()):.2f} s")


def commands(folder: Path, quick: bool) -> None:
    good = wide_log(folder)
    mistakes = {"an unknown key": {"train": {"round": 1}}}
    mistakes["an unknown encoder"] = {"features": [{"encoder": "targte", "columns": "price"}]}
    calls = {"clickrank --help": ["--help"]} | {
        name: ["train", "--config", write_config(folder / f"{name}.toml", good, **change)]
        for name, change in mistakes.items()
    }
    for name, arguments in calls.items():
        command = [Path(sys.executable).with_name("clickrank"), *arguments]
        took = seconds(
            lambda command=command: subprocess.run(command, capture_output=True), 1 if quick else 3
        )
        print(f"{name}: {took:.2f} s")


def main() -> None:
    workloads = {workload.__name__: workload for workload in (wide, long, huge, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads))
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    for name in set(arguments.workloads) - set(workloads):
        parser.error(f"there is no workload {name!r}")
    with running_prefect(), scratch() as warm_up:
        measure("flows.train", "--workdir", warm_up, "--json")  # a new server is slow at first
        for name in arguments.workloads:
            with scratch() as folder:
                workloads[name](folder, arguments.quick)


if __name__ == "__main__":
    main()
