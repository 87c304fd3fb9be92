"""Encoders by name, and saving and loading them under that name."""

import importlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from encoders.base.encoder import Encoder
from encoders.categorical.counts import (
    FrequencyEncoder,
    OneHotEncoder,
    OrdinalEncoder,
    RareMergeEncoder,
)
from encoders.categorical.shapes import CrossEncoder, ListSlotsEncoder
from encoders.categorical.tables import GroupStatisticsEncoder, LookupEncoder
from encoders.columns.hashing import require_stable_hash
from encoders.numeric.bins import BinsEncoder, TargetTransform
from encoders.numeric.date import DateEncoder
from encoders.numeric.history import HistoryEncoder
from encoders.numeric.numbers import ArithmeticEncoder, ImputeEncoder, NumberEncoder
from encoders.numeric.relative import RelativeEncoder
from encoders.numeric.vectors import ClustersEncoder, CosineEncoder, ProjectionEncoder
from encoders.supervised.neighbours import NeighboursEncoder
from encoders.supervised.target import TargetEncoder
from encoders.supervised.woe import WoEBinsEncoder, WoEEncoder
from encoders.text.embedding import EmbeddingEncoder
from encoders.text.text_match import TextMatchEncoder
from encoders.text.word_vectors import WordVectorsEncoder
from encoders.text.words import BagOfWordsEncoder, BM25Encoder, OverlapEncoder, TfidfEncoder

ENCODERS: dict[str, type[Encoder]] = {
    "arithmetic": ArithmeticEncoder,
    "bag_of_words": BagOfWordsEncoder,
    "bins": BinsEncoder,
    "bm25": BM25Encoder,
    "clusters": ClustersEncoder,
    "cosine": CosineEncoder,
    "cross": CrossEncoder,
    "date": DateEncoder,
    "embedding": EmbeddingEncoder,
    "frequency": FrequencyEncoder,
    "group_statistics": GroupStatisticsEncoder,
    "history": HistoryEncoder,
    "impute": ImputeEncoder,
    "list_slots": ListSlotsEncoder,
    "lookup": LookupEncoder,
    "neighbours": NeighboursEncoder,
    "number": NumberEncoder,
    "one_hot": OneHotEncoder,
    "ordinal": OrdinalEncoder,
    "overlap": OverlapEncoder,
    "projection": ProjectionEncoder,
    "rare_merge": RareMergeEncoder,
    "relative": RelativeEncoder,
    "target": TargetEncoder,
    "target_transform": TargetTransform,
    "text_match": TextMatchEncoder,
    "tfidf": TfidfEncoder,
    "woe": WoEEncoder,
    "woe_bins": WoEBinsEncoder,
    "word_vectors": WordVectorsEncoder,
}
_NAMES = {kind: name for name, kind in ENCODERS.items()}
_ARRAY = "__array__"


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


def save(encoder: Encoder, path: str | Path) -> None:
    """Write a fitted encoder to one `.npz` file, without pickle.

    Parameters
    ----------
    encoder : Encoder
        A fitted encoder.
    path : str or Path
        The file to write. An existing file is replaced.

    Examples
    --------
    >>> import pandas as pd
    >>> import encoders, os, tempfile
    >>> encoder = encoders.OneHotEncoder().fit(pd.DataFrame({"brand": ["a", "b"]}))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     encoders.save(encoder, f"{folder}/brand.npz")
    ...     os.listdir(folder)
    ['brand.npz']
    """
    kind = type(encoder)
    record = {
        "encoder": _NAMES.get(kind, f"{kind.__module__}:{kind.__name__}"),
        "version": encoder.version,
        "options": encoder.get_params(deep=False),
        "columns": encoder.columns_,
        "named_columns": hasattr(encoder, "feature_names_in_"),
        "state": encoder.frozen_state(),
    }
    write_state(Path(path), record)


def load(path: str | Path, trusted: Collection[str] = ()) -> Encoder:
    """Read an encoder that `save` wrote.

    Parameters
    ----------
    path : str or Path
        The file to read.
    trusted : collection of str, default=()
        Your own encoders that may be imported, as "module:Class" or "module". No other code is
        imported.

    Returns
    -------
    Encoder
        Ready for `transform`.

    Raises
    ------
    ValueError
        If the encoder is not trusted or comes from a newer release, or if the installed pandas
        hashes text differently.

    Examples
    --------
    >>> import pandas as pd
    >>> import encoders, tempfile
    >>> X = pd.DataFrame({"brand": ["a", "b"]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     encoders.save(encoders.FrequencyEncoder().fit(X), f"{folder}/brand.npz")
    ...     encoders.load(f"{folder}/brand.npz").transform(X).tolist()
    [[0.5], [0.5]]
    """
    require_stable_hash()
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
