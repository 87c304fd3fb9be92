import pytest
from scipy.spatial import distance

from encoders import EmbeddingEncoder
from encoders.text.embedder import Embedder, downloaded
from tests.encoders.make_embedder import TABLE, VOCABULARY

MINILM = "Xenova/all-MiniLM-L6-v2"


def minilm(file=None):
    try:
        downloaded(MINILM, file)
    except ValueError as error:
        pytest.skip(str(error))
    return EmbeddingEncoder(MINILM, file=file)


def cosine(query, title, pool=lambda vectors: vectors.mean(axis=0), most=None):
    """What the model in data/embedder should give."""

    def vector(text):
        words = text.split()[:most]
        return pool(TABLE[[VOCABULARY.index(w) if w in VOCABULARY else 0 for w in words]])

    return 1 - distance.cosine(vector(query), vector(title))


def watch_model(monkeypatch):
    """A list that receives each text that a model is asked to embed."""
    seen, embed = [], Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda self, t: seen.extend(t) or embed(self, t))
    return seen
