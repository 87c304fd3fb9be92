"""What needs attention, within the hour; and nothing else."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from clickrank import ClickrankError
from clickrank.model.registry import Registry
from clickrank.monitoring import trainings
from clickrank.monitoring.volume import about_volume
from flows.cli.main import main
from tests.clickrank.monitoring.test_rolling import START, Log, answer, event
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process
from tests.helpers import edit

FAULT = 60
"""The hour at which it starts: noon of the third day."""


def traffic(fault):
    """600 searches an hour around noon, and else 10. Two in five are clicked, and one sells."""
    random = np.random.default_rng(0)
    for hour in range(FAULT + 1):
        kind = fault if hour == FAULT else None
        count = random.poisson(600 if 10 <= hour % 24 < 14 else 10)
        for number, time in enumerate(np.sort(hour + random.random(count))):
            id, chance = f"{hour}-{number}", random.random()
            if kind == "outage":
                return
            yield answer(id, time, is_late=kind == "late" and number % 5 == 0)
            if chance < (0.05 if kind == "few clicks" else 0.4):
                yield event(id, time)
            if chance < 0.2 and kind != "no sales":
                yield event(id, time, "purchase", revenue=9)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (None, set()),
        ("outage", {("searches", "")}),
        ("no sales", {("events", "purchase")}),
        ("few clicks", {("events", "click")}),
        ("late", {("late", "")}),
    ],
)
def test_a_fault_shows_within_the_hour_and_a_night_is_none(tmp_path, fault, expected):
    def findings(hours):
        now = (START + timedelta(hours=hours)).timestamp()
        return {(own.kind, own.column) for own in about_volume(log.days, now)}

    log = Log(tmp_path)
    log.add(*traffic(fault))
    assert findings(FAULT + 1) == expected
    assert fault or not any(findings(hours) for hours in np.arange(25, FAULT, 0.75))


def test_a_failed_training_needs_attention_until_one_ends(tmp_path, prefect_url):
    def overview():
        with in_process(tmp_path / "work", log=str(tmp_path / "log")) as api:
            return api.get("/").text

    config = shops.write(tmp_path)
    command = ["train", f"--config={config}", f"--workdir={tmp_path / 'work'}"]
    assert main(command) == 0
    (tmp_path / "catalog.parquet").rename(tmp_path / "moved")
    assert main(command) == 1
    assert "The last training failed" in overview()
    assert "catalog.parquet" in overview()
    (tmp_path / "moved").rename(tmp_path / "catalog.parquet")
    edit(config, train={"rounds": 5})
    assert main(command) == 0
    assert "training failed" not in overview()


def test_a_training_that_holds_nothing_and_has_not_ended_was_killed(tmp_path):
    registry = Registry(tmp_path, "shop")
    with trainings.noted(registry):
        with registry.storage.hold(trainings.TRAINING), ThreadPoolExecutor() as monitor:
            assert not monitor.submit(list, trainings.about_training(registry)).result()
        assert "killed" in next(trainings.about_training(registry)).text
    for error, expected in (
        (ClickrankError("No rows."), "No rows."),
        (KeyError("word"), "KeyError."),
    ):
        with pytest.raises(type(error)), trainings.noted(registry):
            raise error
        assert next(trainings.about_training(registry)).text.endswith(f"UTC. {expected}")
