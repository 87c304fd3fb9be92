"""A bundle's manifest: its format version, and a digest of each of its files."""

import json
from pathlib import Path
from typing import Any

from clickrank.util.errors import ClickrankError
from clickrank.util.files import digest_of_file

FORMAT_VERSION = 7
MANIFEST = "bundle.json"


def write_manifest(folder: Path, description: dict[str, Any]) -> None:
    files = sorted(p.relative_to(folder) for p in folder.rglob("*") if p.is_file())
    digests = {file.as_posix(): digest_of_file(folder / file) for file in files}
    manifest = {"format_version": FORMAT_VERSION} | description | {"sha256": digests}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))


def checked_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a bundle that is whole, in the newest format."""
    if not (folder / MANIFEST).is_file():
        raise ClickrankError(f"{folder} is not a model bundle: it has no {MANIFEST}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, digests = int(manifest["format_version"]), dict(manifest.get("sha256", {}))
        if version < FORMAT_VERSION:
            manifest = _upgraded(manifest)
    except (ValueError, KeyError, TypeError):
        raise ClickrankError(f"{folder / MANIFEST} is damaged. Copy the bundle again.") from None
    if version > FORMAT_VERSION:
        raise ClickrankError(
            f"{folder} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade clickrank."
        )
    for name, digest in digests.items():
        if not (folder / name).is_file() or digest_of_file(folder / name) != digest:
            raise ClickrankError(f"{folder / name} is missing or damaged. Copy the bundle again.")
    return manifest


def _upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """Earlier formats leave out what a model lacks."""
    if recommend := manifest.get("recommend"):
        manifest = manifest | {"recommend": {"kinds": ["for_you"]} | recommend}
    absent: dict[str, Any] = dict.fromkeys(
        ["item_catalog", "objective", "activity", "fallback_features", "recommend"]
    )
    if "items" in manifest["catalogs"]:  # before format 3, it has only what the model reads
        absent["item_catalog"] = {"read": list(manifest["schema"]["kinds"]), "time": None}
    # A version from before packing may be in an index already, with a field per feature.
    return absent | {"optional_columns": [], "packed_export": False, "lessons": False} | manifest
