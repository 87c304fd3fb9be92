"""Sentence embeddings, from the config through the cache and the bundle to scoring."""

import itertools
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.features.chain import Step
from clickrank.pipeline.cache import prune_cache
from clickrank.pipeline.preflight import checked_config
from clickrank.tuning.validation import validation_folds
from tests.encoders.embedding_helpers import cosine, watch_model
from tests.encoders.make_embedder import FOLDER, VOCABULARY
from tests.helpers import GRADED, edit, graded_rows, pipeline, project, python

TITLES = [" ".join(words) for words in itertools.combinations(VOCABULARY[1:], 3)]
QUERIES = [" ".join(words) for words in itertools.combinations(VOCABULARY[1:], 2)]
ITEMS = pd.DataFrame({"item": [f"i{n}" for n in range(len(TITLES))], "title": TITLES})
ENTRY = {"encoder": "embedding", "columns": ["keywords", "title"], "name": "meaning"}
STANDING = {"encoder": "relative", "columns": ["meaning"]}


@pytest.fixture
def config(tmp_path):
    """The grade follows the cosine. The log shows only 30 of the catalog's 35 items."""
    rows = graded_rows(queries=150, items=30).drop(columns="quality")
    rows["keywords"] = [QUERIES[int(search[1:]) % len(QUERIES)] for search in rows["search"]]
    titles = rows["item"].map(ITEMS.set_index("item")["title"])
    rows["grade"] = (np.array(list(map(cosine, rows["keywords"], titles))) > 0.5).astype(int)
    shutil.copytree(FOLDER, tmp_path / "model")
    ITEMS.to_csv(tmp_path / "items.csv", index=False)
    return project(
        tmp_path,
        rows,
        GRADED,
        data={"items": "items.csv"},
        features=[ENTRY | {"path": "model"}, STANDING],
        limits={"part_rows": 600},
        train={"refit": True},
    )


def encoded(config):
    with pipeline(config) as stages:
        return stages.encode()


def test_each_text_is_embedded_once_and_a_request_embeds_only_its_query(config, monkeypatch):
    embedded, folder = watch_model(monkeypatch), config.parent
    with pipeline(config) as stages:
        run, bundle = stages.run(), shutil.copytree(stages.publish().path, folder / "bundle")
        fold = validation_folds(run.fit.data, stages.config.split)[0]
    encoder = Step(**ENTRY, options={"path": str(folder / "model")}).build()
    encoder.state_ = encoder.finish(encoder.learn(fold.training))
    encoder.encode(fold.validation)
    assert sorted(embedded) == sorted(TITLES + QUERIES)
    assert {"meaning", "meaning_rank_in_query", "item_target"} <= set(run.fit.features.stored.names)
    assert not any(str(folder).encode() in f.read_bytes() for f in bundle.rglob("*.*"))

    embedded.clear()
    ITEMS.replace(TITLES[0], "red red tent").to_csv(folder / "items.csv", index=False)
    encoded(config)
    assert embedded == ["red red tent"]

    embedded.clear()
    shutil.rmtree(folder / "model")
    shutil.rmtree(folder / "work")
    ranker, request = Ranker.load(bundle), ITEMS[["item"]].assign(keywords="shoes red")
    scores = ranker.score(request)
    np.testing.assert_array_equal(ranker.score(request.assign(title=TITLES)), scores)
    assert embedded == ["shoes red"]
    close = np.array([cosine("shoes red", title) > 0.5 for title in TITLES])
    assert scores[close].mean() > scores[~close].mean() + scores.std()
    ranker.score(request[:1].assign(title="tent 8 8"))
    assert embedded == ["shoes red", "tent 8 8"]

    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ClickrankError, match=r"Cannot load .*clickrank\[embeddings\]"):
        Ranker.load(bundle)


def test_a_changed_model_folder_runs_the_stage_again(config):
    first = encoded(config)
    assert encoded(config).path == first.path
    (config.parent / "model" / "sentence_bert_config.json").write_text('{"max_seq_length": 1}')
    second = encoded(config)
    assert not np.allclose(second.read(0)["meaning"], first.read(0)["meaning"])


def test_damaged_vectors_are_named_and_can_be_pruned(config):
    cache = encoded(config).path.parent
    (store,) = cache.glob("vectors-*/*")
    store.write_text("not a database" * 100)
    edit(config, limits={"levels": 1_000_001})
    with pytest.raises(ClickrankError, match=r"vectors-\w+ cannot be used.*can be deleted"):
        encoded(config)
    prune_cache(cache, days=0)
    assert "meaning" in encoded(config).layout.dense


def test_a_missing_model_is_found_before_any_stage(config, tmp_path):
    (tmp_path / "model" / "model.onnx").unlink()
    with pytest.raises(ClickrankError, match=r"entry 1: .*model has no onnx/model\.onnx"):
        checked_config(config)
    edit(config, features=[ENTRY | {"model": "nobody/nothing"}])
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    failed = python("-m", "flows.train", "--config", config, "--workdir", tmp_path, env=offline)
    assert "Cannot get the model 'nobody/nothing' from Hugging Face" in failed.stderr
    assert failed.returncode and not (tmp_path / "cache").exists()
