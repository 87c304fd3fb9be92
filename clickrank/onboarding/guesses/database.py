"""A draft config for a database's tables, guessed from files of their first rows."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from clickrank.config import Database, Dialect
from clickrank.config.database_url import database_name, with_file_path
from clickrank.io.formats.tables import BATCHES, append_batch
from clickrank.io.sql.connection import connected
from clickrank.io.sql.queries import FetchedRows, query_of_table, read_batches
from clickrank.onboarding.guesses.config import guess_config
from clickrank.onboarding.guesses.draft import Draft, inline
from clickrank.util.errors import ClickrankError
from clickrank.util.notices import Notice

_SAMPLE_BATCHES = 3  # about 100,000 rows, or fewer of a wide table


def guess_database_config(
    url: str,
    tables: Mapping[str, str],
    catalogs: dict[str, str],
    folder: Path,
    dialect: Dialect,
    activity: Sequence[str] = (),
) -> Draft:
    """`tables` names the "log", and any "items", "users" and "activity". The rest are files."""
    try:
        database = Database(url=with_file_path(url, Path.absolute), query="select 1")
    except ValidationError as error:
        raise ClickrankError(f"The URL: {error.errors()[0]['ctx']['error']}.") from None
    if ":////" not in url:
        url = with_file_path(database.url, lambda path: os.path.relpath(path, folder))
    with TemporaryDirectory() as scratch:
        files = {role: str(Path(scratch, role + BATCHES)) for role in tables}
        queries = {role: _sampled(database, tables[role], Path(files[role])) for role in tables}
        catalogs = catalogs | {role: files[role] for role in ("items", "users") if role in files}
        activity = [*activity, *filter(None, [files.get("activity")])]
        draft = guess_config([files["log"]], catalogs, folder, dialect, activity)
    entries = {}
    for role, file in files.items():
        path = Path(os.path.relpath(file, folder)).as_posix()
        entries[path] = inline({"url": url, "query": queries[role]})
        draft.doubts = [Notice(d.code, str(d).replace(path, tables[role])) for d in draft.doubts]

    def entry(value: Any) -> Any:
        return list(map(entry, value)) if isinstance(value, list) else entries.get(value, value)

    for key in {"interactions", "items", "users"}.intersection(draft.data):
        draft.data[key] = entry(draft.data[key])
    if draft.activity:
        draft.activity["events"] = entry(draft.activity["events"])
    return draft


def _sampled(database: Database, table: str, file: Path) -> str:
    """Writes the table's first rows to the file, and returns the query for all of them."""
    name, sample = database_name(database.url), FetchedRows([], [])
    with connected(database, name) as connection:
        query = query_of_table(connection, table, name)
        whole = database.model_copy(update={"query": query})
        with closing(read_batches(connection, whole, name)) as batches:
            for batch in islice(batches, _SAMPLE_BATCHES):
                sample = FetchedRows(batch.names, sample.rows + batch.rows)
    if not sample.rows:
        raise ClickrankError(f"The table {table!r} of {name} has no rows.")
    append_batch(file, sample.table())
    return query
