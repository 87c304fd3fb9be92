import json
import shutil

import pytest

from clickrank.experiments.design import find_experiment, note_log_folder, running_experiment
from clickrank.model.registry import Registry
from clickrank.traffic.log import LogWriter
from clickrank.traffic.records import Answer, Reported, now
from flows.cli.main import main
from tests.helpers import ROOT

STORED = ROOT / "tests" / "stored"


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("CLICKRANK_WORKDIR", str(tmp_path))
    registry = Registry(tmp_path, "stored")
    shutil.copytree(STORED / "format-1" / "models" / "stored", registry.folder)
    for name in ("v2", "v3", "v4"):
        shutil.copytree(registry.folder / "v1", registry.folder / name)
    lineage = registry.version("v2").lineage
    lineage["config"]["columns"] |= {"user": "user", "session": "visit"}
    (registry.folder / "v2" / "lineage.json").write_text(json.dumps(lineage))
    return registry


@pytest.fixture
def command(capsys):
    def command(line, status=0):
        assert main(["experiment", *line.split()]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in line else printed.err or printed.out

    return command


class Traffic:
    def __init__(self, registry):
        self.id, self.log = running_experiment(registry).id, LogWriter(registry.workdir / "log")
        note_log_folder(registry, self.log.folder)

    def show(self, search, teams=(-1, 0, 1), **query):
        shown = {"items": [7, 8, 9], "engine_ranks": [1, 2, 3], "teams": teams, "query": query}
        answer = Answer(time=now(), search_id=search, model=None, experiment=self.id, **shown)
        self.log.append(answer)

    def send(self, search, item, event="click"):
        row = {"search_id": search, "item_id": item, "event": event}
        self.log.append(Reported(time=now(), events=[row]))


@pytest.fixture
def traffic(registry, command):
    command("start stored engine v2")
    traffic = Traffic(registry)
    yield traffic
    traffic.log.close()


def test_an_experiment_starts_stops_and_spares_its_arms_meanwhile(registry, command):
    assert running_experiment(registry) is None
    assert "v2 against engine" in command("start stored engine 2")
    first = running_experiment(registry)
    assert "already comparing engine and v2" in command("start stored v3 v4", 1)
    assert [version.number for version in registry.prune(1)] == [3]
    command("stop stored")
    assert running_experiment(registry) is None
    assert [version.number for version in registry.prune(1)] == [2]
    command("start stored v1 v4")
    assert find_experiment(registry).arms == ("v1", "v4")
    assert find_experiment(registry, first.id).stopped > first.started


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("start stored v1", "Use it as"),
        ("stop stored --id 1", "no running experiment"),
        ("start stored v1 1", "Both arms are v1"),
        ("start stored engine engine", "Both arms are engine"),
        ("start stored v1 v9", "has no version v9"),
        ("start stord v1 v2", "Did you mean 'stored'"),
        ("stop stored", "no running experiment"),
        ("report stored", "has had no experiment"),
    ],
)
def test_mistakes_are_named(registry, command, line, message):
    assert message in command(line, 1)
    assert running_experiment(registry) is None


def test_a_damaged_experiment_is_named_and_nothing_is_pruned(registry, command):
    (registry.folder / "experiment.json").write_text("{")
    assert "Delete it" in command("report stored", 1)
    assert registry.prune(1) == []


def test_a_missing_log_is_named(registry, command):
    command("start stored v1 v2")
    assert "No service has logged" in command("report stored", 1)
    assert "no log folder" in command(f"report stored --log {registry.workdir}/absent", 1)
    assert "has no experiment 5" in command("report stored --id 5", 1)


def test_the_report_says_what_a_verdict_waits_for(traffic, command):
    traffic.send("elsewhere", 8)
    assert "no search of this experiment" in command("report stored")
    traffic.show("a", teams=(-1, -1, -1))
    assert "the same order" in command("report stored")
    traffic.show("b")
    traffic.send("b", 9, "tap")
    assert "These do not count: tap." in command("report stored")
    traffic.send("b", 9)
    assert "too few clicks (1)" in command("report stored")
    assert command("report stored --json")["lift"] == {"estimate": None, "low": -1, "high": None}


