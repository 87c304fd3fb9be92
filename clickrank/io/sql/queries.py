"""A query: its `params`, and its rows in batches, as the values that a file would hold."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from clickrank.config import Database
from clickrank.io.formats.json_lines import as_columns, flatten
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion
from encoders.columns.arrays import to_arrow

BATCH_ROWS = 50_000
BATCH_VALUES = 1_000_000  # fewer rows of a wide table, or of one with long arrays
_FIRST_BATCH_ROWS = 1_000
_PLAIN = {type(None), bool, int, float, str, date}
_NAME = r"(?<![:\w$\\]):(?P<name>[\w$]+)(?![\w$])"
_USE = re.compile(rf"(?P<test>\b(?P<negated>not\s+)?in\s+)?{_NAME}(?P<cast>::)?", re.IGNORECASE)
_LIKE_A_PARAMETER = re.compile(rf"{_NAME}(?!:)")  # as SQLAlchemy finds them, even within quotes
_COMMENT_MARK = re.compile(r"/\*|\*/")

_STANDARD = [r"'[^']*'", r'"[^"]*"', r"--[^\n]*", r"/\*.*?\*/"]
_BACKSLASHED = [r"'(?:\\.|[^'\\])*'", r'"(?:\\.|[^"\\])*"', r"`[^`]*`", *_STANDARD]
_POSTGRES = [
    r"\b[eE]'(?:\\.|''|[^'\\])*'",
    r"(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)",
    r"(?P<nesting>/\*)",
    *_STANDARD,
]
_QUOTES_AND_COMMENTS = {
    "postgresql": _POSTGRES,
    "duckdb": _POSTGRES,
    **dict.fromkeys(["sqlite", "mssql"], (r"\[[^\]]*\]", r"`[^`]*`", *_STANDARD)),
    **dict.fromkeys(["bigquery", "mysql", "mariadb"], (r"#[^\n]*", *_BACKSLASHED)),
    **dict.fromkeys(["clickhouse", "databricks", "redshift", "snowflake"], _BACKSLASHED),
}
# SQLAlchemy gives these databases an empty list of integers. Ours take the other side's type.
_IN_EMPTY_LIST = {
    "postgresql": ("= any('{}')", "<> all('{}')"),
    "duckdb": ("in (select null where false)", "not in (select null where false)"),
}


class FetchedRows(NamedTuple):
    names: list[str]
    rows: list[tuple[Any, ...]]

    def table(self) -> pa.Table:
        """Objects become columns named `outer.inner`, as in JSON Lines."""
        columns: dict[str, pa.Array] = {}
        for name, values in zip(self.names, zip(*self.rows, strict=True), strict=True):
            if dict in map(type, values):
                columns |= as_columns([{} if v is None else flatten({name: v}) for v in values])
            else:
                columns[name] = to_arrow(list(values))
        return pa.table(columns)


def read_batches(
    connection: sa.Connection, database: Database, name: str, since: Any = None
) -> Generator[FetchedRows]:
    """With `since`, only rows whose time is at least that, or is NULL."""
    options = {"stream_results": True, "max_row_buffer": _FIRST_BATCH_ROWS}
    statement = _statement(database, connection.dialect.name, name, since)
    with connection.execute(statement, execution_options=options) as result:
        names, size = list(result.keys()), _FIRST_BATCH_ROWS
        _require_usable_names(names, database, name)
        while rows := result.fetchmany(size):
            columns = [_plain_column(values) for values in zip(*rows, strict=True)]
            size = min(max(BATCH_VALUES // sum(map(_width, columns)), 1), BATCH_ROWS)
            del rows
            yield FetchedRows(names, list(zip(*columns, strict=True)))


def query_of_table(connection: sa.Connection, table: str, name: str) -> str:
    """`table` may be `schema.table`, unless a table has that whole name."""
    inspector, (schema, _, inner) = sa.inspect(connection), table.rpartition(".")
    known = [*inspector.get_table_names(), *inspector.get_view_names()]
    if inspector.has_table(table):
        parts = [table]
    elif schema in inspector.get_schema_names() and inspector.has_table(inner, schema):
        parts = [schema, inner]
    else:
        raise ClickrankError(f"{name} has no table {table!r}. {suggestion(table, known)}")
    quote = connection.dialect.identifier_preparer.quote_identifier
    # For some drivers it doubles each %, which running the query does again.
    quoted = ".".join(map(quote, parts)).replace(quote("%")[1:-1], "%")
    return f"select * from {quoted}"


def _statement(database: Database, dialect: str, name: str, since: Any) -> sa.Executable:
    """It asks for no order: BigQuery sorts on one node, and refuses a result too large for that."""
    query = bound_query(database, dialect, name)
    if not database.time or since is None:
        return query
    time = sa.column(database.time, sa.types.NullType())
    rows = sa.select(sa.text("*")).select_from(query.columns().subquery("logged"))
    return rows.where((time >= since) | time.is_(None))


def _require_usable_names(names: list[str], database: Database, name: str) -> None:
    for column, count in Counter(names).items():
        if count > 1:
            raise ClickrankError(f"{name} has {count} columns {column!r}. Rename one with `as`.")
    if database.time and database.time not in names:
        raise ClickrankError(
            f"{name} has no column {database.time!r} (time). {suggestion(database.time, names)}"
        )


def _width(values: Sequence[Any]) -> int:
    return max((len(value) + 1 for value in values[:100] if type(value) in (list, dict)), default=1)


def _plain_column(values: Sequence[Any]) -> Sequence[Any]:
    return values if _PLAIN.issuperset(map(type, values)) else list(map(_plain, values))


def _plain(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value
    if isinstance(value, Decimal):  # a whole one may be an id that a float would round
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, list | tuple):
        return list(_plain_column(value))
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, bytes | bytearray | memoryview):
        return value.hex()
    return value.total_seconds() if isinstance(value, timedelta) else str(value)


def bound_query(database: Database, dialect: str, name: str) -> sa.TextClause:
    """`dialect` is SQLAlchemy's name for the kind of database."""
    params = database.params
    used = set()
    bound = {}

    def placeholder(use: re.Match[str]) -> str:
        key = use["name"]
        if key not in params:
            return _escaped(use[0])
        used.add(key)
        if use["test"] and params[key] == [] and dialect in _IN_EMPTY_LIST:
            is_in, is_not_in = _IN_EMPTY_LIST[dialect]
            return is_not_in if use["negated"] else is_in
        bound[key] = _parameter(key, params[key], dialect == "postgresql")
        if use["cast"]:  # SQLAlchemy does not see a name that a colon follows
            return f"{use['test'] or ''}(:{key})::"
        return use[0]

    sql = "".join(
        _USE.sub(placeholder, text) if is_code else _escaped(text)
        for text, is_code in _pieces(database.query, dialect)
    )
    for key in sorted(set(params) - used):
        raise ClickrankError(
            f"{name}: params has {key!r}, but the query has no :{key} outside quotes and comments."
        )
    sql = sql.rstrip("; \t\r\n") + "\n"  # it may end in a comment
    return sa.text(sql).bindparams(*bound.values())


