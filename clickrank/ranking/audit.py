"""Warnings about candidates that get a score, but perhaps not the one that was meant."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from clickrank.io.values.conversion import unreadable
from clickrank.model.bundle import Bundle
from clickrank.util.names import listing, suggestion
from clickrank.util.notices import Notice
from encoders.base.per_level import CategoricalEncoder
from encoders.columns.batch import Batch
from encoders.columns.sums import look_up

NEARLY_ALL = 0.9
MIN_USERS = 20  # a few new users are normal
_MAX_OF_A_KIND = 10
_MAX_PADDING = 20
_LOGGED = (
    "does not change this answer. It is logged, and the next training makes it a feature unless "
    "columns.ignore lists it."
)


class InputWarning(UserWarning):
    """Candidates were scored, but some values were unreadable or nearly all ids were unknown."""


class KnownIds:
    """The items and users that a bundle's catalogs list, or that its encoders were fitted on."""

    def __init__(self, bundle: Bundle):
        self.item, self.expects_new = bundle.columns.item, bundle.activity is not None
        self._catalogs = {catalog.key: catalog for catalog in bundle.catalogs.values()}
        roles = filter(None, [self.item, bundle.columns.user])
        self._fitted = {name: _fitted_keys(bundle, name) for name in roles}
        self.columns = [n for n, keys in self._fitted.items() if len(keys) or n in self._catalogs]

    def has(self, name: str, batch: Batch) -> np.ndarray:
        """For each row, whether its id is known."""
        levels = batch.levels([name])
        known = self.was_fitted(name, levels.keys)[levels.codes]
        if name in self._catalogs and not known.all():
            known |= self._catalogs[name].has(batch)
        return known

    def fitted(self, name: str) -> np.ndarray:
        """The keys of the ids that an encoder was fitted on."""
        return self._fitted[name]

    def keys(self, name: str) -> np.ndarray:
        """Of all known ids, in any order."""
        listed = [self._catalogs[name].ids] if name in self._catalogs else []
        return np.concatenate([self._fitted[name], *listed])

    def was_fitted(self, name: str, keys: np.ndarray) -> np.ndarray:
        fitted = self._fitted[name]
        return look_up(fitted, fitted, keys, 0) == keys

    def respelled(self, name: str, id: str) -> str | None:
        """The known id that differs from this one only in leading zeros or in case."""
        spellings = spellings_of(id)
        known = self.has(name, Batch({name: pa.array(spellings)}, len(spellings)))
        return spellings[known.argmax()] if known.any() else None


def spellings_of(id: str) -> list[str]:
    """With other leading zeros, or in another case."""
    padded = (id.lstrip("0").zfill(width) for width in range(1, _MAX_PADDING + 1))
    return [id.lower(), id.upper(), *padded]


def _fitted_keys(bundle: Bundle, name: str) -> np.ndarray:
    found = [np.zeros(0, np.uint64)]
    for link in bundle.chain.links:
        if isinstance(link.encoder, CategoricalEncoder):
            for key, table in zip(link.encoder.keys, link.encoder.state_, strict=True):
                if key == [name] and isinstance(table, dict) and "keys" in table:
                    found.append(table["keys"])
    return np.unique(np.concatenate(found))


class Audit:
    """What was seen in one frame, request or file. A file is added part by part."""

    def __init__(self, ids: KnownIds, is_logged: bool = False):
        self.ids = ids
        self._is_logged = is_logged
        self.unknown: dict[str, int] = defaultdict(int)
        self._present: dict[str, int] = defaultdict(int)
        self._unreadable: dict[str, int] = defaultdict(int)
        self._unreadable_example: dict[str, object] = {}
        self._unknown_examples: dict[str, dict[str, None]] = {}
        self._fields: list[Notice] = []
        self._others: list[Notice] = []

    def add(self, *notices: Notice) -> None:
        """Only the first few of each kind are kept."""
        for notice in notices:
            if sum(other.code == notice.code for other in self._others) < _MAX_OF_A_KIND:
                self._others.append(notice)

    def add_values(self, name: str, given: pa.Array, typed: pa.Array) -> None:
        if typed.null_count > given.null_count and (lost := unreadable(given, typed)).any():
            self._unreadable[name] += int(lost.sum())
            self._unreadable_example.setdefault(name, given[int(lost.argmax())].as_py())

    def add_ids(self, batch: Batch) -> None:
        for name in self.ids.columns:
            if (ids := batch.columns.get(name)) is None:
                continue
            unknown = ids.filter(~self.ids.has(name, batch)).drop_null()
            examples = unknown.unique()[:MIN_USERS].to_pylist()
            self.count_ids(name, len(ids) - ids.null_count, len(unknown), examples)

    def count_ids(self, name: str, present: int, unknown: int, examples: Iterable[str]) -> None:
        """`examples` are the first `MIN_USERS` distinct ids that are unknown."""
        self._present[name] += present
        if unknown:
            self.unknown[name] += unknown
            self._unknown_examples.setdefault(name, {}).update(dict.fromkeys(examples))

    def add_unknown_fields(self, names: list[str], known: list[str]) -> None:
        for name in names[:_MAX_OF_A_KIND]:
            hint = suggestion(name[:120], known)
            fate = _LOGGED if self._is_logged else "is ignored."
            sentence = f"The unknown field {listing([repr(name)])} {fate} {hint}"
            self._fields.append(Notice("unknown_field", sentence, name))
        if more := names[_MAX_OF_A_KIND:]:
            sentence = f"The same goes for {listing(map(repr, more))}."
            self._fields.append(Notice("unknown_field", sentence))

    @property
    def mistakes(self) -> list[Notice]:
        """What a correct caller never gets. Unknown ids may just be new."""
        return [*self._fields, *map(self._unreadable_values, self._unreadable)]

    @property
    def notices(self) -> list[Notice]:
        unknown = (
            self._unknown_ids(name, list(examples))
            for name, examples in self._unknown_examples.items()
            if len(examples) >= (1 if name == self.ids.item else MIN_USERS)
            and self.unknown[name] >= NEARLY_ALL * self._present[name]
        )
        return [*self.mistakes, *filter(None, unknown), *self._others]

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.notices))

    def _unreadable_values(self, name: str) -> Notice:
        count = self._unreadable[name]
        sentence = (
            f"{count:,} unreadable {'value' if count == 1 else 'values'} in {name!r} taken as "
            f"missing, such as {listing([repr(self._unreadable_example[name])])}."
        )
        return Notice("unreadable_values", sentence, name)

    def _unknown_ids(self, name: str, examples: list[str]) -> Notice | None:
        share = f"{self.unknown[name]:,} of {self._present[name]:,} ids in {name!r}"
        for id in examples[:3]:
            if known := self.ids.respelled(name, id):
                sentence = f"{share} are unknown to the model: it knows {known!r}, but not {id!r}."
                return Notice("misspelt_ids", sentence, name)
        if self.ids.expects_new:  # a model with activity is made for ids that are newer than it
            return None
        sentence = f"{share} are unknown to the model, such as {listing(map(repr, examples[:3]))}."
        return Notice("unknown_ids", sentence, name)


NO_PURCHASES = Notice(
    "no_purchases",
    'The model\'s log has only views, so "bought" leaves nothing out. If its rows are purchases, '
    'set columns.order, or recommend.default_event = "purchase".',
)


def about_unknown_items(ids: list[str]) -> Notice:
    sentence = (
        f"The model does not know the item {listing(map(repr, ids), 3)}, so it recommends what "
        "is trending."
    )
    return Notice("unknown_item", sentence)
