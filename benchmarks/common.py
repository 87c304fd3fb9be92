"""What the benchmarks share."""

import logging
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from clickrank import Ranker
from clickrank.config import load_config
from clickrank.model.history import Author
from clickrank.model.manifest import checked_manifest
from clickrank.model.registry import Registry, Version
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline

ROOT = Path(__file__).parents[1]
OPERATOR = Author("a benchmark")
PUBLIC_DATA = Path(os.environ.get("CLICKRANK_DATA", ROOT.parent / "shared" / "data"))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="clickrank-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def running_prefect() -> Iterator[Any]:
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logging.getLogger("clickrank").setLevel(logging.WARNING)
    from flows.server import prefect_server

    with prefect_server() as server:
        server.wait_until_ready()
        os.environ["PREFECT_API_URL"] = server.api_url
        yield server


def write_config(path: Path, base: Path | None = None, **sections: Any) -> Path:
    """The base config, with the keys of some sections replaced."""
    document = tomlkit.parse(base.read_text()).unwrap() if base else {}
    for name, keys in sections.items():
        document[name] = document.get(name, {}) | keys if isinstance(keys, dict) else keys
    path.write_text(tomlkit.dumps(document))
    return path


def published(config: Path) -> Path:
    """The model's folder, by the stages alone."""
    with Cache.open(config.parent / "work") as cache:
        return Path(Pipeline(load_config(config), cache).publish().path)


def add_version(registry: Registry, bundle: Path) -> Version:
    """Without the gate, and with as much of a lineage as the service reads."""
    manifest = checked_manifest(bundle)
    config = {"columns": manifest["columns"], "labels": {}, "gate": {}}

    def fill(draft: Path, _: Version) -> dict[str, Any]:
        shutil.copytree(bundle, draft)
        return {"demo": False, "config": config | {"objective": manifest["objective"]}}

    return registry.add(fill)


def trained(config: Path) -> Ranker:
    return Ranker.load_for_batches(published(config))


def day_one_config(folder: Path, **sections: Any) -> Path:
    """The config in the guide to the service, with the keys of some sections replaced."""
    path = folder / "shop.toml"
    path.write_text((ROOT / "docs" / "service.md").read_text().split("```toml")[1].split("```")[0])
    return write_config(path, path, **sections)


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The fastest of some runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)
