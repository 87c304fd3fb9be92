"""A store and a log that a release's service wrote for the stored bundle, and its next answers."""

import json
import shutil

import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.serving.files import score_file
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import ROOT

STORED = ROOT / "tests" / "stored"
ANSWERS = json.loads((STORED / "service-1" / "answers.json").read_text())


def test_the_store_gives_the_answers_that_it_gave(tmp_path):
    shutil.copytree(STORED / "format-2" / "models", tmp_path / "models")
    shutil.copytree(STORED / "service-1" / "store", tmp_path / "store")
    with in_process(tmp_path, model="stored") as api:
        for answer in ANSWERS:
            found = scores(posted(api, "/rank", **answer["request"]))
            assert found == pytest.approx(answer["scores"], abs=1e-4)


def test_the_log_gives_them_too(tmp_path):
    request, expected = ANSWERS[0].values()  # of a user who was not erased
    rows = pd.DataFrame(request["items"]).rename(columns={"id": "product_id"})
    rows.assign(**request["query"]).to_parquet(tmp_path / "in.parquet")
    files = [str(tmp_path / name) for name in ("in.parquet", "out.parquet")]
    ranker = Ranker.load("stored", workdir=STORED / "format-2")
    score_file(ranker, *files, activity=[str(STORED / "service-1" / "log")])
    found = pd.read_parquet(files[1]).set_index("product_id")["score"].to_dict()
    assert found == pytest.approx(expected, abs=1e-4)
