"""The files of a sentence-embedding model, in a folder or on Hugging Face."""

import hashlib
import importlib
import json
import os
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
MODULES, POOLING, LENGTH = "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"
_DESCRIPTIONS = (TOKENIZER, TOKENIZER_CONFIG, MODULES, POOLING, LENGTH)
_USUAL_NETWORKS = ("onnx/model.onnx", "model.onnx")
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_MAX_TOKENS = 512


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
