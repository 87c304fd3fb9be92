"""The server as a process: its connections, its workers and its flags."""

import asyncio
import json
import socket
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import uvicorn
from typer import Typer
from typer.testing import CliRunner

from clickrank import ClickrankError
from clickrank.service.http import protocol, server
from clickrank.service.settings import Settings
from flows.cli import api
from tests.clickrank.service.servers import serving
from tests.helpers import eventually

LIMIT = 0.2
GET = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"
POST = b"POST %s HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\n"


async def app(scope, receive, send):
    """`/early` answers without the body, and `/slow` takes longer than a request may."""
    while scope["path"] != "/early" and (await receive()).get("more_body"):
        pass
    if scope["path"] == "/slow":
        await asyncio.sleep(3 * LIMIT)
    headers = [(b"content-length", b"0")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body"})


@pytest.fixture
def caller(monkeypatch):
    """Connects to a server whose keep-alive outlasts its limit on a request."""
    monkeypatch.setattr(protocol, "REQUEST_SECONDS", LIMIT)
    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 3 * LIMIT}
    running = uvicorn.Server(uvicorn.Config(app, http=protocol.TimeLimitedProtocol, **options))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=running.run, args=([listener],))

    def connect(first_bytes):
        # Sent before the server starts, so that a busy machine cannot make them late.
        connection = socket.create_connection(listener.getsockname(), 30)
        connection.sendall(first_bytes)
        thread.start()
        return connection

    yield connect
    running.should_exit = True
    thread.join(30)


def statuses_until_closed(connection):
    with connection, connection.makefile("rb") as received:
        return [int(answer[:3]) for answer in received.read().split(b"HTTP/1.1 ")[1:]]


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"", [408]),
        (b"\r\n", [408]),
        (GET[:20], [408]),
        (POST % b"/" + b"ab", [408]),
        (GET + GET[:20], [200, 408]),
        (POST % b"/early" + b"ab", [200]),
        (POST % b"/slow" + b"abcd", [200]),
        (POST % b"/slow" + b"abcd" + GET[:20], [200, 408]),
        (POST % b"/slow" + b"abcd" + POST % b"/", [200, 408]),
        (GET, [200]),
    ],
)
def test_only_a_half_sent_request_is_cut_off(caller, sent, statuses):
    assert statuses_until_closed(caller(sent)) == statuses


@pytest.mark.parametrize(("first", "rest"), [(POST % b"/early", b"abcd"), (GET, b"\r\n")])
def test_bytes_after_an_answer_do_not_keep_a_connection_open(caller, first, rest):
    connection = caller(first)
    assert b"200 OK" in connection.recv(1_000)
    connection.sendall(rest)
    assert statuses_until_closed(connection) == []


def test_workers_drain_and_leave_nothing_when_their_parent_is_killed(tmp_path):
    flags = ["--model", "shop", "--workdir", tmp_path, "--log", tmp_path / "log", "--workers", 2]
    with serving(*flags) as client:
        children = psutil.Process(client.server.pid).children()
        try:
            mapped = [each.path for child in children for each in child.memory_maps()]
            (folder,) = {Path(path).parent for path in mapped if "clickrank-metrics-" in path}
            body = json.dumps({"items": ["a"]}).encode()
            head = "POST /rank HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n"
            head += f"expect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n"
            address = "127.0.0.1", client.base_url.port
            begun = socket.create_connection(address, 60)
            begun.sendall(head.encode())
            assert b"100 Continue" in begun.recv(100)
            client.server.kill()
            eventually(lambda: is_refused(address), 30, 0.05)
            begun.sendall(body)
            assert statuses_until_closed(begun) == [200]
            eventually(lambda: all(map(has_ended, children)), 30, 0.05)
            assert not folder.exists()
        finally:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()


def is_refused(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "add --log DIR"),
        ({"model": "shop@v1", "log": "log"}, "neither a bundle nor a model"),
        ({"log": "log", "store": "redis://127.0.0.1:1/0?colour=red"}, "option, 'colour'"),
    ],
)
def test_the_parent_reports_a_mistake_without_a_service(tmp_path, monkeypatch, flags, message):
    monkeypatch.setattr(server, "Service", None)
    monkeypatch.setattr(server, "_run", None)
    settings = Settings(**{"model": "shop", "workdir": str(tmp_path), "workers": 2} | flags)
    with pytest.raises(ClickrankError, match=message):
        server.serve(settings)


def invoke(*flags):
    command = Typer()
    command.command()(api.run)
    return CliRunner().invoke(command, ["--model", "shop", *flags], catch_exceptions=False)


def test_flags_reach_the_settings_and_uvicorn(monkeypatch):
    given, options = [], {}
    monkeypatch.setattr(server, "serve", given.append)
    monkeypatch.setattr(uvicorn, "run", lambda _, **passed: options.update(passed))
    invoke()
    invoke("--keep-alive", "9", "--deadline", "0", "--log", "log", "--log-days", "1.5")
    found = [(s.keep_alive_seconds, s.deadline_ms, s.log_days) for s in given]
    assert found == [(75, 250, None), (9, 0, 1.5)]
    server._run("app", given[1])
    assert (options["timeout_keep_alive"], options["http"]) == (9, protocol.TimeLimitedProtocol)
    with pytest.raises(ClickrankError, match="needs --log"):
        invoke("--log-days", "3")
    with pytest.raises(ClickrankError, match="above 0"):
        invoke("--log", "log", "--log-days", "0")
