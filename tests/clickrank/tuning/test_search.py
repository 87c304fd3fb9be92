import itertools
from types import SimpleNamespace

import pandas as pd
import pytest

from clickrank.config import load_config
from clickrank.tuning.proposals import Variant
from clickrank.tuning.search import TOGETHER, Tuner, write_tuned_config
from clickrank.tuning.validation import CrossValidation
from tests.clickrank.tuning import logs
from tests.helpers import pipeline, project


def searched(config, **budget):
    with pipeline(config) as stages:
        search = Tuner(stages)
        return search.run(**budget), search


def has_entry(config, encoder, columns, **options):
    entries = [(e.encoder, set(e.columns), e.options) for e in config.features]
    return (encoder, columns, options) in entries


@pytest.mark.parametrize(
    ("log", "trials", "is_found"),
    [
        (
            logs.ratio,
            2,
            lambda c: has_entry(c, "arithmetic", {"price", "weight"}, operation="ratio"),
        ),
        (logs.cross, 2, lambda c: has_entry(c, "target", {"colour", "shape"})),
        (logs.depth, 8, lambda c: c.train.params["max_depth"] >= 10),
        (logs.window, 2, lambda c: "1min" in c.activity.half_lives),
    ],
    ids=["ratio", "cross", "depth", "window"],
)
def test_a_planted_gain_is_found_and_holds_on_the_test_queries(tmp_path, log, trials, is_found):
    config, output = log(tmp_path), tmp_path / "tuned.toml"
    best, search = searched(config, max_trials=trials)
    with pipeline(config) as stages:
        write_tuned_config(config, stages.config, best, output)
        tuned = load_config(output)
        assert Variant.of(tuned) == best and is_found(tuned), search.trials
        before, after = (
            p.run().evaluated.metrics["ndcg@10"] for p in (stages, stages.variant(tuned))
        )
    assert after > before + 0.02


def test_what_looked_promising_on_noise_is_not_kept(tmp_path):
    config = project(tmp_path, logs.crossed_rows(strength=0))
    best, search = searched(config, max_trials=8)
    assert (search.trials[-1].change, search.trials[-1].outcome) == (TOGETHER, "not confirmed")
    assert best == Variant.of(load_config(config))
    assert "kept" not in {trial.outcome for trial in search.trials}


def test_the_search_never_sees_test_labels(tmp_path):
    rows = logs.crossed_rows()
    first = project(tmp_path / "a", rows)
    with pipeline(first) as stages:
        searches, split = (pd.read_parquet(a.path) for a in (stages.label(), stages.split()))
    is_test = rows["search"].isin(searches["search"][split["__split"] == "test"])
    second = project(tmp_path / "b", rows.assign(grade=rows["grade"] ^ is_test))
    ours, theirs = (searched(config, max_trials=2)[1].trials for config in (first, second))
    assert is_test.any() and ours == theirs
    assert "kept" in {trial.outcome for trial in ours}


def test_an_interrupted_search_resumes_and_spends_its_time_once(tmp_path, monkeypatch):
    # Each measurement takes one second of the budget.
    monkeypatch.setattr(
        "clickrank.tuning.search.time", SimpleNamespace(perf_counter=itertools.count().__next__)
    )
    whole = searched(logs.cross(tmp_path / "whole"), seconds=20)[1]
    config, scores, calls = logs.cross(tmp_path / "cut"), CrossValidation.scores, itertools.count()

    def interrupted(*arguments):
        if next(calls) == 6:
            raise KeyboardInterrupt
        return scores(*arguments)

    monkeypatch.setattr(CrossValidation, "scores", interrupted)
    with pytest.raises(KeyboardInterrupt):
        searched(config, seconds=20)
    resumed = searched(config, seconds=20)[1]
    assert resumed.trial_log.replayed == 7  # with the screening
    assert resumed.trials == whole.trials
