import importlib
import os
import subprocess

import httpx
import pytest

from tests.helpers import eventually, free_port
from tests.processes import running

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(scope="session")
def mlflow_uri(tmp_path_factory):
    """MLflow's own server app, on SQLite, as `mlflow server` starts it but without job workers."""
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    env = os.environ | {
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(folder / "artifacts"),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    app = ["mlflow.server.fastapi_app:app", "--host", "127.0.0.1", "--port", port]
    with running("-m", "uvicorn", *app, env=env, cwd=folder, stdout=subprocess.DEVNULL):
        importlib.import_module("mlflow")  # slow, so done while the server starts
        uri = f"http://127.0.0.1:{port}"
        default = f"{uri}/api/2.0/mlflow/experiments/get?experiment_id=0"
        eventually(lambda: httpx.get(default, timeout=120).raise_for_status(), pause=0.1)
        yield uri
