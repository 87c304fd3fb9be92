"""Finding past searches, and why one was ranked as it was."""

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
    found = find_searches(days, text, LISTED)
    lists = None if text else query_lists(days)
    values = {"found": found, "text": text, "lists": lists, "has_log": bool(visit.history.folders)}
    return Page("searches", values)


def search(visit: Visit) -> Page:
    past = past_search(visit, visit.get("id"))
    cards = visit.cards([item.id for item in past.items])
    fields = {
        name: value for name, value in past.query.items() if name in visit.naming.roles.query[:1]
    }
    return Page("search", {"past": past, "cards": cards, "when": fields})


def past_search(visit: Visit, id: str) -> PastSearch:
    if not visit.history.folders:
        raise NotFoundError("The service keeps no past searches. Start it with --log DIR.")
    if not (found := find_search(visit.days(), id)):
        raise NotFoundError(" ".join([UNKNOWN_SEARCH.format(id[:120]), *visit.notices]))

    def load(name: str) -> tuple[Loaded, Memory | None]:
        return visit.versions.named(name), None

    return explain_past(found, load, _REMEDY)
