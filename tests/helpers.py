import gc
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import tomlkit
from numba.core.dispatcher import Dispatcher

from clickrank.config import load_config
from clickrank.gate import promotions
from clickrank.model.history import Author
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.release import release

ROOT = Path(__file__).parents[1]
STAGES = ["ingest", "label", "split", "encode", "clean", "target_encode", "train", "evaluate"]
TESTER = Author("a test")
GRADED = {"search": "search", "item": "item", "label": "grade"}


def edit(config, **sections):
    """Merges keys into a config file. None removes a key."""
    document = tomlkit.parse(config.read_text()).unwrap() if config.exists() else {}
    for name, keys in sections.items():
        if isinstance(keys, dict):
            keys = {k: v for k, v in (document.get(name, {}) | keys).items() if v is not None}
        document[name] = keys
    config.write_text(tomlkit.dumps(document))
    return config


def graded_rows(queries=300, length=8, items=40, seed=0):
    """A log in which `quality` decides the grade, give or take some noise."""
    random = np.random.default_rng(seed)
    item = np.concatenate([random.choice(items, length, replace=False) for _ in range(queries)])
    quality = random.normal(size=len(item)).round(3)
    return pd.DataFrame(
        {
            "search": np.repeat([f"q{n}" for n in range(queries)], length),
            "item": [f"i{n}" for n in item],
            "quality": quality,
            "grade": (quality + random.normal(size=len(item)) > 1).astype(int),
        }
    )


def project(folder, rows, columns=GRADED, **sections):
    """Writes a log and its config."""
    folder.mkdir(exist_ok=True)
    rows.to_csv(folder / "log.csv", index=False)
    config = folder / "config.toml"
    config.unlink(missing_ok=True)
    quick = {"rounds": 30, "refit": False}
    edit(config, data={"interactions": "log.csv"}, columns=columns, train=quick)
    return edit(config, **sections)


def stage(result, name):
    return next(entry for entry in result["stages"] if entry["name"] == name)


def typed(result, name, kind):
    """A stage's typed result."""
    return kind.load(Path(stage(result, name)["outputs"][0]))


def output(result, name):
    return pd.read_parquet(stage(result, name)["outputs"][0])


def recomputed(result):
    return [entry["name"] for entry in result["stages"] if not entry["cached"]]


def booster_bytes(result):
    return (Path(result["model"]) / "booster.ubj").read_bytes()


def python(*arguments, cwd=ROOT, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=300, **options)


def start(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": ROOT}
    return subprocess.Popen(command, text=True, **pipes | options)


@contextmanager
def pipeline(config):
    """The stages without Prefect."""
    with Cache.open(config.parent / "work") as cache:
        yield Pipeline(load_config(config), cache)


def run_gate(stages):
    """The outcome of the gate, run without Prefect."""
    return release(stages)


def promote(registry, label):
    promotions.promote(registry, registry.version(label), TESTER)


def roll_back(registry):
    return promotions.roll_back(registry, TESTER)


def labelled(config):
    """The rows and the summary of the `label` stage, run without Prefect."""
    with pipeline(config) as stages:
        result = stages.label()
    return pd.read_parquet(result.path), vars(result)


def grades(rows, *keys):
    return rows.set_index(list(keys))["__grade"].to_dict()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, seconds=120, pause=0.3):
    """The first true result of `check`. A server may not be listening yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := check():
                return result
        time.sleep(pause)
    raise AssertionError(f"Still not true after {seconds} s.")


def n_signatures():
    """How many kernels this process has compiled or loaded, counting each set of types."""
    kernels = [found for found in gc.get_objects() if issubclass(type(found), Dispatcher)]
    return sum(len(kernel.signatures) for kernel in kernels)
