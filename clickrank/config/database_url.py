"""A database's URL as a config writes it: with `${NAME}` in the place of any password."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote

VARIABLE = re.compile(r"\$\{(\w+)\}")
# By its ending, since `credentials_path`, `aws_access_key_id` and `token_type` hold no secret.
_SECRET_OPTION = (
    r"[\w.-]*(?:pass(?:word|wd|phrase|code)|pwd|secret|token|signature"
    r"|(?:secret|secret[_-]?access|private|api|account)[_-]?key"
    r"|(?:credentials?|private[_-]?key)[_-]?(?:base64|b64|info|json))"
)
_PASSWORDS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://[^:/]*:(.+)@",
        rf"[?&;]{_SECRET_OPTION}(?:=|%3D)([^&;]+)",
        rf"(?:%3B|odbc_connect=){_SECRET_OPTION}%3D([^&]+)",
    )
]
_SCHEME = re.compile(
    r"(sqlite|postgres(ql)?|mysql|mariadb|mssql|oracle|snowflake|bigquery|redshift|clickhouse"
    r"|trino|duckdb)(\+\w+)?://"
)
_OF_A_FILE = re.compile(r"((?:sqlite|duckdb)(?:\+\w+)?:///)([^?]+)(.*)", re.DOTALL)
_NO_FILE = re.compile(r":|\w\w+:")  # as in :memory:, md:shop and s3://bucket/shop.duckdb


def is_database_url(text: str) -> bool:
    """Of the well-known kinds."""
    return bool(_SCHEME.match(text))


def is_secret_option(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_OPTION, name, re.IGNORECASE))


def passwords(url: str) -> list[str]:
    """Also keys and tokens among its options. The longest is first, as it may hold another."""
    matches = [password for pattern in _PASSWORDS for password in pattern.findall(url)]
    written = [password for password in matches if not VARIABLE.fullmatch(password)]
    return sorted(written, key=len, reverse=True)


def without_passwords(text: str) -> str:
    for password in passwords(text):
        text = text.replace(password, "***")
    return text


def without_credentials(url: str) -> str:
    """A URL that works once the environment has the credentials."""
    # An HTTP client would prefer a user in the URL to the environment's, and it may be a token.
    url = re.sub(r"(?i)^(https?://)(?:[^:/]*:.+|[^/?]+)@", r"\1", url)
    url = re.sub(r"(://[^:/]*):.+@", r"\1@", url)
    address, _, query = url.partition("?")
    options = "&".join(option for option in query.split("&") if not passwords(f"?{option}"))
    return f"{address}?{options}" if options else address


def database_name(url: str) -> str:
    """Without the user, the host, the folders and the options."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    return unquote(rest.partition("/")[2].rstrip("/").rpartition("/")[2]) or scheme


def database_file(database: str) -> Path | None:
    """The file that SQLite or DuckDB opens for a URL's database, if it opens one."""
    return Path(database).expanduser() if database and not _NO_FILE.match(database) else None


def with_file_path(url: str, change: Callable[[Path], str | Path]) -> str:
    """Other URLs, and those whose path is in the environment, stay as they are."""
    match = _OF_A_FILE.fullmatch(url)
    if not match or VARIABLE.search(match[2]) or not (file := database_file(unquote(match[2]))):
        return url
    path = Path(os.path.normpath(change(file))).as_posix()
    return match[1] + re.sub(r"[%?$@]", lambda mark: quote(mark[0]), path) + match[3]
