import json

import pytest

from clickrank.config import FORMATS, Dialect
from clickrank.ingest.readers import READERS, reader_for
from clickrank.io.sources import Source
from tests.helpers import edit, grades, labelled


@pytest.fixture
def read(tmp_path):
    """Each file is a list of lines or JSON records."""

    def run(format, *files, **sections):
        for number, lines in enumerate(files):
            texts = [line if isinstance(line, str) else json.dumps(line) for line in lines]
            (tmp_path / f"log{number}.txt").write_text("\n".join(texts))
        return labelled(
            edit(tmp_path / "c.toml", data={"interactions": "log*", "format": format}, **sections)
        )

    return run


def skipped(summary):
    return {what: n for what, n in summary["counts"].items() if what.endswith("skipped")}


def fields(**values):
    return {"fields": [{"name": name, "value": value} for name, value in values.items()]}


def metarank(kind, **keys):
    return {"event": kind, "id": "r", "timestamp": "1700000000000", "user": "u"} | keys


def query(hits, id="q", **keys):
    shared = {"query_id": id, "user_query": "tent", "timestamp": "2025-01-01T00:00:00Z"}
    return shared | {"query_response_hit_ids": list(hits)} | keys


def action(item, name="click", **keys):
    shared = {"query_id": "q", "action_name": name, "timestamp": "2025-01-01T00:00:09Z"}
    return shared | {"event_attributes": {"object": {"object_id": item}}} | keys


def test_metarank_keeps_relevancy_and_each_field_of_a_ranking(read):
    items = [{"id": "a", "relevancy": 2.5} | fields(size="S", position="left"), {"id": "b"}]
    ranking = metarank("ranking", items=items, **fields(size="XL"))
    rows, _ = read(
        "metarank", [ranking, metarank("interaction", ranking="r", item="a", type="click")]
    )
    names = ["relevancy", "size", "item.size", "position", "item.position"]
    assert grades(rows.query("item_id == 'a'"), *names) == {(2.5, "XL", "S", 1, "left"): 1}


def test_metarank_fields_of_one_name_stay_apart_across_files(read):
    item = metarank("item", item="a", **fields(country="DE", age=1, price=5, tags=["x"]))
    user = metarank("user", **fields(country="FR", age=33))
    ranking = metarank("ranking", items=[{"id": "a"} | fields(price=4)], **fields(country="US"))
    rows, _ = read("metarank", [item], [user], [ranking])
    names = ["country", "item.country", "user.country", "age", "user.age", "price"]
    assert grades(rows, *names) == {("US", "DE", "FR", 1, 33, 4): 0}
    assert list(rows["tags"][0]) == ["x"]
    rows, _ = read("metarank", [item], [user], [ranking], columns={"ignore": ["user.age"]})
    assert {"age", "user.age"} & set(rows) == {"age"}


def test_legal_records_that_give_no_row_are_skipped_and_counted(read):
    ranking = metarank("ranking", items=[{"id": "a"}])
    others = [metarank("interaction", item="a", type="like"), metarank("ranking", items=[])]
    _, summary = read("metarank", [ranking, *others])
    assert not summary["rejected"]
    assert skipped(summary) == {
        "interactions outside a ranking skipped": 1,
        "rankings of no items skipped": 1,
    }
    _, summary = read("ubi", [query("ab"), {"user_query": "x"}, action("a", query_id=None)])
    assert not summary["rejected"]
    assert skipped(summary) == {
        "queries without a query_id skipped": 1,
        "events outside a search skipped": 1,
    }


@pytest.mark.parametrize(
    "second",
    [
        query("cd"),
        query("cd", "next", query_attributes={"from": 2}),
        query("cd", "next", query_attributes={"page": "2", "page_size": 2}),
        query("cd", "next", query='{"from": 2, "size": 2}'),
    ],
)
def test_ubi_positions_go_on_over_pages(read, second):
    rows, _ = read("ubi", [query("ab"), query("ab"), second])
    assert rows.set_index("item_id")["position"].to_dict() == {"a": 1, "b": 2, "c": 3, "d": 4}


def test_ubi_user_and_session_among_the_attributes(read):
    attributes = {"user_id": "u", "session_id": "s"}
    rows, _ = read("ubi", [query("a", client_id="browser", query_attributes=attributes)])
    assert grades(rows, "user_id", "session_id") == {("u", "s"): 0}


@pytest.mark.parametrize("hits", ["ab", ""])
def test_ubi_user_and_session_reach_every_row_of_their_query(read, hits):
    shown = [] if hits else [action(item, "impression") for item in "ab"]
    rows, _ = read("ubi", [query(hits, client_id="u")], [*shown, action("b", session_id="s")])
    assert grades(rows, "item_id", "user_id", "session_id") == {
        ("a", "u", "s"): 0,
        ("b", "u", "s"): 1,
    }


def test_letor_comments_are_no_ids_and_each_file_has_its_own_queries(read):
    first = ["1 qid:1 1:5 # best", "0 qid:1 1:4 # worst"]
    rows, summary = read("letor", first, ["1 qid:1 1:3 # best", "0 qid:1 1:2 #docid = D7 x"])
    assert summary["queries"] == 2
    assert sorted(rows.groupby("search_id")["feature_1"].sum()) == [5, 9]
    assert rows["item_id"].nunique() == 4
    assert {"best", "worst", "D7"} & set(rows["item_id"]) == {"D7"}


def test_every_format_has_a_reader():
    assert {name: reader.format for name, reader in READERS.items()} == FORMATS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("format", "line"),
    [
        ("table", "search,item,event"),
        ("table", json.dumps({"user_query": "tent", "item": "a"})),
        ("judgments", "1 0 007 3"),
        ("judgments", "Team Name,Case Name,Case ID,Query Text"),
        ("letor", "2 qid:1 1:0.5"),
        ("ubi", json.dumps(query("ab"))),
        ("metarank", json.dumps(metarank("ranking"))),
    ],
)
def test_a_file_is_recognised_by_its_start(format, line, encoding, tmp_path):
    (path := tmp_path / "log").write_text(line + "\n", encoding)
    dialect = Dialect(encoding=encoding.removesuffix("-sig"))
    assert reader_for(Source(url=str(path)), dialect).format.name == format
