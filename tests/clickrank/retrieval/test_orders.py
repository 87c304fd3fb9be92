"""Reading an export of orders, and what a model learns from it."""

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, InputWarning, Ranker
from clickrank.config import load_config
from clickrank.io.fields import RETRIEVAL
from clickrank.reporting.html import render_report
from clickrank.reporting.summary import summary
from clickrank.results.rows import ITEMS
from clickrank.retrieval import purchases
from clickrank.retrieval.columns import KINDS, WORDS
from clickrank.retrieval.orders import CANCELLED_LINES, RETURNED, RETURNS
from flows.cli.main import main
from tests.clickrank.retrieval import orders, shop
from tests.helpers import edit, pipeline, run_gate

EXPORT = """\
Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem sku,Cancelled at
#1,ann,paid,2024-01-01 10:00:00,1,a,
#2,,paid,2024-01-02 00:00:00,1,a,
#3,,paid,2024-01-02 00:00:00,1,a,
#4,bob,voided,2024-01-03 10:00:00,1,a,
#4,,,2024-01-03 10:00:00,1,b,
#5,bob,paid,2024-01-04 10:00:00,1,c,2024-01-05 09:00:00
#5,,,2024-01-04 10:00:00,1,d,
#6,cem,partially_refunded,2024-01-05 10:00:00,3,a,
#6,,,2024-01-05 10:00:00,2,b,
C7,cem,paid,2024-01-09 10:00:00,-1,a,
C7,,,2024-01-09 10:00:00,-2,b,
C8,dee,paid,2024-01-09 11:00:00,-1,e,
#1,,,2024-01-01 10:01:00,1,b,
"""
SHOPIFY = {"order": "Name", "user": "Email", "time": "Created at", "item": "Lineitem sku"}


def test_an_export_is_read_as_its_purchases(tmp_path):
    (tmp_path / "a.csv").write_text(EXPORT)
    config = edit(
        tmp_path / "a.toml", data={"interactions": "a.csv"}, columns=SHOPIFY, recommend={}
    )
    with pipeline(config) as stages:
        log = stages.sessions()
    ids = pd.read_parquet(log.path / ITEMS).set_index("key")["id"]
    touches = pd.read_parquet(log.path)
    baskets = touches.groupby(["visit", "time"])["item"].agg(
        lambda keys: "".join(sorted(ids[keys]))
    )
    assert sorted(baskets) == ["a", "a", "a", "ab"]
    assert (touches["user"] != 0).sum() == 3
    assert log.filtered == {CANCELLED_LINES: 4, RETURNS: 3, RETURNED: 1}
    assert (log.used, log.warnings) == (5, [])


def test_init_finds_the_order_of_an_export(tmp_path):
    log = orders.lines(100).rename(columns={"order": "InvoiceNo", "time": "InvoiceDate"})
    log.drop(columns="customer").assign(Quantity=2).to_csv(tmp_path / "b.csv", index=False)
    (tmp_path / "a.csv").write_text(EXPORT)
    guests = {"order": "InvoiceNo", "user": None, "time": "InvoiceDate", "item": "sku"}
    for name, roles in {"a": SHOPIFY, "b": guests}.items():
        path = tmp_path / f"{name}.toml"
        assert main(["init", str(tmp_path / f"{name}.csv"), f"--output={path}"]) == 0
        config = load_config(path)
        assert config.columns.model_dump(include=set(roles)) == roles
        assert config.recommend.default_event == "purchase"
        assert "UNSURE" not in path.read_text()


def test_each_kind_is_measured_beside_its_own_rule(tmp_path_factory):
    _, run = orders.trained(tmp_path_factory.mktemp)
    kinds = run.evaluated.metrics.kinds
    assert list(kinds) == [*KINDS, "unseen"]
    assert set(kinds["together"].baselines) == {"co_purchases", "popularity", "random"}
    assert set(kinds["again"].baselines) == {"most_bought", "random"}
    assert all(kinds[kind].baselines["random"].lead["ndcg@10"].is_ahead for kind in KINDS)

    scored = pd.read_parquet(run.evaluated.path)
    answers = pd.read_parquet(run.labelled.answers.path)
    scored["rank"] = scored.groupby("search_id")["score"].rank(ascending=False, method="first")
    hits = scored[(scored["rank"] <= 10) & (scored["__grade"] > 0)]["search_id"]
    for kind in KINDS:
        tested = {id for id in scored["search_id"] if id.startswith(kind)}
        assert kinds[kind].queries == len(tested)
        assert kinds[kind]["precision@10"] == pytest.approx(
            hits.isin(tested).sum() / len(tested) / 10
        )
    for_you = answers[answers["search_id"].isin(scored["search_id"])]
    for_you = for_you[for_you["search_id"].str.startswith("for_you")].merge(
        orders.lines()[["customer", "sku", "time"]], on=["customer", "sku"], suffixes=("", "_then")
    )
    was_bought = (
        (for_you["time_then"] < for_you["time"])
        .groupby([for_you["search_id"], for_you["sku"]])
        .any()
    )
    assert run.evaluated.metrics.seen_share == pytest.approx(was_bought.mean())


