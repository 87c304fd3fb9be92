import pytest

from tests.clickrank.export.shop import trained


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("exportable"))
