"""Events count once and are not lost, whichever of the store and the log fails."""

import os
import signal
from contextlib import closing

import pytest

from clickrank.traffic.log import read_log
from clickrank.traffic.store import decoded, open_store
from tests.clickrank.service.servers import in_process, posted, scores, touches
from tests.helpers import eventually

SALE = {"user_id": "new", "product_id": "00005", "event": "sale", "revenue": 100}


def events_in(records):
    return [event for record in records if record.type == "events" for event in record.events]


def stored(*place):
    with closing(open_store(*place)) as store:
        return [decoded(entry) for entry in store.read(0, 1_000, 5)]


def test_a_sale_that_comes_while_the_store_is_frozen_counts_once(workdir, server, tmp_path):
    with in_process(workdir, store=server.url, log=str(tmp_path / "log")) as api:
        os.kill(server.process.pid, signal.SIGSTOP)
        try:
            receipt = posted(api, "/events", **SALE)
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        assert "count once the store is back" in receipt["warnings"][-1]
        eventually(lambda: api.get("/health").json()["status"] == "ok")
        assert events_in(stored(server.url, tmp_path, "shop"))[0] == SALE
        api.service.catch_up()
        assert touches(api) == 1
    assert events_in(read_log(tmp_path / "log")) == [SALE]


@pytest.mark.parametrize("cause", ["log", "backlog"])
def test_a_refusal_keeps_nothing(workdir, tmp_path, monkeypatch, cause):
    log = tmp_path / "log"
    with in_process(workdir, log=str(log)) as api:
        if cause == "log":
            log.write_text("a file, where the folder should be")
        else:
            monkeypatch.setattr("clickrank.traffic.backlog.MAX_BYTES", 0)
        assert api.post("/events", json=SALE).status_code == 503
    assert stored(None, workdir / "store", "shop") == []
    assert not log.is_dir() or list(read_log(log)) == []


def test_an_empty_store_is_restored_from_the_log_without_erased_users(
    visits, workdir, server, tmp_path
):
    flags = {"store": server.url, "log": str(tmp_path / "log")}
    with in_process(workdir, **flags) as api:
        posted(api, "/events", events=[visits.view(), visits.view(user_id="erased")])
        assert api.delete("/users/erased").is_success
        before = scores(posted(api, "/rank", **visits.request(), record=False))
    server.kill()
    server.start()
    for snapshot in (workdir / "store").rglob("*.snapshot"):
        snapshot.unlink()
    with in_process(workdir, **flags) as api:
        assert events_in(stored(server.url, tmp_path, "shop")) == [visits.view()]
        after = scores(posted(api, "/rank", **visits.request(), record=False))
        assert touches(api) == 1
    assert max(after, key=after.get) == max(before, key=before.get) == "00005"
