"""The service as users run it: in processes that are killed, starved of disk and stopped."""

import json
import resource
import socket

import numpy as np
import pandas as pd
import psutil

from benchmarks.replay import calls, replay
from flows.score import score
from tests.clickrank.service.servers import posted, serving
from tests.helpers import eventually


def test_a_replay_with_a_kill_gives_the_scores_of_a_file(visits, workdir, tmp_path, prefect_url):
    events = visits.events[visits.events["timestamp"] >= visits.cut]
    shown = visits.searches[visits.searches["timestamp"] >= visits.cut]
    shown = shown.sort_values(["timestamp", "search_id", "position"])
    shown = shown.drop(columns=["grade", "relevance", "position"])
    touches = events[events["event"] != "view"].drop(columns="position")
    names = {"search": "search_id", "item": "product_id", "time": "timestamp"}
    traffic, found = calls(shown, touches, own=["price"], **names), {}
    flags, half = ["--model", "shop", "--workdir", workdir], len(traffic) // 2
    with serving(*flags) as api:
        found |= replay(api, traffic[:half])
        api.server.kill()
    with serving(*flags, "--workers", 2) as api:
        api.headers["connection"] = "close"  # so that both workers get requests
        retried = [call for call in traffic[:half] if call.route == "/events"]
        found |= replay(api, retried + traffic[half:])
        sent = sum(len(call.body.get("events", ())) for call in retried + traffic[half:])
        assert f'clickrank_events_total{{outcome="accepted"}} {sent}.0' in api.get("/metrics").text

    files = [str(tmp_path / f"{name}.parquet") for name in ("in", "out", "events")]
    shown.to_parquet(files[0])
    events.to_parquet(files[2])
    score(str(visits.model), files[0], files[1], activity=files[2])
    expected = pd.read_parquet(files[1]).set_index(["search_id", "product_id"])["score"]
    assert len(expected) == len(found) > 400
    np.testing.assert_allclose([found[key] for key in expected.index], expected, atol=1e-6)


def test_a_full_disk_does_not_stop_ranking_and_sigterm_drains(visits, workdir, tmp_path):
    with serving("--model", "shop", "--workdir", workdir, "--log", tmp_path / "log") as api:
        process, unlimited = psutil.Process(api.server.pid), resource.RLIM_INFINITY
        process.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))  # now no file can grow
        answer = posted(api, "/rank", **visits.request())
        assert (len(answer["items"]), "log cannot be written" in answer["warnings"][-1]) == (
            8,
            True,
        )
        assert api.post("/events", json=visits.view()).status_code == 503
        assert api.get("/health").json()["status"] == "degraded"
        process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        posted(api, "/events", **visits.view())
        eventually(lambda: api.get("/health").json()["status"] == "ok")

        body, address = json.dumps(visits.request()).encode(), ("127.0.0.1", api.base_url.port)
        head = "POST /rank HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n"
        head += f"expect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n"
        with socket.create_connection(address, 60) as begun:
            begun.sendall(head.encode())
            assert b"100 Continue" in begun.recv(100)
            api.server.terminate()
            eventually(lambda: all(c.status != "LISTEN" for c in process.net_connections()))
            begun.sendall(body)
            assert b"200 OK" in begun.recv(100)
        api.server.wait(60)
