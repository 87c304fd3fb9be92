import pytest
from typer.main import get_command

from flows.cli.main import app, main
from tests.helpers import python

REQUIRED = object()
CONFIG = {"--config": REQUIRED, "--workdir": None}
FLOW = {"--config": None, "--workdir": None, "--json": False}
MODEL = {"--model": REQUIRED, "--workdir": None, "--trust": None}
SCHEDULE = CONFIG | {"--cron": "0 2 * * *", "--timezone": "UTC"}
RELEASED = {
    "init": {"--items": None, "--users": None, "--force": False}
    | {"--encoding": "utf-8", "--output": "clickrank.toml"},
    "check": CONFIG,
    "train": FLOW,
    "tune": FLOW | {"--minutes": 10, "--output": None},
    "score": MODEL | {"--input": REQUIRED, "--output": REQUIRED},
    "export": {"--config": None, "--workdir": None, "--output": None},  # needed only for LETOR
    "models": {"--workdir": None},
    "prune": {"--workdir": None, "--days": None, "--versions": None},
    "api": MODEL | {"--host": "127.0.0.1", "--port": 8000, "--max-items": 1000},
    "schedule": SCHEDULE | {"--port": 4200},
    "deploy": SCHEDULE | {"--pool": "clickrank"},
}


@pytest.mark.parametrize("name", RELEASED)
def test_released_flags_keep_their_defaults(name, capsys):
    options = get_command(app).commands[name].params
    defaults = {o.opts[0]: REQUIRED if o.required else o.default for o in options}
    assert RELEASED[name].items() <= defaults.items()
    assert main([name, "-h"]) == 0
    assert f"Usage: clickrank {name}" in capsys.readouterr().out


def test_help_imports_nothing_slow():
    done = python("-X", "importtime", "-m", "flows.cli", "--help")
    assert done.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "prefect", "pydantic", "rich", "httpx"}


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ([], 2, "Missing command"),
        (["trian"], 2, "trian"),
        (["serve"], 2, "No such command"),
        (["check"], 2, "--config"),
        (["tune", "--minutes", "0"], 2, "0 is not above 0"),
        (["tune", "--minutes", "nan"], 2, "--minutes"),
        (["api", "--model", "shop", "--port", "http"], 2, "--port"),
        (["models", "promote", "shop"], 1, "promote NAME VERSION"),
        (["check", "--config", "absent.toml"], 1, "absent.toml"),
    ],
)
def test_a_mistake_gets_one_line_and_its_exit_code(arguments, code, cause, capsys):
    assert main(arguments) == code
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert cause in line


@pytest.mark.parametrize("flag", ["--cron", "--timezone"])
@pytest.mark.parametrize("command", ["schedule", "deploy"])
def test_a_bad_schedule_names_its_flag(command, flag, shop, tmp_path, capsys):
    assert main([command, "--config", str(shop), "--workdir", str(tmp_path), flag, "soon"]) == 1
    assert capsys.readouterr().err.startswith(f"error: {flag} 'soon' is not like ")
