"""Taking erased users out of a stored bundle. The trees stay as they are."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import encoders
from clickrank.activity.events import Events
from clickrank.activity.state.neighbours import DROPPED_BITS
from clickrank.catalog.catalog import Catalog
from clickrank.data.erased import IDS, Traces
from clickrank.model.manifest import MANIFEST, checked_manifest
from clickrank.retrieval.neighbours import PURCHASES
from clickrank.util.groups import row_keys
from encoders.base.per_level import CategoricalEncoder
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch
from encoders.columns.hashing import MISSING_KEY, combine
from encoders.columns.sums import look_up
from encoders.registry import ENCODERS

_MAX_CROSSED = 50_000_000
"""The combinations of the other columns' levels that are tried for one user."""


def clean_bundle(folder: Path, until: Mapping[int, float], sessions: Mapping[int, float]) -> bool:
    """In place, so give it a copy. Returns whether it held any of the users."""
    user = checked_manifest(folder)["columns"].get("user")
    keys = np.array(list(until), np.uint64)
    changed = [
        *_clean_activity(folder / "activity", keys, Traces(until, sessions)),
        *_clean_purchases(folder / "neighbours" / PURCHASES, keys),
        *_clean_user_table(folder / "users.parquet", keys),
        *_clean_encoders(folder, user, keys),
    ]
    if changed:
        manifest = json.loads((folder / MANIFEST).read_bytes())  # its format stays the files'
        for path in changed:
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            manifest["sha256"][path.relative_to(folder).as_posix()] = digest
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    return bool(changed)


def _clean_activity(folder: Path, users: np.ndarray, traces: Traces) -> Iterator[Path]:
    """Events that no counter holds yet stay without their owners, so items keep their counts."""
    if not (path := folder / "events.parquet").exists():
        return
    table = pq.read_table(path)
    events = Events.from_table(table)
    rows = pd.DataFrame({name: events[name] for name in (*IDS, "time")})
    traces.learn(traces.relevant(rows))
    if (is_theirs := traces.mask(rows)).any():
        start = float(table.schema.metadata[b"span"].split()[0])
        for name in IDS:
            events[name] = np.where(is_theirs, np.uint64(0), events[name])
        events = events.take(~is_theirs | (events["time"] > start))
        kept = events.take(events.ids().argsort()).to_table()
        yield _rewritten(path, kept.replace_schema_metadata(table.schema.metadata))
    if not (path := folder / "item.parquet").exists():
        return
    gone = np.append(users, traces.sessions.index.to_numpy(np.uint64)) >> DROPPED_BITS
    table = before = pq.read_table(path)
    for place, name in enumerate(table.column_names):
        values = table[name].to_numpy()
        if name.startswith("visitor_") and (is_theirs := np.isin(values, gone)).any():
            table = table.set_column(place, name, pa.array(np.where(is_theirs, 0, values)))
    if table is not before:
        yield _rewritten(path, table)


def _clean_purchases(path: Path, users: np.ndarray) -> Iterator[Path]:
    if path.exists():
        table = pq.read_table(path)
        if (is_theirs := np.isin(table["user"].to_numpy(), users)).any():
            yield _rewritten(path, table.filter(~is_theirs))


def _clean_user_table(path: Path, users: np.ndarray) -> Iterator[Path]:
    if not path.exists():
        return
    table = pq.read_table(path)
    is_theirs = np.isin(row_keys({"id": to_arrow(table[0])}, ["id"]), users)
    if is_theirs.any():
        # A dictionary would keep the values of the rows that go.
        kept = table.filter(~is_theirs).to_pydict()
        yield _rewritten(path, pa.table(kept, table.schema))


def _clean_encoders(folder: Path, user: str | None, users: np.ndarray) -> Iterator[Path]:
    """A cross has only hashes, so each user is tried with each level of the other columns."""
    steps = json.loads((folder / "encoders" / "steps.json").read_bytes())
    if not any(user in entry["step"]["columns"] for entry in steps):
        return
    paths = (folder / "encoders" / f"{number:03}.npz" for number in range(len(steps)))
    pairs = zip(paths, steps, strict=True)
    loaded = {path: encoders.load(path) for path, of in pairs if of["step"]["encoder"] in ENCODERS}
    tables = [
        (path, key, table)
        for path, encoder in loaded.items()
        if isinstance(encoder, CategoricalEncoder)
        for key, table in zip(encoder.keys, encoder.state_, strict=True)
        if isinstance(table, dict) and "keys" in table
    ]
    items = (
        Catalog.load(path).table if (path := folder / "items.parquet").exists() else pa.table({})
    )

    def levels_of(name: str) -> np.ndarray:
        known = [table["keys"] for _, key, table in tables if key == [name]]
        if name in items.column_names:
            known.append(Batch({name: to_arrow(items[name])}, len(items)).levels([name]).keys)
        return np.unique(np.concatenate([[MISSING_KEY], *known]))

    changed = set()
    for path, key, table in tables:
        if user not in key:
            continue
        levels = {name: levels_of(name) for name in key if name != user}
        if np.prod([len(each) for each in levels.values()], dtype=float) > _MAX_CROSSED:
            continue
        places = np.arange(len(table["keys"]))
        is_kept = np.ones(len(places), bool)
        for id in users[:, None]:
            crossed = reduce(_crossed, [id if name == user else levels[name] for name in key])
            theirs = look_up(table["keys"], places, crossed, -1)
            is_kept[theirs[theirs >= 0]] = False
        if not is_kept.all():
            arrays = [name for name, values in table.items() if isinstance(values, np.ndarray)]
            table.update({n: table[n][is_kept] for n in arrays if len(table[n]) == len(is_kept)})
            changed.add(path)
    for path in changed:
        encoders.save(loaded[path], path)
    yield from changed


def _crossed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return combine(left[:, None], right).ravel()


def _rewritten(path: Path, table: pa.Table) -> Path:
    pq.write_table(table, path, compression="zstd")
    return path
