"""An erased user stays erased."""

import gzip
import shutil

import numpy as np
import pandas as pd

from clickrank import Ranker
from clickrank.config.traffic import ERASURES
from clickrank.data.erased import ERASED
from clickrank.traffic.erasing import key_of
from clickrank.traffic.erasures import read_erasures
from clickrank.traffic.log import read_log
from clickrank.traffic.tidying import tidy_log
from flows.cli.main import main
from tests.clickrank.io.served import served, simulated, write
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import pipeline

RECORDS = list(simulated(300))
HERS = {r.search_id for r in RECORDS if r.type == "answer" and r.query["user_id"] == "u7"}


def is_hers(record):
    return (record.search_id if record.type == "answer" else record.events[0]["search_id"]) in HERS


def erase(folder, user="u7"):
    with in_process(folder / "service", log=str(folder / "log")) as api:
        assert api.delete(f"/users/{user}?column=user_id").is_success


def test_training_is_as_if_she_had_never_come(tmp_path):
    config = served(tmp_path / "all", RECORDS, activity={})
    with pipeline(config) as stages:
        before = Ranker.load(stages.publish().path).bundle.activity.history.events
    erase(tmp_path / "all")
    with pipeline(config) as stages:
        erased = Ranker.load(stages.publish().path).bundle
        assert stages.label().filtered[ERASED] == (before["user"] == key_of("u7")).sum() > 20
        assert stages.run().labelled.left_out_files == {}
    others = [record for record in RECORDS if not is_hers(record)]
    with pipeline(served(tmp_path / "others", others, activity={})) as stages:
        never = Ranker.load(stages.publish().path).bundle
    assert erased.booster.save_raw() == never.booster.save_raw()
    np.testing.assert_array_equal(erased.activity.history.ids, never.activity.history.ids)


def test_what_she_does_afterwards_counts(tmp_path):
    config = served(tmp_path, RECORDS)
    erase(tmp_path)
    query = {"user_id": "u7", "keyword": "k1", "timestamp": RECORDS[0].time, "search_id": "back"}
    with in_process(tmp_path / "service", log=str(tmp_path / "log")) as api:
        posted(api, "/rank", query=query, items=["i1", "i2"])
    with pipeline(config) as stages:
        rows = pd.read_parquet(stages.label().path)
    assert set(rows.loc[rows["user_id"] == "u7", "search_id"]) == {"back"}


def test_a_store_that_was_lost_learns_of_her_from_the_log(visits, workdir, tmp_path):
    user = visits.events[visits.events["timestamp"] < visits.cut]["user_id"].iloc[-1]
    hers, strangers = (visits.request(user_id=u) | {"record": False} for u in (user, "new"))
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        before = scores(posted(api, "/rank", **hers))
        api.delete(f"/users/{user}")
        after = scores(posted(api, "/rank", **hers))
    shutil.rmtree(workdir / "store")
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        assert scores(posted(api, "/rank", **hers)) == after != before
        assert posted(api, "/rank", **strangers)["warnings"] == []
    assert user.encode() not in (tmp_path / "log" / ERASURES).read_bytes().replace(
        b'"user_id"', b""
    )


def test_an_erasure_that_only_the_store_has_reaches_the_log(workdir, tmp_path):
    with in_process(workdir) as api:
        api.delete("/users/u7")
    with in_process(workdir, log=str(tmp_path / "log")):
        assert [user.number for user in read_erasures(tmp_path / "log")] == [key_of("u7")]


def test_scrub_rewrites_plain_and_compressed_files(tmp_path, capsys):
    log = tmp_path / "log"
    clicks = write(log, [record for record in RECORDS if record.type == "events"])
    clicks.rename(log / f"20200101T00{clicks.name[11:]}")
    tidy_log(log)
    write(log, [record for record in RECORDS if record.type == "answer"])
    erase(tmp_path)
    assert main(["scrub", "--log", str(log)]) == 0
    assert f"removed: {sum(map(is_hers, RECORDS))}, in 2 files" in capsys.readouterr().out
    others = sorted((r for r in RECORDS if not is_hers(r)), key=lambda r: r.type == "answer")
    assert list(read_log(log)) == others
    assert b"search_id" in gzip.decompress(next(log.glob("*.gz")).read_bytes())
    assert main(["scrub", "--log", str(log)]) == 0
    assert "removed: 0," in capsys.readouterr().out
