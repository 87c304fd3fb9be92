"""Rows to score, held to a bundle's schema and grouped into queries, also from lists."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.activity.features import ActivityFeatures
from clickrank.catalog.catalog import Catalog
from clickrank.ingest.shapes import one_row_per_item
from clickrank.io.context import ReadContext
from clickrank.io.fields import ACTIVITY, LINE
from clickrank.io.sources import Source
from clickrank.model.bundle import Bundle
from clickrank.ranking.audit import Audit
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing, match_names
from clickrank.util.notices import Notice
from encoders.columns.arrays import decoded, is_list, is_text, to_arrow, to_seconds
from encoders.columns.batch import Batch

FRAME = "The frame"
NO_RANK = np.inf
"""That of an added item. It reads as missing, but a list of missing ranks stands for its order."""


class CandidateReader:
    def __init__(self, bundle: Bundle, activity_features: ActivityFeatures | None, items: Catalog):
        self.items = items
        """Their changes fill the gaps in the rows' own values."""
        self._roles, self._schema = bundle.columns, bundle.schema
        catalogs, roles = bundle.catalogs.values(), bundle.columns
        filled = {name for catalog in catalogs for name in catalog.attributes}
        read = [*(catalog.key for catalog in catalogs), *bundle.read_columns]
        read += [roles.item] if activity_features else []
        read = [name for name in dict.fromkeys(read) if not name.startswith(ACTIVITY)]
        needed = [name for name in read if name not in {*filled, roles.engine_rank}]
        self.required = [name for name in needed if name not in bundle.optional]
        self.optional = [name for name in needed if name in bundle.optional]
        """Where one is left out, its values are missing."""
        timed = any(catalog.dated for catalog in catalogs) or any(
            link.encoder.needs_time for link in bundle.chain.links
        )
        context = [*roles.search, *roles.query, roles.user, roles.time if timed else None]
        self.accepted = list(
            dict.fromkeys(
                [
                    *read,
                    roles.item,
                    *filter(None, context),
                    *(activity_features.inputs if activity_features else ()),
                ]
            )
        )
        self.logged = list(dict.fromkeys([*bundle.schema.kinds, *roles.named, *roles.ignore]))
        """The columns of the training log, whether or not the model reads them."""

    def read(
        self,
        frame: pd.DataFrame | pa.Table,
        origin: str = FRAME,
        keys: np.ndarray | None = None,
        audit: Audit | None = None,
    ) -> Batch:
        """`keys` holds each row's query, where the caller knows it."""
        batch = Batch(self.columns(frame, origin, audit), len(frame))
        self._complete(batch, self._query_keys(batch) if keys is None else keys)
        if audit:
            audit.add_ids(batch)
        return batch

    def columns(
        self, frame: pd.DataFrame | pa.Table, origin: str, audit: Audit | None = None
    ) -> dict[str, pa.Array]:
        """The columns that the model reads, in their kinds."""
        given = self.accepted_columns(frame, origin)
        return {name: self.column(name, values, origin, audit) for name, values in given.items()}

    def accepted_columns(self, frame: pd.DataFrame | pa.Table, origin: str) -> dict[str, Any]:
        """The columns that the model reads, as they are, under the log's names."""
        if isinstance(frame, pa.Table):
            pairs = list(zip(frame.column_names, frame.columns, strict=True))
        else:
            pairs = list(frame.items())  # for a first lookup by name, pandas builds an index
        names = match_names([str(name) for name, _ in pairs], self.accepted)
        given = {name: values for name, (_, values) in zip(names, pairs, strict=True)}
        self.require(given, origin)
        if repeated := [repr(name) for name in self.accepted if names.count(name) > 1]:
            raise ClickrankError(f"{origin} has more than one column {listing(repeated)}.")
        absent = {name: pa.nulls(len(frame)) for name in self.optional if name not in given}
        return {name: given[name] for name in self.accepted if name in given} | absent

    def require(self, names: Collection[str], origin: str) -> None:
        if missing := [repr(name) for name in self.required if name not in names]:
            raise ClickrankError(
                f"{origin} has no column {listing(missing, 10)}. "
                f"The model needs: {listing(self.required, 30)}."
            )

    def column(self, name: str, values: Any, origin: str, audit: Audit | None) -> pa.Array:
        try:
            typed = self._schema.column(name, given := to_arrow(values), origin)
        except (pa.ArrowException, UnicodeError, RecursionError) as error:
            raise ClickrankError(f"{origin}, column {name!r} cannot be read: {error}") from None
        if audit:
            audit.add_values(name, given, typed)
        return typed

    def query_keys(self, columns: Mapping[str, pa.Array], n_rows: int) -> np.ndarray:
        return self._query_keys(Batch(dict(columns), n_rows))

    def batch(self, columns: dict[str, pa.Array], keys: np.ndarray) -> Batch:
        self._complete(batch := Batch(columns, len(keys)), keys)
        return batch

    def _query_keys(self, batch: Batch) -> np.ndarray:
        roles, columns = self._roles, batch.columns
        names = [
            name for name in (*roles.query, roles.user, roles.session) if name and name in columns
        ]
        if roles.search and all(name in columns for name in roles.search):
            by_search = batch.row_keys(roles.search)
            if not names or not any(columns[name].null_count for name in roles.search):
                return by_search
            unnamed = columns[roles.search[0]].is_null().to_numpy(zero_copy_only=False)
            return np.where(unnamed, batch.row_keys(names), by_search)
        return batch.row_keys(names) if names else np.zeros(batch.n_rows, np.uint64)

    def _complete(self, batch: Batch, keys: np.ndarray) -> None:
        """Queries are numbered in the order in which they first appear."""
        self.items.fill_changes(batch, self.accepted, self._schema)
        columns, is_one = batch.columns, (keys == keys[:1]).all()
        batch.groups = np.zeros(len(keys), np.intp) if is_one else pd.factorize(keys)[0]
        if (time := self._roles.time or "") in columns:  # without one, the time is now
            batch.times = first_times(batch.groups, to_seconds(columns[time]))
        if (rank := self._roles.engine_rank or "") in self.accepted and (
            rank not in columns or columns[rank].null_count == len(keys)
        ):
            columns[rank] = pa.array(np.arange(len(keys), dtype=float))  # only their order counts


