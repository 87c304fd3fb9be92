import numpy as np
import pytest
from prefect import get_client

from clickrank import ClickrankError, Ranker
from clickrank.model.registry import Registry
from tests.helpers import edit, eventually, graded_rows, project
from tests.nights import Nights


@pytest.fixture
def nights(tmp_path, train):
    nights = Nights(tmp_path)
    nights.next()
    assert train(nights.config)["gate"]["outcome"] == "promoted"
    return nights


def test_a_scrambled_night_is_refused_and_the_old_model_keeps_serving(nights, train):
    from flows.train import train as flow

    before = Ranker.load("shop", workdir=nights.workdir).score(nights.candidates())
    nights.next()
    bad = nights.next(scrambled=True)
    state = flow(str(nights.config), str(nights.workdir), return_state=True)
    assert (state.name, state.is_completed()) == ("Refused", True)
    assert bad.name in state.message
    assert state.result()["gate"]["files_at_fault"] == [str(bad)]
    after = Ranker.load("shop", workdir=nights.workdir).score(nights.candidates())
    np.testing.assert_array_equal(before, after)

    def alerted():
        wanted = {"filter": {"event": {"name": ["clickrank.model.refused"]}}}
        with get_client(sync_client=True) as client:
            events = client.request("POST", "/events/filter", json=wanted).json()["events"]
        return [str(bad)] in [event["payload"]["files_at_fault"] for event in events]

    assert eventually(alerted)
    bad.unlink()
    assert train(nights.config)["gate"]["outcome"] == "promoted"


def test_a_night_without_new_data_makes_no_version(nights, train):
    assert train(nights.config)["gate"]["outcome"] == "unchanged"
    assert len(Registry(nights.workdir, "shop").versions()) == 1


def test_a_clearly_worse_model_is_refused(tmp_path, train):
    rows = graded_rows(2_000)
    rows["rough"] = rows["quality"] + np.random.default_rng(0).normal(0, 2, len(rows))
    config = project(tmp_path, rows, train={"refit": True})
    train(config)
    entry = {"encoder": "bins", "columns": "quality", "edges": [9], "replace": True}
    gate = train(edit(config, features=[entry]))["gate"]
    assert gate["refusals"][0].startswith("It is clearly worse than the current model")
    assert train(edit(config, gate={"enabled": False}))["gate"]["outcome"] == "promoted"


def test_a_first_model_at_chance_does_not_become_current(tmp_path, train):
    rows = graded_rows()
    result = train(project(tmp_path, rows.assign(grade=rows["grade"].to_numpy()[::-1])))
    assert "beat random order" in result["gate"]["refusals"][0]
    with pytest.raises(ClickrankError, match="No version of model has passed the gate"):
        Ranker.load("model", workdir=tmp_path / "work")


def test_sudden_changes_are_reported(nights, train):
    nights.searches *= 3
    nights.next(change=lambda rows: rows.assign(device=None, grade=rows["grade"].clip(0, 2)))
    changes = "\n".join(train(nights.config)["gate"]["changes"])
    for expected in ("Volume: the new files have 3 times", "Grade 3 went", "'device' went from 0%"):
        assert expected in changes


def test_thirty_nights_with_mild_drift(nights, train):
    edit(nights.config, data={"window_days": 5})
    outcomes = {False: [], True: []}
    for night in range(30):
        log = nights.next(scrambled := night % 6 == 4)
        gate = train(nights.config)["gate"]
        outcomes[scrambled].append(gate["outcome"])
        assert gate["files_at_fault"] == [str(log)] * scrambled
        if scrambled:
            log.unlink()  # as the refusal asks
    assert outcomes[True] == ["refused"] * 5
    assert outcomes[False].count("promoted") >= 0.9 * 25
    assert len(Registry(nights.workdir, "shop").versions()) <= 12
