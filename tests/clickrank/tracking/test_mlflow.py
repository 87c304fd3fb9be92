import base64
import json
import logging
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.config import load_config
from clickrank.config.sections import Mlflow
from clickrank.model.registry import Registry
from clickrank.tracking import launch
from flows.cli.main import main
from tests.helpers import ROOT, edit, free_port, graded_rows, project, recomputed

SECRET = "s3cr3t-word"


def with_password(uri):
    return uri.replace("://", f"://team:{SECRET}@")


@pytest.fixture
def upload(monkeypatch):
    """The uploading process's code, in this one. Only the worker that needs MLflow imports it."""
    from clickrank.tracking import upload

    for name, value in launch.DEFAULTS.items():
        monkeypatch.setenv(name, value)
    return upload


@pytest.fixture
def client(mlflow_uri, upload, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri)
    return upload.MlflowClient()


@pytest.fixture
def registry(tmp_path):
    """A model with activity."""
    shutil.copytree(ROOT / "tests/stored/format-2/models", tmp_path / "models")
    return Registry(tmp_path, "stored")


def runs(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def load(address, **options):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(str(address), **options)


def add_version(registry, change):
    first = registry.version("v1")

    def fill(folder, _):
        shutil.copytree(first.path, folder)
        change(first.lineage)
        return first.lineage

    return registry.add(fill)


def test_a_version_from_a_night_without_a_server_is_logged_by_the_next_run(
    tmp_path, train, client, mlflow_uri, caplog, capfd, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("clickrank"), "handlers", [caplog.handler])
    caplog.set_level("INFO", "clickrank")
    rows, down = graded_rows(), with_password(f"http://127.0.0.1:{free_port()}")
    config = project(tmp_path, rows, mlflow={"tracking_uri": down})
    first = train(config)
    assert first["gate"]["outcome"] == "promoted"
    warnings = [entry.message for entry in caplog.records if entry.levelname == "WARNING"]
    assert any("the server cannot be reached" in warning for warning in warnings)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", with_password(mlflow_uri))
    second = train(edit(config, mlflow={"tracking_uri": None, "experiment": "team's / ranking"}))
    assert (second["gate"]["outcome"], recomputed(second)) == ("unchanged", [])
    (run,) = runs(client, "team's / ranking")
    assert (run.info.run_name, run.info.status) == ("model@v1", "FINISHED")
    assert run.data.tags["clickrank.gate"] == "promoted"
    assert run.data.params["train.rounds"] == "30"
    assert run.data.metrics["ndcg_at_10"] == first["metrics"]["ndcg@10"]
    assert run.data.metrics["intervals.map.high"] == first["metrics"]["intervals"]["map"][1]
    assert f"runs:/{run.info.run_id}/model" in caplog.text
    assert SECRET not in caplog.text + str(run) + str(second) + "".join(capfd.readouterr())

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri)
    (tmp_path / "work/logged").mkdir()
    logged = Path(client.download_artifacts(run.info.run_id, "", tmp_path / "work/logged"))
    assert (logged / "report.html").read_bytes() == Path(first["report"]).read_bytes()
    assert "pickle" not in (logged / "model/MLmodel").read_text()
    assert not list(logged.rglob("*.pkl"))
    files = filter(Path.is_file, (tmp_path / "work").rglob("*"))
    assert not [file for file in files if SECRET.encode() in file.read_bytes()]
    scores = Ranker.load(first["model"]).score(rows)
    np.testing.assert_array_equal(load(logged / "model").predict(rows), scores)
    monkeypatch.setattr(Ranker, "load", lambda _, trusted: trusted)
    model = load(logged / "model", model_config={"trusted": ["mine:Encoder"]})
    assert model.get_raw_model() == ["mine:Encoder"]


def test_a_refused_version_is_logged_once_and_a_damaged_one_never(upload, client, registry):
    def refuse(lineage):
        lineage["config"]["gate"]["enabled"] = True
        lineage["gate"]["refusals"] = ["It is clearly worse."]
        lineage["config"]["labels"]["events"] = {"add→cart": 1, "add/cart": 2, "é" * 300: 3}
        lineage["config"]["columns"]["ignore"] = ["long"] * 2_000

    add_version(registry, refuse)
    (registry.version("v1").path / "booster.ubj").write_text("damaged")
    said = list(upload.log_versions(client, registry, "each"))
    assert [level for level, _ in said] == ["INFO", "WARNING"]
    (run,) = runs(client, "each")
    assert (run.info.run_name, run.data.tags["clickrank.gate"]) == ("stored@v2", "refused")
    assert run.data.tags["clickrank.gate.refusals"] == "It is clearly worse."
    assert [run.data.params[f"labels.events.add_cart{end}"] for end in ("", "_2")] == ["1", "2"]

    assert list(upload.log_versions(client, registry, "each")) == said[1:]
    client.delete_run(run.info.run_id)
    assert list(upload.log_versions(client, registry, "each")) == said[1:]
    assert not runs(client, "each")
    client.delete_experiment(run.info.experiment_id)
    with pytest.raises(ClickrankError, match="'each' is deleted"):
        list(upload.log_versions(client, registry, "each"))


