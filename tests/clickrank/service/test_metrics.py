from types import SimpleNamespace

from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.testclient import TestClient

from clickrank.service import metrics as module
from clickrank.service.metrics import Metrics, Timing


def test_work_after_the_answer_is_not_counted_as_latency(monkeypatch):
    clock, metrics = [100.0], Metrics()
    monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: sum(clock)))

    async def app(*connection):
        clock.append(2)
        await Response(background=BackgroundTask(clock.append, 5))(*connection)

    TestClient(Timing(app, metrics)).get("/")
    assert sum(clock) == 107
    assert b'clickrank_request_seconds_sum{route="other",status="200"} 2.0' in metrics.text()
