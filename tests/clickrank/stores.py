import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from clickrank.traffic.store import open_store


class Server:
    """A real Redis or Valkey on a free loopback port."""

    def __init__(self, folder, password="s3cret-word"):
        program = shutil.which("valkey-server") or shutil.which("redis-server")
        if not program:
            pytest.skip("neither valkey-server nor redis-server is installed")
        pytest.importorskip("redis")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.password, self.url = password, f"redis://:{password}@127.0.0.1:{self.port}/0"
        self.command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.command += ["--dir", str(folder), "--requirepass", password]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.01)
        raise RuntimeError("the server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(tmp_path):
    yield (started := Server(tmp_path))
    started.kill()


@pytest.fixture(params=["sqlite", "redis"])
def place(request, tmp_path, monkeypatch):
    """The arguments of `open_store`. Calls wait long, so that a busy machine fails no test."""
    monkeypatch.setattr("clickrank.traffic.journal.SHORT_TIMEOUT", 10)
    url = request.getfixturevalue("server").url if request.param == "redis" else None
    return url, tmp_path / "store", "shop"


@pytest.fixture
def store(place):
    yield (opened := open_store(*place))
    opened.close()
