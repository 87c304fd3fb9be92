"""What the service accepts can be trained on, and what is past its limits is refused."""

import shutil
import threading

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from clickrank import Ranker
from clickrank.service import answers
from clickrank.service.http import app
from clickrank.traffic import limits
from clickrank.traffic.records import Reported
from clickrank.traffic.tables import RARE, UNFIT
from tests.clickrank.io.served import answer, event, moment, served, simulated, write
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted
from tests.helpers import ROOT, edit, labelled, pipeline

NAMES = st.sampled_from(
    [
        *["keywords", "device", "user_id", "session_id", "timestamp", "search_id", "product_id"],
        *["position", "engine_rank", "event", "order_id", "revenue", "stars", "Stars", "tags"],
        *["vector", "new", "", "__retry", "__grade", "activity.item_age", "a[0]<b"],
    ]
)
SCALARS = st.sampled_from(
    [
        *[None, True, 0, -1, 7, 0.5, 1e39, -1e308, 2**63, 10**400, 1e18, 1_772_400_000],
        *["", " ", "i3", "s3", "u3", "click", "\0", "é" * 9_000, "1,200", "1,5", "1.5", "inf"],
        *["01/02/2026", "13/02/2026", "02/13/2026", "0001-01-01", "9999-12-31T23:59:59Z"],
        *["[[1], [2]]", "[1.5, 2.5]", "[{}]", str(list(range(1_001)))],
    ]
)
VALUES = (
    SCALARS
    | st.lists(SCALARS, max_size=3)
    | st.sampled_from([[[1]], [{"a": 1}], {"a": {"b": [1]}}, {}, [0.5] * 5, [1.0] * 1_500])
)
FIELDS = st.dictionaries(NAMES, VALUES, min_size=1, max_size=3)
QUERY = {"keywords": "k1", "device": "phone", "user_id": "u1"}
CLICK = {"event": "click", "product_id": "i3", "search_id": "s3", "user_id": "u3"}


@st.composite
def calls(draw):
    """A route and a body. The rows repeat, so that one call may outweigh the ordinary traffic."""
    route = draw(st.sampled_from(["/rank", "/events", "/items"]))
    rows = draw(st.lists(FIELDS, min_size=1, max_size=2)) * draw(st.sampled_from([1, 1, 150]))
    if route == "/events":
        usual = draw(st.sampled_from([CLICK, CLICK | {"event": "purchase", "search_id": None}, {}]))
        return route, {"events": [usual | row for row in rows]}
    items = [row | {"id": f"i{number}"} for number, row in enumerate(rows)]
    if route == "/items":
        return route, {"items": items}
    return route, {"query": QUERY | draw(FIELDS | st.just({})), "items": items}


def ordinary():
    for record in simulated(150):
        if record.type == "answer":
            record.query |= {"keywords": record.query.pop("keyword"), "device": "phone"}
            record.values["tags"] = [[item[:2], item[-1]] for item in record.items]
            record.values["vector"] = [[stars, 0.5] for stars in record.values["stars"]]
        yield record


def day_one(folder):
    """The guide's config, with some ordinary traffic in its log."""
    config = folder / "shop.toml"
    guide = (ROOT / "docs" / "service.md").read_text()
    config.write_text(guide.split("```toml")[1].split("```")[0])
    write(folder / "traffic", ordinary())
    return edit(config, train={"rounds": 3, "refit": False})


def trained(config):
    with pipeline(config) as stages:
        assert stages.publish().path.exists()
        return stages.label()


