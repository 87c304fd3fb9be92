import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from nbclient import NotebookClient

import clickrank
from clickrank.simulation.shop import Shop

SHOP = Shop(items=160, users=60, list_length=8)
QUICK = {"train": {"rounds": 20, "refit": False}}
pytestmark = pytest.mark.filterwarnings("ignore::clickrank.InputWarning")


@pytest.fixture(scope="module")
def log():
    rows = SHOP.searches(600).drop(columns="relevance")
    return rows.rename(columns={"product_id": "thing"})


@pytest.fixture(scope="module")
def catalog():
    return SHOP.catalog.rename(columns={"product_id": "thing"})


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def run(log, catalog, workdir):
    return clickrank.train(log, catalog, workdir=workdir, columns={"item": "thing"}, **QUICK)


def test_what_is_left_out_is_guessed_and_nothing_goes_live(run, log, workdir):
    roles = run.config["columns"]
    assert (roles["item"], roles["search"], roles["label"]) == ("thing", "search_id", "grade")
    assert run.verdict in run.report
    assert run._repr_html_().startswith("<iframe sandbox")
    assert len(set(run.ranker.score(log.head(8)))) > 1
    assert not (workdir / "models").exists()


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas])
def test_arrow_and_polars_give_the_same_model(run, log, catalog, workdir, convert):
    tables = convert(log), convert(catalog)
    other = clickrank.train(*tables, workdir=workdir, columns={"item": "thing"}, **QUICK)
    assert other.config["columns"] == run.config["columns"]
    np.testing.assert_array_equal(other.ranker.score(log), run.ranker.score(log))


def test_the_same_tables_are_not_trained_on_again(run, log, catalog, workdir):
    before = set((workdir / "cache").glob("train-*"))
    indexed = catalog.set_index("thing")[catalog.columns.drop("thing")]
    again = clickrank.train(log.copy(), catalog, workdir=workdir, **run.config)
    assert set((workdir / "cache").glob("train-*")) == before
    by_index = clickrank.train(log, indexed, workdir=workdir, columns={"item": "thing"}, **QUICK)
    assert again.metrics == run.metrics == by_index.metrics
    fewer = clickrank.train(log.head(len(log) // 2), catalog, workdir=workdir, **run.config)
    assert fewer.metrics != run.metrics


def test_its_config_trains_the_same_model_in_the_flow(run, log, train, tmp_path):
    result = train(run.write_config(tmp_path / "shop.toml"))
    assert result["metrics"]["ndcg@10"] == run.metrics["ndcg@10"]
    scores = clickrank.Ranker.load(result["model"]).score(log)
    np.testing.assert_array_equal(scores, run.ranker.score(log))


def test_mistakes_name_their_cause(log, workdir):
    for arguments, message in [
        ({"interactions": log, "columns": {"item": "thnig"}}, "no column 'thnig'.*thing"),
        ({"interactions": log, "columns": {"item": "thing"}, "trian": {}}, "trian"),
        ({"interactions": log, "columns": "thing"}, "columns"),
        ({"interactions": log.to_numpy()}, "pandas, Polars or Arrow, or a path, not ndarray"),
        ({"interactions": log.head(0), "columns": {"item": "thing"}}, "no events"),
    ]:
        with pytest.raises(clickrank.ClickrankError, match=message):
            clickrank.train(workdir=workdir, **arguments)


def test_it_needs_no_prefect():
    code = "import sys, clickrank; clickrank.train; sys.exit('prefect' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_example_notebook_runs(public_data, tmp_path, monkeypatch):
    monkeypatch.setenv("CLICKRANK_DATA", str(public_data.resolve()))
    notebook = nbformat.read(Path(__file__).parents[3] / "examples" / "ranklens.ipynb", 4)
    NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("The model beats" in data.get("text/html", "") for data in shown)
    assert 'item = "film"' in (tmp_path / "films.toml").read_text()
