"""What a version or a new rule would have earned, from as few searches as a page can wait for."""

from collections.abc import Sequence
from contextlib import suppress

from clickrank.model.registry import Version
from clickrank.replay.estimate import Budget, Estimate, Log, estimate
from clickrank.rules.rule import Rule
from clickrank.service.console.visit import Page, Visit
from clickrank.util.errors import ClickrankError

BUDGET = Budget(latest=10_000, sample=1_500, candidates=40_000, activity_bytes=8 << 20)
NO_LOG = "Nothing can be estimated, since the service keeps no log. Start it with `--log DIR`."


def before_promotion(visit: Visit) -> Page:
    version = visit.registry.version(visit.get("version"))
    refusals: list[str] = []
    with suppress(ClickrankError):  # the estimate tells of a damaged version
        refusals = version.refusals
    values = {
        "label": version.label,
        "is_live": version == _live_version(visit),
        "refusals": refusals,
        "estimate": _estimated(visit, version, None),
    }
    return Page("estimate", values)


def of_rule(visit: Visit, rule: Rule) -> Estimate | str:
    """After the stored ones."""
    return _estimated(
        visit, _live_version(visit), [*visit.model.rule_history.current().rules, rule]
    )


def _live_version(visit: Visit) -> Version | None:
    current = visit.model.active.current
    return Version(current.path) if current else None


def _estimated(
    visit: Visit, version: Version | None, draft: Sequence[Rule] | None
) -> Estimate | str:
    """Or a sentence that says why there is no estimate."""
    if not visit.history.folders:
        return NO_LOG
    changes = visit.service.recorder.changes
    log = Log(visit.registry, visit.history.folders, visit.days(), changes.of_items)
    try:
        return estimate(
            log, _live_version(visit), version, draft, BUDGET, visit.model.settings.trusted
        )
    except ClickrankError as error:
        return f"Nothing can be estimated. {error}"
