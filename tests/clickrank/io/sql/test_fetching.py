import logging
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest
import sqlalchemy as sa

from clickrank.io.remote import UnreachableError
from clickrank.io.sql import cache as sql_cache
from clickrank.io.sql import connection, queries
from clickrank.io.sql.cache import day_of, start_of
from clickrank.pipeline.cache import prune_cache
from tests.helpers import GRADED, edit, free_port, graded_rows, pipeline

START = pd.Timestamp("2025-03-01")
NOTATIONS = {
    "naive": lambda times: times,
    "zoned": lambda times: times.dt.tz_localize("UTC"),
    "date": lambda times: times.dt.date,
    "text": lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "milliseconds": lambda times: times.dt.as_unit("ms").astype("int64"),
}


@pytest.fixture(autouse=True)
def small_batches_and_no_pauses(monkeypatch):
    monkeypatch.setattr(queries, "_FIRST_BATCH_ROWS", 10)
    monkeypatch.setattr(queries, "BATCH_ROWS", 10)
    monkeypatch.setattr(sql_cache, "RETRY_DELAYS", [0, 0])


def searches(days, name="q", notation="naive"):
    """A search of eight rows at the start of each day."""
    rows = graded_rows(len(days))
    times = pd.Series(START + pd.to_timedelta(days, "D").repeat(8))
    return rows.assign(search=name + rows["search"], Time=NOTATIONS[notation](times))


def configured(folder, log):
    return edit(folder / "config.toml", data={"interactions": log}, columns=GRADED)


def run(config):
    """The searches, the number of rows fetched, and the stages that were computed."""
    with pipeline(config) as stages:
        rows = pd.read_parquet(stages.label().path)
        (index,) = stages.cache.folder.glob("query-*")
        computed = [record.name for record in stages.cache.records if not record.cached]
    return set(rows["search"]), sql_cache.Fetched.load(index).rows, computed


def test_the_same_rows_in_any_order_keep_the_stages_cached(db, tmp_path):
    db.add("events", rows := searches(range(5)))
    config = configured(tmp_path, db.entry())
    assert run(config)[2] == ["ingest", "label"]
    db.run("delete from events")
    db.add("events", rows[::-1])
    assert run(config)[2] == []
    db.run("update events set quality = 9 where quality = (select max(quality) from events)")
    assert run(config)[2] == ["ingest", "label"]
    db.run("alter table events rename quality to merit")
    assert run(config)[2] == ["ingest", "label"]


@pytest.mark.parametrize(
    ("kind", "notation"),
    [("sqlite", "naive"), ("sqlite", "milliseconds"), *(("postgres", n) for n in NOTATIONS)],
)
def test_only_recent_days_are_fetched_again_with_their_late_rows(request, tmp_path, kind, notation):
    db = request.getfixturevalue(kind)
    db.add("events", searches(range(5), "q", notation))
    config = configured(tmp_path, db.entry(time="Time", late_days=2))
    before, fetched, _ = run(config)
    assert fetched == 5 * 8
    assert run(config) == (before, 3 * 8, [])
    for name, day in {"lost": 1, "late": 2, "new": 9}.items():
        db.add("events", searches([day], name, notation))
    assert run(config)[:2] == (before | {"lateq0", "newq0"}, 5 * 8)


def test_undated_future_and_deleted_rows_and_new_columns(sqlite, tmp_path):
    sqlite.add("events", searches([0, 3, 4, 50_000]))
    config = configured(tmp_path, sqlite.entry(time="Time", late_days=1))
    run(config)
    sqlite.add("events", searches([0], "undated").assign(Time=None))
    sqlite.add("events", searches([3], "late"))
    sqlite.run("delete from events where search in ('qq0', 'qq2')")
    recent = {"qq1", "qq3", "undatedq0", "lateq0"}
    assert run(config)[0] == {"qq0", *recent}
    sqlite.run("alter table events add price default 1")
    assert run(config)[0] == recent


