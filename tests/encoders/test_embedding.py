import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import encoders
from encoders import EmbeddingEncoder
from encoders.text import embedder
from tests.encoders.embedding_helpers import MINILM, cosine, minilm, watch_model
from tests.encoders.make_embedder import FOLDER

PAIRS = pd.DataFrame(
    {
        "query": ["red shoes", "large tent", "red shoes"],
        "title": ["large red shoes 8", "café tent unheard-of", "tent"],
    }
)


def model_with(folder, files):
    shutil.copytree(FOLDER, folder := folder / "model")
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if content is None:
            (folder / name).unlink()
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def pooled(**modes):
    return {"1_Pooling/config.json": {f"pooling_mode_{mode}": on for mode, on in modes.items()}}


def test_minilm_gives_the_similarities_that_sentence_transformers_publishes():
    """From the quickstart of Sentence Transformers."""
    lovely, sunny = "The weather is lovely today.", "It's so sunny outside!"
    drove = "He drove to the stadium."
    rows = pd.DataFrame({"query": [lovely, lovely, sunny], "title": [sunny, drove, drove]})
    found = minilm().fit_transform(rows).ravel()
    np.testing.assert_allclose(found, [0.6660, 0.1046, 0.1411], atol=1e-4)


def test_the_example_in_the_docstring():
    rows = pd.DataFrame({"query": ["couch"] * 2, "title": ["Leather sofa", "Garden hose"]})
    assert f"{minilm().fit_transform(rows).round(1).tolist()}\n" in EmbeddingEncoder.__doc__


def test_a_quantised_model_gives_a_text_the_same_vector_in_any_company():
    titles = [f"{n} in. {'steel ' * (n % 7)}hinge, 靴" for n in range(40)] + ["bolt " * 20_000]
    rows = pd.DataFrame({"query": "door hinge", "title": titles})
    encoder = minilm(file="onnx/model_quantized.onnx")
    together = encoder.fit_transform(rows)
    assert np.isfinite(together).all()
    assert encoder.fit_transform(rows[3:4]) == together[3]


@pytest.mark.parametrize(
    ("files", "options", "reference"),
    [
        ({}, {}, {}),
        (pooled(cls_token=True, mean_tokens=False), {}, {"pool": lambda v: v[0]}),
        (pooled(max_tokens=True), {}, {"pool": lambda v: v.max(axis=0)}),
        ({"1_Pooling/config.json": {"pooling_mode": "cls"}}, {}, {"pool": lambda v: v[0]}),
        (pooled(max_tokens=True), {"pooling": "mean"}, {}),
        ({"sentence_bert_config.json": {"max_seq_length": 2}}, {}, {"most": 2}),
        ({"tokenizer_config.json": {"model_max_length": 3}}, {}, {"most": 3}),
        ({"tokenizer_config.json": {"model_max_length": 1e30}}, {}, {}),
    ],
)
def test_pooling_and_length_are_the_models_own(tmp_path, files, options, reference):
    found = EmbeddingEncoder(path=model_with(tmp_path, files), **options).fit_transform(PAIRS)
    expected = [cosine(query, title, **reference) for query, title in PAIRS.to_numpy()]
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-6)


def test_prefixes_lists_and_blank_texts():
    rows = pd.DataFrame(
        {
            "query": ["red", "red", "red", None, " "],
            "title": [" tent ", "", None, "tent", "tent"],
            "tags": [["shoes", "8"], ["red"], [], ["red"], None],
        }
    )
    encoder = EmbeddingEncoder(path=FOLDER, query_prefix="query ", item_prefix="large ")
    expected = np.full((5, 2), np.nan)
    expected[0] = cosine("query red", "large tent"), cosine("query red", "large shoes 8")
    expected[1, 1] = cosine("query red", "large red")
    np.testing.assert_allclose(encoder.fit_transform(rows), expected, atol=1e-6)
    assert np.isnan(encoder.fit_transform(rows[4:])).all()


def test_saved_it_needs_no_files_and_embeds_only_texts_that_are_new(tmp_path, monkeypatch):
    folder = model_with(tmp_path, {})
    encoders.save(EmbeddingEncoder(path=folder).fit(PAIRS), tmp_path / "saved.npz")
    shutil.rmtree(folder)
    (encoder := encoders.load(tmp_path / "saved.npz")).warm_up()
    monkeypatch.setattr(embedder, "RECENT_TEXTS", 2)
    embedded = watch_model(monkeypatch)
    for query in ["red", "8", "red", "shoes", "red", "8"]:
        found = encoder.transform(PAIRS.assign(query=query))
    assert embedded == ["red", "8", "shoes", "8"]
    assert found[2, 0] == pytest.approx(cosine("8", "tent"), abs=1e-6)


def test_an_encoder_saved_in_the_first_layout_still_opens():
    found = encoders.load(FOLDER.with_name("embedding_v1.npz")).transform(PAIRS)
    np.testing.assert_allclose(found.ravel(), [cosine(*row) for row in PAIRS.to_numpy()], atol=1e-6)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model.onnx": None}, "has no onnx/model.onnx or model.onnx"),
        ({"tokenizer.json": None}, "has no tokenizer.json"),
        ({"model.onnx": "version https://git-lfs.github.com/spec/v1"}, "cannot be run"),
        ({"tokenizer.json": "{}"}, "cannot be run"),
        ({"modules.json": "{"}, "modules.json is not valid JSON"),
        ({"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "layer.*Dense"),
        (pooled(lasttoken=True), "pooling, lasttoken, is not supported"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        EmbeddingEncoder(path=model_with(tmp_path, files)).fit(PAIRS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Set either model"),
        ({"model": MINILM, "path": FOLDER}, "Set either model"),
        ({"model": "./models/minilm"}, "Give ./models/minilm as path"),
        ({"model": "not/a/name"}, "Cannot get the model 'not/a/name'"),
        ({"path": FOLDER / "absent"}, "absent is not a folder"),
        ({"path": FOLDER, "file": "small.onnx"}, "has no small.onnx"),
        ({"path": FOLDER, "pooling": "sum"}, "pooling must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        EmbeddingEncoder(**options).fit(PAIRS)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ValueError, match=r"pip install 'clickrank\[embeddings\]'"):
        EmbeddingEncoder(MINILM).fit(PAIRS)
