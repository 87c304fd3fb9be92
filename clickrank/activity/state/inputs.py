"""A model's features and its candidates, as `read` takes them."""

import numpy as np

from clickrank.activity.features import ActivityFeatures
from clickrank.activity.spec import name_key
from clickrank.activity.state.packed import (
    LIST,
    MAX_CATEGORIES,
    OWNERS,
    SEARCH,
    SESSION,
    USER,
    Attributes,
    Candidates,
)
from clickrank.activity.state.read import Recipe
from clickrank.activity.state.visits import CatalogAttributes
from clickrank.catalog.cells import BatchCells, Cells, Members
from clickrank.util.groups import run_starts
from clickrank.util.kernels import plain_array
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch
from encoders.columns.levels import ranges

NO_MEMBERS = Members(np.zeros(1, np.int64), np.zeros(0, np.uint64))


def recipe_of(features: ActivityFeatures) -> Recipe:
    spec = features.spec
    families = spec.settings.families
    return Recipe(
        delay=float(spec.settings.delay_seconds),
        click_rate=float(spec.click_rate),
        has_item="item" in features.scopes,
        has_query_item="query_item" in features.scopes,
        has_visitor="visitor" in families,
        has_engine=bool(features.engine_rank),
        has_neighbours=features.has_neighbours,
        has_list="list" in families,
        scopes=np.array([OWNERS.index(name) for name in features.visitors], np.int64),
        counted_names=np.array(list(map(name_key, spec.counted_events)), np.uint64),
        catalog=_catalog_attributes(features),
    )


def _catalog_attributes(features: ActivityFeatures) -> CatalogAttributes:
    logged = features.spec.logged
    names = [*features.numbers, *features.categories]
    places = [logged.index(name) if name in logged else -1 for name in names]
    catalog = features.catalog if -1 in places else None
    keys = NO_MEMBERS.keys
    times = np.zeros(0)
    batch = Batch({}, 0)
    if catalog:
        keys = plain_array(catalog.row_keys, np.uint64)
        times = plain_array(catalog.change_times, np.float64)
        listed = [name for name in names if name in catalog.attributes]
        batch = Batch({name: to_arrow(catalog.table[name]) for name in listed}, len(keys))
    attributes = _attributes(features, BatchCells(batch))
    return CatalogAttributes(np.array(places, np.int64), keys, times, attributes)


def with_items(
    recipe: Recipe, features: ActivityFeatures, keys: np.ndarray, cells: Cells
) -> Recipe:
    """With a catalog of just these items, whose keys are ascending."""
    times = np.full(len(keys), -np.inf)
    catalog = CatalogAttributes(recipe.catalog.logged, keys, times, _attributes(features, cells))
    return recipe._replace(catalog=catalog)


def candidates_of(features: ActivityFeatures, cells: Cells) -> tuple[Candidates, np.ndarray | None]:
    """Where the queries' rows were mixed, also the row of the cells that each candidate is."""
    roles = features.columns
    groups = cells.groups
    items = cells.ids([roles.item])
    queries = cells.ids([features.spec.query] if features.spec.query else [])
    ranks = cells.numbers(features.engine_rank or "")
    attributes = _attributes(features, cells)

    order = None
    starts = firsts = run_starts(groups)
    if len(starts) > groups.max(initial=0) + 1:
        order = groups.argsort(kind="stable")
        starts = run_starts(groups[order])
        firsts = order[starts]
        items, queries, ranks = items[order], queries[order], ranks[order]
        attributes = _taken(attributes, order)

    lists = _lists(features, cells, firsts)
    lists["start"] = starts
    lists["end"][:-1] = starts[1:]
    lists["end"][-1:] = cells.n_rows
    return Candidates(lists, items, queries, ranks, attributes), order


def searches_in(features: ActivityFeatures, cells: Cells) -> np.ndarray:
    """The time and the owners of each query."""
    return _lists(features, cells, np.unique(cells.groups, return_index=True)[1])


def _lists(features: ActivityFeatures, cells: Cells, firsts: np.ndarray) -> np.ndarray:
    roles = features.columns
    lists = np.zeros(len(firsts), LIST)
    lists["time"] = cells.times[firsts]
    owners = lists["owners"]
    owners[:, SEARCH] = cells.ids(roles.search)[firsts]
    for scope, name in ((SESSION, roles.session), (USER, roles.user)):
        if name:
            owners[:, scope] = cells.ids([name])[firsts]
    return lists


def padded(categories: list[Members]) -> tuple[Members, ...]:
    return (*categories, *[NO_MEMBERS] * (MAX_CATEGORIES - len(categories)))


def _attributes(features: ActivityFeatures, cells: Cells) -> Attributes:
    numbers = np.array([cells.numbers(name) for name in features.numbers], float)
    numbers = numbers.reshape(len(features.numbers), cells.n_rows)
    return Attributes(numbers, padded([cells.members(name) for name in features.categories]))


def _taken(attributes: Attributes, rows: np.ndarray) -> Attributes:
    categories = []
    for offsets, keys in (
        members for members in attributes.categories if members is not NO_MEMBERS
    ):
        sizes = np.diff(offsets)[rows]
        categories.append(Members(np.append(0, sizes.cumsum()), keys[ranges(offsets[rows], sizes)]))
    return Attributes(plain_array(attributes.numbers[:, rows], float), padded(categories))
