"""A model's newest sound catalog, which rules go by whichever version ranks."""

import json
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.changes import Changes
from clickrank.catalog.history import succeeding
from clickrank.model.manifest import checked_manifest
from clickrank.model.registry import POINTER, DamagedError, Registry, Version, changing
from clickrank.util.errors import ClickrankError
from clickrank.util.files import replacing, stamp_of

FILE = "catalog.parquet"
FORMAT_VERSION = 1
_DESCRIPTION = b"clickrank"


class NewestCatalog:
    """Follows the registry. `catalog` is None if that has none."""

    def __init__(self, registry: Registry, changes: Changes):
        self.catalog: Catalog | None = None
        self._registry = registry
        self._changes = changes
        self._paths = [registry.folder / FILE, registry.folder / POINTER]
        self._stamps: list[object] = [None, None]

    def refresh(self) -> None:
        """Raises ClickrankError, and then keeps the catalog that it has."""
        if (stamps := list(map(stamp_of, self._paths))) == self._stamps:
            return
        catalog = newest_catalog(self._registry)
        self.catalog = catalog and catalog.following(self._changes)
        self._stamps = stamps


def newest_catalog(registry: Registry) -> Catalog | None:
    """The stored one. But whoever promotes a later version vouches for its catalog."""
    pointer = registry.pointer()
    stored, number = None, 0
    # Without a stored one, a rollback must not bring back an older catalog either.
    promoted = pointer.highest_promoted
    if (path := registry.folder / FILE).exists():
        stored, number = _read(path)
    if pointer.history and (stored or not registry.numbered(promoted).folder.exists()):
        promoted = pointer.history[-1]
    if promoted <= number:
        return stored
    folder = registry.numbered(promoted).path
    if not (items := checked_manifest(folder)["item_catalog"]):
        return None
    path = folder / "items.parquet"
    return succeeding(stored, Catalog.load(path), items["time"], path.stat().st_mtime)


@changing
def save_catalog(registry: Registry, catalog: Catalog | None, version: Version) -> None:
    """`catalog` is a result of `succeeding`, for this version's."""
    if not catalog:
        (registry.folder / FILE).unlink(missing_ok=True)
        return
    description = json.dumps({"format_version": FORMAT_VERSION, "version": version.number})
    table = catalog.table.replace_schema_metadata({_DESCRIPTION: description})
    with replacing(registry.folder / FILE) as draft:
        pq.write_table(table, draft, compression="zstd", write_page_checksum=True)


def adopt_catalog(registry: Registry, current: Version) -> None:
    """Stores that version's, unless the stored one is newer. A rollback then leaves it in force."""
    path = registry.folder / FILE
    with suppress(DamagedError):  # /health tells of that
        if not path.exists() or _read(path)[1] < current.number:
            save_catalog(registry, newest_catalog(registry), current)


def _read(path: Path) -> tuple[Catalog, int]:
    """And the number of the version that it came with."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
        description = json.loads(table.schema.metadata[_DESCRIPTION])
    except (pa.ArrowException, OSError, KeyError, TypeError):
        raise DamagedError(f"{path} is damaged. Delete it, or train again.") from None
    if description["format_version"] > FORMAT_VERSION:
        raise ClickrankError(f"{path} was written by a newer release. Upgrade clickrank.")
    return Catalog(table), description["version"]
