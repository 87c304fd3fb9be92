"""A past search, explained as of its time: by the service, or from the log alone."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from clickrank.activity.features import Memory
from clickrank.catalog.changes import PastChanges, logged_changes
from clickrank.io.values.scalars import id_texts
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import DETAIL_DAYS, roll_up
from clickrank.monitoring.searches import Found, find_search
from clickrank.ranking.activity import read_activity
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.reasons import Reason
from clickrank.ranking.request import Arm, explained
from clickrank.reporting.text import printable
from clickrank.service.bodies import PastSearch, ShownItem
from clickrank.service.models.versions import Loaded
from clickrank.service.settings import Settings
from clickrank.traffic.log import fetched, log_files
from clickrank.traffic.records import Answer, arrival
from clickrank.util.errors import ClickrankError

_TOLERANCE = 1e-3
Load = Callable[[str], tuple[Loaded, Memory | None]]
"""From a version's name, that version, and its activity if that is not the live one."""
UNKNOWN_SEARCH = "The log's last " + str(DETAIL_DAYS) + " days have no search {!r}."


def as_request(found: Found, with_hidden: bool = False) -> tuple[Query, Candidates]:
    first = found.pages[0]
    query = Query(
        first.query, is_recommendation=first.is_recommendation, kind=first.kind, arrival=first.time
    )
    listed = first.requested() if with_hidden else first.ranked()
    return query, Candidates.of(*listed)._replace(added=first.added)


def explain_past(found: Found, load: Load, remedy: str = "") -> PastSearch:
    """`remedy` is said if the scores come out otherwise than then."""
    first = found.pages[0]
    reasons, is_reproduced, notes = _reasons(found, load, remedy)
    if first.explored:
        notes.append("This answer was one of those in which neighbours are swapped at random.")
    if first.teams:
        test = "The watch of a new version" if first.watch else "An experiment"
        notes.append(f"{test} interleaved this answer from the lists of two rankers.")
    items = [
        ShownItem(
            id=id,
            position=page.offset + place + 1,
            engine_rank=None if id in page.added else page.engine_ranks[place],
            reasons=reasons.get(text or "", []),
            rules=_rules(page, place),
            events=found.events.get(text or "", []),
        )
        for page in found.pages
        for place, (id, text) in enumerate(zip(page.items, id_texts(page.items), strict=True))
    ]
    return PastSearch(
        **first.model_dump(include={"search_id", "time", "model", "query", "experiment", "hidden"}),
        items=items,
        reproduced=is_reproduced,
        notes=notes,
    )


def _reasons(
    found: Found, load: Load, remedy: str
) -> tuple[dict[str, list[Reason]], bool, list[str]]:
    first = found.pages[0]
    if first.keep_order:
        return {}, True, ["This search asked to keep its own order."]
    if not first.model or not first.items:
        return {}, True, ["No model ranked this search, so it kept the engine's order."]
    query, candidates = as_request(found)
    try:
        loaded, memory = load(first.model)
        rows = list(range(len(candidates.ids)))
        arm = Arm(loaded.ranker, memory) if memory else loaded.arm(query)
        reasons, scores = explained(query, candidates, arm, first.search_id, rows)
    except ClickrankError as error:
        return {}, False, [f"This search can no longer be reproduced. {error}"]
    ids = [id or "" for id in id_texts(candidates.ids)]
    now = dict(zip(ids, scores.tolist(), strict=True))
    pairs = zip(id_texts(first.items), first.first_scores, strict=False)
    gaps = [abs(now[id or ""] - then) for id, then in pairs]
    notes = []
    if not gaps:
        notes = ["An earlier release logged this search, so its reasons could not be checked."]
    elif max(gaps) > _TOLERANCE:
        notes = [
            f"This search cannot be reproduced exactly: its scores now differ by {max(gaps):.2g}, "
            f"so the reasons are only near those of then. {remedy}".strip()
        ]
    return dict(zip(ids, reasons, strict=True)), not notes, notes


def _rules(page: Answer, place: int) -> list[str]:
    moved_by = page.moved_by[place] if page.moved_by else -1
    return page.rules[moved_by] if moved_by >= 0 else []


def replayed(
    registry: Registry, folders: Sequence[Path], id: str, trusted: list[str]
) -> PastSearch:
    roll_up(registry, folders)
    if not (found := find_search(Days(registry), id)):
        raise ClickrankError(UNKNOWN_SEARCH.format(id[:120]))
    time = arrival(found.pages[0])
    settings = Settings(model=registry.name, trusted=trusted)
    changes = PastChanges(logged_changes(folders))
    changes.move_to(time)

    def load(name: str) -> tuple[Loaded, Memory | None]:
        loaded = Loaded(registry.version(name.rpartition("@")[2]).path, settings, changes)
        bundle = loaded.ranker.bundle
        if not bundle.activity:
            return loaded, None
        since = datetime.fromtimestamp(min(max(bundle.activity.history.start, 0), time), UTC)
        files = [fetched(path) for folder in folders for path in log_files(folder, since)]
        return loaded, loaded.ranker.memory(read_activity(bundle, files)[0])

    return explain_past(found, load, "Its request may have carried events of its own.")


def as_text(past: PastSearch) -> str:
    query = ", ".join(f"{name} {value}" for name, value in past.query.items())
    lines = [f"{past.time[:19]} UTC, by {past.model or 'the engine'}: {query}", *past.notes]
    for item in past.items:
        events = f"; {', '.join(item.events)}" if item.events else ""
        origin = f"the engine had it at {item.engine_rank}" if item.engine_rank else "added"
        lines += ["", f"{item.position}. {item.id} ({origin}{events})"]
        lines += [f"    {reason['effect']:+.2f}  {reason['text']}" for reason in item.reasons]
        lines += [f"    moved by the rule {rule!r}" for rule in item.rules]
    lines += [
        f"The rule {rule!r} hid {', '.join(map(str, ids))}." for rule, ids in past.hidden.items()
    ]
    return "\n".join(map(printable, lines))
