"""Trees of JSON values and numpy arrays in one `.npz` file, without pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np

_ARRAY = "__array__"


def write_state(path: Path, tree: Any) -> None:
    arrays: dict[str, Any] = {}

    def to_json(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype != object:
            name = f"a{len(arrays)}"
            arrays[name] = value
            return {_ARRAY: name}
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        raise TypeError(f"An encoder's state holds JSON values and arrays, not {type(value)}.")

    outline = json.dumps(tree, default=to_json).encode()
    with path.open("wb") as file:
        np.savez(file, outline=np.frombuffer(outline, np.uint8), allow_pickle=False, **arrays)


def read_state(path: Path) -> Any:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return json.loads(
            arrays["outline"].tobytes(),
            object_hook=lambda node: arrays[node[_ARRAY]] if _ARRAY in node else node,
        )
