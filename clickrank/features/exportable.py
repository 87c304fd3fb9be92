"""Which steps a search engine can run, from fields of its documents and request parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from clickrank.config import Columns
from clickrank.features.chain import Step, source_columns, with_ancestors
from clickrank.io.fields import ACTIVITY
from clickrank.io.values.conversion import Kind
from clickrank.util.names import listing

# Listed one by one, so that a new encoder is not exportable until someone has tested it.
EXPORTABLE = frozenset(
    """arithmetic bag_of_words bins bm25 clusters cosine cross date frequency group_statistics
    impute list_slots lookup neighbours number one_hot ordinal overlap projection rare_merge
    target target_transform tfidf woe woe_bins word_vectors""".split()  # noqa: SIM905
)
_PER_LEVEL = ("target", "woe")
_REASONS = {
    "relative": "it compares an item with the others in its list",
    "history": "it changes with the time of the search",
}


@dataclass(frozen=True)
class Sides:
    """The columns that are known when an item is indexed, and those known with a request."""

    item: frozenset[str]
    request: frozenset[str]
    kinds: Mapping[str, Kind]

    @classmethod
    def of(
        cls, roles: Columns, catalogs: Mapping[str, Collection[str]], kinds: Mapping[str, Kind]
    ) -> "Sides":
        item = frozenset([roles.item, *catalogs.get("items", ())])
        request = filter(None, [*roles.query, roles.user, roles.time, *catalogs.get("users", ())])
        return cls(item, frozenset(request) - item, kinds)

    def item_columns(self, step: Step, steps: Sequence[Step]) -> list[str]:
        return [name for name in source_columns([step], steps) if name in self.item]

    def request_columns(self, step: Step, steps: Sequence[Step]) -> list[str]:
        return [name for name in source_columns([step], steps) if name in self.request]


def obstacle(step: Step, steps: Sequence[Step], sides: Sides) -> str | None:
    """Why an engine cannot compute the step, which is one of `steps`."""
    columns = source_columns([step], steps)
    if any(name.startswith(ACTIVITY) for name in columns):
        return "it reads [activity]"
    for ancestor in with_ancestors([step], steps):
        if ancestor.encoder not in EXPORTABLE:
            return _REASONS.get(ancestor.encoder, f"{ancestor.encoder} is not exportable")
    if unplaced := [repr(name) for name in columns if name not in sides.item | sides.request]:
        return f"it reads {listing(unplaced)}, which is not in a catalog or in columns.query"
    of_item = sides.item_columns(step, steps)
    if not of_item or not sides.request_columns(step, steps):
        return None
    is_cross = step.encoder in _PER_LEVEL and step.options.get("cross") and step.columns == columns
    if not is_cross or len(of_item) > 1 or sides.kinds[of_item[0]] != "category":
        return "it combines the request with the item, other than by a cross with one category"
    if not level_source(of_item[0], steps):
        return f"it needs a target encoding of {of_item[0]!r} alone, which lists its levels"
    return None


def level_source(column: str, steps: Sequence[Step]) -> Step | None:
    """A step that holds every level of the column that a cross has seen."""
    return next((s for s in steps if s.encoder in _PER_LEVEL and s.columns == [column]), None)
