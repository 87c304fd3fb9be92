import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.helpers import eventually, free_port

PASSWORD = "s3cret/w@rd:%41 #?"


class Database:
    """A database, with its URL as a config writes it."""

    def __init__(self, url, real_url):
        self.url = url
        self.engine = sa.create_engine(
            real_url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT"
        )

    def run(self, *statements):
        with self.engine.connect() as connection:
            for statement in statements:
                connection.execute(sa.text(statement))

    def add(self, table, frame):
        with self.engine.execution_options(isolation_level="SERIALIZABLE").begin() as connection:
            frame.to_sql(table, connection, index=False, if_exists="append")

    def entry(self, query="select * from events", **keys):
        return {"url": self.url, "query": query, **keys}


@pytest.fixture(scope="session")
def postgres_server():
    """A real PostgreSQL on a free loopback port."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or next(iter(debian), None)):
        pytest.skip("PostgreSQL is not installed")
    pytest.importorskip("psycopg")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        create = ["-D", "data", "-U", "shop", "--pwfile", "password", "-A", "scram-sha-256"]
        subprocess.run([initdb, *create, "-E", "UTF8", "--no-locale", "-N"], check=True, **options)
        port, program = free_port(), Path(initdb).resolve().with_name("postgres")
        listen = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        process = subprocess.Popen([program, *listen, "-c", "timezone=Asia/Tokyo"], **options)
        url = sa.URL.create("postgresql", "shop", PASSWORD, "127.0.0.1", port, "postgres")

        def is_up():
            assert process.poll() is None, "the server did not start"
            with suppress(sa.exc.OperationalError):
                Database("", url).run("select 1")
                return True

        try:
            eventually(is_up, pause=0.05)
            yield url
        finally:
            process.terminate()
            process.wait()


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    name = f"shop_{uuid.uuid4().hex[:8]}"
    Database("", postgres_server).run(f"create database {name}")
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    url = f"postgresql://shop:${{DB_PASSWORD}}@127.0.0.1:{postgres_server.port}/{name}"
    return Database(url, postgres_server.set(database=name))


@pytest.fixture
def sqlite(tmp_path):
    return Database("sqlite:///shop.db", f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)
