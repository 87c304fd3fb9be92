import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file

from clickrank.simulation.shop import Shop, as_events
from flows.cli.main import main
from tests.helpers import edit, grades, labelled, output, python

SEARCHES = Shop(items=160, users=60, list_length=8).searches(400).drop(columns="relevance")


def test_check_names_a_catalog_that_spells_ids_differently(tmp_path, capsys):
    config = Shop().write(tmp_path, searches=300, days=1)
    catalog = Shop().catalog
    catalog.assign(product_id="p" + catalog["product_id"]).to_parquet(tmp_path / "catalog.parquet")
    assert main(["check", "--config", str(config), "--workdir", str(tmp_path / "work")]) == 0
    problem = "100% are rows whose product_id is not among the items. Are the ids spelt alike"
    assert problem in " ".join(capsys.readouterr().out.split())


def test_an_event_log_with_a_leak_and_an_odd_event(init, capsys):
    log = as_events(SEARCHES.assign(relevance=0)).replace({"event": {"add_to_cart": "Compare"}})
    log["amount"] = np.where(log["event"] == "sale", 9.5, np.nan)
    log.rename(columns={"product_id": "SKU", "search_id": "requestId"}).to_csv(
        "log.csv", index=False
    )
    config = init("log.csv")
    assert config["columns"] == {
        "search": "requestId",
        "item": "SKU",
        "user": "user_id",
        "time": "timestamp",
        "position": "position",
        "event": "event",
        "query": ["keywords", "device"],
        "ignore": ["amount"],
    }
    assert config["labels"] == {"events": {"view": 0, "click": 1, "sale": 3}, "skip": ["compare"]}
    printed = capsys.readouterr().out
    assert "UNSURE: I don't know what ['compare']" in printed
    assert "3,200 rows, 400 queries" in printed
    assert main(["init", "log.csv"]) == 1


def test_flag_columns(init):
    flags = {"click_bool": SEARCHES["grade"] > 0, "booking_bool": (SEARCHES["grade"] > 2) * 1}
    SEARCHES.drop(columns="grade").assign(**flags).to_csv("log.csv", index=False)
    assert init("log.csv")["columns"]["flags"] == {"click_bool": 1, "booking_bool": 3}


def test_one_row_per_search(init):
    lists = SEARCHES.assign(price=SEARCHES["position"].astype(str)).groupby("search_id")
    log = pd.DataFrame(
        {
            "action_type": "clickout item",
            "reference": SEARCHES.loc[lists["grade"].idxmax(), "product_id"].to_numpy(),
            "impressions": lists["product_id"].agg("|".join),
            "prices": lists["price"].agg("|".join),
        }
    )
    other = pd.DataFrame({"action_type": ["filter selection"], "reference": "Pool"})
    pd.concat([log.assign(prices=log["prices"].str.replace(r"\d", "5", regex=True)), other]).to_csv(
        "log.csv", index=False
    )
    config = init("log.csv")
    assert config["data"]["filter"] == {"action_type": ["clickout item"]}
    assert config["columns"]["parallel"] == {"impressions": "|", "prices": "|"}
    assert config["columns"]["chosen"] == {"reference": 1}


def test_separate_files_and_a_catalog(init):
    SEARCHES.drop(columns="grade").to_csv("impressions.csv", index=False)
    SEARCHES.query("grade > 0")[["search_id", "product_id"]].to_csv("clicks.csv", index=False)
    catalog = Shop(items=160).catalog
    catalog.assign(tags=catalog["tags"].str.join("|")).to_csv("catalog.csv", index=False)
    config = init("impressions.csv", "clicks.csv", "--items", "catalog.csv")
    assert config["data"]["by_event"] == {
        "impressions": ["impressions.csv"],
        "clicks": ["clicks.csv"],
    }
    assert config["columns"]["lists"] == {"tags": "|"}
    assert "activity" not in config  # the clicks have no time


def test_shown_ids_beside_clicked_ids(init):
    ids = SEARCHES.assign(id=pd.factorize(SEARCHES["product_id"])[0]).groupby("search_id")
    log = pd.DataFrame(
        {
            "article_id": np.resize([np.nan, np.nan, 7, 9], 400),
            "article_ids_clicked": ids.apply(lambda rows: list(rows.query("grade > 0")["id"])),
            "article_ids_inview": ids["id"].agg(list),
            "seconds": ids["grade"].agg(lambda grades: list(grades * 30)),
            "browser_session": np.arange(400) // 2,
        }
    )
    later = ["read_time", "scroll_percentage", "next_read_time"]
    log.assign(**dict.fromkeys(later, np.arange(400.0))).to_parquet("log.parquet", index=False)
    columns = init("log.parquet")["columns"]
    assert (columns["item"], columns["session"]) == ("article_ids_inview", "browser_session")
    assert columns["chosen"] == {"article_ids_clicked": 1}
    assert columns["ignore"] == ["seconds", *later]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("avg_relevance", [1, 1.67, 2.33, 3], {"label": "avg_relevance"}),
        ("relevant", ["no", "Yes", "yes", "yes"], {"label": "relevant"}),
        ("label", ["N", "Y", "Y", "Y"], {"flags": {"label": 1}}),
    ],
)
def test_labels_by_other_names_and_in_words(init, name, values, role):
    log = SEARCHES.drop(columns="grade").assign(**{name: np.take(values, SEARCHES["grade"])})
    log.to_csv("log.csv", index=False)
    assert role.items() <= init("log.csv")["columns"].items()


