"""Logs the versions that the server lacks. It runs as a process of its own; see `launch`."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.metadata import version as installed
from pathlib import Path
from typing import TypeVar

import mlflow.pyfunc
import requests
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType
from mlflow.exceptions import MlflowException

from clickrank.io.formats.json_lines import flatten
from clickrank.model.manifest import MANIFEST, checked_manifest
from clickrank.model.registry import LINEAGE, REPORT, Registry, Version
from clickrank.tracking.launch import failure
from clickrank.tracking.wheel import wheel_name, write_wheel
from clickrank.util.errors import ClickrankError

TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
ANSWER_SECONDS = 10
"""For all but uploads, which get MLflow's two minutes."""
IDENTITY = "clickrank.identity"
NAME_LENGTH = 240
"""MLflow's limit is 250, which leaves room for a number."""

Value = TypeVar("Value")


def log_versions(client: MlflowClient, registry: Registry, name: str) -> Iterator[tuple[str, str]]:
    """Yields what to tell the user: a level and a message."""
    with _impatient():
        experiment = client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            raise ClickrankError(f"the experiment {name!r} is deleted; restore it or name another")
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
    # Newest first, so that an old version that the server keeps refusing holds up no later one.
    for version in reversed(registry.versions()):
        try:
            wanted = f"tags.`{IDENTITY}` = '{identity(version)}'"
            with _impatient():  # with deleted runs, so that those do not come back
                runs = client.search_runs([experiment_id], wanted, ViewType.ALL)
            if any(run.info.status == "FINISHED" for run in runs):
                continue
            checked_manifest(version.path)
        except ClickrankError as error:
            yield "WARNING", f"{version} was not logged to MLflow. {error}"
            continue
        begun = next((run for run in runs if run.info.lifecycle_stage == "active"), None)
        run_id = _log(client, experiment_id, version, begun)
        yield "INFO", f"{version} is in the MLflow experiment {name!r}: runs:/{run_id}/model"


def _log(client: MlflowClient, experiment_id: str, version: Version, begun: Run | None) -> str:
    """Every step can be repeated, so a run that was cut short is completed in place."""
    created = int(datetime.fromisoformat(version.lineage["created"]).timestamp() * 1000)
    with _impatient():
        run = begun or client.create_run(experiment_id, created, tags(version), str(version))
    run_id = run.info.run_id
    try:
        with _impatient():
            client.log_batch(
                run_id,
                [Metric(key, value, created, 0) for key, value in metrics(version).items()],
                [Param(key, value) for key, value in parameters(version).items()],
                synchronous=True,
            )
        with tempfile.TemporaryDirectory() as folder:
            client.log_artifacts(run_id, str(_artifacts(version, run_id, Path(folder))))
    except Exception:
        with suppress(Exception), _impatient():
            client.set_terminated(run_id, "FAILED")
        raise
    with _impatient():
        client.set_terminated(run_id, "FINISHED", end_time=created)
    return run_id


def _artifacts(version: Version, run_id: str, scratch: Path) -> Path:
    bundle, artifacts = scratch / "bundle", scratch / "artifacts"
    for name in [MANIFEST, *checked_manifest(version.path)["sha256"]]:
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(version.path / name, bundle / name)
    libraries = version.lineage["versions"] | {"mlflow-skinny": installed("mlflow-skinny")}
    pins = [f"{name}=={at}" for name, at in libraries.items() if name not in ("clickrank", "code")]
    wheel = f"wheels/{wheel_name()}"  # MLflow runs pip among the model's files
    mlflow.pyfunc.save_model(
        str(artifacts / "model"),
        loader_module="clickrank.tracking.pyfunc",
        data_path=str(bundle),
        mlflow_model=mlflow.models.Model(artifact_path="model", run_id=run_id),
        model_config={"trusted": []},  # `load_model` can only override keys that are here
        pip_requirements=[wheel, *pins],
    )
    write_wheel(artifacts / "model" / wheel)
    for name in (REPORT, LINEAGE):
        if (version.path / name).exists():
            shutil.copyfile(version.path / name, artifacts / name)
    return artifacts


@contextmanager
def _impatient() -> Iterator[None]:
    """MLflow's client takes its timeout from the environment alone. The user's own holds."""
    is_ours = TIMEOUT not in os.environ
    os.environ.setdefault(TIMEOUT, str(ANSWER_SECONDS))
    try:
        yield
    finally:
        if is_ours:
            del os.environ[TIMEOUT]


def reason(error: BaseException) -> str:
    """Never a library's or the server's own text, which may quote credentials."""
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    for kind, words in (
        (ClickrankError, str(error)),
        ((TimeoutError, requests.Timeout), "the server did not answer in time"),
        (requests.exceptions.SSLError, "the TLS connection failed"),
        (requests.exceptions.RetryError, "the server reported an error of its own"),
        (requests.ConnectionError, "the server cannot be reached"),
    ):
        if any(isinstance(cause, kind) for cause in causes):
            return words
    for cause in causes:
        if isinstance(cause, ModuleNotFoundError):
            return f"MLflow needs the module {cause.name} for this store"
        if isinstance(cause, requests.HTTPError) and cause.response is not None:
            return f"the server answered with status {cause.response.status_code}"
    if isinstance(error, MlflowException):
        return f"MLflow reported {error.error_code}; check the URI, the credentials and the server"
    return f"its client raised {type(error).__name__}; check the URI"


def identity(version: Version) -> str:
    """Two workdirs may each have a `shop@v1`."""
    return f"{version} {version.lineage['created']} {version.lineage['made_from']}"


def tags(version: Version) -> dict[str, str]:
    gate = version.lineage["gate"]
    passed = "promoted" if version.gate.promote else "kept"
    return {
        IDENTITY: identity(version),
        "clickrank.model": version.path.parent.name,
        "clickrank.version": version.label,
        "clickrank.fair_metric": _legal(version.lineage["fair_metric"]),
        "clickrank.gate": "refused" if version.refusals else passed,
    } | {f"clickrank.gate.{kind}": "\n".join(lines) for kind, lines in gate.items() if lines}


def parameters(version: Version) -> dict[str, str]:
    return _named(
        (path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for path, value in flatten(version.lineage["config"]).items()
        if value not in (None, [])
    )


def metrics(version: Version) -> dict[str, float]:
    entries = [("queries", version.lineage["queries"])]
    for path, value in flatten(version.lineage["metrics"]).items():
        if "intervals" in path.split(".") and isinstance(value, list):
            entries += zip((f"{path}.low", f"{path}.high"), value, strict=True)
        else:
            entries.append((path, value))
    return _named((path, float(value)) for path, value in entries if isinstance(value, int | float))


def _legal(name: str) -> str:
    """Users name events, columns and baselines with characters that MLflow refuses."""
    return re.sub(r"[^\w.\- ]", "_", name.replace("@", "_at_"))[:NAME_LENGTH]


def _named(entries: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for path, value in entries:
        name, number = _legal(path), 1
        while name in named:
            name = f"{_legal(path)}_{(number := number + 1)}"
        named[name] = value
    return named


def main(workdir: str, model: str, experiment: str) -> None:
    """Prints a JSON pair per line, among whatever MLflow prints."""
    try:
        for message in log_versions(MlflowClient(), Registry(Path(workdir), model), experiment):
            print(json.dumps(message), flush=True)
    except Exception as error:
        print(json.dumps(failure(reason(error))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
