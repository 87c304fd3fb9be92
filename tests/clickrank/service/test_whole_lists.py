"""Trained on the service's log, a shown item has the features that it had among all candidates."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from clickrank.activity.events import SHOWN
from clickrank.features.block import as_array
from clickrank.features.chain import with_ancestors
from clickrank.gate.sample import first_parts, measured, whole_lists
from clickrank.io.fields import SPLIT, SUBSETS, TEST, TRAIN
from clickrank.pipeline.holdout import evaluate_holdout
from clickrank.ranking.audit import Audit
from clickrank.ranking.compiled.plan import Plan
from clickrank.ranking.query import Candidates, Query, Roles
from clickrank.ranking.scorer import Scorer
from clickrank.simulation.shop import CLICK_CHANCE, Shop
from clickrank.tuning.validation import encode, validation_folds
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ids
from tests.helpers import ROOT, edit, labelled, pipeline, run_gate

SHOP = Shop(items=160, users=60, list_length=24)
PAGE = 6
FEATURES = [
    {"encoder": "text_match", "columns": ["keywords", "title", "tags"]},
    {"encoder": "target", "columns": ["brand"], "name": "liked", "m": 3},
    {"encoder": "relative", "columns": ["liked"]},
]


def write_config(folder):
    config = folder / "shop.toml"
    config.write_text(
        (ROOT / "docs" / "service.md").read_text().split("```toml")[1].split("```")[0]
    )
    catalog = SHOP.catalog
    catalog.assign(title=catalog["brand"] + " " + catalog["category"]).to_parquet(
        folder / "catalog.parquet"
    )
    return edit(config, data={"items": "catalog.parquet"})


class Traffic:
    """Simulated visitors. Some turn the page, some report impressions, and some hide an item."""

    def __init__(self):
        self.requests = {}
        """Each search's query, and its items less the hidden one."""
        self.shown = Counter()

    def visit(self, api, searches, day):
        random = np.random.default_rng(day)
        in_order = SHOP.searches(searches, day).groupby("search_id", sort=False)
        for number, (search, rows) in enumerate(in_order):
            query = rows.iloc[0][["search_id", "keywords", "device", "user_id"]].to_dict()
            query["timestamp"] = rows.iloc[0]["timestamp"].timestamp()
            items = [{"id": id, "match": round(random.random(), 3)} for id in rows["product_id"]]
            body = {"query": query, "items": items, "limit": PAGE}
            if number % 3 == 0:
                body["rules"] = [{"action": "hide", "items": {"id": items[2]["id"]}}]
            self.requests[search] = query, [*items[:2], *items[3:]] if "rules" in body else items
            if number % 4 == 1:
                body["impressions"] = "reported"
            seen = ids(posted(api, "/rank", **body))
            events = []
            if "impressions" in body:
                seen = seen[:4]
                events = [{"event": "impression", "product_id": id} for id in seen]
            elif number % 4 == 2:  # by now, the engine has other scores and another order
                later = {"items": [item | {"match": 2.0} for item in items[::-1]], "offset": PAGE}
                later["query"] = query | {"timestamp": query["timestamp"] + 1}
                seen += ids(posted(api, "/rank", **body | later))
            self.shown[search] = len(seen)
            relevance = dict(zip(rows["product_id"], rows["relevance"], strict=True))
            clicked = [id for id in seen if random.random() < CLICK_CHANCE[relevance[id]]]
            events += [{"event": "click", "product_id": id} for id in clicked]
            shared = {"search_id": search, "user_id": query["user_id"]}
            shared["timestamp"] = query["timestamp"] + 2
            posted(api, "/events", events=[event | shared for event in events])

    def live_features(self, bundle):
        """By the steps that the service takes, with a row for each search and item."""
        scorer, frames = Scorer(bundle), {}
        names = bundle.layout.names
        plan = Plan(bundle.chain, names, bundle.catalogs, scorer.activity_columns)
        for search, (values, items) in self.requests.items():
            query, candidates = Query(values, Roles.of([bundle.columns])), Candidates.of(items)
            cells = scorer.cell_reader.request(query, candidates, Audit(scorer.known_ids), search)
            matrix = plan.matrix(cells, scorer.memory().read(cells))
            slots = [plan.slots[name] for name in names]
            frames[search] = pd.DataFrame(matrix[slots].T, candidates.ids, names)
        return pd.concat(frames)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, traffic = tmp_path_factory.mktemp("lists"), Traffic()
    config = write_config(folder)
    edit(config, features=FEATURES, train={"rounds": 30, "refit": False}, gate={"enabled": False})
    edit(config, limits={"part_rows": 1_500})
    with in_process(folder / "work", log=str(folder / "traffic")) as api:
        traffic.visit(api, 300, day=0)
    with pipeline(config) as stages:
        run_gate(stages)
        traffic.live = traffic.live_features(stages.fit().bundle())
        yield stages, traffic, folder