def test_the_report_speaks_of_recommending(tmp_path):
    with pipeline(orders.write(tmp_path, orders.lines(300), data={"items": None})) as stages:
        released, run = run_gate(stages), stages.run()
    report, text = render_report(run, released), " ".join(summary(run, released).split())
    for words in ("bought together", "buy again", "for you, unseen items", "co-purchases"):
        assert words in report and words in text
    assert "not learned similar, which takes views" in text
    assert WORDS[RETRIEVAL + "times_bought"] in report
    assert not [word for word in ("queries", "searches") if word in report.lower() + text]


def test_guests_alone_teach_what_goes_together(tmp_path):
    log = orders.lines().drop(columns="customer").assign(time=lambda log: log["time"].dt.date)
    roles = {role: name for role, name in orders.ROLES.items() if role != "user"}
    with pipeline(orders.write(tmp_path, log, roles)) as stages:
        assert run_gate(stages).outcome == "promoted"
    ranker = Ranker.load("shop", workdir=tmp_path / "work")
    machines = pd.DataFrame({"sku": orders.CATALOG["sku"][:80]})
    firsts = ranker.recommend(machines, limit=1)
    assert (firsts["sku"] == firsts["input_sku"].str.replace("machine", "refill")).all()
    with pytest.raises(ClickrankError, match="has not learned the kind 'similar'"):
        ranker.recommend(machines, kind="similar")


def test_a_cart_knows_nothing_of_the_rest_of_its_order(tmp_path):
    """Each order has items of its own, which its session has viewed."""
    log = shop.views(300).assign(user=None, event="view")
    log["item"] = log["session"] + "-" + (log.index % 3).astype(str)
    sales = log.assign(event="purchase", time=log.groupby("session")["time"].transform("max"))
    sales["time"] += pd.Timedelta("1s")
    catalog = pd.DataFrame({"item": log["item"].unique()})
    config = shop.write(tmp_path, pd.concat([log, sales]))
    catalog.assign(family=catalog["item"].str.split("-").str[0]).to_csv(
        tmp_path / "items.csv", index=False
    )
    with pipeline(config) as stages:
        rows = stages.dataset().table(0, ["search_id", *stages.activity().columns]).to_pandas()
    answers = rows[rows["search_id"].str.startswith("together") & (rows["__grade"] > 0)]
    assert len(answers) > 20
    told = answers.filter(regex="item_clicks|_cart$|touch_count|times_bought")
    assert not told.fillna(0).to_numpy().any()


def test_scoring_remembers_the_purchases_that_training_did(tmp_path_factory):
    workdir, run = orders.trained(tmp_path_factory.mktemp)
    rows = pd.read_parquet(run.labelled.path)
    rows = rows[rows["search_id"].str.startswith("for_you")].head(3_000)
    found = Ranker.load("shop", workdir=workdir).features(
        rows[["search_id", "customer", "time", "sku"]]
    )
    own = list(rows.filter(regex="(_bought|_orders|retrieval_touches|touch_count)$"))
    assert rows[RETRIEVAL + "days_since_bought"].max() > 365
    np.testing.assert_array_equal(found[own], rows[own])


def test_the_memory_of_purchases_is_bounded(monkeypatch):
    days = np.append(np.arange(1_200), [-700, 1_199])
    users = np.array([1] * 1_200 + [2, 0], np.uint64)
    sales = {"user": users, "row": np.arange(len(days), dtype=np.int32), "time": days * 86_400.0}
    kept = purchases.remembered(sales, 1_200 * 86_400)
    assert kept["row"].to_pylist() == list(range(1_199, 199, -1))
    monkeypatch.setattr(purchases, "MAX_PURCHASES", 4)
    assert purchases.remembered(sales, 1_200 * 86_400)["row"].to_pylist() == [1_199, 1_198, 1_197]


def test_bought_items_are_left_out_of_a_log_without_event_names(tmp_path):
    log = orders.lines(200).dropna().drop(columns="order")
    roles = {role: name for role, name in orders.ROLES.items() if role != "order"}
    asked = pd.DataFrame(
        {"customer": log["customer"][:1], "time": log["time"].max() + pd.Timedelta("1s")}
    )
    own = set(log["sku"][log["customer"] == log["customer"].iloc[0]])
    config = orders.write(tmp_path, log, roles)
    with pipeline(config) as stages:
        ranker = Ranker.load(stages.publish().path)
    assert own <= set(ranker.recommend(asked, limit=100)["sku"])
    assert not own & set(ranker.recommend(asked, limit=100, exclude="bought")["sku"])
    with pipeline(edit(config, recommend={"default_event": "view"})) as stages:
        ranker = Ranker.load(stages.publish().path)
    with pytest.warns(InputWarning, match="has only views"):
        ranker.recommend(asked, exclude="bought")


def test_the_gate_refuses_a_model_that_a_rule_beats_in_one_kind(tmp_path):
    weak = {
        "default_features": False,
        "features": [{"encoder": "number", "columns": RETRIEVAL + "times_bought"}],
    }
    with pipeline(orders.write(tmp_path, orders.lines(), **weak)) as stages:
        refusals = run_gate(stages).decision.refusals
    assert any("In 'bought together' it is behind co-purchases" in text for text in refusals)
    assert not any("buy again" in text for text in refusals)
