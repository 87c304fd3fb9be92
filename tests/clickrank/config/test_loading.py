import pytest

from clickrank import ClickrankError
from clickrank.config import load_config
from clickrank.pipeline.preflight import checked_config
from tests.helpers import GRADED, ROOT, edit


@pytest.fixture
def config(tmp_path):
    return edit(tmp_path / "config.toml", data={"interactions": "log.csv"}, columns=GRADED)


def test_paths_are_relative_to_the_file(config):
    assert load_config(config).data.interactions == [str(config.parent / "log.csv")]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.toml")), ids=lambda p: p.name)
def test_examples_are_valid(example):
    assert checked_config(example).name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colums": {"item": "x"}}, "Did you mean 'columns'"),
        ({"columns": {"event": "e"}}, "exactly one of event and label"),
        ({"columns": {"search": None}}, "set search"),
        ({"split": {"by": "time"}}, r"needs columns\.time"),
        ({"split": {"validation": 0.6, "test": 0.5}}, "less than 1"),
        ({"labels": {"events": {"sale": 40}}}, r"labels\.events\.sale"),
        ({"evaluate": {"baselines": {"seen_last": "a"}}}, "reserved.* such as 'our seen_last'"),
        ({"evaluate": {"baselines": {"Co-visitation": "a"}}}, "'Co-visitation' is reserved"),
        ({"train": {"params": {"max_dept": 3}}}, "no parameter .max_dept"),
        ({"features": [{"encoder": "targte", "columns": "a"}]}, "Did you mean 'target'"),
        ({"features": [{"encoder": "target", "columns": "a", "nois": 1}]}, "Did you mean 'noise'"),
        ({"features": [{"encoder": "target", "columns": "a", "m": -1}]}, "m must be"),
    ],
)
def test_mistakes_are_explained(config, change, message):
    with pytest.raises(ClickrankError, match=message):
        checked_config(edit(config, **change))


def test_xgboosts_own_names_and_aliases_are_accepted(config):
    params = {"learning_rate": 0.1, "reg_lambda": 2, "gamma": 1, "n_jobs": 1, "verbosity": 0}
    params |= {"lambdarank_pair_method": "mean", "eval_metric": "map", "random_state": 1}
    assert checked_config(edit(config, train={"params": params})).train.params == params


def test_a_config_is_utf_8_with_or_without_a_mark(config):
    text = config.read_text()
    config.write_text(text, "utf-8-sig")
    assert load_config(config).columns.item == "item"
    config.write_text(text, "utf-16")
    with pytest.raises(ClickrankError, match=r"config\.toml .* Save it as UTF-8"):
        load_config(config)
