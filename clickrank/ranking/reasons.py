"""Why each item of one list scores above or below the others, in a merchandiser's words."""

import math
import re
from typing import Any

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from clickrank.config import Columns
from clickrank.io.fields import ACTIVITY
from clickrank.ranking.scorer import ENGINE_ORDER, Scorer
from clickrank.retrieval.columns import WORDS
from clickrank.retrieval.lessons import EVIDENCE
from encoders.columns.batch import Batch

MAX_REASONS = 4
_PERIODS = {"10min": "10 minutes", "1h": "hour", "1d": "day", "7d": "week"}
_COUNTS = {"showings": "impressions", "clicks": "clicks", "visits": "page views"}
_DECAYED = r"(query_)?item_(?P<what>showings|clicks|visits)_(?P<period>\w+)"
_OF_ACTIVITY = {
    r"(query_)?item_age": "time since it first appeared{for_query}",
    r"(query_)?item_silence": "time since its last event{for_query}",
    r"(query_)?item_click_rate_(?P<period>\w+)": "recent click rate{for_query}, {fading}",
    _DECAYED: "recent {what}{for_query}, {fading}",
    r"shared_visitors(_total)?": "chosen by visitors like this one",
    r"shared_with_last_touched": "chosen by those who chose the last touched item",
    r"list_length": "length of the list",
    r"(session|user)_is_last_touched": "the item that {who} touched last",
    r"(session|user)_touch_count": "times that {who} touched it",
    r"(session|user)_steps_since_touch": "steps since {who} touched it",
    r"(session|user)_seconds_since_touch": "time since {who} touched it",
    r"(session|user)_shown_count": "times that {who} was shown it",
    r"(session|user)_seconds_since_shown": "time since {who} was shown it",
    r"(session|user)_passed_over": "times that {who} passed it over",
    r"(session|user)_all_touches": "all touches by {who}",
    r"(session|user)_seconds_since_any_touch": "time since {who} touched anything",
    r"(session|user)_ranks_below_last_touched": "places below the item that {who} touched last",
    r"(session|user)_(?P<what>.+)_over_last_touched": "{what} against what {who} touched last",
    r"(session|user)_(?P<what>.+)_over_mean_touched": "{what} against the items that {who} touched",
    r"(session|user)_(?P<what>.+)_share_of_touched": "share of {who}'s touches with its {what}",
    r"(session|user)_(?P<what>.+)_count": "{what} events on it by {who}",
}


class Reason(TypedDict):
    text: str
    column: str
    value: Any
    effect: float
    """What it adds to the item's score, beyond what it adds to the list's mean."""


def reason_to_add(why: str) -> Reason:
    return Reason(text=why, column="(added)", value=None, effect=0.0)


def reasons_for(
    scorer: Scorer, batch: Batch, rows: list[int], is_blended: bool
) -> list[list[Reason]]:
    """For some rows of one query, the largest first. The batch has its activity columns."""
    scorer.bundle.fill(batch)
    effects = scorer.contributions(batch.copy())
    if is_blended and scorer.recommender:
        effects[ENGINE_ORDER] = scorer.engine_bonus(batch.queries())
    effects -= effects.mean()
    values = {name: batch.columns[name].to_pylist() for name in effects if name in batch.columns}
    roles = scorer.bundle.columns
    if (rank := roles.engine_rank or "") in values:  # the model reads only their order
        ranks = batch.numbers(rank)
        places = zip(np.argsort(np.argsort(ranks)).tolist(), np.isnan(ranks), strict=True)
        values[rank] = [None if is_added else place + 1 for place, is_added in places]

    def reason(row: int, place: int) -> Reason:
        column = effects.columns[place]
        value = _plain(values[column][row]) if column in values else None
        text = in_words(column, value, roles, column in roles.query)
        return Reason(
            text=text, column=column, value=value, effect=round(float(table[row, place]), 4)
        )

    table = effects.to_numpy()
    largest = np.argsort(-np.abs(table), axis=1, kind="stable")[:, :MAX_REASONS]
    return [[reason(row, p) for p in largest[row] if abs(table[row, p]) >= 5e-4] for row in rows]


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    if isinstance(value, list):
        return list(map(_plain, value[:20]))
    return value if isinstance(value, str | int | None) else str(value)


def in_words(column: str, value: Any, roles: Columns, is_of_query: bool) -> str:
    """`is_of_query` says that the column is the same for all items, and counts through a cross."""
    if column.startswith("("):
        return column.strip("()")
    if column == roles.item:
        return "how this item has done before"
    if column == roles.user:
        return "how this visitor has chosen before"
    if column in EVIDENCE:
        return f"{EVIDENCE[column]}: {'unknown' if value is None else f'{value:.0%}'}"
    name = _of_activity(column) if column.startswith(ACTIVITY) else column.replace("_", " ")
    if is_of_query and not column.startswith(ACTIVITY):
        name = f"how it suits the {name}"
    if "time since" in name and value is not None:
        return f"{name}: {_duration(value)}"
    if column.endswith("_is_last_touched"):
        return name if value else f"not {name}"
    if re.search(r"click_rate|share_of|repeat_rate|rebuy_rate", column) and value is not None:
        return f"{name}: {value:.1%}"
    if re.fullmatch(_DECAYED, column.removeprefix(ACTIVITY)) and value is not None:
        about = f"about {value:,.0f}" if value >= 0.5 else "almost none" if value else "none"
        return f"{name}: {about}"
    return f"{name}: {_shown(value)}"


def _of_activity(column: str) -> str:
    if column in WORDS:
        return WORDS[column]
    name = column.removeprefix(ACTIVITY)
    for pattern, words in _OF_ACTIVITY.items():
        if match := re.fullmatch(pattern, name):
            period, what = (match.groupdict().get(part, "") for part in ("period", "what"))
            return words.format(
                for_query=" for this query" * name.startswith("query_"),
                who="this visit" if name.startswith("session") else "this visitor",
                fading=f"fading by half every {_PERIODS.get(period, period)}",
                what=_COUNTS.get(what, what.replace("_", " ")),
            )
    return name.replace("_", " ")


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return "1 second" if round(seconds) == 1 else f"{seconds:.0f} seconds"


def _rounded(number: float) -> str:
    if 0 < abs(number) < 0.001:
        return "almost 0"
    return f"{number:,.0f}" if abs(number) >= 1_000 else f"{number:.4g}"


def _shown(value: Any) -> str:
    if value is None or value == []:
        return "none"
    if isinstance(value, float):
        return _rounded(value)
    text = ", ".join(map(str, value[:5])) if isinstance(value, list) else str(value)
    return text if len(text) <= 80 else f"{text[:79]}…"
