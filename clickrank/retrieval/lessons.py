"""What a bundle keeps of its log's queries: the items that each taught, and what was typed next.

People type private things into search boxes. So a query is kept only for what several different
visitors did after it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel
from scipy.special import bdtrc

from clickrank.activity.events import Arrays
from clickrank.catalog.catalog import Catalog
from clickrank.io.values.schema import named_like_id
from clickrank.retrieval.neighbours import as_lists
from clickrank.util.groups import is_run_start, ranks_within, run_numbers, run_starts
from encoders import EmbeddingEncoder
from encoders.base.encoder import Encoder
from encoders.columns.arrays import decoded, is_list, is_text
from encoders.columns.documents import texts_of
from encoders.columns.terms import split_terms

EVIDENCE = {
    "similar_queries.rate": "how much it was chosen for similar queries",
    "similar_queries.closest_teacher": "likeness of the nearest query that it was chosen for",
    "similar_queries.rate_there": "how much it was chosen for that nearest query",
    "similar_queries.closest": "likeness of the nearest query in the log",
    "similar_queries.wider_rate": "how much it was chosen for queries with some of these words",
}
"""The columns that the ranker gets, and what each is in plain words."""
MIN_VISITORS = 3
MAX_CHARACTERS = 200
"""A longer query teaches nothing."""
MAX_LESSONS, MAX_NEXT = 50, 2
"""Of one query."""
STEP_SECONDS = 300
"""A visitor who types another query within this time is still looking for the same thing."""
_MIN_NEXT_SHARE = 0.2
_MAX_P_VALUE = 0.01
_PRIOR_LOOKS = 1.0
_MAX_ITEM_WORDS = 48
_MAX_LETTERS = 40
_AT_ONCE = 20_000
_ADDRESS = r"^(?:https?://|data:|/)"
_MAX_VECTORS = 5_000

Embed = Callable[[Sequence[str]], np.ndarray]
"""Gives each text's sentence embedding, of length 1."""


class Source(BaseModel):
    """Which columns the lessons are of."""

    text: str
    """The query's."""
    of_items: list[str]
    """Those that differ within a list, and which an added item so cannot take from its query."""
    usual_cosine: float | None = None
    """With sentence embeddings, that of two queries that have nothing to do with each other."""


@dataclass(frozen=True)
class Lessons:
    source: Source
    queries: pa.Table
    """As `learned` gives them. With sentence embeddings, the busiest also have a `vector`."""
    items: pa.Table
    """`key`, `id` and the `words` of the catalog. The most chosen come first."""
    declined: np.ndarray
    """Ascending keys of a query and an item that was often added for it, and hardly chosen."""

    def catalog_vocabulary(self) -> frozenset[str]:
        return frozenset(pc.list_flatten(self.items["words"]).unique().to_pylist())

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "source.json").write_text(self.source.model_dump_json(), encoding="utf-8")
        declined = pa.table({"key": self.declined})
        tables = {"queries": self.queries, "items": self.items, "declined": declined}
        for name, table in tables.items():
            pq.write_table(table, folder / f"{name}.parquet", compression="zstd")

    @classmethod
    def load(cls, folder: Path) -> "Lessons":
        source = Source.model_validate_json((folder / "source.json").read_bytes())
        names = "queries", "items", "declined"
        queries, items, declined = (pq.read_table(folder / f"{name}.parquet") for name in names)
        return cls(source, queries, items, declined["key"].to_numpy())


def words_of(text: str) -> list[str]:
    is_plain = text.isascii() and text.replace(" ", "").isalpha()  # as most are, which is quicker
    words = text.lower().split() if is_plain else split_terms(text)
    return list(dict.fromkeys([word[:_MAX_LETTERS] for word in words]))


def has_other_number(asked: list[str], other: list[str]) -> bool:
    """Whether the other text has a number in the place of one that was asked for."""
    ours, theirs = ({word for word in words if word[0].isdecimal()} for words in (asked, other))
    return bool(ours - theirs and theirs - ours)


def as_words(lists: Iterable[list[str]]) -> pa.ChunkedArray:
    """A few at a time, since a million of Python's lists take several times the room."""
    kind, remaining = pa.list_(pa.string()), iter(lists)
    chunks = iter(lambda: list(islice(remaining, _AT_ONCE)), [])
    return pa.chunked_array((pa.array(chunk, kind) for chunk in chunks), kind)


def embed_of(encoders: Iterable[Encoder], text: str, cache: Path | None = None) -> Embed | None:
    """That of the first encoder that embeds the query's text."""
    for encoder in encoders:
        if isinstance(encoder, EmbeddingEncoder) and encoder.columns_[0] == text:
            return partial(encoder.query_vectors, cache_folder=cache)
    return None