def _parameter(key: str, value: Any, is_postgres: bool) -> sa.BindParameter[Any]:
    """PostgreSQL gets text as a quoted literal, which becomes a time or a UUID where one is due.

    As a bound value it would be either VARCHAR, which compares only with text, or of no type,
    which functions such as `concat` refuse.
    """
    is_list = isinstance(value, list)
    is_text = all(isinstance(member, str) for member in (value if is_list else [value]))
    return sa.bindparam(key, value, expanding=is_list, literal_execute=is_postgres and is_text)


def _pieces(query: str, dialect: str) -> Iterator[tuple[str, bool]]:
    """The query in order, and whether each piece is outside quotes and comments."""
    quoted = re.compile("|".join(_QUOTES_AND_COMMENTS.get(dialect, _STANDARD)), re.DOTALL)
    position = 0
    while match := quoted.search(query, position):
        yield query[position : match.start()], True
        position = match.end()
        if match.lastgroup == "nesting":
            position = _end_of_comment(query, position)
        yield query[match.start() : position], False
    yield query[position:], True


def _end_of_comment(query: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(query, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(query)


def _escaped(text: str) -> str:
    """Its colons are the query's own, as in '{"size":1}'."""
    return _LIKE_A_PARAMETER.sub(r"\\\g<0>", text)