def test_leaks_and_mostly_empty_columns_are_not_query_columns(init, capsys):
    search, clicked = pd.factorize(SEARCHES["search_id"])[0], SEARCHES["grade"] > 0
    SEARCHES.assign(
        order_value=np.where(clicked, search, np.nan),
        amount=np.where(clicked, search, np.nan),
        coupon=np.where(search % 5 < 2, search % 5, np.nan),
    ).to_csv("log.csv", index=False)
    columns = init("log.csv")["columns"]
    assert columns["query"] == ["keywords", "device"]
    assert columns["ignore"] == ["order_value", "amount"]
    assert "UNSURE: 'amount' seems known only after a click" in capsys.readouterr().out


def test_a_leak_in_the_catalog_is_ignored(init):
    log = SEARCHES.assign(product_id=[f"p{n}" for n in range(len(SEARCHES))])
    log.to_csv("log.csv", index=False)
    catalog = log[["product_id"]].assign(sold=log["grade"], size=np.arange(len(log)) % 7)
    catalog.to_csv("catalog.csv", index=False)
    assert init("log.csv", "--items", "catalog.csv")["columns"]["ignore"] == ["sold"]


def test_catalogs_are_joined_on_the_columns_that_hold_the_ids(init):
    ids = SEARCHES.groupby("search_id")
    log = pd.DataFrame(
        {
            "user_id": ids["user_id"].first(),
            "impressions": ids["product_id"].agg("|".join),
            "clicked": SEARCHES.loc[ids["grade"].idxmax(), "product_id"].to_numpy(),
        }
    )
    log.to_csv("log.csv", index=False)
    catalog = Shop(items=160).catalog.rename(columns={"product_id": "ref"})
    catalog.reset_index(names="item_id")[["item_id", "ref", "price"]].to_csv("i.csv", index=False)
    pd.DataFrame({"age": 30, "login": log["user_id"].dropna().unique()}).to_csv(
        "u.csv", index=False
    )
    columns = init("log.csv", "--items", "i.csv", "--users", "u.csv")["columns"]
    assert (columns["item_key"], columns["user_key"]) == ("ref", "login")


def test_ids_that_end_in_their_label(init, tmp_path):
    rows = SEARCHES.assign(
        id="N-" + pd.Series(pd.factorize(SEARCHES["product_id"])[0], SEARCHES.index).astype(str)
    )
    rows["grade"] = rows["grade"].clip(upper=1)
    shown = (rows["id"] + "-" + rows["grade"].astype(str)).groupby(rows["search_id"]).agg(" ".join)
    log = shown.reset_index(name="impressions").assign(history=np.resize(["N1 N2", "N3", ""], 400))
    log.to_csv("log.tsv", sep="\t", index=False)
    columns = init("log.tsv")["columns"]
    assert (columns["label_suffix"], columns["lists"]) == ("-", {"history": " "})
    read = grades(labelled(tmp_path / "clickrank.toml")[0], "search_id", "impressions")
    expected = rows.astype({"search_id": str}).set_index(["search_id", "id"])["grade"]
    assert read == expected.to_dict()


def test_ubi_is_recognised(init, public_data):
    assert init(public_data / "ubi")["data"]["format"] == "ubi"


def test_check_needs_no_prefect(shop):
    script = "import sys, flows.cli.main as c; c.main(sys.argv[1:]);print('prefect' in sys.modules)"
    done = python("-c", script, "check", "--plan", "--config", shop, "--workdir", shop.parent)
    assert "Feature plan" in done.stdout
    assert done.stdout.endswith("False\n")


def test_exported_letor_holds_the_features_and_reads_back(init, shop, train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("clickrank.features.table.MAX_VALIDATION_ROWS", 0)
        assert main(["export", "--config", str(shop), "--output", "letor"]) == 0
    names = (tmp_path / "letor" / "features.txt").read_text().splitlines()
    lines = (tmp_path / "letor" / "validation.txt").read_text().splitlines()
    assert all(f" {len(names)}:" in line for line in lines)
    X, y, queries = load_svmlight_file(
        "letor/test.txt", n_features=len(names), query_id=True, zero_based=False
    )
    rows = output(train(shop), "target_encode")
    assert len(lines) == (rows["__split"] == "validation").sum()
    expected = rows.query("__split == 'test'")
    np.testing.assert_array_equal(y, expected["__grade"])
    np.testing.assert_array_equal(pd.factorize(queries)[0], pd.factorize(expected["__query"])[0])
    np.testing.assert_allclose(X.toarray()[:, names.index("price")], expected["price"])

    assert init("letor/train.txt", "letor/test.txt")["data"]["format"] == "letor"
    metrics = train(edit(tmp_path / "clickrank.toml", train={"refit": False}))["metrics"]
    assert metrics["ndcg@10"] > metrics["baselines"]["random"]["ndcg@10"]
