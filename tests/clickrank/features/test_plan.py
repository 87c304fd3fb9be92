import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from flows.cli.main import main
from tests.clickrank.service.servers import in_process
from tests.encoders.cases import CASES, sample
from tests.helpers import (
    GRADED,
    ROOT,
    edit,
    graded_rows,
    output,
    pipeline,
    project,
    recomputed,
    run_gate,
)

CHAINS = [
    {"encoder": "bins", "columns": "price", "name": "band"},
    {"encoder": "woe", "columns": "band"},
    {"encoder": "clusters", "columns": ["price", "size"], "name": "segment", "clusters": 3},
    {"encoder": "target", "columns": "segment", "name": "segment_rate"},
    {"encoder": "relative", "columns": ["segment_rate", "segment.2"]},
    {"encoder": "rare_merge", "columns": "item", "name": "common", "replace": True},
    {"encoder": "one_hot", "columns": "common"},
    {"encoder": "date", "columns": "time", "parts": ["weekday"]},
]


def feature_names(result):
    layout = json.loads((Path(result["model"]) / "bundle.json").read_text())["features"]
    return layout["dense"] + layout["sparse"]


@pytest.fixture
def rows():
    return every_kind_of_column(queries=400)


def every_kind_of_column(queries):
    frame, extras = sample(0, queries)
    graded = graded_rows(queries, length=4)
    first = frame.groupby(extras["groups"])[["keywords", "other_vector"]].transform("first")
    return pd.concat([graded, frame.assign(**first)], axis=1).assign(
        time=pd.to_datetime(extras["times"] + 1.7e9, unit="s")
    )


def parquet_project(folder, rows, **sections):
    config = project(folder, rows, GRADED | {"time": "time"}, **sections)
    rows.to_parquet(folder / "log.parquet")
    return edit(config, data={"interactions": "log.parquet"})


@pytest.mark.filterwarnings("ignore::encoders.LeakWarning")
def test_every_encoder_goes_from_the_config_through_the_bundle(tmp_path, train, rows):
    entries = [case.entry() for case in CASES]
    config = parquet_project(
        tmp_path,
        rows,
        features=entries + CHAINS,
        limits={"part_rows": 600},
        train={"params": {"colsample_bytree": 0.1, "min_child_weight": 0}},
    )
    result = train(config)
    assert {"band_woe", "segment_rate_rank_in_query", "time_weekday"} <= set(feature_names(result))
    assert "item_frequency" not in feature_names(result)
    held_out = rows.merge(output(result, "evaluate")[["search", "item", "score"]])
    ranker = Ranker.load(result["model"])
    np.testing.assert_array_equal(ranker.score(held_out), held_out["score"])
    np.testing.assert_array_equal(ranker.score(held_out[:4]), held_out["score"][:4])


def test_the_default_plan_knows_dates_text_and_vectors(tmp_path, train, rows):
    names = feature_names(train(parquet_project(tmp_path, rows)))
    expected = ["day_weekday", "title_word_red", "keywords_title_match_bm25", "price_rank_in_query"]
    assert {*expected, "other_vector_vector_cosine"} <= set(names)


def test_a_version_that_the_running_service_could_not_load_is_not_made_current(tmp_path, capsys):
    manual = (ROOT / "docs" / "encoders.md").read_text()
    source = manual.split("## Your own encoder")[1].split("```python")[1].split("```")[0]
    (tmp_path / "untrusted.py").write_text(source)
    config = project(tmp_path, graded_rows(), name="shop", gate={"enabled": False})
    work, entry = tmp_path / "work", {"encoder": "untrusted:Capped", "columns": "quality"}
    with pipeline(config) as stages:
        run_gate(stages)
    command = ["models", "promote", "shop", "v2", "--workdir", str(work)]
    with in_process(work), pipeline(edit(config, features=[entry])) as stages:
        released = run_gate(stages)
        assert (released.outcome, str(released.current)) == ("refused", "shop@v1")
        assert "--trust untrusted:Capped" in str(released)
        assert main(command) == 1
        assert "--trust untrusted:Capped" in capsys.readouterr().err
    (work / "models" / "shop" / "services" / "killed.json").write_text("{}")
    with in_process(work, trusted=["untrusted"]) as api:
        assert main(command) == 0
        api.service.refresh()
        assert api.get("/health").json()["model"] == "shop@v2"
    assert not list((work / "models" / "shop" / "services").iterdir())


def test_an_own_encoder_is_cached_by_its_code_and_loaded_on_trust(tmp_path, train):
    manual = (ROOT / "docs" / "encoders.md").read_text()
    source = manual.split("## Your own encoder")[1].split("```python")[1].split("```")[0]
    (tmp_path / "mine.py").write_text(source)
    entry = {"encoder": "mine:Capped", "columns": "quality", "quantile": 0.9}
    config = project(tmp_path, graded_rows(), features=[entry])
    result = train(config)
    assert "quality_capped" in feature_names(result)
    with pytest.raises(ClickrankError, match="--trust mine:Capped"):
        Ranker.load(result["model"])
    assert len(Ranker.load(result["model"], trusted=["mine:Capped"]).score(graded_rows(1))) == 8
    (tmp_path / "mine.py").write_text(source + "\nCHANGED = True\n")
    assert recomputed(train(config))[0] == "encode"


def test_a_changed_lookup_table_recomputes(tmp_path, train):
    entry = {"encoder": "lookup", "columns": "item", "path": "stock.csv", "numbers": ["stock"]}
    config = project(tmp_path, graded_rows(), features=[entry])
    for stock in (1, 2):
        (tmp_path / "stock.csv").write_text(f"item,stock\ni1,{stock}\n")
        result = train(config)
        assert output(result, "encode")["item_stock"].max() == stock


def test_an_own_encoder_that_reads_the_whole_query_is_scored_per_query(tmp_path, train):
    (tmp_path / "theirs.py").write_text(
        "from encoders import NumberEncoder\n"
        "class Centred(NumberEncoder):\n"
        "    def encode(self, batch):\n"
        "        return [batch.centred(batch.numbers(name)) for name in self.columns_]\n"
    )
    rows = graded_rows(items=2_000)
    rows[["item", "quality"]].to_csv(tmp_path / "items.csv", index=False)
    entry = {"encoder": "theirs:Centred", "columns": "quality"}
    config = project(tmp_path, rows.drop(columns="quality"), features=[entry])
    result = train(edit(config, default_features=False, data={"items": "items.csv"}))
    held_out = output(result, "evaluate")
    ranker = Ranker.load(result["model"], trusted=["theirs:Centred"])
    np.testing.assert_array_equal(ranker.score(held_out[["search", "item"]]), held_out["score"])


def test_many_numeric_columns_keep_their_percentiles(tmp_path):
    numbers = np.random.default_rng(0).normal(size=(25, 2_400))
    rows = graded_rows().assign(**{f"n{i}": values for i, values in enumerate(numbers)})
    with pipeline(project(tmp_path, rows)) as stages:
        assert {f"n{i}_rank_in_query" for i in range(25)} <= set(stages.encode().layout.names)
