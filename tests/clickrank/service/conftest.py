import shutil

import pytest

from clickrank.model.registry import Registry
from tests.clickrank.activity import logs
from tests.clickrank.service import shops
from tests.helpers import promote


class Visits:
    """A simulated shop with sessions, and a model of all but its last events."""

    def __init__(self, folder, train):
        self.searches, pages = logs.SHOP.log(sessions=400, days=2)
        self.events = logs.every_event(self.searches, pages).sort_values("timestamp")
        self.cut = self.searches["timestamp"].quantile(0.93, interpolation="lower")
        early = self.events[self.events["timestamp"] < self.cut]
        self.model = train(logs.write(folder, early, gate={"enabled": False}))["model"]

    def request(self, **query):
        """Of a new visitor, just after the training log."""
        query = {"keywords": "cheap bags", "device": "phone", "user_id": "new"} | query
        items = [{"id": f"{number:05}", "price": 30} for number in range(8)]
        return {"query": {"timestamp": self.time(60)} | query, "items": items}

    def view(self, item="00005", **columns):
        event = {"user_id": "new", "product_id": item, "event": "info"}
        return event | {"timestamp": self.time(50)} | columns

    def time(self, seconds):
        return f"{self.cut.timestamp() + seconds:.0f}"


@pytest.fixture(scope="session")
def visits(tmp_path_factory, train):
    return Visits(tmp_path_factory.mktemp("visits"), train)


@pytest.fixture
def workdir(visits, tmp_path):
    registry = Registry(tmp_path / "work", "shop")
    shutil.copytree(visits.model, registry.folder / "v1")
    promote(registry, "v1")
    return registry.workdir


@pytest.fixture
def stocked(tmp_path, tmp_path_factory):
    return shops.registry_in(tmp_path, tmp_path_factory.mktemp)
