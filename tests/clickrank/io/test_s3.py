import fsspec
import pandas as pd
import pyarrow as pa
import pytest

from clickrank import ClickrankError
from clickrank.io.content import content_digest
from clickrank.io.output import write_table
from clickrank.io.remote import explained
from clickrank.io.sources import Source
from tests.helpers import edit, free_port, recomputed


@pytest.fixture
def s3(s3):
    return fsspec.filesystem("s3")


def test_logs_and_scores_live_in_a_bucket(s3, shop, train, tmp_path):
    from flows.score import score

    local = train(shop)
    s3.mkdir("shop")
    s3.put([str(log) for log in tmp_path.glob("logs/*")], "shop/logs/")
    s3.put(str(tmp_path / "catalog.parquet"), "shop/catalog.parquet")
    edit(shop, data={"interactions": "s3://shop/logs/*.csv", "items": "s3://shop/catalog.parquet"})
    remote = train(shop)
    assert remote["metrics"] == local["metrics"]
    assert "ingest" not in recomputed(train(shop))

    s3.pipe("shop/logs/day-00.csv", s3.cat("shop/logs/day-00.csv").replace(b"phone,", b"watch,"))
    assert "ingest" in recomputed(train(shop))

    rows = score(remote["model"], "s3://shop/logs/day-01.csv", "s3://shop/scored.parquet")
    assert pd.read_parquet("s3://shop/scored.parquet")["score"].count() == rows
    with pytest.raises(ClickrankError, match="s3://absent"):
        train(edit(shop, data={"interactions": "s3://absent/*.csv"}))


def test_storage_errors_are_explained_or_left_to_be_retried(s3, tmp_path):
    s3.mkdir("logs")
    s3.pipe("logs/a.csv", b"x,y\n")
    with Source(url="s3://logs/a.csv").open("utf-8") as file:
        assert file.read() == "x,y\n"
    with pytest.raises(ClickrankError, match=r"Cannot read s3://logs/gone\.csv: it does not exist"):
        content_digest("s3://logs/gone.csv", tmp_path)
    with pytest.raises(ClickrankError, match="Cannot write s3://absent"):
        write_table(iter([pa.table({"x": [1]})]), "s3://absent/a.csv")
    closed = {"endpoint_url": f"http://127.0.0.1:{free_port()}"}
    once = {"retries": {"total_max_attempts": 1}}
    unreachable = fsspec.filesystem("s3", config_kwargs=once, **closed)
    unreachable.retries = 1
    with pytest.raises(ConnectionError, match="Cannot read"), explained("read", "s3://logs/a.csv"):
        unreachable.cat("logs/a.csv")
