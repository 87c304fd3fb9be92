from functools import partial

import pytest

from tests.clickrank.activity.live.traffic import Version, model


@pytest.fixture
def ranker(tmp_path_factory):
    return model(tmp_path_factory.mktemp)


@pytest.fixture
def follow(store, ranker, tmp_path):
    return partial(Version, store, ranker, tmp_path)