def test_damaged_lines_are_counted(traffic, command):
    traffic.show("a")
    traffic.send("a", "9.0")
    with next(traffic.log.folder.iterdir()).open("a") as file:
        file.write('{"type": "ans\n')
    report = command("report stored --json")
    assert (report["wins"], report["damaged_lines"]) == (1, 1)
    assert "being damaged: 1." in command("report stored")


def test_each_click_counts_once_for_the_arm_that_placed_its_item(traffic, command):
    traffic.send("win", "9")  # another worker's file may come first
    for search in ("win", "win", "loss", "tie"):
        traffic.show(search, user=1)
    traffic.show("shared", Visit="x")
    traffic.show("unclicked", user="")
    for search, item, event in [
        *[("win", 9, "click"), ("win", 9.0, "sale"), ("win", 8, "view"), ("win", 1, "click")],
        *[("loss", 8, "Add to cart"), ("tie", 8, "click"), ("tie", 9, "click")],
        *[("shared", 7, "click"), (None, 9, "click"), ("other", 9, "click")],
    ]:
        traffic.send(search, item, event)
    traffic.id = "another"
    traffic.show("other")
    expected = {"searches": 5, "visitors": 3, "wins": 1, "losses": 1, "ties": 2, "winner": None}
    expected |= {"clicks": [2, 2], "shared_clicks": 1, "anonymous_searches": 1}
    expected |= {"unlisted_clicks": 1, "clicks_without_ids": 1, "recent_searches": 5}
    report = command("report stored --json")
    assert {key: report[key] for key in expected} == expected


def test_a_verdict_needs_many_visitors_and_outlives_the_version(registry, traffic, command):
    for number in range(150):
        traffic.show(f"robot {number}", user="robot")
        traffic.send(f"robot {number}", 9)
    report = command("report stored --json")
    assert (report["winner"], report["searches"] + report["excess_searches"]) == (None, 150)
    assert report["excess_searches"] > 0 or report["started"][:10] < now()[:10]
    for number in range(1_000):
        traffic.show(str(number), user=number)
    command("stop stored")
    registry.prune(1)
    for number in range(1_000):
        traffic.send(number, 9 if number % 5 else 8)
    assert command("report stored").startswith("v2 is better than engine.")


def test_stored_experiments_still_open(command, monkeypatch):
    monkeypatch.chdir(STORED / "experiment-1")
    registry = Registry(STORED / "experiment-1", "stored")
    assert running_experiment(registry).arms == ("v1", "engine")
    (stopped,) = registry.folder.glob("experiments/*.json")
    report = command(f"report stored --workdir . --id {stopped.stem} --json")
    assert (report["wins"], report["losses"], report["ties"]) == (3, 1, 1)


def test_a_script_with_a_fresh_id_each_time_makes_no_verdict(traffic, command):
    for number in range(600):
        traffic.show(f"s{number}", user=f"u{number}", words=f"q{number % 50}")
        traffic.send(f"s{number}", 8 + number // 50 % 2)
    for number in range(150):
        traffic.show(f"bot{number}", user=f"b{number}", visit=f"v{number}", words="mine")
        traffic.send(f"bot{number}", 9)
    report = command("report stored --json")
    assert (report["winner"], report["repeated_searches"], report["clicks"]) == (
        None,
        149,
        [300, 301],
    )
    assert any("as a script does: 149" in note for note in report["notes"])


def test_a_stored_experiment_of_format_2_still_opens(tmp_path, command):
    workdir = shutil.copytree(STORED / "experiment-2", tmp_path / "stored")
    report = command(f"report stored --json --workdir {workdir} --log {workdir / 'log'}")
    assert (report["clicks"], report["other_events"]) == ([0, 1], ["looked"])
