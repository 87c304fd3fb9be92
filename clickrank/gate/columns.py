"""Whether a change of version changes the columns that callers must send."""

from collections.abc import Iterator

from clickrank.model.registry import Version
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing


def required_columns(version: Version) -> list[str] | None:
    """None if the version cannot be read. Early releases left them out of the lineage."""
    try:
        stored = version.lineage.get("required_columns")
        return Ranker.load_for_batches(version.path).required_columns if stored is None else stored
    except ClickrankError:
        return None


def column_changes(before: Version | None, needed: list[str] | None) -> Iterator[str]:
    if before is None:
        return
    if (old := required_columns(before)) is None or needed is None:
        yield f"The columns that it needs could not be compared with those of {before}."
        return
    if added := [repr(name) for name in needed if name not in old]:
        yield f"Unlike {before}, it needs {listing(added, 30)}; scoring fails without."
    if removed := [repr(name) for name in old if name not in needed]:
        yield f"Unlike {before}, it does not need {listing(removed, 30)}."
