"""What the training queries teach, and what similar queries say of each row.

A training row hears only of the other folds, as a query that the log has never seen would.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.activity.events import Arrays
from clickrank.catalog.catalog import TITLES, Catalog, catalog_path
from clickrank.config import Feature, Position
from clickrank.data.bots import click_like_bots
from clickrank.data.dataset import Dataset, is_rankable
from clickrank.data.labels.asked import MISSES, UNPOOLED, visitor_columns, visitor_keys
from clickrank.data.position_bias import attention_of
from clickrank.data.splits import judged_keys
from clickrank.events.visitors import users_after_login
from clickrank.features.chain import Chain, Step, fit_steps
from clickrank.features.defaults import FEW_LEVELS
from clickrank.features.plan import profile_columns
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import FOLD, GRADE, JUDGED, QUERY, ROW
from clickrank.results.rows import LESSONS, Labelled, Taught
from clickrank.retrieval.lessons import (
    EVIDENCE,
    MAX_CHARACTERS,
    Embed,
    Lessons,
    Source,
    as_words,
    catalog_words,
    embed_of,
    learned,
    steps_of,
    with_vectors,
    words_of,
)
from clickrank.util.groups import is_run_start, row_keys, run_starts
from clickrank.util.names import canonical, match_names
from clickrank.util.workers import Threads, Workers
from encoders.columns.arrays import decoded, to_arrow, to_floats, to_seconds
from encoders.columns.hashing import combine, hash_text
from encoders.columns.sums import add_tallies, look_up, tally

_DECLINED_LOOKS, _DECLINED_SHARE = 30, 0.2
"""An added item loses its place after so many looks, below that share of the usual gain."""
_QUERIES_AT_ONCE = 20_000
_HELD_OUT = -1


class Log(NamedTuple):
    """The training rows, summed up. Queries are named by their keys, and then by their rows."""

    texts: pa.Table
    searches: Arrays
    choices: Arrays
    ids: pa.Table
    """Of the chosen items."""


def similar_queries(
    out: Path,
    workers: Workers,
    labelled: Labelled,
    data: Dataset,
    position: Position,
    embeddings: list[Feature],
    gives_features: bool,
) -> Taught:
    profiles = profile_columns(replace(data, refit=False))
    text = max(data.schema.texts, key=lambda name: profiles[name].levels)
    source = Source(text=text, of_items=[name for name, own in profiles.items() if own.varies])
    data = replace(data, attention=attention_of(data, position)[0] if position.correct else None)
    grades = min(labelled.grades), max(labelled.grades)
    parts = list(workers.map(partial(_read, data, text, grades), data.parts))
    log = _joined([*parts, *_misses(data, text)])
    del parts
    keys = log.texts["key"].to_numpy()
    pairs, choices = _by_pair(log.choices, keys)
    counted = list(workers.map(partial(_count_looks, data, text, grades, pairs), data.parts))
    looks = np.zeros((len(pairs), data.n_folds), np.float32)
    for cells, sums, _ in counted:
        looks.flat[cells] += sums
    steps = steps_of(log.searches)
    embed = _embed(data, text, embeddings)
    items = _items(labelled, log, choices)
    declined = _declined([added for _, _, added in counted])

    def lessons_without(fold: int) -> Lessons:
        others = looks.sum(axis=1) - (looks[:, fold] if fold != _HELD_OUT else 0)
        kept = (own.take(own["fold"] != fold) for own in (choices, steps))
        queries = learned(log.texts.drop_columns("key"), others, *kept)
        lessons = Lessons(source, queries, items, declined)
        return with_vectors(lessons, embed) if embed else lessons

    whole = lessons_without(_HELD_OUT)
    whole.save(out / LESSONS)
    n_taught = len(whole.queries)
    # A few queries that keep repeating are picked from a menu, and each has its own history.
    has_features = gives_features and n_taught > 0 and profiles[text].levels > FEW_LEVELS
    if has_features:
        _write_evidence(out, data, log.texts, whole, lessons_without, embed)
    n_links = len(pc.list_flatten(whole.queries["next"]))
    columns = list(EVIDENCE) if has_features else []
    return Taught(out, columns, False, text, len(keys), n_taught, n_links)


def _training_rows(data: Dataset, text: str, part: int) -> pa.Table:
    """With their fold, and before any pooling if the log names visitors."""
    roles = data.columns
    stored = data.labelled.column_names()
    names = [text, roles.item, roles.engine_rank, JUDGED, *visitor_columns(roles, stored).values()]
    rows = data.table(part, [name for name in stored if name in names])
    rows = rows.filter(data.subsets(part) == 0)
    if not (unpooled := Artifact(data.labelled.path / UNPOOLED)).parts:
        return rows
    firsts = rows.take(run_starts(rows[QUERY].to_numpy()))
    rows = unpooled.read(part)
    places = pd.Index(firsts[QUERY].to_numpy()).get_indexer(rows[QUERY].to_numpy())
    return rows.filter(places >= 0).append_column(FOLD, firsts[FOLD].take(places[places >= 0]))


def _gains(rows: pa.Table, grades: tuple[int, int]) -> np.ndarray:
    """From 0 for the lowest grade to 1 for the highest."""
    lowest, highest = grades
    return np.clip((rows[GRADE].to_numpy() - float(lowest)) / max(highest - lowest, 1), 0, 1)


def _searches(firsts: pa.Table, data: Dataset, text: str) -> Arrays:
    roles = data.columns
    searches = Arrays(visitor_keys(firsts, roles))
    searches["query"] = row_keys({text: to_arrow(firsts[text])}, [text])
    searches["time"] = np.full(len(firsts), np.nan)
    if roles.time:
        searches["time"] = to_seconds(to_arrow(firsts[roles.time]))
    searches["is_rated"] = judged_keys(firsts) != 0
    return searches


def _distinct(values: pa.ChunkedArray, name: str) -> pa.Table:
    texts = decoded(to_arrow(values).unique()).drop_null().cast(pa.string())
    return pa.table({"key": hash_text(texts), name: texts})


def _read(data: Dataset, text: str, grades: tuple[int, int], part: int) -> Log:
    rows, item = _training_rows(data, text, part), data.columns.item
    gains = _gains(rows, grades)
    is_first = is_run_start(rows[QUERY].to_numpy(), *visitor_keys(rows, data.columns).values())
    firsts, numbers = rows.filter(is_first), is_first.cumsum() - 1
    searches = _searches(firsts, data, text)
    searches["fold"] = firsts[FOLD].to_numpy()
    searches["shown"] = np.bincount(numbers, minlength=len(firsts))
    searches["choices"] = np.bincount(numbers[gains > 0], minlength=len(firsts))
    chosen = rows[item].filter(gains > 0)
    choices = Arrays(item=row_keys({item: to_arrow(chosen)}, [item]), gain=gains[gains > 0])
    # Held-out rows need their queries' texts too.
    texts = _distinct(data.labelled.read(part, [text], [text])[text], "text")
    return Log(texts, searches, choices, _distinct(chosen, "id"))


def _misses(data: Dataset, text: str) -> list[Log]:
    if not (stored := Artifact(data.labelled.path / MISSES)).parts:
        return []
    rows = stored.read(0)
    searches = _searches(rows, data, text)
    searches |= dict.fromkeys(["fold", "shown", "choices"], np.zeros(len(rows), np.int8))
    choices = Arrays(item=np.zeros(0, np.uint64), gain=np.zeros(0))
    return [Log(_distinct(rows[text], "text"), searches, choices, _distinct(rows[text][:0], "id"))]


def _joined(parts: list[Log]) -> Log:
    """Without bots. Each choice has its search's query, visitor and fold."""
    texts = _by_key([part.texts for part in parts])
    texts = texts.filter(pc.less_equal(pc.utf8_length(texts["text"]), MAX_CHARACTERS))
    searches = Arrays.joined(part.searches for part in parts)
    people = pd.DataFrame({name: searches[name] for name in ("user", "session", "time")})
    users = users_after_login(people, people)
    searches["visitor"] = np.where(users != 0, users, searches["session"])
    if not searches["visitor"].any():
        searches["is_rated"][:] = True
    searches["query"] = _rows_of(texts, searches["query"])
    is_bot = click_like_bots(searches["visitor"], searches["shown"], searches["choices"])
    is_kept = (searches["query"] >= 0) & (searches["is_rated"] | ~is_bot)

    choices = Arrays.joined(part.choices for part in parts)
    for name in ("query", "visitor", "fold", "is_rated"):
        choices[name] = searches[name].repeat(searches["choices"])
    choices = choices.take(is_kept.repeat(searches["choices"]))
    searches = searches.take(is_kept)
    split = (words_of(text) for batch in texts["text"].chunks for text in batch.to_pylist())
    texts = texts.append_column("words", as_words(split))
    texts = texts.append_column("searches", [np.bincount(searches["query"], minlength=len(texts))])
    return Log(texts, searches, choices, _by_key([part.ids for part in parts]))


