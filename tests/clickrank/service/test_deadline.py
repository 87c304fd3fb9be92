"""The service when it cannot keep up. Ranking is held up by taking the state's lock."""

import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import redis
import uvicorn

from clickrank.service.access import Access
from clickrank.service.http.app import create_app
from clickrank.service.http.protocol import TimeLimitedProtocol
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.traffic.log import read_log
from tests.clickrank.service.servers import in_process, metrics, posted, scores
from tests.helpers import eventually, free_port


def held_up(service):
    return service.model.active.current.keeper.activity.lock


@contextmanager
def on_a_socket(service):
    port = free_port()
    app = create_app(service, Access.of(service.settings))
    config = uvicorn.Config(app, port=port, log_level="critical", http=TimeLimitedProtocol)
    server = uvicorn.Server(config)
    (thread := threading.Thread(target=server.run)).start()
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            eventually(lambda: client.get("/health").is_success, pause=0.02)
            client.connections = server.server_state.connections
            yield client
    finally:
        server.should_exit = True
        thread.join()


def test_past_the_deadline_the_engines_order_is_given_and_logged(visits, workdir, tmp_path):
    request = visits.request()
    with in_process(workdir, log=str(tmp_path / "log"), deadline_ms=50) as api:
        with held_up(api.service), ThreadPoolExecutor(5) as callers:
            answers = list(callers.map(lambda _: posted(api, "/rank", **request), range(5)))
            assert api.get("/health").json()["status"] == "ok"
            assert api.get("/ready").is_success
        assert metrics(api)["clickrank_late_answers_total",] == 5
    engine = [item["id"] for item in request["items"]]
    for answer in answers:
        assert (list(scores(answer)), answer["model"]) == (engine, None)
        assert "could not rank within its deadline" in answer["warnings"][0]
    logged = {r.search_id: (r.items, r.model) for r in read_log(tmp_path / "log")}
    assert logged == {answer["search_id"]: (engine, None) for answer in answers}


def test_nothing_is_recorded_for_a_caller_who_has_gone(visits, workdir, tmp_path):
    log = tmp_path / "log"
    service = Service(Settings(model="shop", workdir=str(workdir), log=str(log), deadline_ms=0))
    body = json.dumps(visits.request(search_id="gone"))
    head = "POST /rank HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n"
    with on_a_socket(service) as api:
        with held_up(service):
            for _ in range(3):  # one is being ranked, and two wait for it
                with socket.create_connection(("127.0.0.1", api.base_url.port)) as caller:
                    caller.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
                    api.get("/health")
            eventually(lambda: len(api.connections) == 1, pause=0.02)
        name = "clickrank_request_seconds_count", "/rank", "499"
        eventually(lambda: metrics(api).get(name) == 3, pause=0.02)
        posted(api, "/rank", **visits.request(search_id="stayed"))
    assert [record.search_id for record in read_log(log)] == ["stayed"]


def test_events_that_wait_for_a_frozen_store_hold_up_no_search(visits, workdir, server):
    with in_process(workdir, store=server.url) as api, ThreadPoolExecutor(60) as callers:
        posted(api, "/events", **visits.view())
        expected = eventually(
            lambda: not (a := posted(api, "/rank", **visits.request()))["warnings"] and a
        )
        os.kill(server.process.pid, signal.SIGSTOP)
        posts = [callers.submit(api.post, "/events", json=visits.view()) for _ in range(60)]
        answer = posted(api, "/rank", **visits.request())
        assert not all(post.done() for post in posts)
        assert {post.result().status_code for post in posts} == {503}
        assert api.get("/ready").is_success
    assert scores(answer) == scores(expected)
    assert "without the store's activity" in answer["warnings"][0]


def test_a_flushed_store_is_noticed_and_its_activity_kept(visits, workdir, server):
    with in_process(workdir, store=server.url) as api:
        posted(api, "/events", **visits.view())
        expected = scores(posted(api, "/rank", **visits.request()))
        with redis.Redis.from_url(server.url) as client:
            client.flushall()
        eventually(lambda: "flushed or replaced" in (api.get("/health").json()["problem"] or ""))
        eventually(lambda: list(workdir.glob("store/*.snapshots/[!.]*.snapshot")))
    with in_process(workdir, store=server.url) as api:
        assert scores(posted(api, "/rank", **visits.request())) == expected


def test_a_process_is_not_ready_until_it_has_read_the_store(workdir, server):
    server.kill()
    with in_process(workdir, store=server.url) as api:
        assert (api.get("/health").status_code, api.get("/ready").status_code) == (200, 503)
        server.start()
        eventually(lambda: api.get("/ready").is_success)
