"""The config that a run without one uses."""

from pathlib import Path

from filelock import FileLock

from clickrank.onboarding.simulation import Shop


def demo_config(workdir: Path) -> Path:
    """Writes the simulated shop once, so that edits to it are kept."""
    folder = workdir / "demo"
    with FileLock(workdir / ".demo.lock"):
        return folder / "shop.toml" if (folder / "shop.toml").exists() else Shop().write(folder)
