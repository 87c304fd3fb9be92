"""A sentence-embedding model: its files, running it with ONNX Runtime, and its vectors on disk."""

import hashlib
import importlib
import json
import os
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import joblib
import numpy as np
from filelock import FileLock

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
MODULES, POOLING, LENGTH = "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"
_DESCRIPTIONS = (TOKENIZER, TOKENIZER_CONFIG, MODULES, POOLING, LENGTH)
_USUAL_NETWORKS = ("onnx/model.onnx", "model.onnx")
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_MAX_TOKENS = 512
POOLINGS = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
}
RECENT_TEXTS = 10_000
_CHARACTERS_PER_TOKEN = 100  # far more than a token has; it bounds the tokenizer's time
_TEXTS_FOR_THREADS = 32
_TEXTS_PER_COMMIT = 500  # the most that a killed run loses


def library(name: str) -> ModuleType:
    """A package of the `embeddings` extra."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it on import
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError(
            f"Embeddings need an extra: pip install 'clickrank[embeddings]' ({error})."
        ) from None


@cache  # so that all stages of a run see one revision
def downloaded(model: str, file: str | None) -> Path:
    """The model's folder in Hugging Face's cache, which also serves when the hub is away."""
    hub, wanted = library("huggingface_hub"), [file] if file else _USUAL_NETWORKS
    try:
        return Path(hub.snapshot_download(model, allow_patterns=[*wanted, *_DESCRIPTIONS]))
    except Exception as error:  # its own errors and those of its HTTP client have no common base
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"Cannot get the model {model!r} from Hugging Face. Check its name and the "
            f"connection, or set path to a folder that holds it. The cause: {reason}"
        ) from None


def model_files(folder: Path, file: str | None, origin: str) -> list[Path]:
    """The ONNX file, and then the files that describe it. `origin` names the model in errors."""
    wanted = [file] if file else _USUAL_NETWORKS
    if not folder.is_dir():
        raise ValueError(f"{origin} is not a folder.")
    networks = [folder / name for name in wanted if (folder / name).is_file()]
    if not networks:
        raise ValueError(
            f"{origin} has no {' or '.join(wanted)}. Choose a model that was exported to ONNX, "
            "or set file to its ONNX file."
        )
    if not (folder / TOKENIZER).is_file():
        raise ValueError(f"{origin} has no {TOKENIZER}.")
    return [networks[0], *(folder / name for name in _DESCRIPTIONS if (folder / name).is_file())]


def read_model(folder: Path, network: Path, pooling: str | None) -> dict[str, Any]:
    """All that turns a text into a vector, as a state."""
    for module in _read_json(folder / MODULES):
        if module["type"].rpartition(".")[2] not in ("Transformer", "Pooling", "Normalize"):
            raise ValueError(f"The model has a layer that is not supported: {module['type']}.")
    stated = _read_json(folder / TOKENIZER_CONFIG).get("model_max_length") or _MAX_TOKENS
    max_tokens = _read_json(folder / LENGTH).get("max_seq_length") or min(stated, _MAX_TOKENS)
    settings = {"pooling": pooling or _pooling(folder), "max_tokens": int(max_tokens)}
    files = {"network": network.read_bytes(), "tokenizer": (folder / TOKENIZER).read_bytes()}
    identity = [settings, *(hashlib.sha256(content).hexdigest() for content in files.values())]
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    arrays = {name: np.frombuffer(content, np.uint8) for name, content in files.items()}
    return {"digest": digest, **settings, **arrays}


def _pooling(folder: Path) -> str:
    prefix, config = "pooling_mode_", _read_json(folder / POOLING)
    modes = [key.removeprefix(prefix) for key in config if key.startswith(prefix) and config[key]]
    stated = config.get("pooling_mode") or " and ".join(modes) or "mean"
    if (pooling := _POOLINGS.get(str(stated), stated)) not in _POOLINGS.values():
        raise ValueError(f"The model's pooling, {stated}, is not supported.")
    return pooling


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None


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
            vectors = {key: self._recent[key] for key in keys if key in self._recent}
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in vectors}
        vectors.update(zip(new, self.embed(list(new.values())), strict=True))
        with self._lock:
            for key, vector in vectors.items():
                self._recent[key] = vector
                self._recent.move_to_end(key)
            while len(self._recent) > RECENT_TEXTS:
                self._recent.popitem(last=False)
        return [vectors[key] for key in keys]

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


def stored_vectors(
    folder: Path,
    keys: Sequence[int],
    texts: Sequence[str],
    embed: Callable[[list[str]], list[np.ndarray]],
) -> list[np.ndarray]:
    """Each text's vector. Those that the folder lacks are embedded and added to it."""
    by_key, stored = dict(zip(keys, texts, strict=True)), dict[int, bytes]()
    distinct = list(by_key)
    try:
        with _opened(folder) as store:
            for start in range(0, len(distinct), _TEXTS_PER_COMMIT):
                some = distinct[start : start + _TEXTS_PER_COMMIT]
                marks = ",".join("?" * len(some))
                stored.update(store.execute(f"SELECT * FROM vectors WHERE key IN ({marks})", some))
                if new := [key for key in some if key not in stored]:
                    vectors = embed([by_key[key] for key in new])
                    rows = {k: v.astype("<f4").tobytes() for k, v in zip(new, vectors, strict=True)}
                    with store:
                        store.executemany("REPLACE INTO vectors VALUES (?, ?)", rows.items())
                    stored |= rows
    except sqlite3.DatabaseError as error:
        raise ValueError(
            f"The cached vectors in {folder} cannot be used: {error}. The folder can be deleted."
        ) from None
    return [np.frombuffer(stored[key], "<f4") for key in keys]


@contextmanager
def _opened(folder: Path) -> Iterator[sqlite3.Connection]:
    """Under a cache entry's lock, so that no text is embedded twice and pruning passes it by."""
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        folder.mkdir(exist_ok=True)
        os.utime(folder)  # pruning goes by the last use
        with closing(sqlite3.connect(folder / "vectors.sqlite")) as store:
            store.execute("CREATE TABLE IF NOT EXISTS vectors (key INTEGER PRIMARY KEY, vector)")
            yield store
