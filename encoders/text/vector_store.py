"""A model's vectors by the key of their text, on disk between runs."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock

_TEXTS_PER_COMMIT = 500  # the most that a killed run loses


def stored_vectors(
    folder: Path,
    keys: Sequence[int],
    texts: Sequence[str],
    embed: Callable[[list[str]], list[np.ndarray]],
) -> list[np.ndarray]:
    """Each text's vector. Those that the folder lacks are embedded and added to it."""
    by_key, found = dict(zip(keys, texts, strict=True)), dict[int, bytes]()
    distinct = list(by_key)
    try:
        with _opened(folder) as store:
            for start in range(0, len(distinct), _TEXTS_PER_COMMIT):
                some = distinct[start : start + _TEXTS_PER_COMMIT]
                marks = ",".join("?" * len(some))
                found.update(store.execute(f"SELECT * FROM vectors WHERE key IN ({marks})", some))
                if new := [key for key in some if key not in found]:
                    vectors = embed([by_key[key] for key in new])
                    rows = {k: v.astype("<f4").tobytes() for k, v in zip(new, vectors, strict=True)}
                    with store:
                        store.executemany("REPLACE INTO vectors VALUES (?, ?)", rows.items())
                    found |= rows
    except sqlite3.DatabaseError as error:
        raise ValueError(
            f"The cached vectors in {folder} cannot be used: {error}. The folder can be deleted."
        ) from None
    return [np.frombuffer(found[key], "<f4") for key in keys]


@contextmanager
def _opened(folder: Path) -> Iterator[sqlite3.Connection]:
    """Under a cache entry's lock, so that no text is embedded twice and pruning passes it by."""
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        folder.mkdir(exist_ok=True)
        os.utime(folder)  # pruning goes by the last use
        with closing(sqlite3.connect(folder / "vectors.sqlite")) as store:
            store.execute("CREATE TABLE IF NOT EXISTS vectors (key INTEGER PRIMARY KEY, vector)")
            yield store
