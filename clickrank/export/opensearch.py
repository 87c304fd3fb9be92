"""The formats of the Learning to Rank plugin of OpenSearch and Elasticsearch."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from clickrank.export.engine import Input, Table, post
from clickrank.export.trees import Node, Split
from clickrank.util.notices import Notice

# The engine's own score is multiplied by this, also for hits beyond the window. At 0 those would
# tie, and pages would repeat and skip them. A power of two keeps their order exactly, and this one
# is too small to change a model's score.
QUERY_WEIGHT = 2.0**-64
MAX_REQUEST_BYTES = 100 * 2**20  # the default of http.max_content_length

# Every feature has the same source and its own parameters, since a node limits compilations.
_READ_NUMBER = "long code = doc[params.field].size() == 0 ? 0 : doc[params.field].value; "
_READ_SLOT = (
    "long code = 0; "
    "def values = doc[params.field]; "
    "if (values.size() > 0) { "
    "BytesRef packed = values.get(0); "
    "int end = params.end; "
    "for (int at = params.start; at < end; at++) { "
    "code = code * 256 + (packed.bytes[packed.offset + at] & 255); } } "
)
_LOOK_UP = "return params.table.getOrDefault(Long.toString(code), params.table.other);"


def definitions(
    name: str, inputs: Sequence[Input], fields: Sequence[str], trees: Sequence[Node]
) -> dict[str, Any]:
    dump = json.dumps([_node(tree, inputs, count()) for tree in trees], separators=(",", ":"))
    model = {"type": "model/xgboost+json", "definition": dump}
    if any(input.slot for input in inputs):
        mapping = {"type": "binary", "doc_values": True}
    else:
        mapping = {"type": "integer", "index": False}
    return {
        "schema": {"properties": dict.fromkeys(fields, mapping)},
        "features": {"featureset": {"features": list(map(_feature, inputs))}},
        "model": {"model": {"name": name, "model": model}},
    }


def size_warnings(name: str, sizes: Mapping[str, int]) -> Iterator[Notice]:
    if sizes["items.jsonl"] > MAX_REQUEST_BYTES:
        yield Notice(
            "too_large",
            "items.jsonl is over the 100 MB that OpenSearch takes in one request. "
            "Cut it with `split -l 4000`, and send each piece to _bulk.",
        )


def updates(documents: Sequence[dict[str, Any]]) -> list[Any]:
    lines: list[Any] = []
    for document in documents:
        fields = {name: value for name, value in document.items() if name != "id"}
        lines += [{"update": {"_id": document["id"]}}, {"doc": fields}]
    return lines


def parameters(name: str, values: Mapping[str, int | Table], top: int) -> dict[str, Any]:
    given = {
        key: {str(n): code for n, code in value.codes.items()} | {"other": value.default}
        if isinstance(value, Table)
        else value
        for key, value in values.items()
    }
    scoring = {"sltr": {"model": name, "params": given}}
    query = {"rescore_query": scoring, "query_weight": QUERY_WEIGHT}
    return {"rescore": {"window_size": top, "query": query}}


def scores(url: str, ids: Sequence[str], parameters: dict[str, Any]) -> dict[str, float]:
    search = {"query": {"ids": {"values": ids}}, "size": len(ids), "_source": False}
    answer = post(url, "_search", search | parameters)
    return {hit["_id"]: hit["_score"] for hit in answer["hits"]["hits"]}


def _feature(input: Input) -> dict[str, Any]:
    """Templates are text, because a number or a table is filled in without quotes."""
    if not input.field:
        function = f'{{"weight": {{{{{input.parameter}}}}} }}'
    elif input.slot or input.parameter:
        function = f'{{"script_score": {{"script": {_script(input)} }} }}'
    else:
        function = json.dumps({"field_value_factor": {"field": input.field, "missing": 0}})
    return {
        "name": input.name,
        "params": [input.parameter] if input.parameter else [],
        "template_language": "mustache",
        "template": f'{{"function_score": {{"functions": [{function}]}} }}',
    }


def _script(input: Input) -> str:
    source = _READ_SLOT if input.slot else _READ_NUMBER
    source += _LOOK_UP if input.parameter else "return code;"
    params = f'"field": "{input.field}"'
    if input.slot:
        params += f', "start": {input.slot.start}, "end": {input.slot.end}'
    if input.parameter:
        params += f', "table": {{{{#toJson}}}}{input.parameter}{{{{/toJson}}}}'
    return f'{{"source": "{source}", "params": {{{params} }} }}'


def _node(
    node: Node, inputs: Sequence[Input], ids: Iterator[int], depth: int = 0
) -> dict[str, Any]:
    number = next(ids)
    if not isinstance(node, Split):
        return {"nodeid": number, "leaf": node}
    low, high = (_node(child, inputs, ids, depth + 1) for child in (node.low, node.high))
    return {
        "nodeid": number,
        "depth": depth,
        "split": inputs[node.coding].name,
        "split_condition": node.cut,
        "yes": low["nodeid"],
        "no": high["nodeid"],
        "missing": low["nodeid"],
        "children": [low, high],
    }
