"""Rules in the service, in `Ranker`, in files and on the command line."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.experiments.design import start_experiment
from clickrank.experiments.shuffles import SHARED
from clickrank.ranking.files import score_file
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ITEMS, QUERY, ids
from tests.helpers import ROOT, TESTER

RULES = [
    {"name": "sold out", "action": "hide", "items": {"in_stock": 0}},
    {"action": "hide", "items": {"title": "thing 5"}},
    {"action": "pin", "items": {"id": "00019"}, "position": 2, "when": {"keywords": "Cheap bags"}},
    {"action": "boost", "items": {"margin": {"min": 0.4}}, "factor": 1.5},
    {"action": "bury", "items": {"product_id": "00002"}},
    {"action": "cap", "by": "family", "most": 2, "within": 8},
]
STOCK = [0 if id == "00007" else None for id in ITEMS]
BODY = {
    "query": QUERY,
    "items": [{"id": i, "in_stock": s} for i, s in zip(ITEMS, STOCK, strict=True)],
}


def put(api, body, status=200, **options):
    response = api.put("/rules", json=body, **options)
    assert response.status_code == status, response.text
    return response.json()


def test_the_service_ranker_and_files_agree(stocked, tmp_path):
    ranker = Ranker.load("shop", workdir=stocked.workdir)
    frame = pd.DataFrame(QUERY | {"product_id": ITEMS, "in_stock": STOCK})
    with (
        in_process(stocked.workdir, log=str(tmp_path / "log")) as api,
        in_process(stocked.workdir) as other,
    ):
        sent = ids(posted(api, "/rank", **BODY, rules=RULES))
        assert ranker.rank(frame, rules=RULES)["product_id"].tolist() == sent
        put(api, RULES)
        assert ids(posted(other, "/rank", **BODY)) == sent
    assert sorted(sent) == sorted(set(ITEMS) - {"00005", "00007"})
    assert (sent[1], sent[-1]) == ("00019", "00002")
    assert pd.Series([int(id) // 4 for id in sent[:8]]).value_counts().max() == 2

    assert ranker.rank(frame)["product_id"].tolist() == sent
    many = pd.concat([frame.assign(search_id=number) for number in range(110)], ignore_index=True)
    scores = ranker.score(many)
    np.testing.assert_array_equal(scores[:20], ranker.score(frame))
    assert np.isneginf(scores[:20]).nonzero()[0].tolist() == [5, 7]
    frame.to_csv(tmp_path / "in.csv", index=False)
    score_file(ranker, str(tmp_path / "in.csv"), str(tmp_path / "out.parquet"))
    scored = pd.read_parquet(tmp_path / "out.parquet")
    assert (
        len(scored),
        scored.dropna(subset="rank").sort_values("rank")["product_id"].tolist(),
    ) == (20, sent)
    with pytest.raises(ClickrankError, match="Did you mean 'brand'"):
        ranker.rank(frame, rules=[{"action": "bury", "items": {"brnd": "a"}}])

    (logged,) = read_log(tmp_path / "log")
    assert logged.hidden == {"sold out": ["00007"], "hide 2": ["00005"]}
    assert [ITEMS[rank - 1] for rank in logged.engine_ranks] == logged.items == sent
    assert (logged.rules[logged.moved_by[1]], logged.rules[logged.moved_by[-1]]) == (
        ["pin 3"],
        ["bury 5"],
    )


def test_they_work_before_there_is_a_model_and_past_the_deadline(stocked, tmp_path):
    rules = [RULES[0], RULES[2]]
    expected = ["00000", "00019", *(id for id in ITEMS[1:19] if id != "00007")]
    with in_process(tmp_path / "empty", log=str(tmp_path / "log")) as api:
        assert "not checked" in put(api, rules)["warnings"][0]
        assert ids(posted(api, "/rank", **BODY)) == expected
        assert ids(posted(api, "/rank", items=[{"id": "a", "in_stock": False}])) == []
    with in_process(stocked.workdir, deadline_ms=1e-6) as api:
        put(api, rules)
        answer = posted(api, "/rank", **BODY)
    assert (ids(answer), answer["model"]) == (expected, None)


def test_pages_agree_with_the_whole_list_and_drop_what_is_sold_out_meanwhile(stocked):
    with in_process(stocked.workdir) as api:
        put(api, RULES)
        whole = ids(posted(api, "/rank", **BODY))
        first = posted(api, "/rank", **BODY, limit=6)
        posted(api, "/items", items=[{"id": id, "in_stock": 0} for id in (whole[0], whole[7])])
        later = BODY | {"query": QUERY | {"search_id": first["search_id"]}, "limit": 6}
        rest = [
            id for offset in (6, 12) for id in ids(posted(api, "/rank", **later, offset=offset))
        ]
    assert ids(first) + rest == whole[:7] + whole[8:]


def test_a_reload_sees_a_new_rule_and_a_new_price(workdir):
    body = {"query": QUERY | {"price": 30}, "items": ITEMS}
    with in_process(workdir) as api:
        first = ids(posted(api, "/rank", **body))
        put(api, [{"action": "bury", "items": {"id": first[0]}}])
        assert ids(posted(api, "/rank", **body))[-1] == first[0]


def test_two_editors_and_the_way_back(stocked, tmp_path, capsys):
    def command(*arguments, status=0):
        assert main(["rules", *map(str, arguments), "--workdir", str(stocked.workdir)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    file = tmp_path / "rules.json"
    file.write_text(json.dumps(RULES[:1]), encoding="utf-8-sig")
    with in_process(stocked.workdir) as api:
        assert api.get("/rules").json()["revision"] == 0
        assert "revision 1: 1 rule, from rules.json" in command("apply", "shop", file)
        assert "revision 1" in command("apply", "shop", file)
        mine = theirs = api.get("/rules").json()
        assert put(api, theirs | {"rules": RULES[:2]})["revision"] == 2
        assert "at revision 2" in put(api, mine | {"rules": []}, 409)["detail"]
        put(api, [], 412, headers={"If-Match": '"1"'})
        assert (
            "Did you mean 'in_stock'"
            in put(api, [{"action": "hide", "items": {"instock": 0}}], 422)["detail"]
        )
        assert "would undo it" in command("apply", "shop", file, status=1)
        command("apply", "shop", file, "--force")
        command("rollback", "shop")
        assert api.get("/rules").json()["rules"] == RULES[:2]
        assert api.get("/rules?revision=3").json()["rules"] == RULES[:1]
        assert len(command("history", "shop").splitlines()) == 4

        api.service.refresh()
        (stocked.folder / "rules" / "current.json").write_text("{")
        assert "00005" not in ids(posted(api, "/rank", **BODY))
        api.service.refresh()
        assert "damaged" in api.get("/health").json()["problem"]
        command("rollback", "shop", 1)
        assert "00005" in ids(posted(api, "/rank", **BODY))
    file.write_text(json.dumps([{"action": "hide", "items": {"titel": "a"}}]))
    assert "Did you mean 'title'" in command("apply", "shop", file, status=1)


def test_rules_give_neither_arm_of_an_experiment_more_attention(stocked, tmp_path):
    start_experiment(stocked, "engine", "v1", TESTER)
    rules = [{"action": "pin", "items": {"id": ITEMS[0]}, "position": 4}, RULES[-1]]
    rules.append({"action": "bury", "items": {"id": ITEMS[1:3]}})
    with in_process(stocked.workdir, log=str(tmp_path / "log"), explore=0.2) as api:
        put(api, rules)
        for number in range(600):
            posted(api, "/rank", query=QUERY | {"user_id": number}, items=ITEMS)
    answers = list(read_log(tmp_path / "log"))
    teams = np.array([answer.teams for answer in answers])
    assert (teams[np.array([answer.moved_by for answer in answers]) >= 0] == SHARED).all()
    leads = ((teams == 1) * 1.0 - (teams == 0)) @ (1 / np.arange(1, 21))
    assert abs(leads.mean()) < 3 * leads.std() / len(leads) ** 0.5
    assert (teams == 1).sum() > 600
    explored = [answer for answer in answers if answer.explored]
    assert {answer.model_ranks[3] for answer in explored} == {0}


def test_stored_rules_of_format_1_still_open(stocked):
    shutil.copytree(ROOT / "tests" / "stored" / "rules-1", stocked.folder / "rules")
    with in_process(stocked.workdir) as api:
        assert api.get("/rules").json()["rules"] == RULES
        assert ids(posted(api, "/rank", **BODY))[1] == "00019"
