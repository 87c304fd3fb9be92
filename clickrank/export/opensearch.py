"""The formats of the Learning to Rank plugin of OpenSearch and Elasticsearch."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from clickrank.export.engine import Input, Table, post
from clickrank.export.trees import Node, Split

_FIELD = "doc[params.field].size() == 0 ? 0 : doc[params.field].value"
_LOOK_UP = (
    f"long level = {_FIELD}; "
    "return params.table.getOrDefault(Long.toString(level), params.table.other);"
)


def definitions(
    name: str, inputs: Sequence[Input], fields: Sequence[str], trees: Sequence[Node]
) -> dict[str, Any]:
    dump = json.dumps([_node(tree, inputs, count()) for tree in trees], separators=(",", ":"))
    model = {"type": "model/xgboost+json", "definition": dump}
    return {
        "schema": {"properties": {field: {"type": "integer", "index": False} for field in fields}},
        "features": {"featureset": {"features": list(map(_feature, inputs))}},
        "model": {"model": {"name": name, "model": model}},
    }


def updates(documents: Sequence[dict[str, Any]]) -> list[Any]:
    return [
        line
        for document in documents
        for line in (
            {"update": {"_id": document["id"]}},
            {"doc": {name: value for name, value in document.items() if name != "id"}},
        )
    ]


def parameters(name: str, values: Mapping[str, int | Table], top: int) -> dict[str, Any]:
    given = {
        key: {str(n): code for n, code in value.codes.items()} | {"other": value.default}
        if isinstance(value, Table)
        else value
        for key, value in values.items()
    }
    query = {"rescore_query": {"sltr": {"model": name, "params": given}}, "query_weight": 0}
    return {"rescore": {"window_size": top, "query": query}}


def scores(url: str, ids: Sequence[str], parameters: dict[str, Any]) -> dict[str, float]:
    search = {"query": {"ids": {"values": ids}}, "size": len(ids), "_source": False}
    found = post(url, "_search", search | parameters)
    return {hit["_id"]: hit["_score"] for hit in found["hits"]["hits"]}


def _feature(own: Input) -> dict[str, Any]:
    """Templates are text, because a number or a table is filled in without quotes."""
    if not own.parameter:
        function = json.dumps({"field_value_factor": {"field": own.field, "missing": 0}})
    elif not own.field:
        function = f'{{"weight": {{{{{own.parameter}}}}} }}'
    else:
        table = f"{{{{#toJson}}}}{own.parameter}{{{{/toJson}}}}"
        script = (
            f'{{"source": "{_LOOK_UP}", "params": {{"field": "{own.field}", "table": {table} }} }}'
        )
        function = f'{{"script_score": {{"script": {script} }} }}'
    return {
        "name": own.name,
        "params": [own.parameter] if own.parameter else [],
        "template_language": "mustache",
        "template": f'{{"function_score": {{"functions": [{function}]}} }}',
    }


def _node(
    node: Node, inputs: Sequence[Input], ids: Iterator[int], depth: int = 0
) -> dict[str, Any]:
    own = next(ids)
    if not isinstance(node, Split):
        return {"nodeid": own, "leaf": node}
    low, high = (_node(child, inputs, ids, depth + 1) for child in (node.low, node.high))
    return {
        "nodeid": own,
        "depth": depth,
        "split": inputs[node.coding].name,
        "split_condition": node.cut,
        "yes": low["nodeid"],
        "no": high["nodeid"],
        "missing": low["nodeid"],
        "children": [low, high],
    }
