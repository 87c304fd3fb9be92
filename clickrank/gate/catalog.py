"""Whether a catalog is sound. A cut-off export is a valid file, so only the last one shows it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from clickrank.catalog.catalog import Catalog
from clickrank.results.release import Refusal
from clickrank.rules.effects import RuleSet
from clickrank.util.names import canonical, listing

_LEAST_ROWS = 0.8
_LEAST_IDS = 0.5
_LEAST_VALUES = 0.1
"""Each is a share of what the last sound catalog had."""


def catalog_faults(
    before: Catalog | None, new: Catalog | None, rules: RuleSet, files: Sequence[str]
) -> Iterator[Refusal]:
    """A config that names no catalog any more has lost only the columns."""
    if not before or not (n_before := len(before.listed)):
        return
    new = new or Catalog.empty()
    subject = f"The catalog {listing(Path(file).name for file in files)}".strip()
    advice = "Export it again, unless the change is real."
    n_kept = np.isin(before.row_keys[before.listed], new.row_keys[new.listed]).sum()
    if files and (len(new.listed) < _LEAST_ROWS * n_before or n_kept < _LEAST_IDS * n_before):
        sentence = (
            f"{subject} has {len(new.listed):,} items, and lacks {n_before - n_kept:,} of the "
            f"{n_before:,} that the last one had. {advice}"
        )
        yield Refusal("lost_items", sentence, files=files)
    spellings = {canonical(name): name for name in new.file_columns}
    for name in before.file_columns:
        if canonical(name) not in rules.item_columns:
            continue
        spelling = spellings.get(canonical(name))
        # A column that few items have a value in, such as a recall, may well become empty.
        usual = _filled_share(before, name)
        if not spelling or (usual > 0.5 and _filled_share(new, spelling) < _LEAST_VALUES * usual):
            sentence = f"{subject} has lost the column {name!r}, which a rule reads. {advice}"
            yield Refusal("lost_column", sentence, name, files)


def _filled_share(catalog: Catalog, name: str) -> float:
    return 1 - catalog.take(name, catalog.listed).null_count / max(len(catalog.listed), 1)
