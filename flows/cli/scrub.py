"""Rewrite the service's log without the users who were erased."""

from pathlib import Path

from typer import Option

from clickrank.util.errors import ClickrankError


def run(
    log: str = Option(metavar="DIR", help="the service's --log"),
    user_column: str = Option("user_id", help="for erasures that name none"),
    search_column: str | None = Option(None, help="if events have the search's id elsewhere"),
) -> None:
    from clickrank.traffic.scrubbing import scrub_log

    if not (folder := Path(log).expanduser()).is_dir():
        raise ClickrankError(f"{log} is not a folder.")
    users, records, files = scrub_log(folder, user_column, search_column)
    print(f"Erased users: {users:,}. Records changed or removed: {records:,}, in {files:,} files.")
