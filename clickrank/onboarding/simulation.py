"""The simulated shop as a first project: for a run without a config, and for the tutorial."""

from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from clickrank.model.registry import DEMO, Registry
from clickrank.simulation.shop import Shop
from clickrank.util.errors import ClickrankError


def demo_config(workdir: Path) -> Path:
    """Writes the simulated shop once, so that edits to it are kept."""
    folder = workdir / DEMO
    with FileLock(workdir / ".demo.lock"):
        return folder / "shop.toml" if (folder / "shop.toml").exists() else Shop().write(folder)


def protect_real_model(registry: Registry, files: Iterable[str]) -> None:
    if registry.is_demo(files) and not all(map(registry.is_demo_version, registry.versions())):
        raise ClickrankError(
            f"{registry.folder} holds a model of your own data, which the simulated shop would "
            "replace. Name your config, or give the demo another workdir."
        )
