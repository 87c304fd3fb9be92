"""Texts to unit vectors, with ONNX Runtime."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np

from encoders.text.model_files import library

POOLINGS = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
}
RECENT_TEXTS = 10_000
_CHARACTERS_PER_TOKEN = 100  # far more than a token has; it bounds the tokenizer's time
_TEXTS_FOR_THREADS = 32


class Embedder:
    """Each text is run alone and on one thread, so its vector never depends on other texts.

    In a batch it would: a dynamically quantised model scales by the whole batch's range.
    """

    def __init__(self, model: dict[str, Any]):
        runtime, tokenizers = library("onnxruntime"), library("tokenizers")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._pool = POOLINGS[model["pooling"]]
        self._max_characters = model["max_tokens"] * _CHARACTERS_PER_TOKEN
        self._recent, self._lock = OrderedDict[int, np.ndarray](), threading.Lock()
        try:
            tokenizer = tokenizers.Tokenizer.from_str(model["tokenizer"].tobytes().decode())
            tokenizer.padding = None
            tokenizer.truncation = tokenizers.Truncation(model["max_tokens"])
            self._tokenizer = tokenizer.compile()
            self._session = runtime.InferenceSession(
                model["network"].tobytes(), options, providers=["CPUExecutionProvider"]
            )
            self._inputs = {given.name for given in self._session.get_inputs()}
            outputs = [output.name for output in self._session.get_outputs()]
            self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
            self.width = len(self._vector("a test"))
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            raise ValueError(
                f"The model cannot be run. It must be one whole ONNX file for text: {error}"
            ) from None
        if self.width < 2:
            raise ValueError("The model gives a score, not a vector. Choose an embedding model.")

    def embed(self, texts: Sequence[str]) -> list[np.ndarray]:
        if len(texts) < _TEXTS_FOR_THREADS:
            return list(map(self._vector, texts))
        with ThreadPoolExecutor(joblib.cpu_count()) as threads:
            return list(threads.map(self._vector, texts))

    def embed_remembering(self, keys: Sequence[int], texts: Sequence[str]) -> list[np.ndarray]:
        """As `embed`, but the most recently used texts, known by their keys, cost nothing."""
        with self._lock:
            found = {key: self._recent[key] for key in keys if key in self._recent}
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        found.update(zip(new, self.embed(list(new.values())), strict=True))
        with self._lock:
            for key, vector in found.items():
                self._recent[key] = vector
                self._recent.move_to_end(key)
            while len(self._recent) > RECENT_TEXTS:
                self._recent.popitem(last=False)
        return [found[key] for key in keys]

    def _vector(self, text: str) -> np.ndarray:
        ids = np.array([self._tokenizer.encode(text[: self._max_characters]).ids], np.int64)
        if not ids.size:
            return np.full(self.width, np.nan, np.float32)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        inputs = {name: values for name, values in given.items() if name in self._inputs}
        output = self._session.run([self._output], inputs)[0][0].astype(np.float32)
        vector = self._pool(output) if output.ndim == 2 else output
        return vector / (np.linalg.norm(vector) or np.float32("nan"))
