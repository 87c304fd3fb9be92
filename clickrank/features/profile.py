"""What the columns look like in a sample of the training rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.io.values.conversion import Kind
from clickrank.io.values.inference import named_like_id
from clickrank.util.groups import is_run_start
from encoders.columns.arrays import decoded, list_lengths, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.documents import paired
from encoders.columns.terms import UNSPACED_RUN, is_number

_TEXT_SAMPLE = 2_000
_MATCHING_SHARE = 0.02
_RESEMBLING_SHARE = 0.005
_TRIGRAMS_OF_A_MATCH = 3


@dataclass(frozen=True)
class Profile:
    name: str
    kind: Kind
    varies: bool
    """Whether it varies within a query. If not, it describes the query or the user."""
    levels: int = 0
    uniqueness: float = 0
    """Distinct values per non-missing row, or per query if the column doesn't vary."""
    words: float = 0
    """Per value, on average."""
    members: float = 1
    """Per list or vector, on average."""
    matches: tuple[str, ...] = ()
    """For a query column: the item columns that share its words, or its vector length."""
    resembles: tuple[str, ...] = ()
    """For a query column: the item columns that share parts of its words, likest first."""


def profiles_of(batch: Batch, kinds: Mapping[str, Kind]) -> dict[str, Profile]:
    found = [_profile(batch, name, kind) for name, kind in kinds.items()]
    rows = np.linspace(0, batch.n_rows - 1, min(batch.n_rows, _TEXT_SAMPLE)).astype(int)
    sample = Batch({name: batch.columns[name].take(rows) for name in kinds}, len(rows))
    varying = [column for column in found if column.varies]
    return {
        column.name: column
        if column.varies
        else replace(
            column,
            matches=tuple(p.name for p in varying if _match(sample, column, p)),
            resembles=_resembling(sample, column, varying),
        )
        for column in found
    }


def _profile(batch: Batch, name: str, kind: Kind) -> Profile:
    values, starts_query = batch.columns[name], is_run_start(batch.queries())

    def varies(keys: np.ndarray) -> bool:
        return bool((is_run_start(keys) & ~starts_query).any())

    if kind in ("number", "time"):
        numbers = batch.numbers(name) if kind == "number" else to_seconds(values)
        numbers = np.nan_to_num(numbers, nan=np.inf)
        return Profile(name, kind, varies(numbers), len(np.unique(numbers[np.isfinite(numbers)])))
    if kind == "vector":
        lengths = list_lengths(values)
        sums = np.bincount(
            pc.list_parent_indices(values), values.flatten().fill_null(0), len(values)
        )
        return Profile(name, kind, varies(np.nan_to_num(sums)), members=lengths.max())
    levels = batch.levels([name])
    differs = varies(levels.row_keys())
    n_levels = np.count_nonzero(np.bincount(levels.codes))
    present = values.is_valid().to_numpy(zero_copy_only=False)
    n_present = max((present if differs else present & starts_query).sum(), 1)
    words = _words(values) if kind == "category" else 0
    members = len(levels.codes) / levels.n_rows
    uniqueness = n_levels / n_present / members
    return Profile(name, kind, differs, int(n_levels), uniqueness, words, members)


def _words(values: pa.Array) -> float:
    """In a script without spaces, three characters count as a word."""
    texts = decoded(values.drop_null()[:_TEXT_SAMPLE]).to_pylist()
    spaced = (UNSPACED_RUN.sub(lambda run: " w" * -(-len(run[0]) // 3), text) for text in texts)
    return sum(len(text.split()) for text in spaced) / max(len(texts), 1)


def _has_text(column: Profile) -> bool:
    return column.kind in ("category", "list") and not named_like_id(column.name)


def _resembling(sample: Batch, query: Profile, items: Sequence[Profile]) -> tuple[str, ...]:
    def trigrams(column: Profile) -> list[set[int]]:
        terms = sample.terms(column.name)
        keys = (np.frombuffer(text.keys, "<u4") for text in terms.texts)
        sets = [set(some[~is_number(some)].tolist()) for some in keys]
        return [sets[code] for code in terms.codes]

    if not _has_text(query):
        return ()
    asked, shares = trigrams(query), {}
    for item in filter(_has_text, items):
        pairs = zip(asked, trigrams(item), strict=True)
        shares[item.name] = np.mean([len(a & b) >= _TRIGRAMS_OF_A_MATCH for a, b in pairs])
    return tuple(
        n for n in sorted(shares, key=lambda n: -shares[n]) if shares[n] >= _RESEMBLING_SHARE
    )


def _match(sample: Batch, query: Profile, item: Profile) -> bool:
    if query.kind == item.kind == "vector":
        return query.members == item.members
    if not (_has_text(query) and _has_text(item)):
        return False
    texts = sample.documents(item.name)
    counts, _, pairs = paired(sample.documents(query.name), texts)
    names = texts.words.names(np.arange(len(texts.words.keys)))
    non_numeric = np.array([bool(re.search(r"\D{2}", word)) for word in names], float)
    return bool(((counts @ non_numeric)[pairs] > 0).mean() >= _MATCHING_SHARE)
