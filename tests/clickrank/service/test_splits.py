"""A/B tests and the holdback."""

import json

import numpy as np
import pytest

from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ITEMS, QUERY, ids
from tests.helpers import promote


@pytest.fixture
def command(stocked, capsys):
    def command(line, status=0):
        assert main(["experiment", *line.split(), "--workdir", str(stocked.workdir)]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in line else printed.err or printed.out

    return command


def visit(api, user, **more):
    return posted(api, "/rank", query=QUERY | {"user_id": user}, items=ITEMS, **more)


def test_a_split_by_revenue(stocked, tmp_path, command):
    command("start shop engine:no-rules v2 --split 0.5 --metric revenue")
    random = np.random.default_rng(0)
    revenue = {"engine:no-rules": 0, "shop@v2": 0}
    with in_process(stocked.workdir, log=str(tmp_path / "log")) as api:
        api.put("/rules", json=[{"action": "bury", "items": {"id": ITEMS[0]}}])
        posted(api, "/events", user_id="u0", id="a", event="sale", revenue=1e3)  # before her first
        for user in (f"u{number}" for number in range(600)):
            answer = visit(api, user)
            (arm,) = answer["arms"]
            assert visit(api, user, record=False)["arms"] == [arm]
            assert (
                (ids(answer) == ITEMS) == (ids(answer)[-1] != ITEMS[0]) == (answer["model"] is None)
            )
            if random.random() < (0.5 if answer["model"] else 0.15):
                amount = 1e6 if not revenue["engine:no-rules"] and not answer["model"] else 20
                revenue[arm] += amount
                click = {"search_id": answer["search_id"], "id": ITEMS[1], "event": "click"}
                cart = click | {"event": "add_to_cart", "revenue": 5}
                sale = {"user_id": user, "id": ITEMS[1], "event": "sale", "revenue": amount}
                posted(api, "/events", events=[click, cart, *[sale | {"event_id": user}] * 2])
        assert visit(api, None)["experiment"] is None
    report = command("report shop --json")
    assert (report["winner"], sum(report["visitors"])) == ("v2", 600)
    assert report["sample_ratio"]["is_ok"]
    found = report["metrics"]
    assert np.multiply(found["revenue"]["means"], report["visitors"]) == pytest.approx(
        [*revenue.values()]
    )
    assert found["revenue"]["means"][0] > found["revenue"]["means"][1]
    assert found["clicks"]["means"] == found["conversion"]["means"]
    assert "v2 is better than engine:no-rules in revenue per visitor" in command("report shop")

    (file,) = (tmp_path / "log").iterdir()
    lines = file.read_text().splitlines()
    file.write_text(
        "\n".join(line for n, line in enumerate(lines) if "shop@v2" in line or n % 3 == 0)
    )
    report = command("report shop --json")
    assert (report["winner"], report["sample_ratio"]["is_ok"]) == (None, False)
    assert "sample ratio is off" in report["verdict"]


def test_a_holdback_outlives_promotions_and_stays_out_of_experiments(stocked, tmp_path, command):
    command("holdback shop --share 0.2")
    users = [f"u{number}" for number in range(200)]
    with in_process(stocked.workdir, log=str(tmp_path / "log"), explore=1) as api:
        held = {user for user in users if ids(visit(api, user)) == ITEMS}
        assert 20 < len(held) < 60
        promote(stocked, "v2")
        command("start shop v1 v2")
        api.service.refresh()
        for user in users:
            answer = visit(api, user)
            assert answer["arms"] == (["engine"] if user in held else ["shop@v1", "shop@v2"])
    assert command("report shop --json")["visitors"] == 200 - len(held)
    report = command("report shop --id holdback --json")
    assert (report["visitors"], report["metric"]) == ([len(held), 200 - len(held)], "revenue")
    assert "Send `revenue`" in report["verdict"]
    command("stop shop --id holdback")
    assert command("report shop --id holdback --json")["stopped"]
    assert sum(bool(record.assigned) for record in read_log(tmp_path / "log")) == 400


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("start shop engine v1 --split 1", "between 0 and 1"),
        ("start shop engine v1 --metric revenue", "needs --split"),
        ("start shop v1:no-rules v1", "needs --split"),
        ("start shop v1 v1 --split 0.5", "Both arms"),
        ("stop shop --id holdback", "no running holdback"),
        ("holdback shop --split 0.5", "Use it as"),
    ],
)
def test_mistakes(command, line, words):
    assert words in command(line, status=1)
