"""The features that a skilled user would build for a rival. None uses clickrank's encoders."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

FOLDS, SMOOTHING = 5, 10
WINDOWS = {"10 minutes": 600, "hour": 3_600, "6 hours": 21_600, "day": 86_400}


class TargetEncoding:
    """How far the grades of some columns' values are above what is expected of their rows.

    That is the position's mean grade, or without positions the list's. The last column may hold
    arrays of integers, and a row then gets the mean over its members.
    """

    def __init__(self, rows: pd.DataFrame, columns: Sequence[str]):
        self.columns, weights = list(columns), np.ones(len(rows))
        by = "position" if "position" in rows else "search_id"
        expected = rows.groupby(by)["grade"].transform("mean").to_numpy()
        if by == "position":
            weights = expected / expected.mean()
        owners, keys = self._keys(rows)
        codes, known = pd.factorize(keys)
        cells = codes * FOLDS + (pd.factorize(rows["search_id"])[0] % FOLDS)[owners]
        sums, counts = (
            np.bincount(cells, values[owners], len(known) * FOLDS).reshape(-1, FOLDS)
            for values in (rows["grade"].to_numpy() - expected, weights)
        )
        total, count = sums.sum(axis=1), counts.sum(axis=1) + SMOOTHING
        self._known, self._values = pd.Index(known), np.append(total / count, 0)
        others = (total[codes] - sums.ravel()[cells]) / (count[codes] - counts.ravel()[cells])
        self.out_of_fold = _row_means(owners, others, len(rows))

    def of(self, rows: pd.DataFrame) -> np.ndarray:
        owners, keys = self._keys(rows)
        return _row_means(owners, self._values[self._known.get_indexer(keys)], len(rows))

    def _keys(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """A hash per value, and the row that it belongs to."""
        last, owners = rows[self.columns[-1]], np.arange(len(rows))
        if not isinstance(last.iloc[0], np.ndarray):
            return owners, pd.util.hash_pandas_object(rows[self.columns], index=False).to_numpy()
        owners, keys = owners.repeat(last.map(len)), np.concatenate(last.tolist()).astype(np.uint64)
        if others := self.columns[:-1]:
            keys += pd.util.hash_pandas_object(rows[others], index=False).to_numpy()[owners]
        return owners, keys


def _row_means(owners: np.ndarray, values: np.ndarray, rows: int) -> np.ndarray:
    return np.bincount(owners, values, rows) / np.bincount(owners, minlength=rows).clip(1)


def with_percentiles(numbers: pd.DataFrame, searches: pd.Series) -> pd.DataFrame:
    within = numbers.groupby(pd.factorize(searches)[0]).rank(pct=True)
    return numbers.join(within.add_suffix(" as a percentile"))


def similarities(queries: pd.Series, texts: pd.Series, corpus: pd.Series) -> pd.DataFrame:
    """Of each query and its text, by words and by character trigrams."""
    found = {"text length": texts.str.len(), "query words": queries.str.split().str.len()}
    tokens = {
        "word": {"token_pattern": r"[^\W\d]+|\d+"},
        "trigram": {"analyzer": "char_wb", "ngram_range": (3, 3)},
    }
    codes, distinct = pd.factorize(pd.concat([queries, texts, queries.str.split().str[-1]]))
    for name, options in tokens.items():
        tfidf = TfidfVectorizer(**options).fit(corpus.unique())
        weighted = tfidf.transform(distinct)
        present = CountVectorizer(**options, binary=True).fit_transform(distinct)
        query, text, last_word = np.split(codes, 3)
        found[f"{name} cosine"] = weighted[query].multiply(weighted[text]).sum(axis=1).A1
        for part, asked in (("query", query), ("last word", last_word)):
            shared = present[asked].multiply(present[text]).sum(axis=1).A1
            found[f"{name} coverage of the {part}"] = shared / present[asked].sum(axis=1).A1.clip(1)
    return pd.DataFrame(found, queries.index)


class Past:
    """Sums over the rows with the same key that are strictly earlier."""

    def __init__(self, keys: np.ndarray, seconds: np.ndarray):
        self._start = keys.astype(np.int64) << 32
        self._now = self._start + seconds - seconds.min()
        self._order = np.argsort(self._now, kind="stable")
        self._sorted = self._now[self._order]
        self._end = np.searchsorted(self._sorted, self._now)

    def sum(self, values: np.ndarray, window: int = 2**32) -> np.ndarray:
        totals = np.append(0, values[self._order].cumsum())
        first = np.searchsorted(self._sorted, np.maximum(self._now - window, self._start))
        return totals[self._end] - totals[first]

    def age(self) -> np.ndarray:
        """Seconds since the key's first row."""
        return self._now - self._sorted[np.searchsorted(self._sorted, self._start)]


def counters(rows: pd.DataFrame, item: str, time: str, visitors: Sequence[str]) -> pd.DataFrame:
    """What was known of each row's item just before its search."""
    seconds = rows[time].to_numpy().astype("datetime64[s]").astype(np.int64)
    clicks, ones = rows["grade"].to_numpy(), np.ones(len(rows))
    length = rows.groupby("search_id")["grade"].transform("size").to_numpy()
    past = Past(pd.factorize(rows[item])[0], seconds)
    found = {"age": past.age()}
    for name, window in WINDOWS.items():
        clicked, shown, by_chance = (past.sum(v, window) for v in (clicks, ones, 1 / length))
        found[f"clicks in the last {name}"] = clicked
        found[f"showings in the last {name}"] = shown
        found[f"click rate in the last {name}"] = (clicked + 2) / (shown + 20)
        found[f"clicks over chance in the last {name}"] = (clicked + 2) / (by_chance + 2)
    for visitor in visitors:
        own = Past(rows.groupby([visitor, item]).ngroup().to_numpy(), seconds)
        found[f"showings to the {visitor}"] = own.sum(ones)
        found[f"clicks by the {visitor}"] = own.sum(clicks)
        found[f"time since first shown to the {visitor}"] = own.age()
    numbers = pd.DataFrame(found, rows.index, dtype=np.float32)
    return with_percentiles(numbers, rows["search_id"]).assign(**{"list length": length})