def first_times(groups: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """As in training, a row's time is its query's first. It is infinite if the query has none."""
    first = np.full(len(groups), np.inf)
    np.fmin.at(first, groups, seconds)
    return first[groups]


def as_table(frame: pd.DataFrame, origin: str) -> pa.Table:
    columns = {}
    for name, values in frame.items():
        try:
            columns[str(name)] = to_arrow(values)
        except pa.ArrowException as error:
            raise ClickrankError(f"{origin}, column {name!r} cannot be read: {error}") from None
    return pa.table(columns or {"": pa.nulls(len(frame))})


def holds_lists(frame: pd.DataFrame | pa.Table, bundle: Bundle) -> bool:
    """Whether the model's log had lists of items, and these candidates have too."""
    item, separators = bundle.columns.item, bundle.columns.parallel
    if item not in separators or item not in (spelling := _spelling(frame, bundle)):
        return False
    ids = decoded(to_arrow(frame[spelling[item]]))
    if not is_text(ids.type):
        return is_list(ids.type)
    ids = pc.utf8_trim_whitespace(ids)
    several = pc.or_(pc.match_substring(ids, separators[item]), pc.starts_with(ids, "["))
    return bool(several.true_count)


class Unfolding:
    """Turns one input's searches into one row per item, a table at a time."""

    def __init__(self, bundle: Bundle, origin: str):
        self._bundle, self._origin, self._searches, self._empty = bundle, origin, 0, 0

    def table(self, searches: pa.Table) -> pa.Table:
        return self._unfold(searches).drop_columns(LINE)

    def frame(self, searches: pd.DataFrame) -> pd.DataFrame:
        """Each item has its search's index. Other columns keep their dtypes."""
        roles, spelling = self._bundle.columns, _spelling(searches, self._bundle)
        lists = [spelling[n] for n in (*roles.parallel, *roles.chosen) if n in spelling]
        others = [spelling[n] for n in roles.search if n in spelling]
        rows = self._unfold(pa.table({n: to_arrow(searches[n]) for n in (*lists, *others)}))
        items = searches.iloc[rows[LINE].to_numpy() - 1]
        changed = rows.drop_columns([LINE, *others]).to_pandas()
        return items.assign(**{name: values.array for name, values in changed.items()})

    @property
    def notices(self) -> list[Notice]:
        text = f"{self._empty:,} of {self._searches:,} rows list no items, and are left out."
        return [Notice("empty_lists", text)] if self._empty else []

    def _unfold(self, searches: pa.Table) -> pa.Table:
        roles, spelling = self._bundle.columns, _spelling(searches, self._bundle)
        numbers = pa.array(np.arange(len(searches)) + self._searches + 1)
        table = searches.rename_columns(list(spelling))
        search = roles.search[0] if len(roles.search) == 1 else None
        if search and search not in spelling and search in roles.never_features:
            table = table.append_column(search, numbers)  # equal rows are still two searches
        given = {
            "parallel": {n: mark for n, mark in roles.parallel.items() if n in spelling},
            "chosen": {n: grade for n, grade in roles.chosen.items() if n in spelling},
        }
        context = ReadContext(Source(url=self._origin), self._bundle.schema.dialect, len(table))
        shape = roles.model_copy(update=given | {"search": [], "position": None})
        rows = one_row_per_item(table.append_column(LINE, numbers), shape, context)
        for rejection in context.rejections:
            raise ClickrankError(
                f"{self._origin}, row {rejection.line}: {rejection.reason}. Mend or remove it."
            )
        self._searches += len(table)
        self._empty += len(table) - len(rows[LINE].unique())
        return rows.rename_columns([spelling.get(name, name) for name in rows.column_names])


def _spelling(frame: pd.DataFrame | pa.Table, bundle: Bundle) -> dict[str, str]:
    """Each column under the log's name, and the name that it has here."""
    given = frame.column_names if isinstance(frame, pa.Table) else frame.columns.tolist()
    return dict(zip(match_names(list(map(str, given)), bundle.schema.kinds), given, strict=True))
