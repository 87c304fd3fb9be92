import json
import logging
import os
import traceback
from pathlib import Path

import pytest

from clickrank.config import load_config
from clickrank.config.database_url import passwords, without_passwords
from clickrank.tuning.proposals import Variant
from clickrank.tuning.search import write_tuned_config
from clickrank.util.errors import ClickrankError
from flows.cli.main import main
from tests.helpers import GRADED, edit, free_port, graded_rows, labelled

SECRET = "s3cret"  # the start of every password here, however it is escaped


def configured(folder, log, **sections):
    return edit(folder / "config.toml", data={"interactions": log}, columns=GRADED, **sections)


def test_a_run_leaves_the_password_nowhere(postgres, train, tmp_path, capfd, caplog):
    caplog.set_level(logging.DEBUG, "clickrank")
    postgres.add("events", graded_rows(100))
    config = configured(tmp_path, postgres.entry(), train={"rounds": 5, "refit": False})
    result = train(config)
    lineage = json.loads(Path(result["model"], "lineage.json").read_text())
    name = postgres.url.rpartition("/")[2]
    assert lineage["config"]["data"]["interactions"][0]["url"] == f"postgresql:///{name}"
    assert list(lineage["data"]) == [f"{name} (data.interactions)"]
    assert SECRET not in f"{result}{capfd.readouterr()}{caplog.text}"
    files = [*tmp_path.rglob("*"), *Path(os.environ["PREFECT_HOME"]).rglob("*")]
    assert any(file.name == "prefect.db" for file in files)
    assert not [file for file in files if file.is_file() and SECRET.encode() in file.read_bytes()]


def test_a_tuned_config_in_another_folder_has_the_same_queries(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    (source := tmp_path / "config.toml").write_text(
        """
        [data]
        items = { url = "sqlite:///shop.db", query = "select 1" }
        by_event = { click = ["log.csv", { url = "sqlite:///shop.db", query = "select 2" }] }
        window_days = 3
        [data.interactions]
        url = "postgresql://u:${DB_PASSWORD}@127.0.0.1/shop"
        query = "select :a, :b"
        params = { a = [1, 2], b = 2025-03-01 }
        [columns]
        search = "s"
        item = "i"
        time = "t"
        [activity]
        events = { url = "sqlite:///shop.db", query = "select 3", time = "t", late_days = 0 }
        delay = "1s"
        """
    )
    config, output = load_config(source), tmp_path / "elsewhere/tuned.toml"
    write_tuned_config(source, config, Variant.of(config), output)
    assert load_config(output) == config
    assert SECRET not in output.read_text()


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("https://team:s3cret@127.0.0.1:5000/a", "https://127.0.0.1:5000/a"),
        ("https://team:s3cret/@#?@127.0.0.1", "https://127.0.0.1"),
        ("https://s3cret@127.0.0.1", "https://127.0.0.1"),
        ("https://127.0.0.1?token=s3cret", "https://127.0.0.1"),
        ("postgresql://team:s3cret@127.0.0.1/runs", "postgresql://team@127.0.0.1/runs"),
        ("mysql://127.0.0.1/runs?password=s3cret&ssl=1", "mysql://127.0.0.1/runs?ssl=1"),
        ("http://127.0.0.1:5000", "http://127.0.0.1:5000"),
        ("sqlite:///runs.db", "sqlite:///runs.db"),
    ],
)
def test_a_tuned_config_has_no_credentials_of_mlflow(tmp_path, given, written):
    source = configured(tmp_path, "log.csv", mlflow={"tracking_uri": given})
    config, output = load_config(source), tmp_path / "tuned.toml"
    warnings = write_tuned_config(source, config, Variant.of(config), output)
    assert load_config(output).mlflow.tracking_uri == written
    assert len(warnings) == (given != written)
    assert SECRET not in f"{output.read_text()}{warnings}"