@settings(max_examples=12, phases=[Phase.generate])  # each step of shrinking would train
@given(st.lists(st.lists(calls(), min_size=2, max_size=6), min_size=1, max_size=2))
def test_any_body_that_gets_a_200_can_be_trained_on(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("any")
    config = day_one(folder)
    for sent in files:
        with in_process(folder / "work", log=str(folder / "traffic")) as api:
            for route, body in sent:
                assert api.post(route, json=body).status_code in (200, 413, 422)
    assert trained(config).queries >= 150
    shutil.rmtree(folder)


def test_what_is_in_a_log_already_is_set_aside_and_counted(tmp_path):
    config = day_one(tmp_path)
    own_fields = [{"event": "click", "item_id": "i1", f"f{n}": 1} for n in range(20_000)]
    many = [f"m{n}" for n in range(1_000)]
    records = [
        answer("tags", query=QUERY, values={"tags": [list(map(str, range(1_001))), ["a"], None]}),
        answer("listed", query=QUERY | {"keywords": ["a", "b"], "timestamp": [1]}),
        Reported(time=moment(9), events=own_fields),
        Reported(time=moment(9), events=[{"event": "purchase", "timestamp": "soon"}] * 3_000),
        *(answer("again", [f"{page}{m}" for m in many], query=QUERY) for page in range(11)),
        answer("visit", query=QUERY | {"session_id": "one"}),
        event("visit", session_id="another"),
    ]
    write(tmp_path / "traffic", records)
    result = trained(config)
    assert result.queries == 153
    assert result.schema.kinds["keywords"] == "category"
    noted = [result.counts[UNFIT.format(name)] for name in ("tags", "keywords", "timestamp")]
    assert noted == [1, 3, 3]
    assert 19_000 < result.counts[RARE] < 20_000
    assert result.set_aside == 3_000
    assert "set_aside" in [notice.code for notice in result.warnings]
    assert result.filtered["rows of a search that is over limits.rows_per_query"] == 11_000


def test_one_answer_makes_neither_a_wide_matrix_nor_too_many_indicators(tmp_path):
    config = edit(day_one(tmp_path), limits={"indicator_columns": 110_000})
    items = [f"i{n}" for n in range(10)]
    values = {f"l{k}": [[f"{item}.{n}" for n in range(1_000)] for item in items] for k in range(12)}
    values["wide"] = [[0.5] * 4_096, *[None] * 9]
    write(tmp_path / "traffic", [answer("w", items, query=QUERY, values=values), event("w", "i1")])
    with pipeline(config) as stages:
        ranker = Ranker.load_for_batches(stages.publish().path)
    assert "wide" not in ranker.bundle.read_columns


def test_many_small_requests_in_many_files_make_few_columns(tmp_path):
    config = served(tmp_path, simulated(20))
    for file in range(5):
        queries = ({f"f{file}_{n}": 1} for n in range(80))
        write(tmp_path / "log", [answer(str(query), query=query) for query in queries])
    rows, result = labelled(config)
    assert {"stars", "keyword"} < set(result["candidates"])
    kept = [name for name in rows if name.startswith("f")]
    assert len(kept) < limits.SPARE_FIELDS + 10
    assert result["counts"][RARE] == 3 * (400 - len(kept))


def test_a_list_in_one_file_leaves_the_others_numbers(tmp_path):
    config = served(tmp_path, simulated(20))
    write(tmp_path / "log", [answer("odd", values={"stars": [[1, 2], 4, "1,200"]})])
    rows, result = labelled(config)
    stars = rows[rows["search_id"] == "odd"].set_index("item_id")["stars"]
    assert stars.dropna().to_dict() == {"b": 4}
    assert result["counts"][UNFIT.format("stars")] == 2


@pytest.mark.parametrize("stray", ["007", 10**16])
def test_a_stray_id_leaves_a_column_of_numbers_as_it_is(tmp_path, stray):
    records = [*simulated(150), answer("odd", values={"stars": [1, 2, stray]})]
    assert labelled(served(tmp_path, records))[1]["schema"].kinds["stars"] == "number"


PAST_THE_LIMITS = [
    ({"tags": ["t"] * 1_001}, "over 1,000 members"),
    ({"vector": [0.5] * 4_097}, "over 4,096 members"),
    ({"text": "x" * 100_001}, "characters"),
    ({"n" * 201: 1}, "over 200 characters"),
    ({"timestamp": [1]}, "must be a text or a number"),
    ({f"f{n}": 1 for n in range(1_001)}, "1,000"),
]


@pytest.mark.parametrize("has_model", [False, True])
def test_the_door_refuses_what_is_past_the_limits(request, tmp_path, has_model):
    workdir = request.getfixturevalue("stocked").workdir if has_model else tmp_path
    usual = {"query": shops.QUERY, "items": shops.ITEMS}
    with in_process(workdir, log=str(tmp_path / "traffic")) as api:
        for fields, reason in PAST_THE_LIMITS:
            for route, body in [
                ("/rank", usual | {"query": shops.QUERY | fields}),
                ("/rank", usual | {"items": [fields | {"id": "a"}]}),
                ("/rank", usual | {"activity": [CLICK | fields]}),
                ("/recommend", {"query": fields}),
            ]:
                response = api.post(route, json=body)
                assert response.status_code == 422
                assert reason in response.json()["detail"]
            (rejected,) = posted(api, "/events", events=[CLICK | fields])["rejected"]
            assert reason in rejected["reason"]
            assert not posted(api, "/items", items=[fields | {"id": "a"}])["accepted"]
        apart = [{"id": n, **{f"f{n}_{k}": 1 for k in range(15)}} for n in range(1_000)]
        for route, body, reason in [
            ("/rank", usual | {"items": apart}, "15,001 differently named"),
            ("/rank", usual | {"query": {f"f{n}": "x" * 9_000 for n in range(4)}}, "in all"),
            ("/rank", usual | {"rules": [{"action": "cap", "by": "id", "most": 1}] * 101}, "100"),
            ("/events", {"batch": [{"type": "page", "userId": "u"}] * 20_001}, "20,000 events"),
        ]:
            response = api.post(route, json=body)
            assert (response.status_code, reason in response.text) == (422, True)
        assert not list((tmp_path / "traffic").glob("2*"))
        receipt = posted(api, "/events", events=[CLICK | {f"f{n}": 1} for n in range(2_000)])
        assert receipt["accepted"] == limits.MAX_FIELDS - len(CLICK)
        widest = {"id": "a", "labels": ["t"] * 1_000, "vector": [0.5] * 4_096}
        assert posted(api, "/rank", **usual | {"items": [widest]})["items"]


def test_a_late_answer_of_many_rules_is_not_made_on_the_event_loop(tmp_path, monkeypatch):
    threads = []

    def late_answer(*arguments):
        threads.append(threading.current_thread().name)
        return answers.late_answer(*arguments)

    monkeypatch.setattr(app, "late_answer", late_answer)
    caps = [{"action": "cap", "by": "kind", "most": 1, "within": n} for n in range(2, 1_002)]
    items = [{"id": n, "kind": n // 2} for n in range(1_000)]
    with in_process(tmp_path, log=str(tmp_path / "traffic"), deadline_ms=1e-6) as api:
        assert api.put("/rules", json=caps).is_success
        ranked = posted(api, "/rank", items=items)
    assert shops.ids(ranked) == [*range(0, 1_000, 2), *range(1, 1_000, 2)]
    assert threads == ["clickrank-late"]
