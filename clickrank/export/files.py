"""The folder that `clickrank export --to` writes."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from clickrank.export.model import EngineModel
from clickrank.util.files import replacing

_ITEMS_AT_ONCE = 10_000


def write_export(model: EngineModel, folder: Path, items: pd.DataFrame) -> list[Path]:
    """No file is replaced until all are written."""
    files = model.engine.definitions(model.name, model.inputs, model.fields, model.forest.trees)
    files["request"] = model.parameters(dict.fromkeys(model.request_columns))
    paths = [*(folder / f"{name}.json" for name in files), folder / "items.jsonl"]
    with ExitStack() as stack:
        *drafts, lines = (stack.enter_context(replacing(path)) for path in paths)
        for draft, (name, content) in zip(drafts, files.items(), strict=True):
            draft.write_text(_line(content) if name == "model" else json.dumps(content, indent=2))
        with lines.open("w") as file:
            file.writelines(map(_line, _updates(model, items)))
    return paths


def catalog_items(model: EngineModel) -> pd.DataFrame:
    """The ids in the bundle's catalog. A model that reads no catalog column has none."""
    catalog = model.bundle.catalogs.get("items")
    ids = pc.unique(catalog.table[catalog.key]).drop_null().to_pylist() if catalog else []
    return pd.DataFrame({model.bundle.columns.item: ids}, dtype=str)


def _updates(model: EngineModel, items: pd.DataFrame) -> Iterator[Any]:
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        yield from model.engine.updates(model.documents(items[start : start + _ITEMS_AT_ONCE]))


def _line(content: Any) -> str:
    return json.dumps(content, separators=(",", ":")) + "\n"
