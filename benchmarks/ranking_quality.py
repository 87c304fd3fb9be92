"""NDCG@10 of clickrank, LightGBM, CatBoost and a simple rule, on five data sets.

Each result is saved when it is done, and a later run computes only those that are missing.
Untuned rankers come first. Runs on different data sets can go side by side.
"""

import argparse
import os
import time
import traceback
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from benchmarks.common import ROOT, running_prefect

DATA = {
    "ranklens": ("RankLens", "ranklens"),
    "news": ("news", "news"),
    "homedepot": ("Home Depot", "product_search"),
    "mq2008": ("MQ2008", "mq2008"),
    "shop": ("simulated shop", "shop"),
}
"""The title of each, and the module with its `contest`."""
UNTUNED = ["clickrank", "rule", "lightgbm", "lightgbm-on-ours", "catboost"]
VARIANTS = ["clickrank-split", "clickrank-example"]
TUNED = [f"{name}-tuned" for name in ("clickrank", "lightgbm", "catboost", "lightgbm-on-ours")]
RANKERS = [*UNTUNED, *VARIANTS, *TUNED]


def run(options: argparse.Namespace, folder: Path, stack: ExitStack) -> bool:
    """Returns whether every cell could be computed."""
    from benchmarks.cells import Race
    from benchmarks.results import Cell, Results
    from clickrank.pipeline.cache import Cache

    results, complete = Results(folder), True
    start_prefect = cache(lambda: stack.enter_context(running_prefect()))

    @cache
    def race(data: str) -> Race:
        (own := folder / data / "input").mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(folder / data / "lock"))
        contest = import_module(f"benchmarks.{DATA[data][1]}").contest(own, options.validation)
        stages = stack.enter_context(Cache.open(folder / data / "work"))
        return Race(contest, stages, options.threads, options.fit_seconds, start_prefect)

    def obtain(data: str, ranker: str) -> Cell:
        if cell := results.get(data, ranker):
            return cell
        name, limits = ranker.removesuffix("-tuned"), [f"threads: {options.threads}"]
        untuned = obtain(data, name) if name != ranker else None
        prepared, started = race(data), time.monotonic()
        if untuned:
            cell = prepared.tuned(name, untuned, options.minutes)
            limits.append(f"tuning: {60 * options.minutes:g} s")
        else:
            cell = prepared.untuned(name)
        if name.startswith(("lightgbm", "catboost")):
            limits.append(f"a fit: {options.fit_seconds:g} s")
        cell.seconds, cell.limits = time.monotonic() - started, ", ".join(limits)
        results.save(data, ranker, cell)
        mean = sum(cell.ndcg) / len(cell.ndcg)
        print(f"{data}, {ranker}: {mean:.4f} in {cell.seconds:.0f} s ({cell.note})", flush=True)
        return cell

    for ranker in sorted(options.rankers, key=RANKERS.index):
        for data in options.data:
            try:
                if data == "ranklens" or ranker not in VARIANTS:
                    obtain(data, ranker)
            except Exception:  # the other cells of a long run are still wanted
                print(f"{data}, {ranker} failed:\n{traceback.format_exc()}", flush=True)
                complete = False
    return complete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", nargs="+", choices=DATA, default=list(DATA))
    add("--rankers", nargs="+", choices=RANKERS, default=RANKERS)
    add("--minutes", type=float, default=10, help="each ranker's time to tune, per data set")
    add("--fit-seconds", type=float, default=600, help="the bound on one fit of a rival")
    add("--threads", type=int, default=os.cpu_count())
    add("--results", type=Path, default=ROOT / ".clickrank" / "ranking-quality", help="a folder")
    add("--validation", action="store_true", help="hold out a part of the training lists instead")
    add("--print", action="store_true", help="only print what has been saved")
    options = parser.parse_args()
    # The libraries read these when they load, so they are imported only from here on.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
        os.environ[name] = str(options.threads)
    from benchmarks.results import Results

    folder = options.results.resolve() / ("validation" if options.validation else "held-out")
    with ExitStack() as stack:
        complete = options.print or run(options, folder, stack)
    Results(folder).print({name: title for name, (title, _) in DATA.items()})
    raise SystemExit(not complete)


if __name__ == "__main__":
    main()
