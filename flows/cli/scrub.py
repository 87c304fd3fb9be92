"""Remove erased users from the service's log, the models and the cache."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Workdir

if TYPE_CHECKING:
    from clickrank.model.registry import Registry
    from clickrank.traffic.erasures import Eraser


def run(
    log: str = Option(metavar="DIR | URL", help="the service's --log"),
    workdir: Workdir = None,
    user_column: str | None = Option(None, help="for erasures that name none, if no model does"),
    session_column: str | None = Option(None, help="if no model names it (default: session_id)"),
    search_column: str | None = Option(None, help="if events have the search's id elsewhere"),
) -> None:
    from clickrank.events.event import EventNames
    from clickrank.experiments.design import event_names_of
    from clickrank.model.registry import Registry
    from clickrank.traffic.erasures import IdNames, learned_erasers, scrub_log
    from clickrank.traffic.log import log_folder, refresh_log
    from clickrank.util.files import full_disk_explained, workdir_path

    home = workdir_path(workdir)
    if not (folder := log_folder(log, home)).is_dir():
        raise ClickrankError(f"{log} is not a folder.")
    refresh_log([folder])
    registries = Registry.all_in(home)
    models: list[EventNames] = []
    for registry in registries:
        registry.remove_drafts()
        with suppress(ClickrankError):  # a damaged model must not keep anyone in the log
            models += map(event_names_of, filter(None, [registry.current()]))
    given = zip((user_column, session_column, search_column), IdNames.of(models), strict=True)
    names = IdNames(*((name, *known) if name else known for name, known in given))
    erasers = learned_erasers(folder, names)
    with full_disk_explained(home):
        # The log comes last, since only it tells which sessions were theirs.
        failures = _scrub_workdir(home, registries, folder, erasers) if erasers else []
        records, files = scrub_log(folder, erasers)
    users = len({key for eraser in erasers for key in eraser.until})
    print(f"Erased users: {users:,}. Records changed or removed: {records:,}, in {files:,} files.")
    if failures:
        raise ClickrankError(" ".join(failures))


def _scrub_workdir(
    home: Path, registries: list["Registry"], log: Path, erasers: list["Eraser"]
) -> list[str]:
    """Returns what could not be cleaned."""
    from clickrank.activity.live.shared import remove_shared_before
    from clickrank.experiments.design import log_folders
    from clickrank.monitoring.rollup import roll_up
    from clickrank.pipeline.cache import prune_cache
    from clickrank.traffic.bucket_log import BucketLog, remove_training_copies
    from clickrank.traffic.erasures import erase_set_aside

    if not home.is_dir():
        print(f"There is no workdir at {home}, so no model is cleaned. See --workdir.")
        return []
    failures = []
    erase_set_aside(home / "store", {key for eraser in erasers for key in eraser.until})
    for registry in registries:
        for version in registry.versions():
            try:
                if registry.amend(version, partial(_clean_version, erasers)):
                    print(f"Cleaned {version}.")
            except ClickrankError as error:
                failures.append(f"{version} is not cleaned. {error}")
        if registry.location or registry.rollup.path.exists():
            roll_up(registry, log_folders(registry) or [log])
    if bucket_log := BucketLog.behind(log):
        latest = max(time for eraser in erasers for time in eraser.until.values())
        removed = remove_shared_before(bucket_log.bucket, latest)
        print(f"Removed {removed:,} of the bucket's snapshots.")
    remove_training_copies(home)
    entries, _ = prune_cache(home / "cache", -math.inf)
    print(f"Removed {entries:,} cache entries.")
    if any(path.is_dir() for path in home.glob("cache/*-*")):
        failures.append("A run is using some of the cache. Scrub again when it has ended.")
    return failures


def _clean_version(erasers: list["Eraser"], folder: Path) -> bool:
    from clickrank.gate.checks import HELD_OUT
    from clickrank.model.cleaning import clean_bundle
    from clickrank.traffic.erasures import key_of, latest_by_key, read_erasures

    known = latest_by_key(read_erasures(folder))  # training has left those out
    until = {k: at for each in erasers for k, at in each.until.items() if at > known.get(k, 0)}
    sessions = {key_of(id): at for eraser in erasers for id, at in eraser.sessions.items()}
    bundles = [path for path in (folder, folder / HELD_OUT) if path.exists() and until]
    changed = [clean_bundle(path, until, sessions) for path in bundles]
    return any(changed)
