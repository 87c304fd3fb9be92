"""The learned pairs of queries, in the synonyms format that Solr and OpenSearch share."""

import re
from pathlib import Path

from clickrank.model.bundle import Bundle
from clickrank.util.errors import ClickrankError
from clickrank.util.files import write_text

_HEADER = """\
# Queries that visitors typed next, and usual spellings, from the log. The busiest come first.
# Read each line before you use it, and delete those that you do not want.
"""
_SYNTAX = re.compile(r"[\\,=#]")


def write_synonyms(bundle: Bundle, path: Path) -> int:
    """Returns the number of lines. Each keeps the query itself, and works in one direction."""
    if not bundle.taught:
        raise ClickrankError(
            "The model has learned no queries. That takes a column of texts in columns.query, and "
            "a training with this release."
        )
    lines = [
        f"{_escaped(query)} => {', '.join(map(_escaped, [query, *meant]))}\n"
        for query, meant in bundle.taught.similar.synonyms()
    ]
    write_text(path, _HEADER + "".join(lines))
    return len(lines)


def _escaped(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", "".join(filter(str.isprintable, text)))