def keys_of(rows):
    return list(zip(rows["search_id"].to_pylist(), rows["product_id"].to_pylist(), strict=True))


@pytest.mark.parametrize("subset", SUBSETS)
def test_a_shown_row_has_its_live_features(shop, subset):
    stages, traffic, _ = shop
    fit = stages.fit()
    names = fit.features.selection.kept.names
    of_lists = {"activity.list_length", "engine_rank_order_in_query", "match_rank_in_query"}
    assert of_lists | {"price_ratio_in_query", "liked_rank_in_query"} <= set(names)
    assert len(fit.data.parts) > 1
    for part in fit.data.parts:
        examples = fit.features.examples(part, subset, as_array)
        keys = keys_of(fit.labelled.read(part).take(examples.rows))
        trained = pd.DataFrame(examples.matrix, pd.MultiIndex.from_tuples(keys), names)
        if subset == TRAIN:  # its target encodings are out of fold
            trained = trained.drop(columns=trained.filter(regex="target|liked").columns)
        live = traffic.live.loc[keys, trained.columns]
        pd.testing.assert_frame_equal(trained, live, rtol=1e-4, atol=1e-5)


def test_tuning_has_the_live_features(shop):
    stages, traffic, _ = shop
    plan = stages.encode().plan
    fold = validation_folds(stages.dataset(), stages.config.split)[0]
    step = next(step for step in plan if (step.encoder, step.columns) == ("relative", ["match"]))
    ranks = encode(with_ancestors([step], plan), fold).validation.dense["match_rank_in_query"]
    live = traffic.live["match_rank_in_query"].droplevel(1)
    matches = pd.Series([i["match"] for _, items in traffic.requests.values() for i in items])
    known = set(zip(matches, live.round(4), strict=True))
    assert set(zip(fold.validation.numbers("match"), ranks.round(4).tolist(), strict=True)) <= known


def test_only_what_was_shown_is_counted(shop):
    stages, traffic, _ = shop
    rows = pd.read_parquet(stages.label().path)
    assert rows["search_id"].value_counts().to_dict() == traffic.shown
    assert stages.label().rows == traffic.shown.total()
    events = stages.fit().bundle().activity.history.events
    assert (events["kind"] == SHOWN).sum() == traffic.shown.total()


def test_evaluation_and_the_gate_score_as_the_service_does(shop):
    stages, traffic, _ = shop
    run = stages.run()
    bundle = run.fit.bundle()
    scored = pd.read_parquet(run.evaluated.path)
    live = traffic.live.loc[list(zip(scored["search_id"], scored["product_id"], strict=True))]
    expected = bundle.booster.inplace_predict(live.to_numpy(), validate_features=False)
    np.testing.assert_allclose(scored["score"], expected, atol=1e-5)

    rows = first_parts(run.fit)
    rows = rows.filter(np.isin(rows["__query"], scored["__query"]))
    assert set(rows[SPLIT].to_pylist()) == {SUBSETS.index(TEST)}
    in_gate = measured(whole_lists(run.fit, rows), bundle)["ndcg@10"].mean()
    assert in_gate == pytest.approx(run.evaluated.metrics["ndcg@10"])


