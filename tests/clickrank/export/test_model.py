import json
import re
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, InputWarning, Ranker
from clickrank.export import EngineModel, opensearch
from clickrank.export.engine import packed, slots_for
from tests.clickrank.export.shop import HOSTILE, hard_candidates, items, without_packing

REQUEST = {"user": "u3", "words": "shoes", "budget": 2, "filters": ["plain"]}


@pytest.fixture(scope="module")
def model(bundle):
    return EngineModel.load(bundle, "opensearch")


def plugin_scores(files, documents, params):
    """Follows the plugin's XGBoostJsonParser and NaiveAdditiveDecisionTree."""
    values = {}
    for feature in files["features"]["featureset"]["features"]:
        text = feature["template"]
        for name in feature["params"]:
            for tag in ("{{#toJson}}%s{{/toJson}}" % name, "{{%s}}" % name):  # noqa: UP031
                text = text.replace(tag, json.dumps(params[name]))
        assert "{{" not in text
        (function,) = json.loads(text)["function_score"]["functions"]
        if "weight" in function:
            found = [function["weight"]] * len(documents)
        elif "field_value_factor" in function:
            found = documents[function["field_value_factor"]["field"]]
        else:
            given = function["script_score"]["script"]["params"]
            found = documents[given["field"]]
            if "start" in given:
                slot = slice(given["start"], given["end"])
                found = [int.from_bytes(b64decode(text)[slot]) for text in found]
            if table := given.get("table"):
                found = [table.get(str(level), table["other"]) for level in found]
        values[feature["name"]] = np.array(found, np.float32)
        assert values[feature["name"]].min() >= 0

    def output(node):
        if "leaf" in node:
            return np.float32(node["leaf"])
        assert {"nodeid", "depth", "split", "split_condition", "yes", "no"} <= node.keys()
        yes, no = node["children"]
        assert (yes["nodeid"], no["nodeid"]) == (node["yes"], node["no"])
        return np.where(node["split_condition"] > values[node["split"]], output(yes), output(no))

    return sum(map(output, json.loads(files["model"]["model"]["model"]["definition"])))


@pytest.mark.filterwarnings("ignore::clickrank.InputWarning")
@pytest.mark.parametrize("is_packed", [True, False])
def test_the_opensearch_files_score_hard_rows_as_the_ranker_does(bundle, tmp_path, is_packed):
    version = bundle if is_packed else without_packing(bundle, tmp_path / "old")
    model = EngineModel.load(version, "opensearch")
    files = model.engine.definitions(model.name, model.inputs, model.fields, model.forest.trees)
    catalog, rows = hard_candidates(model, 12, 200)
    documents, found = pd.DataFrame(model.documents(catalog)).set_index("id"), []
    assert list(documents) == list(files["schema"]["properties"])
    for _, search in rows.groupby("search"):
        query = model.parameters(search.iloc[0])["rescore"]["query"]["rescore_query"]
        found += [*plugin_scores(files, documents.loc[search["item"]], query["sltr"]["params"])]
    expected = Ranker.load(bundle).score(rows)
    np.testing.assert_allclose(np.array(found) - model.forest.shift, expected, atol=1e-5, rtol=0)


def test_a_model_takes_one_field_of_opensearch(model):
    assert model.fields == [model.name]
    assert list(model.documents(items())[0]) == ["id", model.name]
    assert model.documents(items()[:0]) == []


def test_an_earlier_version_keeps_the_name_and_fields_that_an_index_may_hold(
    bundle, model, tmp_path
):
    earlier = EngineModel.load(without_packing(bundle, tmp_path / "old"), "opensearch")
    unpacked = EngineModel.load(bundle, "solr")
    assert earlier.name == unpacked.name != model.name
    assert earlier.documents(items()) == unpacked.documents(items())


def test_a_code_gets_as_many_bytes_as_it_needs():
    largest = {"a": 255, "b": 256, "c": 2**16, "d": 2**24}
    codes = {name: np.array([code, 0]) for name, code in largest.items()}
    full, empty = map(b64decode, packed(codes, slots_for(largest)))
    assert full.hex() == "ff" + "0100" + "010000" + "01000000"
    assert empty == bytes(10)


def test_hits_beyond_the_window_keep_their_order_below_those_within_it(model):
    weight = np.float32(model.parameters(REQUEST)["rescore"]["query"]["query_weight"])
    scores = np.array([1e-12, 1, 17.3, 1e12], np.float32)
    assert (scores * weight < np.nextafter(scores, np.inf) * weight).all()
    assert (scores * weight).max() < 1e-7


def test_too_many_items_for_one_request_get_a_warning(model):
    assert not list(opensearch.size_warnings(model.name, {"items.jsonl": 10**8}))
    (warning,) = opensearch.size_warnings(model.name, {"items.jsonl": 11 * 10**7})
    assert "split" in warning.sentence


def test_the_shop_uses_every_kind_of_feature(model):
    used = {coding.feature for coding in model.forest.codings}
    crosses = {"words_x_brand_target", "filters_x_brand_target", "user_x_item_woe"}
    assert {"price", "age", "budget", "item_target", *crosses} <= used
    assert used & set(model.bundle.layout.sparse)


@pytest.mark.parametrize("text", HOSTILE)
def test_no_text_of_a_user_reaches_the_engine(bundle, text):
    model = EngineModel.load(bundle, "solr")
    request = REQUEST | {"user": text, "words": text, "filters": [text]}
    value = r"\d+|'sum\(\d+(,map\(\w+,\d+,\d+,-?\d+,0\))*\)'"
    pattern = rf"\{{!ltr model=\w+ reRankDocs=30( efi\.p\d+=({value}))+\}}"
    assert re.fullmatch(pattern, model.parameters(request, top=30)["rq"], re.ASCII)
    assert all(re.fullmatch(r"\w+", own.name, re.ASCII) for own in model.inputs)


def test_the_catalog_fills_in_what_an_item_lacks(model):
    catalog = items()
    assert model.documents(catalog[["item"]]) == model.documents(catalog)
    assert model.documents(catalog.assign(price=9)) != model.documents(catalog)


def test_bad_input_is_named(model):
    with pytest.raises(ClickrankError, match="no column 'user'"):
        model.parameters({name: v for name, v in REQUEST.items() if name != "user"})
    with pytest.warns(InputWarning, match="budget"):
        model.parameters(REQUEST | {"budget": "plenty"})
    with pytest.raises(ClickrankError, match="1 rows have no id"):
        model.documents(pd.DataFrame({"item": ["0001", None]}))
