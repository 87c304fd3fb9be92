"""What each column looks like, and the encoding that it gets when the config says nothing of it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Columns
from clickrank.io.fields import ACTIVITY, RETRIEVAL
from clickrank.io.values.conversion import Kind
from clickrank.io.values.schema import named_like_id
from clickrank.util.groups import is_run_start
from encoders.columns.arrays import decoded, list_lengths, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.documents import paired
from encoders.columns.terms import UNSPACED_RUN, is_number

_TEXT_SAMPLE = 2_000
_MATCHING_SHARE = 0.02
_RESEMBLING_SHARE = 0.005
_TRIGRAMS_OF_A_MATCH = 3
FEW_LEVELS = 32
MAX_INDICATORS = 10_000
MAX_LIST_INDICATORS = 100_000
"""Of all columns of lists together."""
MIN_VECTOR_SHARE = 0.01
MAX_WORDS = 1_000
MAX_MATCHED_COLUMNS = 12
MAX_RATIO_COLUMNS = 20
MAX_CROSSED_ITEM_COLUMNS = 6
MAX_CROSSED_QUERY_COLUMNS = 2
NEARLY_UNIQUE, OFTEN_REPEATED = 0.95, 0.1
WORDS_OF_FREE_TEXT = 2.5
VECTOR_COMPONENTS = 8
MAX_ACTIVITY_NUMBERS, MAX_ACTIVITY_CATEGORIES = 2, 3
_WORTH_A_PERCENTILE = re.compile(
    r"\.(item_(showings_\w*(min|h)|clicks_1[hd]|click_rate_1h|age)|query_item_click_rate_7d"
    r"|shared_visitors|shared_with_last_touched)$"
)
# The silence of the item just touched tells when the next touch came, which no request knows.
# Impressions come from the recommender itself, which would learn to repeat its own lists.
_NOT_FOR_RECOMMENDING = re.compile(r"\.item_(silence|showings_|click_rate_)|\.retrieval_is_given")
# A shop may send no events between its exports. All counts then fade alike, and their ratios hold.
_FADING = re.compile(r"\.item_(clicks|visits)_")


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
    """Per list or vector, on average. 0 for vectors that hardly any row has."""
    matches: tuple[str, ...] = ()
    """For a query column: the item columns that share its words, or its vector length."""
    resembles: tuple[str, ...] = ()
    """For a query column: the item columns that share parts of its words, likest first."""


def profiles_of(batch: Batch, kinds: Mapping[str, Kind]) -> dict[str, Profile]:
    profiles = [_profile(batch, name, kind) for name, kind in kinds.items()]
    rows = np.linspace(0, batch.n_rows - 1, min(batch.n_rows, _TEXT_SAMPLE)).astype(int)
    sample = Batch({name: batch.columns[name].take(rows) for name in kinds}, len(rows))
    varying = [column for column in profiles if column.varies]
    return {
        column.name: column
        if column.varies
        else replace(
            column,
            matches=tuple(p.name for p in varying if _match(sample, column, p)),
            resembles=_resembling(sample, column, varying),
        )
        for column in profiles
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
        # Each row without one costs as much as a row with one.
        width = lengths.max() if (lengths > 0).mean() >= MIN_VECTOR_SHARE else 0
        return Profile(name, kind, varies(np.nan_to_num(sums)), members=width)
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


class Proposal(NamedTuple):
    encoder: str
    columns: list[str]
    options: dict[str, Any] = {}  # noqa: RUF012


def default_plan(profiles: Sequence[Profile], roles: Columns) -> list[Proposal]:
    useful = [p for p in profiles if not is_serial_number(p, roles)]
    useful = [p for p in useful if p.kind != "vector" or p.members]
    n_lists = sum(p.kind == "list" for p in useful)
    per_list = min(MAX_INDICATORS, MAX_LIST_INDICATORS // max(n_lists, 1))
    typed = [p for p in profiles if _is_typed_query(p, roles)]
    # A query's own words cost each request more than matching them does, and add nothing to it.
    alone = [p for p in useful if not (p in typed and _is_free_text(p))]
    single = [proposal for p in alone for proposal in _single_column(p, roles, per_list)]
    texts = [Proposal("text_match", [p.name, *p.resembles[:MAX_MATCHED_COLUMNS]]) for p in typed]
    exact = _matches([p for p in useful if p not in typed])
    return [*single, *_relative(useful), *texts, *exact, *_crosses(useful, roles)]


def activity_plan(columns: Sequence[str], with_percentiles: bool) -> list[Proposal]:
    names = [name for name in columns if name.startswith(ACTIVITY)]
    if any(name.startswith(RETRIEVAL) for name in names):
        return [
            Proposal("relative", [name], {"measures": ["of_max"]})
            if _FADING.search(name)
            else Proposal("number", [name])
            for name in names
            if not _NOT_FOR_RECOMMENDING.search(name)
        ]
    ranked = [name for name in names if with_percentiles and _WORTH_A_PERCENTILE.search(name)]
    numbers = [Proposal("number", [name]) for name in names]
    return numbers + [
        Proposal("relative", [name], {"measures": ["rank", "of_max"]}) for name in ranked
    ]


def activity_attributes(
    profiles: Sequence[Profile], roles: Columns, in_catalog: Collection[str]
) -> dict[str, Kind]:
    """The item columns to compare with those of the items that a visitor touched."""
    others = [p for p in profiles if p.name != roles.item and not is_serial_number(p, roles)]
    numbers = [p for p in profiles if p.varies and p.kind == "number" and p.levels > 2]
    numbers.sort(key=lambda p: "price" not in p.name.lower())
    named = [p for p in others if describes_items(p) and (p.kind != "list" or p.name in in_catalog)]
    chosen = [*numbers[:MAX_ACTIVITY_NUMBERS], *named[:MAX_ACTIVITY_CATEGORIES]]
    return {p.name: p.kind for p in chosen}


def is_serial_number(column: Profile, roles: Columns) -> bool:
    """Whether values almost never repeat, as with an event id, and so cannot generalise."""
    named = column.name in (roles.item, roles.user, *roles.query)
    unique = column.levels > FEW_LEVELS and column.uniqueness > NEARLY_UNIQUE
    return unique and not named and not _is_free_text(column)


def describes_items(column: Profile) -> bool:
    return column.kind in ("category", "list") and column.varies and not _is_free_text(column)


def _is_free_text(column: Profile) -> bool:
    return column.words >= WORDS_OF_FREE_TEXT and column.levels > FEW_LEVELS


def _is_typed_query(column: Profile, roles: Columns) -> bool:
    """A few values that keep repeating are picked from a menu, and whole words match those."""
    from_menu = column.levels <= FEW_LEVELS and column.uniqueness < OFTEN_REPEATED
    is_query = column.name in (*roles.query, *roles.search) or bool(column.matches)
    return is_query and bool(column.resembles) and not from_menu


def _single_column(column: Profile, roles: Columns, per_list: int) -> Iterator[Proposal]:
    name = [column.name]
    if column.kind == "number":
        yield Proposal("number", name)
    elif column.kind == "time":
        yield Proposal("date", name, {"parts": ["days", "month", "weekday", "hour"]})
    elif column.kind == "vector":
        yield Proposal("projection", name, {"components": VECTOR_COMPONENTS, "scale": False})
    elif column.kind == "list":
        yield Proposal("one_hot", name, {"max_levels": per_list})
    elif _is_free_text(column):
        yield Proposal("tfidf", name, {"max_words": MAX_WORDS, "min_count": 2})
    elif column.name != roles.user:
        if column.levels <= FEW_LEVELS:
            yield Proposal("one_hot", name, {"max_levels": MAX_INDICATORS})
        else:
            yield Proposal("frequency", name)
    if describes_items(column) or (column.name == roles.item and column.varies):
        yield Proposal("target", name)


def _relative(profiles: Sequence[Profile]) -> list[Proposal]:
    """With many numeric columns each gets only its percentile, to keep the table narrow."""
    numbers = [p for p in profiles if p.kind == "number" and p.varies and p.levels > 2]
    options = {"measures": ["rank"]} if len(numbers) > MAX_RATIO_COLUMNS else {}
    return [Proposal("relative", [column.name], options) for column in numbers]


def _matches(profiles: Sequence[Profile]) -> Iterator[Proposal]:
    for query in profiles:
        for item in (p for p in profiles if p.name in query.matches):
            names = [query.name, item.name]
            if query.kind == "vector":
                yield Proposal("cosine", names)
                continue
            yield Proposal("overlap", names)
            if _is_free_text(item):
                yield Proposal("bm25", names)


def _crosses(profiles: Sequence[Profile], roles: Columns) -> Iterator[Proposal]:
    """Crosses query with item columns, since a query column alone cannot reorder items."""
    item_columns = sorted(
        filter(describes_items, profiles), key=lambda p: (p.name != roles.item, p.levels)
    )
    query_columns = [p for p in profiles if p.kind in ("category", "list") and not p.varies]
    user = [p for p in query_columns if p.name == roles.user]
    others = [p for p in query_columns if p.name != roles.user and p.levels > 1]
    others.sort(key=lambda p: (p.name not in roles.query, -p.levels))
    for context in [*user, *others[:MAX_CROSSED_QUERY_COLUMNS]]:
        for attribute in item_columns[:MAX_CROSSED_ITEM_COLUMNS]:
            yield Proposal("target", [context.name, attribute.name])