def _by_key(tables: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    return table.take(np.unique(table["key"].to_numpy(), return_index=True)[1])


def _rows_of(texts: pa.Table, keys: np.ndarray) -> np.ndarray:
    return look_up(texts["key"].to_numpy(), np.arange(len(texts), dtype=np.int32), keys, -1)


def _by_pair(choices: Arrays, queries: np.ndarray) -> tuple[np.ndarray, Arrays]:
    """The keys of each query with each chosen item; and the choices as `learned` takes them."""
    keys = combine(queries[choices["query"]], choices["item"])
    pairs, choices["pair"] = np.unique(keys, return_inverse=True)
    return pairs, choices.take(np.lexsort((choices["visitor"], choices["pair"])))


def _count_looks(
    data: Dataset, text: str, grades: tuple[int, int], pairs: np.ndarray, part: int
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Cells of a pair and a fold with their attention; and a tally of the added items.

    Key 0 of that tally is for all rows.
    """
    roles = data.columns
    rows = _training_rows(data, text, part)
    keys = combine(*(row_keys({n: to_arrow(rows[n])}, [n]) for n in (text, roles.item)))
    looks = np.ones(len(rows))
    if data.attention and roles.position:
        looks = data.attention.at(to_floats(to_arrow(rows[roles.position])))
    places = pd.Index(pairs).get_indexer(keys)
    cells = (places * data.n_folds + rows[FOLD].to_numpy())[places >= 0]
    cells, numbers = np.unique(cells, return_inverse=True)
    sums = np.bincount(numbers, looks[places >= 0], len(cells))

    is_added = np.zeros(len(rows), bool)
    if roles.engine_rank:
        is_added = rows[roles.engine_rank].is_null().to_numpy()
    gains = _gains(rows, grades)
    added, numbers = np.unique(np.append(np.uint64(0), keys[is_added]), return_inverse=True)
    count, gain = (np.bincount(numbers, np.append(v.sum(), v[is_added])) for v in (looks, gains))
    return cells, sums, tally(added, count, gain=gain)


def _declined(tallies: list[dict[str, np.ndarray]]) -> np.ndarray:
    added = add_tallies(tallies)
    rates = added["gain"] / added["count"]
    return added["keys"][(added["count"] >= _DECLINED_LOOKS) & (rates < _DECLINED_SHARE * rates[0])]


def _items(labelled: Labelled, log: Log, choices: Arrays) -> pa.Table:
    """Those of the catalog, and the chosen ones that it lacks."""
    items = log.ids.append_column("words", as_words([] for _ in range(len(log.ids))))
    if "items" in labelled.catalogs:
        catalog = Catalog.load(catalog_path(labelled.path, "items"))
        titles = [name for name in catalog.attributes if canonical(name) in TITLES]
        catalog = catalog.only({*labelled.candidates, *titles})  # even if no feature may read them
        ids = decoded(to_arrow(catalog.table[catalog.key])).cast(pa.string()).take(catalog.latest)
        listed = {"key": catalog.ids, "id": ids, "words": catalog_words(catalog, catalog.latest)}
        items = _by_key([pa.table(listed), items])
    counts = np.bincount(_rows_of(items, choices["item"]), minlength=len(items))
    return items.take((-counts).argsort(kind="stable"))


def _embed(data: Dataset, text: str, entries: list[Feature]) -> Embed | None:
    """With the model of the config's `embedding` entry for the query, if it has one."""
    for entry in entries:
        columns = match_names(entry.columns, data.schema.kinds)
        if columns[0] == text and set(columns) <= set(data.candidates):
            step = Step(encoder=entry.encoder, columns=columns, options=entry.options)
            row = data.batch(data.table(data.training_parts[0], columns)[:1], training=False)
            (link,) = fit_steps(Chain(), [step], lambda *_, row=row: row, [0], Threads()).links
            return embed_of([link.encoder], text, data.cache_folder)
    return None


def _write_evidence(
    out: Path,
    data: Dataset,
    texts: pa.Table,
    whole: Lessons,
    lessons_without: Callable[[int], Lessons],
    embed: Embed | None,
) -> None:
    """For the rows of queries with mixed grades, which are all that later stages read."""
    from clickrank.retrieval.queries import SimilarQueries  # which imports Numba

    text, item = whole.source.text, data.columns.item
    parts = []
    for part in data.parts:
        table = data.table(part, [text, item])
        query, key = (row_keys({name: to_arrow(table[name])}, [name]) for name in (text, item))
        folds = np.where(data.subsets(part) == 0, table[FOLD].to_numpy(), _HELD_OUT)
        rows = Arrays(query=_rows_of(texts, query), item=key, fold=folds.astype(np.int8))
        rows[ROW] = np.arange(len(table), dtype=np.int32)
        parts.append(rows.take(is_rankable(table) & (rows["query"] >= 0)))
    sizes = [part.size for part in parts]
    rows = Arrays.joined(parts)
    del parts
    evidence = np.empty((len(EVIDENCE), rows.size), np.float32)

    def describe(similar: SimilarQueries, places: np.ndarray) -> None:
        queries, numbers = np.unique(rows["query"][places], return_inverse=True)
        asked = texts["text"].take(queries).to_pylist()
        evidence[:, places] = similar.evidence(asked, numbers, rows["item"][places])

    is_right = whole.catalog_vocabulary().__contains__
    for fold in np.unique(rows["fold"]).tolist():
        lessons = whole if fold == _HELD_OUT else lessons_without(fold)
        places = np.flatnonzero(rows["fold"] == fold)
        places = places[rows["query"][places].argsort(kind="stable")]
        cuts = run_starts(rows["query"][places])[_QUERIES_AT_ONCE::_QUERIES_AT_ONCE]
        work = partial(describe, SimilarQueries(lessons, embed, is_right))
        list(Threads().map(work, np.split(places, cuts)))
    for part, places in enumerate(np.split(np.arange(rows.size), np.cumsum(sizes)[:-1])):
        columns = dict(zip(EVIDENCE, evidence[:, places], strict=True))
        write_part(out, part, pa.table(columns | {ROW: rows[ROW][places]}))
