"""The TOML config. See docs/config.md."""

from clickrank.config.loading import load_config
from clickrank.config.sections import (
    Columns,
    Config,
    Data,
    Dialect,
    Evaluate,
    Feature,
    Labels,
    Limits,
    Position,
    Split,
    Train,
)

__all__ = [
    "Columns",
    "Config",
    "Data",
    "Dialect",
    "Evaluate",
    "Feature",
    "Labels",
    "Limits",
    "Position",
    "Split",
    "Train",
    "load_config",
]
