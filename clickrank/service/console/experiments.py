"""Starting, stopping and reading experiments."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, cast, get_args

from clickrank.experiments.design import (
    CURRENT,
    ENGINE,
    NO_RULES,
    OF_REVISION,
    Experiment,
    Metric,
    all_experiments,
    find_experiment,
    start_experiment,
    start_holdback,
    stop_experiment,
)
from clickrank.monitoring.readings import Reading, stored_readings
from clickrank.reporting.charts import by_day
from clickrank.service.console.models import author_of
from clickrank.service.console.overview import percent
from clickrank.service.console.visit import Page, Redirect, Visit
from clickrank.util.errors import ClickrankError

_LISTED = 12
_WIDEST_LIFT = 2.0  # an early interval would flatten all later ones


class Entry(NamedTuple):
    experiment: Experiment
    reading: Reading | None
    chart: str | None


def experiments(visit: Visit, error: str | None = None) -> Page:
    if not visit.history.read_experiments():
        visit.notices.append("A new reading is being taken. Reload in a moment.")
    labels = [version.label for version in reversed(visit.registry.versions())]
    revisions = visit.model.rule_history.numbers()[::-1][:_LISTED]
    of_rules = [NO_RULES, *(f"{OF_REVISION}{number}" for number in revisions)]
    every = all_experiments(visit.registry)
    on_page = every[(visit.page - 1) * _LISTED :]
    values: dict[str, Any] = {
        "entries": [_entry(visit, own) for own in on_page[:_LISTED]],
        "has_more": len(on_page) > _LISTED,
        "running": [own for own in every if not own.stopped],
        "arms": [ENGINE, *labels, CURRENT, *(CURRENT + rules for rules in of_rules)],
        "metrics": get_args(Metric),
        "has_log": bool(visit.history.folders),
        "error": error,
    }
    return Page("experiments", values, 422 if error else 200)


def before_stopping(visit: Visit) -> Page:
    return Page("stop", {"experiment": find_experiment(visit.registry, visit.get("id"))})


def change(visit: Visit) -> Page | Redirect:
    try:
        registry = visit.model.require_registry()
        if visit.get("do") == "stop":
            stop_experiment(
                registry, author_of(visit), find_experiment(registry, visit.get("id")).id
            )
        else:
            _start(visit)
    except ClickrankError as error:
        return experiments(visit, str(error))
    return Redirect(visit.url("experiments"))


def _start(visit: Visit) -> None:
    if not visit.history.folders:
        raise ClickrankError("An experiment needs a service with --log.")
    kind, registry, author = visit.get("kind"), visit.registry, author_of(visit)
    first, second = visit.get("first"), visit.get("second")
    if kind == "interleave":
        start_experiment(registry, first, second, author)
        return
    share = float(text) / 100 if (text := visit.get("share")).replace(".", "", 1).isdecimal() else 0
    if not 0 < share < 1 or visit.get("metric") not in get_args(Metric):
        raise ClickrankError("Give a share between 0 and 100 per cent, and choose a metric.")
    metric = cast(Metric, visit.get("metric"))
    if kind == "holdback":
        start_holdback(registry, share, author, metric)
    else:
        start_experiment(registry, first, second, author, share, metric)


def _entry(visit: Visit, experiment: Experiment) -> Entry:
    readings = stored_readings(visit.registry, experiment)
    if not any(own.lift["estimate"] is not None for own in readings):
        return Entry(experiment, readings[-1] if readings else None, None)

    def lifts(name: str) -> list[float | None]:
        found = (own.lift[name] for own in readings)
        return [None if lift is None or abs(lift) > _WIDEST_LIFT else lift for lift in found]

    days = [datetime.fromtimestamp(own.time, UTC).date() for own in readings]
    title = "The lift and its 95% interval, by day"
    chart = by_day(title, days, lifts("estimate"), percent, band=(lifts("low"), lifts("high")))
    return Entry(experiment, readings[-1], chart)
