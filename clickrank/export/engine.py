"""What differs between search engines, and the features that each must define."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import numpy as np

from clickrank.export.trees import Node
from clickrank.util.errors import ClickrankError
from clickrank.util.notices import Notice

RESCORED = 100
_TIMEOUT_SECONDS = 60


class Slot(NamedTuple):
    """The bytes of a packed field that hold one code, the most significant first.

    An OpenSearch index takes 1,000 fields and never lets go of one. With a field per feature, a few
    models would use them up.
    """

    start: int
    end: int


def slots_for(largest: Mapping[str, int]) -> dict[str, Slot]:
    """Gives each name as many bytes as its largest code needs."""
    slots = {}
    start = 0
    for name, code in largest.items():
        end = start + (code.bit_length() + 7) // 8
        slots[name] = Slot(start, end)
        start = end
    return slots


def packed(codes: Mapping[str, np.ndarray], slots: Mapping[str, Slot]) -> list[str]:
    """Each item's bytes in Base64, as a binary field takes them."""
    columns = []
    for name, slot in slots.items():
        four_bytes = codes[name].astype(">u4").view(np.uint8).reshape(-1, 4)
        columns.append(four_bytes[:, 4 - (slot.end - slot.start) :])
    return [b64encode(row.tobytes()).decode() for row in np.hstack(columns)]


class Input(NamedTuple):
    """One of the engine's features: a field, a parameter, or a field looked up in a parameter."""

    name: str
    field: str | None
    parameter: str | None
    slot: Slot | None = None
    """Where the code is in the field, if the field is packed."""


class Table(NamedTuple):
    """A parameter that holds a code for each value of a field."""

    field: str
    codes: dict[int, int]
    default: int


class Engine(Protocol):
    """Implemented by the modules `solr` and `opensearch`."""

    def definitions(
        self, name: str, inputs: Sequence[Input], fields: Sequence[str], trees: Sequence[Node]
    ) -> dict[str, Any]:
        """The JSON of `schema`, `features`, `model` and any files of the engine's own."""

    def size_warnings(self, name: str, sizes: Mapping[str, int]) -> Iterator[Notice]:
        """What to do about files that the engine would refuse. `sizes` has each file's bytes."""

    def updates(self, documents: Sequence[dict[str, Any]]) -> list[Any]:
        """The JSON lines that set fields of existing documents."""

    def parameters(self, name: str, values: Mapping[str, int | Table], top: int) -> dict[str, Any]:
        """What to add to a search."""

    def scores(self, url: str, ids: Sequence[str], parameters: dict[str, Any]) -> dict[str, float]:
        """Searches for the documents."""


def post(url: str, path: str, body: Any) -> Any:
    """Errors never repeat a URL that holds a password."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or "@" in parts.netloc or parts.query:
        raise ClickrankError("--check takes an index's http(s) URL, without a user or a query.")
    address = f"{url.rstrip('/')}/{path}"
    request = Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return json.load(response)
    except HTTPError as error:
        with error:
            said = " ".join(error.read().decode(errors="replace").split())
        raise ClickrankError(
            f"{address} answered {error.code}. Are this export's files uploaded there? {said[:600]}"
        ) from None
    except (OSError, ValueError) as error:
        raise ClickrankError(f"No search result from {address}: {error}") from None