def test_a_damaged_or_pruned_day_is_fetched_again(sqlite, tmp_path):
    sqlite.add("events", searches(range(4)))
    config, cache = (
        configured(tmp_path, sqlite.entry(time="Time", late_days=0)),
        tmp_path / "work/cache",
    )
    everything = run(config)[:2]
    next(cache.glob("rows-*/rows.*")).write_bytes(b"")
    assert run(config)[:2] == everything
    prune_cache(cache, 0)
    assert not list(cache.glob("rows-*"))
    assert run(config)[:2] == everything


@pytest.mark.parametrize("losses", [2, 3])
def test_a_lost_connection_is_retried_and_half_a_result_is_never_kept(postgres, tmp_path, losses):
    postgres.add("events", searches(range(10)))
    postgres.run("create sequence attempts")
    # The query ends its own connection when it reaches a late row.
    query = """select * from events where case
        when quality <> (select min(quality) from events where search = 'qq8') then true
        when nextval('attempts') > :losses then true
        else pg_terminate_backend(pg_backend_pid()) end"""
    config = configured(tmp_path, postgres.entry(query, params={"losses": losses}))
    if losses > len(sql_cache.RETRY_DELAYS):
        with pytest.raises(UnreachableError, match="try again later"):
            run(config)
        assert not list((tmp_path / "work").rglob("*.clickrank-rows"))
    found, fetched, _ = run(config)
    assert (len(found), fetched) == (10, 80)
    assert pd.read_sql("select last_value from attempts", postgres.engine).iloc[0, 0] == losses + 1


def test_rows_in_any_order_need_no_sorting_by_the_database(db, tmp_path):
    rows = searches(range(12))
    db.add("events", rows.sample(frac=1, random_state=0))
    config = configured(tmp_path, db.entry(time="Time"))
    statements = []

    def note(_connection, _cursor, statement, *_):
        statements.append(statement.lower())

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        assert run(config)[:2] == (set(rows["search"]), 12 * 8)
        assert run(config) == (set(rows["search"]), 4 * 8, [])
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert sum("from events" in statement for statement in statements) == 2
    assert not any("order by" in statement for statement in statements)


@pytest.mark.parametrize("limit", ["ours", "the user's"])
def test_the_wait_for_a_lock_ends_and_is_explained(postgres, tmp_path, monkeypatch, caplog, limit):
    postgres.add("events", searches(range(2)))
    entry = postgres.entry()
    if limit == "ours":
        monkeypatch.setattr(connection, "LOCK_SECONDS", 0.01)
    else:
        monkeypatch.setattr(connection, "LOCK_SECONDS", "not used")
        entry["url"] += "?options=-c%20lock_timeout%3D10ms"
    monkeypatch.setattr(logging.getLogger("clickrank"), "handlers", [caplog.handler])
    config = configured(tmp_path, entry)
    with postgres.engine.execution_options(isolation_level="SERIALIZABLE").begin() as other:
        other.exec_driver_sql("lock table events")
        with pytest.raises(UnreachableError, match="Another session has locked a table"):
            run(config)
    assert "Retrying" in caplog.text
    assert run(config)[1] == 16


def test_a_server_that_is_down_is_worth_a_retry(tmp_path):
    pytest.importorskip("psycopg")
    log = {"url": f"postgres://shop@127.0.0.1:{free_port()}/shop", "query": "select 1"}
    with pytest.raises(UnreachableError, match="refused"):
        run(configured(tmp_path, log))


@pytest.mark.parametrize(
    "start",
    [
        date(2025, 3, 1),
        datetime(2025, 3, 1),
        datetime(2025, 3, 1, tzinfo=UTC),
        "2025-03-01",
        20250301,
        20250301000000,
        *(1740787200 * 1000**n for n in range(4)),
    ],
)
def test_the_start_of_a_day_is_written_as_the_column_writes_it(start):
    day, notation = day_of(start)
    assert (day, start_of(day, notation)) == (date(2025, 3, 1), start)
    assert start_of(day - timedelta(1), notation) < start
