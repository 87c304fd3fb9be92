"""Shown ids that end in their label, such as `N7-1` in Microsoft's MIND news logs."""

import re

import pyarrow as pa
import pyarrow.compute as pc


def split_labels(items: pa.Array, mark: str) -> tuple[pa.Array, pa.Array]:
    """The ids and their labels, as text. An id without a label stays whole."""
    parts = pc.extract_regex(items, rf"(?s)^(?P<id>.+){re.escape(mark)}(?P<label>\d{{1,2}})$")
    ids, labels = parts.flatten()
    return pc.coalesce(ids, items), labels
