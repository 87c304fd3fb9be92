"""Time and peak memory, stage by stage, beside the baseline script.

python -m benchmarks.speed [wide] [long] [huge] [commands]
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import ROOT, print_table, running_prefect, scratch, seconds, write_config
from benchmarks.workloads import EVENTS_PER_SEARCH, LONG_SHOP, long_log, wide_log
from clickrank.onboarding.simulation import as_events

PREPARATION = ["ingest", "label", "split", "encode", "clean", "target_encode"]


class Measurement(NamedTuple):
    stages: dict[str, float]
    wall: float
    gigabytes: float
    ndcg: float

    def column(self) -> dict[str, float]:
        total = sum(self.stages.values())
        return self.stages | {
            "before train": sum(self.stages[name] for name in PREPARATION),
            "all stages": total,
            "start-up and the rest": self.wall - total,
        }


def measure(*arguments: object) -> Measurement:
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", *map(str, arguments)]
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT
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
    return Measurement(stages, wall, peak / 1e9, result["metrics"]["ndcg@10"])


def clickrank(config: Path) -> Measurement:
    return measure("flows.train", "--config", config, "--workdir", config.parent / "work", "--json")


def compare(title: str, **runs: Measurement) -> None:
    columns = [run.column() for run in runs.values()]
    rows = []
    for name in columns[-1]:
        times = [column.get(name) for column in columns]
        ratio = f"{times[0] / times[-1]:.1f}×" if times[0] else ""
        rows.append([name, *("" if t is None else f"{t:.2f} s" for t in times), ratio])
    rows.append(["peak memory", *(f"{run.gigabytes:.2f} GB" for run in runs.values()), ""])
    rows.append(["NDCG@10", *(f"{run.ndcg:.3f}" for run in runs.values()), ""])
    print_table([title, *runs, "ratio"], rows)


def wide(folder: Path) -> None:
    config = wide_log(folder)
    compare("wide", baseline=measure("benchmarks.baseline", config), clickrank=clickrank(config))


def long(folder: Path) -> None:
    config = long_log(folder, 2_000_000)
    compare("long", baseline=measure("benchmarks.baseline", config), clickrank=clickrank(config))
    print(f"\nnothing changed: all stages {sum(clickrank(config).stages.values()):.2f} s")
    parsed = set(folder.glob("work/cache/file-*"))
    day = as_events(LONG_SHOP.searches(2_000_000 // 30 // EVENTS_PER_SEARCH, day=30))
    day.to_csv(folder / "logs" / "day-30.csv", index=False)
    took = clickrank(config).stages["ingest"]
    new = set(folder.glob("work/cache/file-*")) - parsed
    print(f"one new day: {len(new)} file parsed, {took:.2f} s")


def huge(folder: Path) -> None:
    small, large = long_log(folder / "small", 2_000_000), long_log(folder / "large", 20_000_000)
    compare("events", **{"20 million": clickrank(large), "2 million": clickrank(small)})
    print(f"\nnothing changed: all stages {sum(clickrank(large).stages.values()):.2f} s")


def commands(folder: Path) -> None:
    good = wide_log(folder)
    mistakes = {"an unknown key": {"train": {"round": 1}}}
    mistakes["an unknown encoder"] = {"features": [{"encoder": "targte", "columns": "price"}]}
    calls = {"clickrank --help": ["--help"]} | {
        name: ["train", "--config", write_config(folder / f"{name}.toml", good, **change)]
        for name, change in mistakes.items()
    }
    for name, arguments in calls.items():
        command = [Path(sys.executable).with_name("clickrank"), *arguments]
        took = seconds(lambda command=command: subprocess.run(command, capture_output=True), 3)
        print(f"{name}: {took:.2f} s")


def main() -> None:
    with running_prefect(), scratch() as warm_up:
        measure("flows.train", "--workdir", warm_up, "--json")  # a new server is slow at first
        for workload in (wide, long, huge, commands):
            if workload.__name__ in sys.argv[1:] or not sys.argv[1:]:
                with scratch() as folder:
                    workload(folder)


if __name__ == "__main__":
    main()
