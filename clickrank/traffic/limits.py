"""What the service takes in, and training reads from its log. See docs/service.md.

The service refuses what is past these limits. A log may be older than they are, and many requests
may pass together what none passes alone. So its reader sets values aside, and counts them.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any

from clickrank.events.event import SEARCH_ID
from clickrank.events.visitors import USUAL_NAMES
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing

MAX_BODY_BYTES = 2_000_000
MAX_EVENTS_BYTES = 16_000_000
"""Of a call to /events. Segment's webhooks send up to 4,000 events at once."""
MAX_EVENTS = 20_000
"""In one call. Also the changes to items."""
MAX_ROWS = 200_000
MAX_ROWS_SIZE = 20 * MAX_BODY_BYTES
"""Of the rows that one call's events stand for. Each item of a vendor's list repeats its texts."""
MAX_OWN_RULES = 100
"""Of one request."""
MAX_FIELDS = 1_000
SPARE_FIELDS = 100
MAX_NAME = 200
MAX_CHARACTERS = 100_000
MAX_MEMBERS = 1_000
MAX_VECTOR = 4_096
MAX_QUERY_CHARACTERS = 10_000
MAX_QUERY_SIZE = 30_000
"""Of all its values. They meet every item, so their cost is their size times that number."""

_SINGLE = frozenset([SEARCH_ID, *USUAL_NAMES.values()])
_NUMBERS = frozenset([int, float, bool, NoneType])


def room(n_values: int, n_rows: int) -> int:
    """How many fields some rows may have between them, so that their table is not mostly gaps."""
    return min(SPARE_FIELDS + n_values // max(n_rows, 1), MAX_FIELDS)


def rarest(counts: Mapping[str, int], n_rows: int, needed: Collection[str]) -> set[str]:
    """The fields that there is no room for. `counts` has the number of values of each."""
    needed = set(map(canonical, needed))
    others = [name for name in counts if canonical(name) not in needed]
    others.sort(key=lambda name: (-counts[name], name))
    return set(others[room(sum(counts.values()), n_rows) :])


def leaves(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """As `flatten`, except that it does not repeat a name that is too long for each inner one."""
    for key, value in fields.items():
        if type(value) is dict and len(prefix) + len(key) <= MAX_NAME:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def size(value: Any) -> int:
    """The characters of a text, or of a list's. Anything else counts as one."""
    if type(value) is not list:
        return len(value) if type(value) is str else 1
    return sum(len(member) if member and type(member) is str else 1 for member in value)


def is_vector(value: Any) -> bool:
    types = set(map(type, value)) if type(value) is list else set()
    return float in types and types <= _NUMBERS


def excess(value: Any, characters: int = MAX_CHARACTERS) -> str | None:
    """What a value has too much of."""
    n_members = len(value) if type(value) is list else 1
    if n_members > MAX_MEMBERS and not is_vector(value):
        return f"has over {MAX_MEMBERS:,} members"
    if n_members > MAX_VECTOR:
        return f"has over {MAX_VECTOR:,} members"
    return f"has over {characters:,} characters" if size(value) > characters else None


def are_small(values: Sequence[Any]) -> bool:
    """Whether a column has only numbers and texts within the limits. It is the quick check."""
    types = set(map(type, values)) - _NUMBERS
    if types != {str}:
        return not types
    return max(len(value) for value in values if type(value) is str) <= MAX_CHARACTERS


def fault(fields: Mapping[str, Any]) -> str | None:
    """Why an event, an item or a query is past the limits."""
    for number, (name, value) in enumerate(leaves(fields)):
        if number == MAX_FIELDS:
            return f"It has over {MAX_FIELDS:,} fields."
        if len(name) > MAX_NAME:
            return f"The name {listing([repr(name)])} has over {MAX_NAME} characters."
        if type(value) in _NUMBERS or (type(value) is str and len(value) <= MAX_CHARACTERS):
            continue
        if type(value) is list and canonical(name) in _SINGLE:
            return f"{name!r} must be a text or a number."
        if problem := excess(value):
            return f"{name!r} {problem}."
    return None


def faults(events: Sequence[Mapping[str, Any]]) -> dict[int, str]:
    """Of one call's events, by index."""
    reasons = {}
    names: set[str] = set()
    for index, event in enumerate(events):
        if reason := fault(event):
            reasons[index] = reason
        elif not names.issuperset(event):
            new = {name for name, _ in leaves(event)} - names
            if len(names) + len(new) > MAX_FIELDS:
                reasons[index] = f"One call's events may have {MAX_FIELDS:,} fields in all."
            else:
                names |= new
    return reasons


def check_query(query: Mapping[str, Any], activity: Sequence[Mapping[str, Any]]) -> None:
    """Raises ClickrankError."""
    total = 0
    for name, value in leaves(query):
        check_query_value(name[:MAX_NAME], value)
        total += size(value)
    if reason := fault(query):
        raise ClickrankError(f"The query is refused. {reason}")
    if total > MAX_QUERY_SIZE:
        raise ClickrankError(f"The query has over {MAX_QUERY_SIZE:,} characters in all.")
    for index, reason in faults(activity).items():
        raise ClickrankError(f"activity.{index} is refused. {reason}")


def check_query_value(name: str, value: Any) -> None:
    if problem := excess(value, MAX_QUERY_CHARACTERS):
        raise ClickrankError(f"The query's {name!r} {problem}.")


def check_item_names(items: Sequence[Mapping[str, Any]], names: Collection[str]) -> None:
    """Of a request's items, before they become columns. Raises ClickrankError."""
    if len(names) > SPARE_FIELDS and len(names) > room(sum(map(len, items)), len(items)):
        raise ClickrankError(
            f"The items have {len(names):,} differently named fields. They may have "
            f"{SPARE_FIELDS} more than the average item has, and {MAX_FIELDS:,} at most."
        )


def check_item_values(columns: Mapping[str, Sequence[Any]]) -> None:
    """Raises ClickrankError."""
    for name, values in columns.items():
        if len(name) > MAX_NAME or not are_small(values):
            for value in values:
                if reason := fault({name: value}):
                    raise ClickrankError(f"An item is refused. {reason}")
