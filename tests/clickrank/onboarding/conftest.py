import tomllib

import pytest

from flows.cli.main import main


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Runs `init` and then `check`, and returns the config."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        assert main(["init", *map(str, arguments)]) == 0
        assert main(["check", "--config", "clickrank.toml"]) == 0
        return tomllib.loads((tmp_path / "clickrank.toml").read_text())

    return run
