import numpy as np
import pytest
import xgboost

from clickrank import Ranker
from clickrank.serving import matrix
from tests.clickrank.activity.logs import SHOP, every_event, trained, write

SEARCHES, PAGES = SHOP.log(sessions=400, days=2)
ROWS = SEARCHES.drop(columns=["grade", "relevance"]).tail(40)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return trained(write(tmp_path_factory.mktemp("matrix"), every_event(SEARCHES, PAGES)))[0].bundle


@pytest.mark.parametrize(
    "limit", [None, "MAX_PRECOMPUTED_ITEMS", "_DENSE_CELLS", "_DENSE_CATALOG_CELLS"]
)
@pytest.mark.parametrize("own", [{}, {"brand": [None, "new"] * 20}])
def test_every_way_to_the_matrix_scores_as_the_bundle_does(bundle, monkeypatch, limit, own):
    if limit:
        monkeypatch.setattr(matrix, limit, 0)
    ranker = Ranker(bundle)
    ranker.warm_up()
    rows = ROWS.drop(columns=bundle.catalogs["items"].attributes, errors="ignore").assign(**own)
    rows.loc[rows.index[3], "product_id"] = "unknown"
    ranker.describe(batch := ranker.reader.read(rows))
    expected = bundle.booster.predict(xgboost.DMatrix(bundle.matrix(batch)))
    assert len(set(expected)) > 20
    np.testing.assert_array_equal(ranker.score(rows), expected)
