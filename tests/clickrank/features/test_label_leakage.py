import numpy as np
import pandas as pd
import pytest

from tests.helpers import booster_bytes, graded_rows, output, pipeline, project


def roles_by_search(result):
    return output(result, "split")["__split"].groupby(output(result, "label")["search"]).first()


def test_a_querys_labels_never_change_its_own_encodings(tmp_path, train):
    rows = graded_rows()
    rows["tags"] = [f"t{n % 3}|t{n % 7}" for n in range(len(rows))]
    columns = {"search": "search", "item": "item", "label": "grade", "lists": {"tags": "|"}}
    first = train(project(tmp_path / "a", rows, columns))
    mixed = rows.groupby("search")["grade"].nunique() > 1
    search = mixed.index[mixed & (roles_by_search(first) == "train")][0]
    rows.loc[rows["search"] == search, "grade"] = 1 - rows["grade"]
    second = train(project(tmp_path / "b", rows, columns))

    key = output(first, "label").query("search == @search")["__query"].iloc[0]
    before, after = (output(r, "target_encode").filter(regex="_target") for r in (first, second))
    own = output(first, "target_encode")["__query"] == key
    assert own.sum() == 8
    assert {"item_target", "tags_target"} <= set(before)
    pd.testing.assert_frame_equal(before[own], after[own], check_exact=True)
    assert not before[~own].equals(after[~own])


def test_test_labels_change_nothing_in_the_evaluated_model(tmp_path, train):
    rows = graded_rows()
    first = train(project(tmp_path / "a", rows))
    held_out = rows["search"].map(roles_by_search(first)) == "test"
    rows.loc[held_out, "grade"] = np.random.default_rng(1).integers(3, size=held_out.sum())
    second = train(project(tmp_path / "b", rows))
    assert booster_bytes(first) == booster_bytes(second)
    assert first["metrics"]["ndcg@10"] != second["metrics"]["ndcg@10"]


def test_noise_with_many_ids_scores_at_chance(tmp_path, train):
    rows = graded_rows(queries=3_000, items=8_000)
    rows["grade"] = np.random.default_rng(5).permutation(rows["grade"])
    metrics = train(project(tmp_path, rows, split={"test": 0.4}))["metrics"]
    assert metrics["ndcg@10"] == pytest.approx(metrics["baselines"]["random"]["ndcg@10"], abs=0.02)


def test_shuffled_rows_give_the_same_model(shop, train, tmp_path):
    first, logs = train(shop), sorted(tmp_path.glob("logs/*"))
    events = pd.concat(pd.read_csv(log, dtype=str) for log in logs).sample(frac=1, random_state=0)
    for number, log in enumerate(logs):
        events.iloc[number :: len(logs), ::-1].to_csv(log, index=False)
    assert booster_bytes(train(shop)) == booster_bytes(first)


@pytest.mark.parametrize(
    "entry",
    [
        {"encoder": "history", "columns": "item"},
        {"encoder": "target", "columns": "item", "scheme": "ordered"},
        {"encoder": "target", "columns": "item", "scheme": "ordered", "centre": False},
    ],
    ids=["history", "ordered", "ordered, not centred"],
)
def test_a_sale_is_unknown_until_its_own_time(tmp_path, entry):
    rows = graded_rows(items=10).assign(time=lambda rows: 1_700_000_000 + rows.index // 8 * 600)
    clicks = rows.query("grade > 0").assign(event="click")
    log = pd.concat([rows.assign(event="view"), clicks]).drop(columns="grade")
    search = rows[rows["search"] == clicks["search"].iloc[3]]
    sale = search.query("grade == 0")[:1].assign(event="sale", time=1_700_060_000)
    columns = {"search": "search", "item": "item", "event": "event", "time": "time"}
    found = []
    for name, events in (("a", log), ("b", pd.concat([log, sale.drop(columns="grade")]))):
        config = project(tmp_path / name, events, columns, default_features=False, features=[entry])
        with pipeline(config) as stages:
            examples = stages.target_encode().examples(0, "train")
            times = stages.label().read(0)["time"].to_pandas()[examples.rows]
        found.append(np.nan_to_num(examples.matrix.toarray(), nan=-9))
    before = (times <= pd.Timestamp(1_700_060_000, unit="s", tz="UTC")).to_numpy()
    np.testing.assert_allclose(found[0][before], found[1][before], atol=1e-7)
    assert (found[0][~before] != found[1][~before]).any()
