"""Whether a model was trained on a holdout's queries."""

from pathlib import Path

import numpy as np

from clickrank.gate.checks import HELD_OUT
from clickrank.gate.seen import FILE, SeenQueries, fingerprints
from clickrank.io.fields import GRADE, QUERY
from clickrank.results.rows import Labelled
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_starts

_UNCHECKED = "Whether the model was trained on these queries could not be checked"


def overlap(folder: Path, labelled: Labelled) -> tuple[int | None, list[str]]:
    """How many queries it was trained on, with the same grades, and any warnings."""
    if not (folder / FILE).exists():
        return None, [f"{_UNCHECKED}: the bundle has no {FILE}."]
    try:
        seen = SeenQueries.load(folder)
    except ClickrankError as error:
        return None, [f"{_UNCHECKED}. {error}"]
    prints, keys = [], []
    for part in labelled.parts:
        rows = labelled.read(part, [QUERY, GRADE])
        prints.append(fingerprints(rows))
        keys.append(rows[QUERY].to_numpy()[run_starts(rows[QUERY].to_numpy())])
    same_id = np.isin(np.concatenate(keys), seen.learned)
    was_refitted = (folder / HELD_OUT).exists()  # and so learned from its test queries too
    same = np.isin(np.concatenate(prints), seen.fingerprints) & (same_id | was_refitted)
    warnings, of_all = [], f"of the holdout's {labelled.queries:,} queries"
    if count := int(same.sum()):
        warnings.append(
            f"The model was trained on {count:,} {of_all}, so its figures are too high. "
            "Use searches that its log did not have."
        )
    if others := int((same_id & ~same).sum()):
        what = "the query columns" if labelled.pooled else "the search id"
        warnings.append(
            f"{others:,} {of_all} have {what} of a training query, with other items or grades. "
            "If they hold the same searches, the model's figures are too high."
        )
    return count, warnings
