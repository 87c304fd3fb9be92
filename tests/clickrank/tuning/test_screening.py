import pytest

from clickrank.tuning.proposals import Variant
from clickrank.tuning.signals import screened
from clickrank.tuning.validation import CrossValidation
from tests.clickrank.tuning import logs
from tests.helpers import edit, pipeline


@pytest.mark.parametrize("default_features", [True, "exportable"])
def test_an_exportable_plan_gets_only_exportable_proposals(tmp_path, default_features):
    """Colour and shape are columns of the log, which an engine's documents lack."""
    with pipeline(edit(logs.cross(tmp_path), default_features=default_features)) as stages:
        found = screened(CrossValidation(stages), Variant.of(stages.config))
    read = {column for entries in found for entry in entries for column in entry["columns"]}
    assert ("colour" in read) == (default_features is True)
