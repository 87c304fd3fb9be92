"""Finding past searches, and why one was ranked as it was."""

import re

from clickrank.activity.features import Memory
from clickrank.monitoring.searches import find_search, find_searches, query_lists
from clickrank.service.bodies import PastSearch
from clickrank.service.console.visit import Page, Visit
from clickrank.service.models.versions import Loaded
from clickrank.service.past import UNKNOWN_SEARCH, explain_past
from clickrank.util.errors import ClickrankError

LISTED = 25
_REMEDY = "`clickrank explain` replays the log, with the activity and the catalog of then."


class NotFoundError(ClickrankError):
    pass


def searches(visit: Visit) -> Page:
    days, text = visit.days(), visit.get("find")
    if not re.fullmatch(r"(\d{4}-\d\d-\d\d)?", until := visit.get("until")):
        raise ClickrankError(f"{until[:40]!r} is not a day like 2027-01-31.")
    found = find_searches(days, text, LISTED + 1, (visit.page - 1) * LISTED, until)
    values = {
        "found": found[:LISTED],
        "has_more": len(found) > LISTED,
        "text": text,
        "until": until,
        "lists": None if text or until or visit.page > 1 else query_lists(days),
        "has_log": bool(visit.history.folders),
    }
    return Page("searches", values)


def search(visit: Visit) -> Page:
    past = past_search(visit, visit.get("id"))
    cards = visit.cards([item.id for item in past.items])
    fields = visit.naming.words_field(past.query)
    return Page("search", {"past": past, "cards": cards, "when": fields})


def past_search(visit: Visit, id: str) -> PastSearch:
    if not visit.history.folders:
        raise NotFoundError("The service keeps no past searches. Start it with --log DIR.")
    if not (found := find_search(visit.days(), id)):
        raise NotFoundError(" ".join([UNKNOWN_SEARCH.format(id[:120]), *visit.notices]))

    def load(name: str) -> tuple[Loaded, Memory | None]:
        return visit.versions.named(name), None

    return explain_past(found, load, _REMEDY)
