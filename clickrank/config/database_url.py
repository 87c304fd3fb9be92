"""A database's URL as a config writes it: with `${NAME}` in the place of any password."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote

VARIABLE = re.compile(r"\$\{(\w+)\}")
_PASSWORD = re.compile(
    r"://[^:/]*:(?P<before_host>.+)@"
    r"|[?&;][\w.]*(?:password|passwd|pwd|secret|token|private_key)(?:=|%3D)(?P<option>[^&;]+)"
    r"|%3B(?:pwd|password)%3D(?P<odbc>[^&]+)",
    re.IGNORECASE,
)
_SCHEME = re.compile(
    r"(sqlite|postgres(ql)?|mysql|mariadb|mssql|oracle|snowflake|bigquery|redshift|clickhouse"
    r"|trino|duckdb)(\+\w+)?://"
)
_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)([^?]+)(.*)", re.DOTALL)


def is_database_url(text: str) -> bool:
    """Of the well-known kinds."""
    return bool(_SCHEME.match(text))


def passwords(url: str) -> list[str]:
    found = (match[str(match.lastgroup)] for match in _PASSWORD.finditer(url))
    return [password for password in found if not VARIABLE.fullmatch(password)]


def without_passwords(text: str) -> str:
    for password in passwords(text):
        text = text.replace(password, "***")
    return text


def database_name(url: str) -> str:
    """Without the user, the host, the folders and the options."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    return unquote(rest.partition("/")[2].rstrip("/").rpartition("/")[2]) or scheme


def with_sqlite_path(url: str, change: Callable[[Path], str | Path]) -> str:
    """Other URLs, and those whose path is in the environment, stay as they are."""
    if not (match := _SQLITE.fullmatch(url)) or VARIABLE.search(match[2]):
        return url
    path = Path(os.path.normpath(change(Path(unquote(match[2])).expanduser()))).as_posix()
    return match[1] + re.sub(r"[%?$@]", lambda mark: quote(mark[0]), path) + match[3]