def test_a_half_logged_run_is_failed_until_the_next_run_completes_it(
    upload, client, registry, monkeypatch
):
    def cut_off(*_):
        raise ConnectionResetError

    with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr(client, "log_artifacts", cut_off)
        list(upload.log_versions(client, registry, "half"))
    assert [run.info.status for run in runs(client, "half")] == ["FAILED"]
    list(upload.log_versions(client, registry, "half"))
    (run,) = runs(client, "half")
    assert run.info.status == "FINISHED"
    assert len(client.get_metric_history(run.info.run_id, "map")) == 1

    model = load(f"runs:/{run.info.run_id}/model")
    ranker = Ranker.load(registry.version("v1").path)
    search = {"user_id": "u1", "keywords": "bags", "device": "phone", "price": 10.0}
    visit = {"user_id": "u1", "session_id": "s", "timestamp": "2030-01-01 12:00"}
    candidates = pd.DataFrame(search | visit | {"product_id": ["00001", "00002", "00003"]})
    event = {"timestamp": "2030-01-01 11:59", "event": "click", "product_id": "00002"}
    activity = pd.DataFrame([visit | event])
    scores = model.predict({"candidates": candidates, "activity": activity})
    np.testing.assert_array_equal(scores, ranker.score(candidates, activity))
    assert not np.array_equal(scores, model.predict(candidates))
    with pytest.raises(ClickrankError, match="predict takes a DataFrame"):
        model.predict({"candidates": candidates, "events": activity})


@contextmanager
def answering(status):
    """A server that expects the password and quotes it back. Without a status it never answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
            self.send_error(status if sent == f"team:{SECRET}".encode() else 400, explain=SECRET)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if status:
            threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (None, "did not answer in time"),
        (401, "UNAUTHENTICATED"),
        (403, "PERMISSION_DENIED"),
        (503, "TEMPORARILY_UNAVAILABLE"),
    ],
)
def test_a_hanging_or_refusing_server_is_named_without_credentials(
    upload, registry, monkeypatch, capsys, status, words
):
    monkeypatch.setattr(upload, "ANSWER_SECONDS", 10 if status else 1)
    with answering(status) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", with_password(uri))
        upload.main(str(registry.workdir), registry.name, "any")
    level, reason = json.loads(capsys.readouterr().out)
    assert level == "WARNING" and reason.startswith("Logging to MLflow failed")
    assert words in reason and SECRET not in reason


def test_an_upload_that_outlasts_its_limit_or_has_no_uri_is_a_warning(registry, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    ((level, message),) = launch.log_to_mlflow(Mlflow(), registry)
    assert level == "WARNING" and "MLFLOW_TRACKING_URI is not set" in message
    monkeypatch.setattr(launch, "LIMIT_MINUTES", 0.001)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = Mlflow(tracking_uri=f"http://127.0.0.1:{silent.getsockname()[1]}")
        ((level, message),) = launch.log_to_mlflow(settings, registry)
    assert level == "WARNING" and "took more than" in message


@pytest.mark.parametrize("command", ["check", "train"])
def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch, capsys, command):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(launch, "version", absent)
    config = project(tmp_path, graded_rows(5), mlflow={})
    assert main([command, "--config", str(config), "--workdir", str(tmp_path / "work")]) != 0
    assert "pip install 'clickrank[mlflow]'" in capsys.readouterr().err
    assert not (tmp_path / "work").exists()


def test_check_notices_that_there_is_no_uri(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    config = project(tmp_path, graded_rows(), mlflow={})
    main(["check", "--config", str(config), "--workdir", str(tmp_path / "work")])
    assert "has no tracking_uri" in capsys.readouterr().out


@pytest.mark.parametrize("section", [SECRET, {"tracking_uri": [SECRET]}, {"uri": SECRET}])
def test_a_mistake_in_the_section_is_not_quoted(tmp_path, section):
    with pytest.raises(ClickrankError, match="tracking_uri") as caught:
        load_config(project(tmp_path, graded_rows(5), mlflow=section))
    assert SECRET not in str(caught.value)


def test_the_requirements_install_clickrank_without_an_index(upload, registry, tmp_path):
    model = upload._artifacts(registry.version("v1"), "run", tmp_path / "scratch") / "model"
    wheel, *pins = (model / "requirements.txt").read_text().splitlines()
    assert not [pin for pin in pins if "clickrank" in pin]
    assert wheel in (model / "conda.yaml").read_text()
    target = tmp_path / "installed"
    install = ["install", "--no-index", "--no-deps", "--no-compile", "--target", target, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=model, check=True, timeout=120)
    assert (target / "bin/clickrank").is_file()
    for package in ("encoders", "clickrank", "tasks", "flows"):
        files = (file for file in (ROOT / package).rglob("*") if file.is_file())
        source = [file.relative_to(ROOT) for file in files if "__pycache__" not in file.parts]
        assert not [file for file in source if not (target / file).is_file()]
