"""How close in meaning a query and an item's text are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from encoders.base.encoder import Encoder, Output, State, require_columns
from encoders.base.options import one_of, with_options
from encoders.columns.batch import Batch
from encoders.columns.documents import texts_of
from encoders.columns.hashing import hash_text
from encoders.columns.sums import look_up
from encoders.text.embedder import (
    POOLINGS,
    Embedder,
    downloaded,
    library,
    model_files,
    read_model,
    stored_vectors,
)

_ROWS_PER_PASS = 2_000


@with_options
class EmbeddingEncoder(Encoder):
    """The cosine of sentence embeddings: of the first column, the query, with each other column.

    It is missing if either text is blank. The model, and the vectors of the item texts that were
    fitted on, are saved with the encoder. It needs the `embeddings` extra.

    Parameters
    ----------
    model : str, optional
        The name on Hugging Face of a model with an ONNX file.
    path : str, optional
        A folder with the model's files, in place of `model`.
    file : str, optional
        The ONNX file within the model, if it is not `onnx/model.onnx` or `model.onnx`.
    pooling : {"mean", "cls", "max"}, optional
        By default what the model's files state, and otherwise the mean of the tokens.
    query_prefix, item_prefix : str, default=""
        Put before each text, for models that were trained with one.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import EmbeddingEncoder
    >>> X = pd.DataFrame({"query": ["couch"] * 2, "title": ["Leather sofa", "Garden hose"]})
    >>> encoder = EmbeddingEncoder("Xenova/all-MiniLM-L6-v2")
    >>> encoder.fit_transform(X).round(1).tolist()  # doctest: +SKIP
    [[0.7], [0.2]]
    """

    row_wise = True

    model: str | None = None
    path: str | None = None
    file: str | None = None
    pooling: str | None = one_of(list(POOLINGS), default=None)
    query_prefix: str = ""
    item_prefix: str = ""

    def check(self) -> None:
        require_columns(self.columns_, 2, np.inf, "the query's text and one or more item texts")
        if bool(self.model) == bool(self.path):
            raise ValueError("Set either model, a name on Hugging Face, or path, a folder.")
        if not all(isinstance(prefix, str) for prefix in (self.query_prefix, self.item_prefix)):
            raise ValueError("query_prefix and item_prefix must be text.")

    def files(self) -> list[Path]:
        library("onnxruntime")  # before a download that would be of no use
        return model_files(self._folder(), self.file, str(self.model or self.path))

    def learn(self, batch: Batch) -> State:
        return [self._texts(batch, name)[0] for name in self.columns_[1:]], batch.cache_folder

    def finish(self, statistics: State) -> State:
        """The model is read here, so that a cluster's workers need no access to its files."""
        columns, cache_folder = statistics
        network = self.files()[0]
        model = read_model(self._folder(), network, self.pooling)
        self.state_ = {"model": model, "texts": np.zeros(0, np.uint64)}
        self.state_["vectors"] = np.zeros((0, self._embedder().width), np.float32)
        for texts in columns:
            self._keep(texts, cache_folder)
        return self.state_

    def precompute(self, batch: Batch) -> None:
        for name in self.columns_[1:]:
            if name in batch.columns:
                self._keep(self._texts(batch, name)[0], batch.cache_folder)

    def warm_up(self) -> None:
        self._embedder()

    def encode(self, batch: Batch) -> Output:
        sides = (self._texts(batch, name) for name in self.columns_)
        (queries, of_query), *items = (
            (self._vectors(texts, batch.cache_folder), codes) for texts, codes in sides
        )
        cosines = np.empty((len(items), batch.n_rows))
        for cosine, (vectors, of_item) in zip(cosines, items, strict=True):
            for start in range(0, batch.n_rows, _ROWS_PER_PASS):
                rows = slice(start, start + _ROWS_PER_PASS)
                cosine[rows] = (queries[of_query[rows]] * vectors[of_item[rows]]).sum(axis=1)
        return list(cosines)

    def query_vectors(self, queries: Sequence[str], cache_folder: Path | None = None) -> np.ndarray:
        """A row for each text, which is missing for a blank one."""
        name = self.columns_[0]
        texts, codes = self._texts(
            Batch({name: pa.array(queries, pa.string())}, len(queries)), name
        )
        return self._vectors(texts, cache_folder)[codes]

    def output_names(self) -> list[str]:
        return [f"{self.columns_[0]}_{name}_embedding" for name in self.columns_[1:]]

    def _folder(self) -> Path:
        if self.path:
            return Path(self.path).expanduser()
        if str(self.model).startswith((".", "/", "~")):
            raise ValueError(f"model is a name on Hugging Face. Give {self.model} as path.")
        return downloaded(self.model, self.file)

    def _embedder(self) -> Embedder:
        return self.derived(lambda: Embedder(self.state_["model"]))

    def _texts(self, batch: Batch, name: str) -> tuple[pa.Array, np.ndarray]:
        """The column's distinct texts as the model reads them, null if blank, and each row's."""
        prefix = self.query_prefix if name == self.columns_[0] else self.item_prefix
        distinct, codes = texts_of(batch.columns[name])
        texts = [prefix + text if text else None for text in map(str.strip, distinct)]
        return pa.array(texts, pa.large_string()), codes

    def _vectors(self, texts: pa.Array, cache_folder: Path | None) -> np.ndarray:
        """From the state, or else from the run's cache or, at scoring, from the recent texts."""
        keys = hash_text(texts)
        vectors = look_up(self.state_["texts"], self.state_["vectors"], keys, np.nan)
        new = np.isnan(vectors[:, 0])
        if texts.null_count:
            new &= texts.is_valid().to_numpy(zero_copy_only=False)
        if new.any():
            wanted = keys[new].view(np.int64).tolist(), texts.filter(new).to_pylist()
            if cache_folder:
                folder = cache_folder / f"vectors-{self.state_['model']['digest'][:24]}"
                vectors[new] = stored_vectors(folder, *wanted, self._embedder().embed)
            else:
                vectors[new] = self._embedder().embed_remembering(*wanted)
        return vectors

    def _keep(self, texts: pa.Array, cache_folder: Path | None) -> None:
        texts, state = texts.drop_null(), self.state_
        keys, first = np.unique(hash_text(texts), return_index=True)
        if (new := ~np.isin(keys, state["texts"])).any():
            vectors = self._vectors(texts.take(first[new]), cache_folder)
            places = state["texts"].searchsorted(keys[new])
            state["texts"] = np.insert(state["texts"], places, keys[new])
            state["vectors"] = np.insert(state["vectors"], places, vectors, axis=0)
