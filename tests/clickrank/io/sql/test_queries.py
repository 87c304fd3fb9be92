import json
import uuid
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from clickrank.config import Database, load_config
from clickrank.io.sql import queries
from clickrank.io.sql.connection import connected
from clickrank.io.sql.queries import bound_query
from clickrank.pipeline.preflight import preflight
from clickrank.util.errors import ClickrankError
from flows.cli.main import main
from tests.helpers import GRADED, edit, graded_rows, labelled, pipeline, project


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(queries, "_FIRST_BATCH_ROWS", 100)
    monkeypatch.setattr(queries, "BATCH_ROWS", 300)


def configured(folder, log, columns=GRADED, **data):
    quick = {"rounds": 5, "refit": False}
    data = {"interactions": log, **data}
    return edit(folder / "config.toml", data=data, columns=columns, train=quick)


def rows_of(config):
    return labelled(config)[0]


def booster(config):
    with pipeline(config) as stages:
        return (stages.publish().path / "booster.ubj").read_bytes()


def test_the_same_rows_in_another_order_give_the_model_of_a_file(db, tmp_path):
    rows = graded_rows(120)
    rows["item"] = rows["item"].str[1:].str.zfill(3)
    rows["time"] = pd.Timestamp("2025-03-01") + pd.to_timedelta(rows.index // 8, "h")
    rows["stock"] = pd.array(np.where(rows.index < 700, None, rows.index % 5), "Int64")
    items = pd.DataFrame({"item": rows["item"].unique()}).assign(brand=lambda f: f["item"].str[-1])
    columns = GRADED | {"time": "time"}
    file = project(tmp_path / "file", rows, columns, data={"items": "i.csv"}, train={"rounds": 5})
    items.to_csv(tmp_path / "file/i.csv", index=False)
    db.add("events", rows.sample(frac=1, random_state=0).sort_values("stock", na_position="first"))
    db.add("items", items[::-1])
    log, catalog = db.entry(), db.entry("select * from items")
    expected = booster(file)
    assert booster(configured(tmp_path, log, columns, items=catalog)) == expected
    assert booster(configured(tmp_path, log | {"time": "time"}, columns)) == expected


def test_the_types_of_postgres_are_read_as_json_lines_are(postgres, tmp_path):
    start, records = datetime(2025, 3, 1, tzinfo=UTC), []
    for n in range(400):
        early = n < 150
        records.append(
            {
                "search": str(uuid.UUID(int=n // 4)),
                "item": 10**22 + n % 7,
                "grade": n % 4 == 0,
                "time": (start + timedelta(minutes=n // 4, microseconds=1)).isoformat(),
                "seller_id": None if n % 5 == 0 else 2**62 + n % 3,
                "price": None if early else n % 9 + 0.25 * (n > 300),
                "tags": None if early else [["a,b", "c"], [], ["007"]][n % 3],
                "vector": [0.5, n / 8],
                "since": str(date(2024, 1, 1 + n % 9)),
                "extra": {"size": n % 3, "box": {"colour": "red" if early else "blue"}},
            }
        )
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    postgres.run(
        "create table events (search uuid, item numeric(30), grade boolean, time timestamptz, "
        "seller_id bigint, price numeric(9, 2), tags text[], vector real[], since date, "
        "extra jsonb)"
    )
    with postgres.engine.connect() as connection:
        fill = "insert into events select * from json_populate_recordset(null::events, :rows)"
        connection.execute(sa.text(fill), {"rows": json.dumps(records)})
    columns = GRADED | {"time": "time"}
    expected = rows_of(configured(tmp_path, "log.jsonl", columns))
    found = rows_of(configured(tmp_path, postgres.entry(), columns))
    pd.testing.assert_frame_equal(found, expected)
    assert set(found["item"]) == {str(10**22 + n) for n in range(7)}
    assert set(found["seller_id"].dropna()) == {str(2**62 + n) for n in range(3)}
    assert set(found["extra.box.colour"]) == {"red", "blue"}


def test_a_column_of_sqlite_may_change_its_type_from_row_to_row(sqlite, tmp_path):
    sqlite.run(
        "create table events (search, item, grade)",
        "insert into events values ('a', 7, 1), ('a', '007', 0), ('a', 9007199254740993, 0.0), "
        "('a', 1.5, '0'), ('a', x'ff00', 0)",
    )
    found = rows_of(configured(tmp_path, sqlite.entry()))
    assert set(found["item"]) == {"7", "007", "9007199254740993", "1.5", "ff00"}


def test_queries_stand_beside_paths_under_every_key(sqlite, tmp_path):
    rows = graded_rows(40).assign(user="u", time="2025-03-01 10:00")
    shown, clicked = rows.drop(columns="grade"), rows[rows["grade"] == 1].drop(columns="grade")
    shown[:160].to_csv(tmp_path / "old.csv", index=False)
    sqlite.add("shown", shown[160:])
    sqlite.add("clicked", clicked)
    by_event = {
        "view": ["old.csv", sqlite.entry("select * from shown")],
        "click": sqlite.entry("select * from clicked"),
    }
    columns = {"search": "search", "item": "item", "user": "user", "time": "time"}
    users = sqlite.entry("select 'u' as user, 30 as age")
    config = configured(tmp_path, None, columns, by_event=by_event, users=users)
    visits = "select user, item, 'visit' as event, '2025-03-01' as time from clicked"
    edit(config, activity={"events": sqlite.entry(visits)})
    with pipeline(config) as stages:
        found = pd.read_parquet(stages.label().path)
        assert (len(found), found["__grade"].sum()) == (len(rows), len(clicked))
        assert stages.label().catalogs["users"] == ["age"]
        assert list(stages.ingest().sha256)[1:] == [
            "shop.db (data.by_event.view.2)",
            "shop.db (data.by_event.click)",
            "shop.db (activity.events)",
            "shop.db (data.users)",
        ]
        assert stages.activity()


def test_values_are_bound_and_other_colons_and_percents_are_the_querys_own(db, tmp_path):
    hostile = "x'; drop table events; --"
    rows = graded_rows(20).assign(site=[hostile, "other"] * 80)
    db.add("events", rows)
    query = """select *, '{"a":1} :b 5%' as note from events
        where site = :site and search in :searches -- two of them"""
    params = {"site": hostile, "searches": ["q1", "q2"]}
    found = rows_of(configured(tmp_path, db.entry(query, params=params)))
    assert len(found) == 8
    assert set(found["note"]) == {'{"a":1} :b 5%'}


def selected(db, query, **params):
    """The query's rows."""
    entry = Database(url=db.url, query=query, params=params)
    with connected(entry, "shop") as connection:
        batches = queries.read_batches(connection, entry, "shop")
        return [row for batch in batches for row in batch.rows]


def test_text_is_compared_as_whatever_type_postgres_needs(postgres):
    key = str(uuid.UUID(int=1))
    postgres.run(
        "create type mood as enum ('glad', 'sad')",
        "create table events (n int, at timestamptz, key uuid, mood mood, site text)",
        f"insert into events values (1, '2025-03-02', '{key}', 'glad', 'de'), "
        "(2, '2025-02-01', null, 'sad', null)",
    )
    for condition, value in [
        ("at >= :p", "2025-03-01"),
        ("at >= :p", date(2025, 3, 1)),
        ("at >= :p::date", "2025-03-01"),
        ("at >= :p::timestamptz and :p is not null", "2025-03-01"),
        ("key = :p", key),
        ("key = :p::uuid", key),
        ("key in :p", [key, str(uuid.UUID(int=2))]),
        ("mood = :p", "glad"),
        ("site = concat(:p, 'e')", "d"),
        ("n = -:p::int", -1),
        ("n::text = :p::text", 1),
    ]:
        assert selected(postgres, f"select n from events where {condition}", p=value) == [(1,)]


@pytest.mark.parametrize("column", ["site", "at", "key", "n"])
def test_an_empty_list_matches_nothing_of_any_type(db, tmp_path, column):
    db.url = db.url.replace("///shop.db", f"///{tmp_path}/shop.db")
    db.run(
        "create table events (n int, at timestamptz, key uuid, site text)",
        "insert into events (n, site) values (1, 'de')",
    )
    assert selected(db, f"select n from events where {column} in :p", p=[]) == []
    assert selected(db, f"select n from events where {column} NOT IN :p", p=[]) == [(1,)]


@pytest.mark.parametrize(
    "text", ["it's", "\\", "\\'; --", "5% %s %(p)s %%", ":p :q", "$1 $$", "靴\n", ""]
)
def test_text_arrives_as_it_is(postgres, text):
    assert selected(postgres, "select :p, :q where :p in :r", p=text, q=1, r=[text]) == [(text, 1)]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("':p'", ":p"),
        ("'it''s :p::int :p:'", "it's :p::int :p:"),
        (r"'\' || :p", "\\x"),
        (r"E'it\'s :p'", "it's :p"),
        ("$$it's :p$$", "it's :p"),
        ("$a$ $$ :p$a$", " $$ :p"),
        ("""1 as "it's :p" """, 1),
        ("1 -- it's :p\n", 1),
        ("1 /* it's /* :p */ it's :p */", 1),
        ("(array[1, 2])[2:2]", [2]),
    ],
)
def test_quotes_and_comments_hold_no_parameters(postgres, written, value):
    assert selected(postgres, f"select {written}, :p as given", p="x") == [(value, "x")]


def test_a_backslash_escapes_a_quote_in_the_databases_that_say_so():
    entry = Database(url="bigquery://shop", query=r"select 'it\'s :p', `:p`, :p", params={"p": 1})
    compiled = bound_query(entry, "bigquery", "shop").compile(
        compile_kwargs={"literal_binds": True}
    )
    assert str(compiled).strip() == r"select 'it\'s :p', `:p`, 1"


def test_a_query_cannot_change_the_database(db, tmp_path):
    db.add("events", graded_rows(5))
    with pytest.raises(ClickrankError, match="Check the query"):
        rows_of(configured(tmp_path, db.entry("drop table events")))
    assert len(rows_of(configured(tmp_path, db.entry("select * from events;")))) == 40


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"query": "select * from evnts"}, r"shop.db \(data.interactions\): no such table: evnts"),
        ({"query": "select * from events where 0"}, r"no events in shop.db \(data.interactions\)"),
        ({"query": "select item, item from events"}, "2 columns 'item'"),
        ({"query": None}, "query: Field required"),
        ({"qeury": "x"}, "unknown key qeury. Did you mean 'query'"),
        ({"params": {"site": 1}}, "the query has no :site"),
        ({"late_days": 2}, "late_days needs time"),
        ({"time": "Nope"}, "no column 'Nope'"),
        ({"time": "item"}, "cannot compare as a time"),
        ({"url": "shop.db"}, "not like sqlite:///shop.db"),
        ({"url": "sqlite:///config.toml"}, "not a database"),
        ({"url": "nosuch://127.0.0.1/shop"}, "no dialect 'nosuch'"),
        ({"url": "mssql+pymssql://127.0.0.1/shop"}, "the driver is missing"),
        ({"url": "${NO_SUCH_URL}"}, "set the environment variable NO_SUCH_URL"),
    ],
)
def test_a_mistake_is_named(sqlite, tmp_path, keys, message):
    sqlite.add("events", graded_rows(5))
    entry = {key: value for key, value in (sqlite.entry() | keys).items() if value is not None}
    with pytest.raises(ClickrankError, match=message):
        rows_of(configured(tmp_path, entry))


