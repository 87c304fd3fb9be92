"""The service as a process of its own, and in this one.

There is no deadline unless a test sets one, so that a busy machine changes no answer.
"""

from contextlib import contextmanager

import httpx
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from clickrank.service.access import Access
from clickrank.service.buckets import check_buckets
from clickrank.service.http.app import create_app
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from tests.helpers import eventually, free_port, start


@contextmanager
def serving(*flags, **options):
    """A client, with the process as its `server`."""
    port = free_port()
    arguments = ["api", "--port", port, "--deadline", 0, *flags]
    with (
        start("-m", "flows.cli", *arguments, **options) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            eventually(lambda: client.get("/health").is_success)
            client.server = server
            yield client
        finally:
            server.terminate()


@contextmanager
def in_process(workdir, **flags):
    """A client that opens no socket, with the `service`."""
    settings = Settings(**{"model": "shop", "workdir": str(workdir), "deadline_ms": 0} | flags)
    check_buckets(settings)
    service = Service(settings)
    with TestClient(create_app(service, Access.of(settings))) as client:
        client.service = service
        yield client


def posted(client, route, **body):
    response = client.post(route, json=body)
    assert response.is_success, response.text
    return response.json()


def scores(answer):
    return {item["id"]: item["score"] for item in answer["items"]}


def touches(api):
    """How many distinct events the service has applied."""
    activity = api.service.model.active.current.keeper.activity
    with activity.lock:  # the service's own thread may be in the middle of applying them
        return activity.n_events


def metrics(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