def test_a_holdout_is_ranked_as_the_service_ranked_it(shop, tmp_path):
    stages, _, folder = shop
    shutil.copytree(folder / "work" / "models", tmp_path / "work" / "models")
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        Traffic().visit(api, 60, day=1)
    version = tmp_path / "work" / "models" / "shop" / "v1"
    holdout = evaluate_holdout(version, [str(tmp_path / "traffic")], stages.cache)
    metrics = holdout.evaluated.metrics
    assert metrics.baselines["logged_order"].lead["ndcg@10"].mean == pytest.approx(0, abs=1e-9)


def one_search(api, search, items, time, user="u1", **options):
    query = {"search_id": search, "keywords": "bags", "device": "phone", "user_id": user}
    answer = posted(api, "/rank", query=query | {"timestamp": time}, items=items, **options)
    click = {"event": "click", "search_id": search, "product_id": ids(answer)[0]}
    posted(api, "/events", events=[click | {"user_id": user, "timestamp": time + 5}])


def lists_in(config):
    """Each search's items, shown or not, in the order of their engine ranks."""
    rows, result = labelled(config)
    whole = pd.concat([rows, pd.read_parquet(result["path"] / "_unshown")])
    return rows, whole.sort_values("engine_rank").groupby("__query")["product_id"].agg(list)


ITEMS = SHOP.catalog["product_id"].tolist()
NOON = 1_735_732_800


def test_rows_below_the_depth_stay_in_their_list(tmp_path):
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        one_search(api, "a", ITEMS[:9], NOON)
    rows, lists = lists_in(edit(write_config(tmp_path), position={"depth": 4}))
    assert len(rows) == 4
    assert lists.tolist() == [ITEMS[:9]]


def test_a_search_id_that_is_used_again_has_each_time_its_own_list(tmp_path):
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        one_search(api, "a", ITEMS[:9], NOON, limit=3)
        one_search(api, "a", ITEMS[20:25], NOON + 86_400, limit=3)
    assert sorted(lists_in(write_config(tmp_path))[1]) == [ITEMS[:9], ITEMS[20:25]]


def test_a_search_without_a_click_keeps_no_candidates(tmp_path):
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        query = {"keywords": "bags", "device": "phone", "user_id": "u1"}
        posted(api, "/rank", query=query, items=ITEMS, limit=3)
    # The list is longer than a part, so one part has no rows at all.
    rows, result = labelled(
        edit(write_config(tmp_path), limits={"part_rows": 100}, position={"depth": 0})
    )
    assert (len(rows), result["unshown"]) == (3, 0)


def test_an_erased_users_candidates_are_not_kept(tmp_path):
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        one_search(api, "a", ITEMS[:9], NOON, limit=3)
        one_search(api, "a", ITEMS[20:25], NOON, user="u2", limit=3)
        assert api.delete("/users/u1", params={"column": "user_id"}).is_success
    assert lists_in(write_config(tmp_path))[1].tolist() == [ITEMS[20:25]]


def test_an_order_that_was_kept_is_not_the_engines(tmp_path):
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        one_search(api, "by price", ITEMS[:9], NOON, limit=3, keep_order=True)
        one_search(api, "by relevance", ITEMS[:9], NOON + 60, limit=3)
    rows, _ = lists_in(write_config(tmp_path))
    rows = rows.sort_values("position").set_index("search_id")
    assert rows.loc["by price", "position"].tolist() == [1, 2, 3]
    assert rows.loc["by price", "engine_rank"].isna().all()
    assert rows.loc["by relevance", "engine_rank"].tolist() == [1, 2, 3]