def with_vectors(lessons: Lessons, embed: Embed) -> Lessons:
    """Only the busiest queries get one, since a new query is compared with each of them."""
    queries = lessons.queries
    teaching = np.flatnonzero(pc.list_value_length(queries["items"]).to_numpy())
    rows = np.sort(teaching[(-queries["searches"].to_numpy()[teaching]).argsort()[:_MAX_VECTORS]])
    vectors = embed(queries["text"].take(rows).to_pylist())
    places = np.full(len(queries), -1)
    places[rows] = np.arange(len(rows))
    column = pa.array(list(vectors), pa.list_(pa.float32())).take(pa.array(places, mask=places < 0))
    sample = vectors[:: len(vectors) // 200 + 1]
    cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    usual = min(float(np.nanmedian(cosines)), 0.99) if len(cosines) else 0.0
    source = lessons.source.model_copy(update={"usual_cosine": usual})
    return replace(lessons, source=source, queries=queries.append_column("vector", column))


def learned(texts: pa.Table, looks: np.ndarray, choices: Arrays, steps: Arrays) -> pa.Table:
    """The queries that teach items, or lead to one that does. The shortest come first.

    `texts` has the `text`, `words` and `searches` of each query, whose rows the others name.
    `choices` are sorted by `pair` and `visitor`. `looks` has each pair's attention in all.
    The result adds the lists `items`, ascending by key, their `rates`, and the rows typed `next`.
    """
    pairs = choices.take(run_starts(choices["pair"]))
    gains = np.bincount(run_numbers(choices["pair"]), choices["gain"], pairs.size)
    pairs["rate"] = gains / (looks[pairs["pair"]] + _PRIOR_LOOKS)
    pairs = pairs.take(_has_enough_visitors(choices["pair"], choices))
    pairs = pairs.take(ranks_within(pairs["query"], pairs["rate"]) <= MAX_LESSONS)
    links = _links(steps, texts["searches"].to_numpy())
    links = links.take(np.isin(links["next"], pairs["query"]))
    ends = (texts["words"].take(links[end]).to_pylist() for end in ("query", "next"))
    links = links.take(~np.array(list(map(has_other_number, *ends)), bool))

    kept = np.union1d(pairs["query"], links["query"])
    lengths = pc.list_value_length(texts["words"]).to_numpy()
    kept = kept[np.lexsort((-texts["searches"].to_numpy()[kept], lengths[kept]))]
    rows = np.zeros(len(texts), np.int32)
    rows[kept] = np.arange(len(kept))
    pairs = pairs.take(np.lexsort((pairs["item"], rows[pairs["query"]])))
    links = links.take(rows[links["query"]].argsort(kind="stable"))
    lists = {
        "items": as_lists(rows[pairs["query"]], len(kept), pairs["item"]),
        "rates": as_lists(rows[pairs["query"]], len(kept), pairs["rate"].astype(np.float32)),
        "next": as_lists(rows[links["query"]], len(kept), rows[links["next"]]),
    }
    return pa.table({name: texts[name].take(kept) for name in texts.column_names} | lists)


def steps_of(searches: Arrays) -> Arrays:
    """Each search in which nothing was chosen, with the `next` query, where something then was.

    A step has the fold of that later search, whose label it tells.
    """
    searches = searches.take((searches["visitor"] != 0) & ~np.isnan(searches["time"]))
    searches = searches.take(np.lexsort((searches["time"], searches["visitor"])))
    is_first = is_run_start(searches["visitor"])
    is_first[1:] |= (np.diff(searches["time"]) > STEP_SECONDS) | (searches["choices"][:-1] > 0)
    lasts = np.flatnonzero(np.roll(is_first, -1))[is_first.cumsum() - 1]
    steps = Arrays({name: searches[name] for name in ("query", "visitor")})
    steps |= {"next": searches["query"][lasts], "fold": searches["fold"][lasts]}
    steps = steps.take((searches["choices"][lasts] > 0) & (steps["query"] != steps["next"]))
    return steps.take(np.lexsort((steps["visitor"], steps["next"], steps["query"])))


def _links(steps: Arrays, searches: np.ndarray) -> Arrays:
    """Those who give up go on to anything, and most often to what is popular."""
    pairs = run_numbers(steps["query"], steps["next"])
    links = steps.take(run_starts(pairs))
    steps = steps.take(is_run_start(pairs, steps["visitor"]))
    taken = np.bincount(run_numbers(steps["query"], steps["next"]), minlength=links.size)
    leaving = np.bincount(steps["query"], minlength=len(searches))[links["query"]]
    arriving = np.bincount(steps["next"], minlength=len(searches))[links["next"]]
    after_others = (arriving - taken) / np.maximum(steps.size - leaving, 1)
    by_chance = np.minimum(after_others, searches[links["next"]] / max(searches.sum(), 1))
    is_meant = bdtrc(taken - 1, leaving, by_chance) < _MAX_P_VALUE
    is_meant &= (taken >= MIN_VISITORS) & (taken >= _MIN_NEXT_SHARE * leaving)
    links, taken = links.take(is_meant), taken[is_meant]
    return links.take(ranks_within(links["query"], taken) <= MAX_NEXT)


def _has_enough_visitors(pairs: np.ndarray, choices: Arrays) -> np.ndarray:
    """A choice without a visitor may be that of one who is counted already."""
    is_another = is_run_start(pairs, choices["visitor"]) & (choices["visitor"] != 0)
    votes = np.bincount(run_numbers(pairs), is_another + MIN_VISITORS * choices["is_rated"])
    return votes >= MIN_VISITORS


def catalog_words(catalog: Catalog, rows: np.ndarray) -> pa.ChunkedArray:
    """Of the rows' texts. The shortest columns come first, since an item keeps only so many."""
    lengths = {}
    for name in catalog.attributes:
        values = decoded(catalog.take(name, catalog.latest[:_AT_ONCE]))
        values = decoded(values.flatten()) if is_list(values.type) else values
        is_words = is_text(values.type) and not named_like_id(name)
        if is_words and not pc.match_substring_regex(values, _ADDRESS).true_count:
            lengths[name] = pc.sum(pc.binary_length(values)).as_py() or 0
    names = sorted(lengths, key=lengths.__getitem__)

    def each_item() -> Iterator[list[str]]:
        for start in range(0, len(rows), _AT_ONCE):
            some = rows[start : start + _AT_ONCE]
            words: list[list[str]] = [[] for _ in some]
            for texts, codes in (texts_of(catalog.take(name, some)) for name in names):
                split = list(map(words_of, texts))
                for own, code in zip(words, codes.tolist(), strict=True):
                    own += split[code]
            yield from (list(dict.fromkeys(own))[:_MAX_ITEM_WORDS] for own in words)

    return as_words(each_item())
