"""The formats of Solr's LTR module."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clickrank.export.engine import Input, Table, post
from clickrank.export.trees import Node, Split
from clickrank.util.notices import Notice

MAX_ZOOKEEPER_BYTES = 2**20 - 2**10  # the default of jute.maxbuffer, less room for the request

_LTR = "org.apache.solr.ltr"
# With doc values alone, Solr can update a field without indexing its document again.
_FIELD = {"type": "pint", "docValues": True, "indexed": False, "stored": False}


def definitions(
    name: str, inputs: Sequence[Input], fields: Sequence[str], trees: Sequence[Node]
) -> dict[str, Any]:
    options = _FIELD | {"multiValued": False, "useDocValuesAsStored": False}
    weighted = [{"weight": "1", "root": _node(tree, inputs)} for tree in trees]
    return {
        "schema": {"add-field": [{"name": field} | options for field in fields]},
        "features": [{"name": input.name, "store": name} | _feature(input) for input in inputs],
        "model": {
            "class": f"{_LTR}.model.MultipleAdditiveTreesModel",
            "name": name,
            "store": name,
            "features": [{"name": input.name} for input in inputs],
            "params": {"trees": weighted},
        },
        # SolrCloud keeps all models of a store, indented, in one ZooKeeper node. This one only
        # names a file, which has a node of its own or lies on disk.
        "wrapper": {
            "class": f"{_LTR}.model.DefaultWrapperModel",
            "name": name,
            "store": name,
            "params": {"resource": f"{name}.json"},
        },
    }


def size_warnings(name: str, sizes: Mapping[str, int]) -> Iterator[Notice]:
    if sizes["model.json"] > MAX_ZOOKEEPER_BYTES:
        yield Notice(
            "too_large",
            "model.json is over the 1 MB that ZooKeeper takes. For SolrCloud, copy it to every "
            f"node as SOLR_HOME/lib/models/{name}.json, and upload wrapper.json in its place.",
        )


def updates(documents: Sequence[dict[str, Any]]) -> list[Any]:
    """Solr reads a list as documents, and an object as commands."""
    return [
        [{name: value if name == "id" else {"set": value} for name, value in document.items()}]
        for document in documents
    ]


def parameters(name: str, values: Mapping[str, int | Table], top: int) -> dict[str, Any]:
    given = "".join(
        f" efi.{key}='{_function(value)}'" if isinstance(value, Table) else f" efi.{key}={value}"
        for key, value in values.items()
    )
    return {"rq": f"{{!ltr model={name} reRankDocs={top}{given}}}"}


def scores(url: str, ids: Sequence[str], parameters: dict[str, Any]) -> dict[str, float]:
    # Each id is a parameter of its own, and macros are off, so that no id is read as syntax.
    named = {f"id{number}": id for number, id in enumerate(ids)}
    query = " ".join(f"({{!term f=id v=${key}}})" for key in named)
    search = {"q": query, "defType": "lucene", "q.op": "OR", "fl": "id,score", "rows": len(ids)}
    answer = post(url, "select?wt=json&expandMacros=false", {"params": search | named | parameters})
    return {str(document["id"]): document["score"] for document in answer["response"]["docs"]}


def _feature(input: Input) -> dict[str, Any]:
    params: Mapping[str, object]
    if not input.parameter:
        kind, params = "FieldValueFeature", {"field": input.field}
    elif input.field:
        kind, params = "SolrFeature", {"q": f"{{!func}}${{{input.parameter}}}"}
    else:
        kind, params = "ValueFeature", {"value": f"${{{input.parameter}}}", "required": True}
    return {"class": f"{_LTR}.feature.{kind}", "params": params}


def _function(table: Table) -> str:
    """A function, since a query with a clause per level would exceed Lucene's limit on clauses."""
    terms = (f"map({table.field},{n},{n},{c - table.default},0)" for n, c in table.codes.items())
    return f"sum({','.join([str(table.default), *terms])})"


def _node(node: Node, inputs: Sequence[Input]) -> dict[str, Any]:
    if not isinstance(node, Split):
        # Solr reads single precision, so more digits are waste.
        return {"value": str(np.float32(node))}
    return {
        "feature": inputs[node.coding].name,
        "threshold": str(node.cut),
        "left": _node(node.low, inputs),
        "right": _node(node.high, inputs),
    }
