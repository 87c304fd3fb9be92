"""The compiled way to scores beside the plain chain and XGBoost."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from clickrank import Ranker
from clickrank.catalog import catalog
from clickrank.features.block import as_array
from clickrank.ranking.audit import Audit
from clickrank.ranking.compiled.plan import Plan
from clickrank.ranking.query import Candidates, Query
from tests.clickrank.activity.logs import SHOP, every_event, trained, write
from tests.helpers import ROOT, n_signatures, python

STORED = Path(ROOT, "tests", "stored")
SEARCHES, PAGES = SHOP.log(sessions=400, days=2)
ROWS = SEARCHES.drop(columns=["grade", "relevance"]).tail(40)
pytestmark = pytest.mark.filterwarnings("ignore::clickrank.InputWarning")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return trained(write(tmp_path_factory.mktemp("scorer"), every_event(SEARCHES, PAGES)))[0].bundle


@pytest.mark.parametrize("own", [{}, {"brand": [None, "new"] * 20, "price": [3, None] * 20}])
def test_it_scores_as_the_chain_and_xgboost_do(bundle, monkeypatch, own):
    monkeypatch.setattr(catalog, "CHUNK_ROWS", 7)
    ranker = Ranker(bundle)
    rows = ROWS.drop(columns=bundle.catalogs["items"].attributes, errors="ignore").assign(**own)
    rows.loc[rows.index[3], "product_id"] = "unknown"
    batch = ranker.reader.read(rows)
    ranker.add_activity(batch)
    expected = bundle.booster.predict(xgboost.DMatrix(bundle.matrix(batch)))
    assert len(set(expected)) > 20
    np.testing.assert_array_equal(ranker.score(rows), expected)
    np.testing.assert_array_equal(ranker.score_batch(ranker.reader.read(rows)), expected)


def test_only_the_stale_queries_of_a_frame_get_the_fallback(bundle):
    ranker = Ranker(bundle)
    rows = ROWS.copy()
    time = bundle.columns.time
    is_late = rows["search_id"] == rows["search_id"].iloc[-1]
    rows.loc[is_late, time] += pd.Timedelta(days=900)
    scores = ranker.score(rows)
    assert (scores == ranker.fallback.score(rows)).tolist() == is_late.tolist()
    np.testing.assert_array_equal(scores, ranker.score_batch(ranker.reader.read(rows)))


@pytest.mark.parametrize("own_size", [False, True])
def test_every_feature_of_every_encoder_equals_the_chains(own_size):
    ranker = Ranker.load("stored", workdir=STORED / "format-1")
    bundle = ranker.bundle
    rows = pd.read_parquet(STORED / "format-1" / "scored.parquet").sample(frac=1, random_state=0)
    random = np.random.default_rng(0)
    if own_size:
        rows["size"] = random.normal(size=len(rows))
    for name in rows.columns.drop(["search", "time"]):
        rows[name] = rows[name].mask(random.random(len(rows)) < 0.1, None)
    batch = ranker.reader.read(rows)
    bundle.fill(batch)
    expected = bundle.chain.encode(batch).matrix(as_array)
    reader = ranker.cell_reader
    plan = Plan(bundle.chain, bundle.chain.layout().names, reader.catalogs, [])
    found = plan.matrix(reader.read(rows), np.zeros((0, len(rows)), np.float32))
    np.testing.assert_array_equal(found.T, expected)


def test_threads_get_the_scores_that_one_does(ranker, rows):
    queries = [query for _, query in rows.groupby("search_id")][:60]
    queries += [query.assign(price=range(len(query))) for query in queries]
    expected = [ranker.score(query) for query in queries]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(ranker.score, queries)), expected)


def compiles_in_requests(model):
    """Only a new process has no kernel that another test has compiled."""
    ranker = Ranker.load(model)
    ranker.warm_up()
    before = n_signatures()
    query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
    for more, ids, own in [
        ({}, ["00001"], {}),
        ({"tags": ["sale", "new"], "price": 3}, ["00001", "new", 7], {"price": [None, 1.5, "2"]}),
        ({"user_id": None}, ["00002", "00002", "00003"], {"tags": ["a|b", None, "c"]}),
        ({"keywords": 1.5}, ["00002", "00003"], {"brand": ["x", None], "title": [None, "a bag"]}),
    ]:
        request = Query(query | more), Candidates.of(ids, own), Audit(ranker.known_ids)
        ranker.score_cells(ranker.cell_reader.request(*request))
    frame = pd.DataFrame(query | {"product_id": ["00001", "00002"], "user_id": ["a", "b"]})
    ranker.rank(frame.astype("category").assign(price=pd.array([1, 2], "Int64")))
    return n_signatures() - before


def test_no_kernel_is_compiled_after_warming_up(result):
    script = (
        "import sys; from tests.clickrank.ranking.compiled import test_scorer\n"
        "assert test_scorer.compiles_in_requests(sys.argv[1]) == 0"
    )
    done = python("-c", script, result["model"])
    assert done.returncode == 0, done.stderr


def test_scoring_batches_does_not_import_numba(result, rows, tmp_path):
    rows.to_csv(tmp_path / "in.csv", index=False)
    script = (
        "import sys; from clickrank import Ranker\n"
        "import clickrank.export.files, clickrank.pipeline.release\n"
        "import clickrank.pipeline.holdout\n"
        "from clickrank.ranking.files import score_file\n"
        "score_file(Ranker.load_for_batches(sys.argv[1]), *sys.argv[2:])\n"
        "assert 'numba' not in sys.modules"
    )
    done = python("-c", script, result["model"], tmp_path / "in.csv", tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
