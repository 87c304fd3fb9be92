"""Connecting to a database, and its errors in our words, without any password."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote, unquote_plus

import sqlalchemy as sa

from clickrank.config import Database
from clickrank.config.database_url import VARIABLE, database_file, passwords
from clickrank.io.remote import UnreachableError
from clickrank.util.errors import ClickrankError

CONNECT_SECONDS = 20
LOCK_SECONDS = 20

# Drivers give no code for a failure to connect.
_TRANSIENT = re.compile(
    "refused|reset by peer|timed out|timeout expired|closed the connection|lost connection"
    "|unreachable|no route|temporary failure|database system is|too many|database is locked"
    "|conflict with recovery",
    re.IGNORECASE,
)
_OF_FILES = {"sqlite": "SQLite", "duckdb": "DuckDB"}
_LOCK_NOT_AVAILABLE = "55P03"
# For this transaction only, which suits a pooler, and only where the user has set no limit.
_LIMIT_LOCK_WAIT = sa.text(
    "select set_config(name, :limit, true) from pg_settings "
    "where name = 'lock_timeout' and setting = '0'"
)


def engine_for(database: Database, name: str) -> sa.Engine:
    """Finds the mistakes that show without connecting."""
    url = _parsed(_expanded(database.url, name), name)
    backend, file = url.get_backend_name(), database_file(url.database or "")
    if backend == "sqlite" and not Path(url.database or "").is_absolute():
        raise ClickrankError(
            f"{name}: the URL needs a file's path, and an absolute one if it comes from the "
            "environment, as in sqlite:////srv/shop.db."
        )
    if backend in _OF_FILES and file and not file.is_file():  # it would be created
        raise ClickrankError(
            f"{name}: there is no {_OF_FILES[backend]} file {file.absolute()}. Write its path "
            f"from the config's folder, or an absolute one as in {backend}:////srv/shop.db."
        )
    try:
        limits = _connection_limits(url)
        return sa.create_engine(
            url, poolclass=sa.NullPool, hide_parameters=True, connect_args=limits
        )
    except sa.exc.NoSuchModuleError:
        problem = f"SQLAlchemy has no dialect {url.drivername!r}. Check the URL, or install it"
    except ImportError as error:
        is_extra = url.get_driver_name() == "psycopg"
        remedy = "Run: pip install 'clickrank[postgres]'" if is_extra else "Install it"
        problem = f"the driver is missing ({error}). {remedy}"
    except (sa.exc.SQLAlchemyError, ValueError, TypeError) as error:
        problem = _reason(error, database)
    raise ClickrankError(f"{name}: {problem}.")


@contextmanager
def connected(database: Database, name: str) -> Iterator[sa.Connection]:
    """Nothing is committed. A failure that may pass is an UnreachableError."""
    engine, is_open = engine_for(database, name), False
    try:
        with engine.connect() as connection:
            is_open = True
            if engine.name == "sqlite":
                connection.exec_driver_sql("pragma query_only = on")
            elif engine.name == "postgresql":
                connection.execute(_LIMIT_LOCK_WAIT, {"limit": f"{LOCK_SECONDS}s"})
            yield connection
    except Exception as error:
        if is_open and not isinstance(error, sa.exc.SQLAlchemyError):
            raise
        reason = _reason(error, database)
        message = f"Cannot read {name}: {reason}."
        if _sqlstate(error) == _LOCK_NOT_AVAILABLE:
            raise UnreachableError(
                f"{message} Another session has locked a table that the query reads; "
                "pg_stat_activity shows which."
            ) from None
        if getattr(error, "connection_invalidated", False) or (
            isinstance(error, sa.exc.OperationalError | OSError) and _TRANSIENT.search(reason)
        ):
            raise UnreachableError(f"{message} Check the address, or try again later.") from None
        remedy = "the query" if is_open else "the URL and the password"
        raise ClickrankError(f"{message} Check {remedy}.") from None


def _connection_limits(url: sa.URL) -> dict[str, int]:
    """By itself, libpq takes hours to notice a host that has gone. The user's own limits hold."""
    if url.get_backend_name() != "postgresql" or not url.get_driver_name().startswith("psycopg"):
        return {}
    limits = {"keepalives_idle": 60, "keepalives_interval": 10, "keepalives_count": 6}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        limits["connect_timeout"] = CONNECT_SECONDS
    return {option: value for option, value in limits.items() if option not in url.query}


def _sqlstate(error: Exception) -> str | None:
    diagnosis = getattr(getattr(error, "orig", None), "diag", None)
    return getattr(diagnosis, "sqlstate", None)


def _expanded(template: str, name: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ClickrankError(f"{name}: set the environment variable {match[1]}.")
        is_escaped = "@" in template[match.end() :] or "?" in template[: match.start()]
        return quote(os.environ[match[1]], safe="") if is_escaped else os.environ[match[1]]

    return VARIABLE.sub(value, template)


def _parsed(text: str, name: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):  # their messages quote parts of it
        url = None
    # After an unescaped @ in a password, the rest of the password would be taken for the host.
    if not url or (url.password and "@" in f"{url.host}{url.database}{list(url.query)}"):
        raise ClickrankError(
            f"{name}: the URL is not like postgresql://user:${{DB_PASSWORD}}@host:5432/shop. "
            "In a variable that holds a whole URL, write a password's @ as %40."
        )
    return url.set(drivername="postgresql") if url.drivername == "postgres" else url


def _reason(error: Exception, database: Database) -> str:
    """The driver's own message, without the statement."""
    text = str(getattr(error, "orig", None) or error)
    secrets = passwords(_expanded(database.url, ""))
    spellings = {*secrets, *map(unquote, secrets), *map(unquote_plus, secrets)}
    for secret in sorted(spellings, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text.strip().partition("\n")[0][:300].rstrip(".")
