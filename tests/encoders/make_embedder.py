"""Writes data/embedder, a model that only looks each word up in TABLE. It needs `onnx`."""

import json
from pathlib import Path

import numpy as np

VOCABULARY = ["[UNK]", "red", "shoes", "tent", "café", "8", "large", "query"]
TABLE = np.sin(np.arange(len(VOCABULARY) * 6).reshape(-1, 6) ** 2 + 1).astype(np.float32)
FOLDER = Path(__file__).parent / "data" / "embedder"

if __name__ == "__main__":
    from onnx import TensorProto, helper, numpy_helper, save

    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])],
        "embedder",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["n", "tokens"])],
        [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["n", "tokens", 6])],
        [numpy_helper.from_array(TABLE, "table")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    save(model, FOLDER / "model.onnx")
    vocabulary = {word: number for number, word in enumerate(VOCABULARY)}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (FOLDER / "tokenizer.json").write_text(json.dumps(tokenizer) + "\n")
