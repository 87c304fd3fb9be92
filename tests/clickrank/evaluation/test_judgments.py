import json
import shutil

import ir_measures
import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.reporting.html import render_report
from flows.cli.main import main
from tests.clickrank.service import shops
from tests.helpers import edit, labelled, pipeline, run_gate

EXPECTED = {("red shoes", "007"): 3, ("red shoes", "8"): 0, ("hat", "9"): 2}
FILES = {
    "basic.csv": "query,docid,rating\nred shoes,007,3.0\nred shoes,8,0\nunrated,,\nhat,9,2",
    "detailed.csv": "Team Name,Case Name,Case ID,Query Text,Doc ID,Doc Position,Title,Rating\n"
    "t,c,1,red shoes,007,1,A,3\nt,c,1,red shoes,8,2,B,0\nt,c,1,hat,9,1,C,2\nt,c,1,hat,1,2,D,\n",
    "book.csv": "query,docid,Judge 1,Judge 2\nred shoes,007,3,3\nred shoes,8,,0\nhat,9,1,3\n",
    "ltr.txt": "3 qid:1 # 007 red shoes\n0.0 qid:1 # 8 red shoes\n2 qid:2 # 9 hat\n",
    "trec.qrels": "\ufeff1 0 007 3\r\n1\t0\t8\t-2\r\n2 Q0 9 2\r\n",
    "esci.csv": "query,product_id,esci_label\nred shoes,007,E\nred shoes,8,I\nhat,9,Substitute\n",
    "ratings.json": json.dumps(
        {
            "queries": [
                {"query": "red shoes", "ratings": {"007": 3, "8": 0}},
                {"query": "hat", "ratings": {"9": 2}},
            ]
        }
    ),
    "rre.json": json.dumps(
        {
            "queries": [
                {
                    "placeholders": {"$query": "red shoes"},
                    "relevant_documents": {"007": {"gain": 3}, "8": {"gain": 0}},
                },
                {"placeholders": {"$query": "hat"}, "relevant_documents": {"2": ["9"]}},
            ]
        },
        indent=2,
    ),
    "book.json": json.dumps(
        {
            "query_doc_pairs": [
                {
                    "query_text": query,
                    "doc_id": id,
                    "judgements": [{"rating": grade}, {"rating": None}],
                }
                for (query, id), grade in EXPECTED.items()
            ]
        }
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_each_shape_gives_the_same_rows(tmp_path, name):
    (tmp_path / name).write_text(FILES[name], newline="")
    (tmp_path / "topics.tsv").write_text("1\tred shoes\n2\that\n")
    data = {"interactions": name, "format": "judgments", "topics": "topics.tsv"}
    rows, _ = labelled(edit(tmp_path / "a.toml", data=data))
    assert rows.set_index(["query", "item_id"])["__grade"].to_dict() == EXPECTED


def test_an_unknown_rating_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("query,docid,rating\nhat,9,superb\n")
    with pytest.raises(ClickrankError, match="'superb' is not a rating"):
        labelled(edit(tmp_path / "a.toml", data={"interactions": "a.csv", "format": "judgments"}))


@pytest.mark.parametrize("name", ["trec.qrels", "esci.csv", "rre.json", "ltr.txt", "detailed.csv"])
def test_init_recognises_them(tmp_path, name):
    (tmp_path / name).write_text(FILES[name], newline="")
    assert main(["init", str(tmp_path / name), f"--output={tmp_path / 'a.toml'}"]) == 0
    assert sorted(labelled(tmp_path / "a.toml")[0]["__grade"]) == [0, 2, 3]


def rated():
    rows = shops.SHOP.searches(300, day=5).groupby(["keywords", "product_id"])["relevance"].min()
    return rows.rename_axis(["query", "docid"]).rename("rating").reset_index()


@pytest.mark.parametrize("with_config", [False, True])
def test_evaluate_takes_them_for_a_model_with_activity(
    tmp_path, tmp_path_factory, capsys, with_config
):
    shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity=True)
    (judgments := rated()).to_csv(tmp_path / "rated.csv", index=False)
    flags = [f"--workdir={tmp_path / 'work'}", f"--input={tmp_path / 'rated.csv'}", "--json"]
    if with_config:
        roles = {"query": "query", "item": "docid", "label": "rating"}
        config = edit(tmp_path / "a.toml", data={"interactions": "rated.csv"}, columns=roles)
        flags.append(f"--config={config}")
    assert main(["evaluate", "--model=shop", *flags]) == 0
    found = json.loads(capsys.readouterr().out)
    assert any("judgments have no" in warning for warning in found["warnings"])

    ranker = Ranker.load("shop", workdir=tmp_path / "work")
    time = pd.Timestamp(ranker.bundle.activity.spec.end + 1, unit="s", tz="UTC")
    own = {"keywords": judgments["query"], "product_id": judgments["docid"], "timestamp": time}
    run = judgments.assign(
        score=ranker.score(pd.DataFrame(own | {"device": None, "user_id": None}))
    )
    run = run.rename(columns={"query": "query_id", "docid": "doc_id", "rating": "relevance"})
    metric = ir_measures.nDCG(gains={n: 2**n - 1 for n in range(5)}) @ 10
    expected = ir_measures.calc_aggregate([metric], run, run)[metric]
    assert found["metrics"]["ndcg@10"] == pytest.approx(expected, abs=0.003)


def test_a_standing_check_is_reported_and_refuses_a_model_that_is_worse_on_it(tmp_path):
    (judgments := rated()).to_csv(tmp_path / "rated.csv", index=False)
    config = edit(shops.write(tmp_path, judgments={"files": "rated.csv"}), gate={"enabled": True})
    with pipeline(config) as stages:
        released = run_gate(stages)
        assert "rated queries, NDCG@10 is" in render_report(stages.run())
    assert released.outcome == "promoted"
    lineage = released.version.lineage
    assert lineage["metrics"]["judgments"]["queries"] == judgments["query"].nunique()
    assert lineage["config"]["judgments"]["files"] == ["rated.csv"]

    # Raters who agree with the current model in everything find any other one worse.
    ranker = Ranker.load(released.version.path)
    frame = judgments.rename(columns={"query": "keywords", "docid": "product_id"})
    scores = pd.Series(ranker.score(frame.assign(device=None, user_id=None)))
    ratings = np.maximum(8 - scores.groupby(judgments["query"]).rank(ascending=False), 0)
    judgments.assign(rating=ratings).to_csv(tmp_path / "rated.csv", index=False)
    shutil.rmtree(tmp_path / "logs")
    shops.SHOP.write(tmp_path / "more", searches=1_800, days=2)
    with pipeline(edit(config, data={"interactions": "more/logs"})) as stages:
        released = run_gate(stages)
    assert released.outcome == "refused"
    assert "rated queries" in released.decision.refusals[-1]


def test_with_a_weight_half_of_them_train_in_one_fold_each_and_the_others_check(tmp_path):
    (judgments := rated()).to_csv(tmp_path / "rated.csv", index=False)
    with pipeline(
        shops.write(tmp_path, judgments={"files": "rated.csv", "weight": 3}, activity={})
    ) as stages:
        run = stages.run()
    rows = pd.read_parquet(run.labelled.path).join(
        pd.read_parquet(run.fit.split.path)[["__split", "__fold"]]
    )
    added = rows[rows["__judged"] != 0].groupby("keywords")
    assert set(added["search_id"].nunique()) == {3}
    assert set(added["__fold"].nunique()) == {1}
    assert set(rows[rows["__judged"] != 0]["__split"]) == {"train"}
    assert added.ngroups + run.evaluated.metrics.judgments.queries == judgments["query"].nunique()
    assert run.fit.split.queries["test"].all == 135
