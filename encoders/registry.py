"""Encoders by name, and saving and loading them under that name."""

import importlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from encoders.core.encoder import Encoder
from encoders.core.state import read_state, write_state
from encoders.frequency import FrequencyEncoder
from encoders.number import NumberEncoder
from encoders.one_hot import OneHotEncoder
from encoders.target import TargetEncoder

ENCODERS: dict[str, type[Encoder]] = {
    "frequency": FrequencyEncoder,
    "number": NumberEncoder,
    "one_hot": OneHotEncoder,
    "target": TargetEncoder,
}
_NAMES = {kind: name for name, kind in ENCODERS.items()}


def encoder_class(name: str) -> type[Encoder]:
    """A registered encoder, or someone's own as `module:Class`."""
    if name in ENCODERS:
        return ENCODERS[name]
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    if not module:
        raise ValueError(f"There is no encoder named {name!r}.")
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"Cannot import the encoder {name!r}: {error}.") from error
    if not (isinstance(kind, type) and issubclass(kind, Encoder)):
        raise ValueError(f"{name!r} must be a subclass of encoders.Encoder.")
    return kind


def encoder_name(encoder: Encoder) -> str:
    kind = type(encoder)
    return _NAMES.get(kind, f"{kind.__module__}:{kind.__name__}")


def save(encoder: Encoder, path: str | Path) -> None:
    """Write a fitted encoder to one file."""
    record = {
        "encoder": encoder_name(encoder),
        "version": encoder.version,
        "options": encoder.get_params(deep=False),
        "columns": encoder.columns_,
        "named_columns": hasattr(encoder, "feature_names_in_"),
        "state": encoder.frozen_state(),
    }
    write_state(Path(path), record)


def load(path: str | Path, trusted: Collection[str] = ()) -> Encoder:
    """Read what `save` wrote. Imports no code but the encoders or modules named in `trusted`."""
    record = read_state(Path(path))
    name, version, state = record["encoder"], record["version"], record["state"]
    if name not in ENCODERS and ":" not in name:
        raise ValueError(f"The encoder {name!r} comes from a newer release. Upgrade clickrank.")
    if name not in ENCODERS and not {name, name.partition(":")[0]} & set(trusted):
        raise ValueError(
            f"Loading the encoder {name!r} runs its code. If you trust it, say so: "
            f"trusted=[{name!r}] in Python, or --trust {name} on the command line."
        )
    encoder = encoder_class(name)(**record["options"])
    if version > encoder.version:
        raise ValueError(f"The encoder {name!r} was saved by a newer release. Upgrade it.")
    encoder.columns_ = record["columns"]
    encoder.n_features_in_ = len(record["columns"])
    if record["named_columns"]:
        encoder.feature_names_in_ = np.array(record["columns"], dtype=object)
    encoder.state_ = state if version == encoder.version else encoder.upgrade(state, version)
    return encoder
