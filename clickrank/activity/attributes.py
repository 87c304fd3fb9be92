"""A candidate's attributes beside those of the items that its visitor touched."""

import numpy as np

from clickrank.activity.events import NO_KEY, VALUE
from clickrank.activity.spec import Spec
from clickrank.activity.visitors import Visits, or_nan
from clickrank.data.catalog import Catalog
from encoders.columns.batch import Batch
from encoders.columns.hashing import MISSING_KEY, combine


def attribute_features(
    visits: Visits, batch: Batch, spec: Spec, catalog: Catalog | None
) -> dict[str, np.ndarray]:
    """The batch has the attributes. A touched item's are the catalog's, as of the search.

    Without a catalog they are the event's, or else those of the same item in this list.
    """
    touches, found = visits.touches, {}
    items = (
        catalog.rows_of(touches.events["item"], visits.times[touches.group]) if catalog else None
    )
    for name, kind in spec.attributes.items():
        listed = catalog.as_batch if catalog and name not in spec.logged else None
        stem = f"{visits.scope}_{name}"
        if kind == "number":
            own = batch.numbers(name)
            if listed and items is not None:
                touched = listed.numbers(name)[items]
            else:
                touched = touches.events[VALUE + name]
                touched = np.where(np.isnan(touched), or_nan(own, touches.row), touched)
            last, mean = _last_and_mean(visits, touched)
            with np.errstate(all="ignore"):
                found[f"{stem}_over_last_touched"] = own / last
                found[f"{stem}_over_mean_touched"] = own / mean
            continue
        levels = batch.levels([name])
        if listed and items is not None:
            theirs = listed.levels([name]).take(items)
            keys, groups = theirs.keys[theirs.codes], theirs.spread(touches.group)
        else:
            keys, groups = touches.events[VALUE + name], touches.group
            in_list = np.append(levels.row_keys(), MISSING_KEY)[touches.row]
            keys = np.where(keys == NO_KEY, in_list, keys)
        known = keys != MISSING_KEY
        pairs = np.sort(combine(groups[known], keys[known]))
        group = visits.rows["group"]
        own = combine(levels.spread(group), levels.keys[levels.codes])
        alike = pairs.searchsorted(own, "right") - pairs.searchsorted(own)
        with np.errstate(invalid="ignore"):
            found[f"{stem}_share_of_touched"] = levels.gather(alike) / touches.sizes[group]
    return found


def _last_and_mean(visits: Visits, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per row, of the touched items whose value is known."""
    known, n_lists = np.flatnonzero(~np.isnan(values)), len(visits.touches.sizes)
    groups, newest = visits.touches.group[known], np.full(n_lists, -1)
    np.maximum.at(newest, groups, known)
    with np.errstate(invalid="ignore"):
        mean = np.bincount(groups, values[known], n_lists) / np.bincount(groups, minlength=n_lists)
    return or_nan(values, newest)[visits.rows["group"]], mean[visits.rows["group"]]