def failure(config):
    with pytest.raises(ClickrankError) as caught:
        labelled(config)
    text = "".join(traceback.format_exception(caught.value))
    assert SECRET not in text
    return text


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ({"url": "postgresql://u:s3cret@127.0.0.1/shop", "query": "a"}, "holds a password"),
        ({"url": "postgresql://127.0.0.1/shop?password=s3cret", "query": "a"}, "holds a password"),
        ({"url": "mssql:///?odbc_connect=UID%3Du%3BPWD%3Ds3cret", "query": "a"}, "a password"),
        ({"url": "postgresql://u:s3cret@127.0.0.1/shop"}, "holds a password"),
        ({"uri": "postgresql://u:s3cret@127.0.0.1/shop"}, "unknown key uri"),
        ("postgresql://u:s3cret@127.0.0.1/shop", "or a database as"),
        ("db2://u:s3cret@127.0.0.1/shop", "Cannot open db2://u:***@"),
        ([["postgresql://u:s3cret@127.0.0.1/shop"]], "or a database as"),
    ],
)
def test_a_password_in_the_config_is_refused_without_being_quoted(tmp_path, log, message):
    assert message in failure(configured(tmp_path, log))


@pytest.mark.parametrize(
    "option",
    [
        "credentials_base64",
        "credentials_info",
        "aws_secret_access_key",
        "aws_session_token",
        "s3_secret_access_key",
        "private_key_file_pwd",
        "private_key_passphrase",
        "client_secret",
        "sslpassword",
        "apiKey",
        "AccountKey",
        "X-Amz-Signature",
    ],
)
def test_a_key_among_the_options_is_refused_and_masked(tmp_path, option):
    url = f"nosuch://127.0.0.1/shop?region=eu&{option}={SECRET}+/=&schema=a"
    assert "holds a password or a key" in failure(configured(tmp_path, {"url": url, "query": "a"}))
    assert without_passwords(url).endswith(f"?region=eu&{option}=***&schema=a")
    assert not passwords(f"nosuch://127.0.0.1/shop?{option}=${{KEY}}")


@pytest.mark.parametrize(
    "option",
    [
        "credentials_path",
        "aws_access_key_id",
        "private_key_file",
        "sslkey",
        "passfile",
        "token_type",
    ],
)
def test_an_option_that_only_points_to_a_secret_is_accepted(option):
    assert not passwords(f"nosuch://127.0.0.1/shop?{option}=value")


@pytest.mark.parametrize("url", ["http://u:s3cret@{}/a.csv", "http://{}/a.csv?api_key=s3cret"])
def test_a_file_that_cannot_be_found_is_named_without_its_key(tmp_path, url):
    assert "***" in failure(configured(tmp_path, url.format(f"127.0.0.1:{free_port()}")))


def test_a_key_from_the_environment_is_masked_in_the_drivers_error(tmp_path, monkeypatch, sqlite):
    sqlite.run("create table events (n)")
    monkeypatch.setenv("KEY", f"{SECRET}+/=")
    log = sqlite.entry(f"select * from '{SECRET}+/='")
    log["url"] += "?credentials_base64=${KEY}"
    with pytest.warns(match="credentials_base64"):  # SQLite has no use for it
        assert "no such table: ***" in failure(configured(tmp_path, log))


@pytest.mark.parametrize(
    "url", ["postgresql://u:a@s3cret@127.0.0.1/shop", "postgresql://u:s3cret/shop", "u:s3cret"]
)
def test_a_malformed_url_in_the_environment_is_not_quoted(tmp_path, monkeypatch, url):
    monkeypatch.setenv("DATABASE_URL", url)
    assert "is not like" in failure(configured(tmp_path, {"url": "${DATABASE_URL}", "query": "a"}))


def test_the_servers_errors_have_no_password(postgres, tmp_path, monkeypatch):
    quoting = postgres.entry("select cast(cast(:word as text) as int)")
    config = configured(tmp_path, quoting | {"params": {"word": os.environ["DB_PASSWORD"]}})
    assert 'integer: "***"' in failure(config)
    monkeypatch.setenv("DB_PASSWORD", f"{SECRET}-but-wrong")
    text = failure(configured(tmp_path, postgres.entry()))
    assert "password authentication failed" in text
    assert "try again" not in text


@pytest.mark.parametrize("options", [[], ["--table", "events"]])
def test_init_refuses_a_password_without_quoting_it(tmp_path, monkeypatch, capsys, options):
    monkeypatch.chdir(tmp_path)
    assert main(["init", f"postgresql://u:{SECRET}@127.0.0.1:{free_port()}/shop", *options])
    assert SECRET not in str(capsys.readouterr())
    assert not list(tmp_path.iterdir())
