"""Encoders by name, and saving and loading them under that name."""

import importlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from encoders.base.encoder import Encoder
from encoders.base.state import read_state, write_state
from encoders.categorical.cross import CrossEncoder
from encoders.categorical.frequency import FrequencyEncoder
from encoders.categorical.group_statistics import GroupStatisticsEncoder
from encoders.categorical.list_slots import ListSlotsEncoder
from encoders.categorical.lookup import LookupEncoder
from encoders.categorical.one_hot import OneHotEncoder
from encoders.categorical.ordinal import OrdinalEncoder
from encoders.categorical.rare_merge import RareMergeEncoder
from encoders.columns.hashing import require_stable_hash
from encoders.numeric.arithmetic import ArithmeticEncoder
from encoders.numeric.bins import BinsEncoder
from encoders.numeric.clusters import ClustersEncoder
from encoders.numeric.cosine import CosineEncoder
from encoders.numeric.date import DateEncoder
from encoders.numeric.history import HistoryEncoder
from encoders.numeric.impute import ImputeEncoder
from encoders.numeric.number import NumberEncoder
from encoders.numeric.projection import ProjectionEncoder
from encoders.numeric.relative import RelativeEncoder
from encoders.numeric.target_transform import TargetTransform
from encoders.supervised.neighbours import NeighboursEncoder
from encoders.supervised.target import TargetEncoder
from encoders.supervised.woe import WoEEncoder
from encoders.supervised.woe_bins import WoEBinsEncoder
from encoders.text.bag_of_words import BagOfWordsEncoder, TfidfEncoder
from encoders.text.bm25 import BM25Encoder
from encoders.text.embedding import EmbeddingEncoder
from encoders.text.overlap import OverlapEncoder
from encoders.text.text_match import TextMatchEncoder
from encoders.text.word_vectors import WordVectorsEncoder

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
