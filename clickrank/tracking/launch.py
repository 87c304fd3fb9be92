"""Logging to MLflow in a way that cannot fail or stall a run.

MLflow's client gets a process of its own. It is set up through the environment, reconfigures
`logging` on import, and prints the tracking URI with its password.
"""

import json
import os
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version

from clickrank.config.sections import Mlflow
from clickrank.model.registry import Registry
from clickrank.util.errors import ClickrankError

NO_URI = "[mlflow] has no tracking_uri, and MLFLOW_TRACKING_URI is not set"
LIMIT_MINUTES = 15
DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the next run is the retry
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # or it uploads the current folder's project files
}


def require_client() -> None:
    try:
        version("mlflow-skinny")  # which `mlflow` includes
    except PackageNotFoundError:
        raise ClickrankError("[mlflow] needs: pip install 'clickrank[mlflow]'") from None


def log_to_mlflow(settings: Mlflow, registry: Registry) -> list[tuple[str, str]]:
    """Logs the versions that the server lacks. Returns what to say: levels and messages."""
    if not settings.uri:
        return [failure(NO_URI)]
    arguments = [str(registry.workdir), registry.name, settings.experiment or registry.name]
    try:
        output = subprocess.run(
            [sys.executable, "-P", "-m", "clickrank.tracking.upload", *arguments],
            env=DEFAULTS | dict(os.environ) | {"MLFLOW_TRACKING_URI": settings.uri},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60 * LIMIT_MINUTES,
            check=True,
        ).stdout
        return [tuple(json.loads(line)) for line in output.splitlines() if line.startswith(b'["')]
    except subprocess.TimeoutExpired:
        return [failure(f"it took more than {LIMIT_MINUTES} minutes")]
    except (subprocess.CalledProcessError, OSError, ValueError):
        return [failure("its client crashed or could not start; does `import mlflow` work?")]


def failure(reason: str) -> tuple[str, str]:
    return "WARNING", f"Logging to MLflow failed: {reason}. No model is lost; the next run retries."
