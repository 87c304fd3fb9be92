"""Text as the mean of pretrained word vectors."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePath
from typing import IO

import fsspec
import numpy as np
import pyarrow as pa

from encoders.base.encoder import Encoder, Output, State, require_at_least
from encoders.columns.batch import Batch
from encoders.columns.documents import split_words
from encoders.columns.hashing import hash_text
from encoders.columns.tally import look_up


class WordVectorsEncoder(Encoder):
    r"""The mean of a text's pretrained word vectors. Text with no known word is missing.

    Parameters
    ----------
    path : str
        A GloVe or word2vec text file, or a word2vec `.bin`. It may be compressed.
    max_words : int, default=100000
        How many of the file's first words are read and saved with the encoder.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import WordVectorsEncoder
    >>> import pathlib, tempfile
    >>> X = pd.DataFrame({"title": ["Red shoes"]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "glove.txt")
    ...     _ = path.write_text("red 1 0\nshoes 0 2\n")
    ...     WordVectorsEncoder(path).fit_transform(X).tolist()
    [[0.5, 1.0]]
    """

    row_wise = True

    def __init__(self, path: str = "", max_words: int = 100_000):
        self.path = path
        self.max_words = max_words

    def check(self) -> None:
        require_at_least("max_words", self.max_words, 1)
        if not self.path:
            raise ValueError("Set path to a word2vec or GloVe file.")

    def learn(self, batch: Batch) -> State:
        found: dict[str, np.ndarray] = {}
        with fsspec.open(str(self.path), compression="infer") as file:
            binary = ".bin" in PurePath(self.path).suffixes
            try:
                for word, vector in islice((_binary if binary else _text)(file), self.max_words):
                    if len(words := split_words(word)) == 1:
                        found.setdefault(words[0], vector)
                vectors = np.stack(list(found.values()))
            except ValueError as error:
                raise ValueError(f"{self.path} is no word2vec or GloVe file: {error}.") from None
        keys = hash_text(pa.array(list(found)))
        return {"keys": np.sort(keys), "vectors": vectors[keys.argsort()]}

    def encode(self, batch: Batch) -> Output:
        outputs = []
        for texts in map(batch.documents, self.columns_):
            vectors = look_up(self.state_["keys"], self.state_["vectors"], texts.words.keys, np.nan)
            known = texts.counts @ (~np.isnan(vectors[:, :1])).astype(float)
            means = texts.counts @ np.nan_to_num(vectors) / np.where(known > 0, known, np.nan)
            outputs += list(means[texts.codes].T)
        return outputs

    def output_names(self) -> list[str]:
        width = self.state_["vectors"].shape[1]
        return [f"{column}_vector{n + 1}" for column in self.columns_ for n in range(width)]


def _text(file: IO[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    first = file.readline()
    fields = first.decode("utf-8-sig").split()
    has_header = len(fields) == 2 and all(map(str.isdigit, fields))
    width = int(fields[1]) if has_header else len(fields) - 1
    for line in filter(bytes.strip, file if has_header else chain([first], file)):
        word, *numbers = line.decode("utf-8-sig").rstrip().rsplit(" ", width)
        yield word, np.array(numbers, np.float32)


def _binary(file: IO[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    count, width = map(int, file.readline().split())
    for _ in range(count):
        word = b"".join(iter(lambda: file.read(1).strip(b" "), b""))
        yield (
            word.decode(errors="replace").strip(),
            np.frombuffer(file.read(4 * width), "<f4", width),
        )
