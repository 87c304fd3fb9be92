"""A new bucket for each test."""

import threading
from uuid import uuid4

import fsspec
import httpx
import pytest
from werkzeug.serving import make_server

from benchmarks.s3 import S3
from clickrank.io import bucket


class OwnBucket(S3):
    def __init__(self):
        super().__init__()
        self.url = f"s3://shop-{uuid4().hex[:8]}"

    def keys(self, place):
        return [own.key for own in bucket.Bucket(f"{self.url}/{place}").objects()]


@pytest.fixture
def s3(monkeypatch):
    server = make_server("127.0.0.1", 0, app := OwnBucket(), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", address := f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    fsspec.get_filesystem_class("s3").clear_instance_cache()  # they keep an earlier test's port
    httpx.put(f"{address}/{app.url[5:]}", trust_env=False, timeout=60).raise_for_status()
    yield app
    server.shutdown()
