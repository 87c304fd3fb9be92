"""An export in a real Solr. `make solr-check` runs this, since it needs Java."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest

from clickrank import Ranker
from clickrank.export import EngineModel, solr
from clickrank.export.engine import Table
from flows.cli.main import main
from tests.clickrank.export.conftest import bundle  # noqa: F401
from tests.clickrank.export.shop import hard_candidates, items
from tests.helpers import eventually, free_port

HERE = Path(__file__).parent
IN_PLACE = "update?commit=true&update.partial.requireInPlace=true&processor=tolerant"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    home, port = (
        shutil.copytree(HERE / "home", tmp_path_factory.mktemp("solr") / "home"),
        free_port(),
    )
    jars = Path(os.environ["SOLR_JARS"]).absolute() / "*"
    command = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", jars, HERE / "Solr.java"]
    with subprocess.Popen([*command, home, str(port)], cwd=home) as server:
        try:
            address = f"http://127.0.0.1:{port}/solr/items"
            eventually(lambda: httpx.get(f"{address}/select?q=*:*").is_success)
            yield address
        finally:
            server.kill()


@pytest.fixture(scope="module")
def model(bundle):  # noqa: F811
    return EngineModel.load(bundle, "solr")


@pytest.fixture(scope="module")
def folder(bundle, url, tmp_path_factory):  # noqa: F811
    """The exported files, uploaded as docs/export.md says."""
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", "--model", str(bundle), "--to", "solr", "--output", str(folder)]) == 0
    send(url, "schema", (folder / "schema.json").read_text())
    send(url, "schema/feature-store", (folder / "features.json").read_text(), "PUT")
    send(url, "schema/model-store", (folder / "model.json").read_text(), "PUT")
    return folder


@pytest.fixture
def command(bundle, url, folder):  # noqa: F811
    """The arguments of a check, of an index that lacks one item of the catalog."""
    index(url, [{"id": item, "title": "kept"} for item in items()["item"][:-1]])
    send(url, IN_PLACE, (folder / "items.jsonl").read_text())
    return ["export", "--model", str(bundle), "--to", "solr", "--check", url]


def send(url, path, body, method="POST"):
    headers = {"Content-Type": "application/json"}
    response = httpx.request(method, f"{url}/{path}", content=body, headers=headers, timeout=60)
    assert response.is_success, response.text


def index(url, documents):
    send(url, "update", json.dumps({"delete": {"query": "*:*"}}))
    send(url, "update?commit=true", json.dumps(documents))


@pytest.mark.filterwarnings("ignore::clickrank.InputWarning")
def test_ten_thousand_hard_rows_score_as_in_the_ranker(bundle, model, url, folder):  # noqa: F811
    catalog, rows = hard_candidates(model, 100, 100)
    index(url, model.documents(catalog))
    found = []
    for _, search in rows.groupby("search"):
        scores = solr.scores(url, search["item"].tolist(), model.parameters(search.iloc[0]))
        found += [scores[item] for item in search["item"]]
    expected = Ranker.load(bundle).score(rows)
    assert len(found) == 10_000 and len(np.unique(expected)) > 5_000 and min(found) > 0
    difference = np.abs(np.array(found) - model.forest.shift - expected).max()
    print(f"The largest difference is {difference:.2g}.")
    assert difference < 1e-5


def test_the_check_passes_and_names_what_it_could_not_compare(command, capsys):
    assert main(command) == 0
    said = capsys.readouterr().out
    assert "149 scores agree" in said and "'0144'" in said and "--input" in said


@pytest.mark.filterwarnings("ignore::clickrank.InputWarning")
def test_the_check_takes_candidates_from_a_file(command, model, tmp_path, capsys):
    rows = hard_candidates(model, 10, 100)[1].drop(columns=items().columns[1:])
    rows.to_parquet(tmp_path / "rows.parquet")
    assert main([*command, "--input", str(tmp_path / "rows.parquet")]) == 0
    assert f"{rows['item'].isin(items()['item'][:-1]).sum()} scores" in capsys.readouterr().out


def test_the_check_fails_on_a_document_without_the_fields(command, url, capsys):
    send(url, "update?commit=true", json.dumps([{"id": "0007"}]))
    assert main(command) == 1
    said = capsys.readouterr().err
    assert "1 of 149 scores differ" in said and "'0007'" in said


def test_the_items_file_keeps_other_fields_and_the_example_request_runs(command, url, folder):
    example = json.loads((folder / "request.json").read_text())
    found = httpx.post(f"{url}/select", data={"q": "title:kept"} | example).json()["response"]
    assert found["numFound"] == 149


def test_a_table_may_be_longer_than_the_limit_on_clauses(command, url, model):
    field = next(own.field for own in model.inputs if own.field and own.parameter)
    level = model.documents(items().iloc[[9]])[0][field]
    function = solr._function(Table(field, {n: n + 10 for n in range(5_000)}, 3))
    search = {"q": f"{{!func}}{function}", "fq": "id:0004", "fl": "score"}
    (found,) = httpx.post(f"{url}/select", data=search, timeout=60).json()["response"]["docs"]
    assert found["score"] == level + 10
