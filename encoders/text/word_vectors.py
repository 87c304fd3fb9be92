"""Text as the mean of pretrained word vectors."""

import codecs
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePath
from typing import IO

import fsspec
import numpy as np
import pyarrow as pa

from encoders.base.encoder import Encoder, Output, State
from encoders.base.options import at_least, with_options
from encoders.columns.batch import Batch
from encoders.columns.documents import split_words
from encoders.columns.hashing import hash_text
from encoders.columns.sums import look_up


@with_options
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

    path: str = ""
    max_words: int = at_least(1, default=100_000)

    def check(self) -> None:
        if not self.path:
            raise ValueError("Set path to a word2vec or GloVe file.")

    def learn(self, batch: Batch) -> State:
        by_word: dict[str, np.ndarray] = {}
        read = _binary if ".bin" in PurePath(self.path).suffixes else _text
        with fsspec.open(str(self.path), compression="infer") as file:
            try:
                for word, vector in islice(read(file), self.max_words):
                    if len(words := split_words(word)) == 1:
                        by_word.setdefault(words[0], vector)
                vectors = np.stack(list(by_word.values()))
            except ValueError as error:
                raise ValueError(f"{self.path} is no word2vec or GloVe file: {error}.") from None
        keys = hash_text(pa.array(list(by_word)))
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
    lines = codecs.iterdecode(file, "utf-8-sig")
    first = next(lines, "")
    fields = first.split()
    has_header = len(fields) == 2 and all(map(str.isdigit, fields))
    width = int(fields[1]) if has_header else len(fields) - 1
    for line in filter(str.strip, lines if has_header else chain([first], lines)):
        word, *numbers = line.rstrip().rsplit(" ", width)
        yield word, np.array(numbers, np.float32)


def _binary(file: IO[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    count, width = map(int, file.readline().split())
    for _ in range(count):
        word = b"".join(iter(lambda: file.read(1).strip(b" "), b""))
        vector = np.frombuffer(file.read(4 * width), "<f4", width)
        yield word.decode(errors="replace").strip(), vector  # word2vec cuts long words by bytes
