"""Items that are alike in the catalog, for those that few or no events link to others."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.activity.events import Arrays
from clickrank.catalog.catalog import Catalog
from clickrank.retrieval.neighbours import as_lists
from clickrank.util.groups import is_run_start, ranks_within, run_numbers, run_starts
from encoders.columns.arrays import decoded, is_list, is_text
from encoders.columns.hashing import combine, hash_strings, hash_text

MAX_LEVELS = 24
"""Of one item. Its rarest ones stay."""
MAX_MEMBERS = 40
_MAX_WORDS = 16  # of a text or a list; the start of a title says most
_WORDS_OF_A_TEXT = 2.5
_SAMPLE = 2_000


def compared_columns(catalog: Catalog) -> dict[str, bool]:
    """The catalog's columns of names, lists and texts, each with whether it is split into words."""
    found = {}
    for name in catalog.attributes:
        values = decoded(catalog.take(name, catalog.latest[:_SAMPLE]))
        if is_text(values.type):
            words = pc.mean(pc.list_value_length(pc.utf8_split_whitespace(values))).as_py()
            found[name] = (words or 0) >= _WORDS_OF_A_TEXT and len(values.unique()) > 32
        elif is_list(values.type) and is_text(values.type.value_type):
            found[name] = False
    return found


def levels_of(columns: Mapping[str, pa.Array], in_words: Mapping[str, bool]) -> Arrays:
    """The `key` of each level of each `row`. A row's names and lists together are a level too."""
    found = [Arrays(row=np.zeros(0, np.int32), key=np.zeros(0, np.uint64))]
    names = []
    for (name, is_split), salt in zip(in_words.items(), hash_strings(list(in_words)), strict=True):
        values = decoded(columns[name])
        if is_split:
            values = pc.utf8_split_whitespace(pc.utf8_lower(values))
        if is_list(values.type):
            values = pc.list_slice(values, 0, _MAX_WORDS)
            rows = pc.list_parent_indices(values).to_numpy()
            values = values.flatten()
        else:
            rows = np.arange(len(values))
            names.append(hash_text(values))
        keys = combine(hash_text(values), np.full(len(values), salt))
        if is_list(columns[name].type):
            sums = np.zeros(len(columns[name]), np.uint64)
            np.add.at(sums, rows, keys)
            names.append(sums)
        is_there = values.is_valid().to_numpy(zero_copy_only=False)
        found.append(Arrays(row=rows.astype(np.int32), key=keys).take(is_there))
    if len(names) > 1 or any(is_list(columns[name].type) for name in in_words):
        joint = np.zeros(len(names[0]), np.uint64)
        for keys in names:
            joint = combine(joint, keys)
        listed = np.unique(np.concatenate([own["row"] for own in found]))
        found.append(Arrays(row=listed, key=joint[listed]))
    return Arrays.joined(found)


def indexed(levels: Arrays, popularity: np.ndarray) -> tuple[pa.Array, pa.Table]:
    """Each item's levels; and the levels that items share, as `Neighbours` has them."""
    n_items = len(popularity)
    levels = levels.take(np.lexsort((levels["row"], -popularity[levels["row"]], levels["key"])))
    levels = levels.take(is_run_start(levels["key"], levels["row"]))
    sizes = np.bincount(run_numbers(levels["key"]))
    levels["size"] = sizes.repeat(sizes)
    levels["place"] = np.arange(levels.size) - run_starts(levels["key"]).repeat(sizes)
    levels = levels.take((levels["size"] > 1) & (levels["size"] < n_items))

    members = levels.take(levels["place"] < MAX_MEMBERS)
    starts = run_starts(members["key"])
    shared = {
        "key": members["key"][starts],
        "weight": np.log(n_items / members["size"][starts]).astype(np.float32),
        "members": as_lists(run_numbers(members["key"]), len(starts), members["row"]),
    }
    own = levels.take(ranks_within(levels["row"], -levels["size"]) <= MAX_LEVELS)
    own = own.take(own["row"].argsort(kind="stable"))
    return as_lists(own["row"], n_items, own["key"]), pa.table(shared)
