"""The shell blocks of docs/tutorial.md, changes.md and orders.md, as a reader runs them."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.clickrank.retrieval import orders
from tests.clickrank.service.servers import eventually, serving
from tests.helpers import ROOT

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
CHANGES = (ROOT / "docs" / "changes.md").read_text()
ORDERS = (ROOT / "docs" / "orders.md").read_text()
ADDRESS = "127.0.0.1:8000"


def blocks(language, page=TUTORIAL):
    return re.findall(rf"^```{language}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)


def shell(block, folder, address=ADDRESS):
    """What it prints, with this installation's commands first on the path."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", block.replace(ADDRESS, address)],
        cwd=folder,
        env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"{block}\n{done.stdout}"
    return done.stdout


def assert_quotes(quoted, printed):
    """Scores may differ between machines, and long lines are wrapped."""

    def plain(text):
        return " ".join(re.sub(r"\d\.\d+", "N", text).split())

    for line in quoted.splitlines():
        assert plain(line) in plain(printed)


def ids(answer):
    return [item["id"] for item in answer["items"]]


def test_the_tutorial_leads_from_a_log_to_a_service_with_rules(tmp_path, prefect_url):
    simulate, draft, train, serve, rank, click, explain, steer, rank_again = blocks("sh")
    head, summary, explanation = blocks("text")

    assert shell(simulate, tmp_path) == head
    assert "No problems found." in shell(draft, tmp_path)
    assert_quotes(summary, shell(train, tmp_path))

    program, command, *flags = shlex.split(serve)
    assert (program, command) == ("clickrank", "api")
    with serving(*flags, cwd=tmp_path) as api:

        def run(block):
            return shell(block, tmp_path, api.base_url.netloc.decode())

        answer = json.loads(run(rank))
        assert (answer["model"], answer["warnings"]) == ("shop@v1", [])
        assert ids(answer)[-1] == "00300"
        assert ids(answer)[0] != "00003"
        assert "00001" in ids(answer)

        assert json.loads(run(click)) == {"accepted": 1, "rejected": [], "warnings": []}
        assert_quotes(explanation, run(explain))

        assert "2 rules" in run(steer)
        answer = json.loads(run(rank_again))
        first = answer["items"][0]
        assert (first["id"], first["rules"]) == ("00003", ["bag of the week"])
        assert first["reasons"]
        assert "00001" not in ids(answer)

        paths = re.findall(rf"<http://{ADDRESS}(/.*?)>", TUTORIAL)
        for path, words in zip(paths, ["Click rate", "cheap bags", "poorly rated"], strict=True):
            assert words in api.get(path).raise_for_status().text

        follow_the_guide_to_changes(run, api)


def follow_the_guide_to_changes(run, api):
    trial, promote, roll_back, draft, keep, history = blocks("sh", CHANGES)

    def served():
        return api.get("/health").json()["model"]

    printed = run(trial)
    assert "queries that neither saw" in printed
    assert "shop@v2 with the stored rules" in printed
    assert served() == "shop@v1"

    assert "shop@v2 is now the current model" in run(promote)
    eventually(lambda: served() == "shop@v2")
    run(roll_back)
    eventually(lambda: served() == "shop@v1")

    assert "revision 2 (a draft)" in run(draft)
    assert "3 rules" in run(keep)
    printed = run(history)
    for words in ["search team", "not before the sale is over", "more revenue in the test"]:
        assert words in printed


def test_the_guide_leads_from_an_order_export_to_three_lists(tmp_path, prefect_url):
    names = {"machine-3-1": "kettle-red", "refill-3-1": "descaler", "machine-4-0": "toaster"}
    (header,) = (block.splitlines()[0].split(",") for block in blocks("csv", ORDERS))
    lines = orders.lines().replace(names).assign(quantity=1).set_axis(header, axis=1)
    lines.to_csv(tmp_path / "orders.csv", index=False)
    orders.CATALOG.replace(names).to_csv(tmp_path / "catalog.csv", index=False)
    train, serve, *requests = blocks("sh", ORDERS)

    assert "shop@v1 is now the current model" in shell(train, tmp_path)
    (config,) = blocks("toml", ORDERS)
    assert tomllib.loads((tmp_path / "shop.toml").read_text()) == tomllib.loads(config)
    with serving(*shlex.split(serve)[2:], cwd=tmp_path) as api:

        def run(block):
            quiet = block.replace("curl localhost:8000", f"curl -s {ADDRESS}")
            return json.loads(shell(quiet, tmp_path, api.base_url.netloc.decode()))

        similar, together, again, receipt = map(run, requests)
        assert sorted(ids(similar)) == ["machine-3-0", "machine-3-2", "machine-3-3"]
        assert "descaler" in ids(together)[:3]
        assert set(ids(again)) == set(lines["sku"][lines["customer_id"] == "c7"]) != set()
        assert receipt == {"accepted": 1, "rejected": [], "warnings": []}
        assert set(ids(run(requests[2]))) == {*ids(again), "toaster"}
