import pytest

from clickrank import ClickrankError
from clickrank.config import load_config
from tests.helpers import GRADED, ROOT, edit


@pytest.fixture
def config(tmp_path):
    return edit(tmp_path / "config.toml", data={"interactions": "log.csv"}, columns=GRADED)


def test_paths_are_relative_to_the_file(config):
    assert load_config(config).data.interactions == [str(config.parent / "log.csv")]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.toml")), ids=lambda p: p.name)
def test_examples_are_valid(example):
    assert load_config(example).name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colums": {"item": "x"}}, "Did you mean 'columns'"),
        ({"columns": {"event": "e"}}, "exactly one of event and label"),
        ({"columns": {"search": None}}, "set search"),
        ({"split": {"by": "time"}}, r"needs columns\.time"),
        ({"split": {"validation": 0.6, "test": 0.5}}, "less than 1"),
        ({"labels": {"events": {"sale": 40}}}, r"labels\.events\.sale"),
        ({"train": {"params": {"max_dept": 3}}}, "no parameter .max_dept"),
        ({"features": [{"encoder": "targte", "columns": "a"}]}, "Did you mean 'target'"),
        ({"features": [{"encoder": "target", "columns": "a", "nois": 1}]}, "Did you mean 'noise'"),
        ({"features": [{"encoder": "target", "columns": "a", "m": -1}]}, "m must be"),
    ],
)
def test_mistakes_are_explained(config, change, message):
    with pytest.raises(ClickrankError, match=message):
        load_config(edit(config, **change))