def test_a_sqlite_file_is_beside_the_config_and_is_never_created(sqlite, tmp_path):
    (folder := tmp_path / "50% of ${what}? a@b").mkdir()
    config = configured(folder, sqlite.entry())
    with pytest.raises(ClickrankError, match="there is no SQLite file"):
        preflight(str(config))
    assert list(folder.iterdir()) == [config]
    sqlite.add("events", graded_rows(5))
    (tmp_path / "shop.db").rename(folder / "shop.db")
    assert len(rows_of(config)) == 40


def test_a_duckdb_file_is_beside_the_config_and_is_never_created(tmp_path, monkeypatch):
    (folder := tmp_path / "configs").mkdir()
    monkeypatch.chdir(tmp_path)

    def url_of(written):
        config = configured(folder, {"url": written, "query": "select 1"})
        return load_config(config).data.interactions[0].url

    assert url_of("duckdb:///shop.duckdb") == f"duckdb:///{folder}/shop.duckdb"
    with pytest.raises(ClickrankError, match=f"there is no DuckDB file {folder}/shop.duckdb"):
        preflight(str(folder / "config.toml"))
    assert not list(tmp_path.rglob("*.duckdb"))
    (tmp_path / "shop.duckdb").touch()
    with pytest.raises(ClickrankError, match="Write its path from the config's folder"):
        preflight(str(folder / "config.toml"))
    for kept in ("duckdb:///:memory:", "duckdb:///md:shop", "duckdb://"):
        assert url_of(kept) == kept


def test_init_takes_a_url_and_tables(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = 'Log "5%" :a; drop table items'
    rows = graded_rows(60).rename(columns={"search": "search_id", "item": "item_id"})
    db.add("events", rows)
    db.add("items", pd.DataFrame({"sku": rows["item_id"].unique(), "price": 1.5}))
    db.run('alter table events rename to "Log ""5%"" \\:a; drop table items"')
    items = "main.items" if db.engine.name == "sqlite" else "public.items"
    output = tmp_path / "configs/shop.toml"
    command = ["init", db.url, "--table", name, "--items-table", items, "--output", str(output)]
    assert not main(command)
    assert load_config(output).columns.item_key == "sku"
    assert ("sqlite:///../shop.db" if db.engine.name == "sqlite" else db.url) in (
        output.read_text()
    )
    assert len(rows_of(output)) == len(rows)


def test_init_names_a_missing_table(sqlite, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sqlite.add("events", graded_rows(5))
    assert main(["init", sqlite.url])
    assert "--table" in capsys.readouterr().err
    assert main(["init", sqlite.url, "--table", "evnts"])
    assert "Did you mean 'events'" in capsys.readouterr().err
