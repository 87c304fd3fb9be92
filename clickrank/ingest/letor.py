"""LETOR and SVMrank: `grade qid:QUERY 1:value 2:value # docid = DOCUMENT`."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickrank.io.context import Chunk, ReadContext
from clickrank.io.fields import LINE
from clickrank.util.errors import ClickrankError

MAX_FEATURES = 20_000
_CHUNK_ROWS = 20_000
_HEAD_LINES = 1_000
# Any other comment is free text, and often numbers the lines in the order of their grades.
_LINE = re.compile(r"(\S+)\s+qid:([^\s#]+)([^#]*)(?:#\s*(?:docid\s*=\s*(\S*))?.*)?")


class Row(NamedTuple):
    search_id: str
    item_id: str
    grade: float
    line: int
    indices: np.ndarray
    values: np.ndarray


def read_letor(context: ReadContext) -> Iterator[Chunk]:
    rows = _rows(context)
    while chunk := list(islice(rows, min(context.chunk_rows, _CHUNK_ROWS))):
        searches, items, grades, lines, indices, values = zip(*chunk, strict=True)
        features, feature = np.unique(np.concatenate(indices), return_inverse=True)
        if len(features) > MAX_FEATURES:
            raise ClickrankError(f"{context.source.url} has over {MAX_FEATURES:,} features.")
        matrix = np.zeros((len(features), len(chunk)))
        row = np.repeat(np.arange(len(chunk)), list(map(len, indices)))
        matrix[feature, row] = np.concatenate(values)
        columns = {"search_id": searches, "item_id": items, "grade": grades}
        named = {f"feature_{number}": v for number, v in zip(features, matrix, strict=True)}
        yield Chunk("events", pa.table(columns | named | {LINE: lines}))


def _rows(context: ReadContext) -> Iterator[Row]:
    seen, previous = Counter[str](), None
    head = (line.strip() for _, line in islice(context.lines(), _HEAD_LINES))
    # Each file numbers its own queries. Unlike its path, its content survives a move.
    origin = _digest("\n".join(filter(None, head)))[:8]
    for number, line in context.lines():
        if not (text := line.strip()) or text.startswith("#"):
            continue
        try:
            grade, query, pairs, docid = _LINE.fullmatch(text).groups()  # type: ignore[union-attr]
            cells = np.array(pairs.replace(":", " ").split(), float).reshape(pairs.count(":"), 2)
            label = float(grade)
        except (AttributeError, ValueError):
            context.reject(number, "not like `grade qid:QUERY 1:value ...`", text)
            continue
        query = f"{query}@{origin}"
        if query != previous:
            seen, previous = Counter(), query
        # Each line needs its own item id, even if its docid is absent or repeated.
        item = docid or _digest(query + pairs.strip())
        seen[item] += 1
        if seen[item] > 1:
            item += f"#{seen[item]}"
        yield Row(query, item, label, number, cells[:, 0].astype(int), cells[:, 1])


def _digest(text: str) -> str:
    return hashlib.sha1(text.encode()).hexdigest()[:16]
