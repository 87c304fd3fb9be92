import logging
import os
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from clickrank.simulation.shop import Shop
from tests.processes import adopt_orphans, kill_descendants, restore_sigint

os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ.pop("CLICKRANK_WORKDIR", None)
os.environ.pop("CLICKRANK_REGISTRY", None)

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure(config):
    """Tests leave the developer's Prefect home alone. Prefect reads this when it is imported."""
    home = tempfile.mkdtemp(prefix="clickrank-tests-")
    os.environ["PREFECT_HOME"] = home
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))


@pytest.fixture(scope="session", autouse=True)
def no_process_is_left():
    restore_sigint()
    adopt_orphans()
    yield
    if commands := kill_descendants():
        pytest.fail(f"The tests left processes running: {commands}")


@pytest.fixture(autouse=True)
def restored_log_handlers():
    """`main` logs to the captured stderr of the test that calls it, which is closed afterwards."""
    logger = logging.getLogger("clickrank")
    handlers = [*logger.handlers]
    yield
    logger.handlers = handlers


@pytest.fixture(autouse=True)
def no_registry_is_left():
    """`main` exports its --registry."""
    yield
    os.environ.pop("CLICKRANK_REGISTRY", None)


@pytest.fixture(scope="session")
def prefect_url():
    """A real server, for flows in this process and for commands in others."""
    from flows.server import prefect_server

    with prefect_server() as server, pytest.MonkeyPatch.context() as patch:
        server.wait_until_ready()
        home = Path(os.environ["PREFECT_HOME"])
        (home / "unused").mkdir()
        if (memo := home / "memo_store.toml").exists():  # from Prefect 3.9.9, it is in the database
            shutil.copy(memo, home / "unused")
        with closing(sqlite3.connect(home / "prefect.db")) as database:
            database.execute("vacuum into ?", [str(home / "unused" / "prefect.db")])
        patch.setenv("PREFECT_API_URL", server.api_url)
        yield server.api_url


@pytest.fixture(scope="session")
def own_server(prefect_url):
    """The environment in which a command starts a server of its own, with its home in a folder.

    The database is a copy of an unused one, since creating it takes longer than most tests.
    """

    def environment(folder):
        if not (home := folder / "prefect").exists():
            shutil.copytree(Path(os.environ["PREFECT_HOME"]) / "unused", home)
        inherited = {key: value for key, value in os.environ.items() if key != "PREFECT_API_URL"}
        return inherited | {"PREFECT_HOME": str(home)}

    return environment


@pytest.fixture(scope="session")
def train(prefect_url):
    """Runs the flow, with the workdir beside the config unless another is given."""
    from flows.train import train as flow

    def run(config, workdir=None, **overrides):
        return flow(str(config), str(workdir or Path(config).parent / "work"), **overrides)

    return run


@pytest.fixture
def shop(tmp_path):
    """The config of a small simulated shop that a test may change."""
    config = Shop(items=160, users=60, list_length=8).write(tmp_path, searches=600, days=3)
    config.write_text(config.read_text() + "\n[train]\nrounds = 30\nrefit = false\n")
    return config


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.route(re.compile(r"https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("CLICKRANK_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("The public data is absent; see docs/benchmarks.md.")
    return folder
