"""What a version, a draft of the rules, or both would have earned on the service's log."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.changes import Row, logged_changes
from clickrank.config import Labels
from clickrank.data.attention import MIN_CLICKS
from clickrank.data.bots import clicks_like_a_bot
from clickrank.experiments.design import log_folders
from clickrank.gate.checks import held_out_bundle
from clickrank.io.values.scalars import id_texts
from clickrank.model.bundle import Bundle, Vocabulary
from clickrank.model.newest_catalog import newest_catalog
from clickrank.model.registry import Registry, Version
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import Naming, roll_up, unread_bytes, update
from clickrank.replay.earnings import MIN_SALES, Difference, earnings
from clickrank.replay.lists import PastVersion, Request, as_logged, placed, visible_lists
from clickrank.replay.sample import Search, first_pages, read_searches, unseen, usual_length
from clickrank.reporting.text import labelled_lines, printable
from clickrank.rules.effects import RuleSet
from clickrank.rules.revisions import RuleHistory
from clickrank.rules.rule import Rule, check_columns
from clickrank.traffic.log import (
    count_searches,
    fetched,
    latest_files,
    log_files,
    log_folder,
    refresh_log,
)
from clickrank.util.errors import ClickrankError
from clickrank.util.notices import Notice

EXAMPLES = 3
_EXAMPLE_ITEMS = 5
_ROLLED_BYTES = 200 << 20
"""Of a log that is not rolled up yet, only the latest files are read, up to this size."""
_MOSTLY = 0.75
REASONS = {
    "too_old": "older than those that were read",
    "id_reused": "sharing their id with another search",
    "trained_on": "that a version has trained on, or may have",
    "not_sampled": "not in the random sample",
    "recommendation": "recommendations, whose candidates depend on the version",
    "no_list": "without items, or logged without their whole list",
    "bot": "by visitors who click as bots do",
}
NO_SEARCHES = Notice(
    "no_searches", "Nothing can be estimated, since the log has no search to replay."
)
FEW_CLICKS = Notice("few_clicks", f"Nothing can be estimated from fewer than {MIN_CLICKS} clicks.")
FEW_SALES = Notice("few_sales", f"Revenue cannot be estimated from fewer than {MIN_SALES} sales.")
HELD_OUT_USED = Notice(
    "held_out",
    "Few searches have come since the training. So each refitted version is stood in for by its "
    "held-out model, on searches that this has not seen.",
)
NO_CURVE = Notice(
    "unidentified_attention",
    "There is no attention curve to go by: too few items were shown at several positions. The "
    "interval covers anything from no position bias to all of the fall in clicks. Serve with "
    "--explore, or set position.attention.",
)
LESS_ACTIVITY = Notice(
    "less_activity",
    "The log is too long to read all of its activity, so the versions knew less than they would.",
)


class Budget(NamedTuple):
    latest: int = 2_000_000
    """Of so many searches, the sample is drawn."""
    sample: int = 20_000
    candidates: int = 600_000
    """Of the whole sample, which is smaller where lists are long."""
    activity_bytes: int = 30 << 20
    """Of the log. Scoring holds some fifty times as much in memory."""


class Log(NamedTuple):
    registry: Registry
    folders: Sequence[Path]
    days: Days
    changes: Callable[[Collection[str]], list[Row]]
    """To these items."""


class Setup(NamedTuple):
    version: Version | None
    rules: Sequence[Rule]
    kind: str = "stored"

    def __str__(self) -> str:
        ranker = self.version or "the engine's order"
        return f"{ranker} with the {self.kind} rules"


class Example(NamedTuple):
    search_id: str
    words: str
    before: list[str]
    after: list[str]


@dataclass
class Estimate:
    change: str
    baseline: str
    left_out: Counter[str]
    """By the keys of REASONS."""
    searches: int = 0
    changed: int = 0
    """Those in which a page that the shopper had would differ."""
    clicks: Difference | None = None
    revenue: Difference | None = None
    unshown: float | None = None
    attention: str | None = None
    held_out: bool = False
    examples: list[Example] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    @property
    def differences(self) -> dict[str, Difference]:
        both = {"clicks": self.clicks, "revenue": self.revenue}
        return {name: difference for name, difference in both.items() if difference}

    def facts(self) -> list[tuple[str, str]]:
        facts = [("change", self.change), ("baseline", self.baseline)]
        facts.append(
            ("searches", f"{self.changed:,} of the {self.searches:,} replayed would change")
        )
        if self.unshown is not None:
            text = f"{self.unshown:.1%} of attention would fall on items never shown there"
            facts += [("unshown", text), ("attention", f"the curve is {self.attention}")]
        return facts + [
            ("left out", f"{n:,} {REASONS[why]}") for why, n in self.left_out.items() if n
        ]

    def as_json(self) -> dict[str, Any]:
        plain = {name: d._asdict() | {"verdict": d.verdict} for name, d in self.differences.items()}
        examples = [example._asdict() for example in self.examples]
        warnings = list(map(str, self.warnings))
        return (
            vars(self)
            | plain
            | {"left_out": +self.left_out, "examples": examples, "warnings": warnings}
        )

    def as_text(self) -> str:
        rows = [
            (name, f"{d.change:+.1%} (95%: {d.low:+.1%} to {d.high:+.1%}): {d.verdict}")
            for name, d in self.differences.items()
        ]
        parts = [labelled_lines([*rows, *self.facts()])]
        for id, words, before, after in self.examples:
            lists = [("search", f"{words} ({id})"), ("baseline", ", ".join(before))]
            parts.append(labelled_lines([*lists, ("would be", ", ".join(after))]))
        return "\n\n".join([*parts, *(f"warning: {printable(w)}" for w in self.warnings)])


def estimate_on_log(
    bundle: Path, location: str, draft: Sequence[Rule] | None, trusted: Collection[str] = ()
) -> Estimate:
    """Of a version with a draft, or else with the stored rules. It rolls the log up first."""
    if not (registry := Registry.holding(bundle)):
        raise ClickrankError("With --log, --model must be a version in a workdir, as in shop@v4.")
    folders = [log_folder(location, registry.workdir)]
    refresh_log(folders)
    if not log_files(folders[0]):
        raise ClickrankError(f"{location} has no log of the service.")
    registry.rollup.pull()
    skipped: set[str] = set()
    with TemporaryDirectory(prefix="clickrank-") as scratch:
        is_monitored = log_folders(registry) == folders
        if is_monitored and unread_bytes(Days(registry), folders) <= _ROLLED_BYTES:
            roll_up(registry, folders)
            days = Days(registry)
        else:  # the monitor's roll-up must get neither another log nor a part of its own
            if latest := latest_files(folders, _ROLLED_BYTES)[0]:
                skipped = set(log_files(folders[0])) - set(latest)
            days = Days(registry, folder=Path(scratch))
            update(days, Naming(registry), folders, skipped=skipped)
        log = Log(registry, folders, days, partial(logged_changes, folders))
        result = estimate(log, registry.current(), Version(bundle), draft, Budget(), trusted)
    result.left_out["too_old"] += sum(map(count_searches, skipped))
    return result


def estimate(
    log: Log,
    current: Version | None,
    version: Version | None,
    draft: Sequence[Rule] | None,
    budget: Budget,
    trusted: Collection[str] = (),
) -> Estimate:
    """Against the current version with the stored rules. No version stands for the engine.

    That baseline is replayed too, so the log's older versions and rules are no part of the change.
    If it is itself what is asked about, the baseline is the pages as they were logged.
    """
    stored = RuleHistory(log.registry).current().rules
    setups = {"after": Setup(version, stored) if draft is None else Setup(version, draft, "draft")}
    if version != current or draft is not None:
        setups["before"] = Setup(current, stored)
    baseline = setups.get("before", "the pages as they were shown")
    result = Estimate(str(setups["after"]), str(baseline), Counter())
    versions = list(dict.fromkeys(filter(None, [version, current])))
    config = versions[0].lineage["config"] if versions else {}
    files: list[str] = []
    since = 0.0
    if any(version.lineage["config"].get("activity") for version in versions):
        files, since, is_whole = latest_files(log.folders, budget.activity_bytes)
        files = list(map(fetched, files))
        if not is_whole:
            result.warnings.append(LESS_ACTIVITY)

    latest = first_pages(log.days, budget.latest, since, result.left_out)
    usable, result.held_out = unseen(latest, versions)
    size = min(len(usable), budget.sample, budget.candidates // usual_length(log.days))
    chosen = usable.sample(size, random_state=0)
    result.left_out.update(
        trained_on=len(latest) - len(usable), not_sampled=len(usable) - len(chosen)
    )
    labels = Labels.model_validate(config.get("labels", {}))
    searches = _replayable(read_searches(log.days, chosen, latest, labels), result.left_out)
    if not searches:
        result.warnings = [NO_SEARCHES]
        return result
    if result.held_out:
        result.warnings.append(HELD_OUT_USED)

    requests = [Request.of(search.pages[0]) for search in searches]
    rows = as_logged(searches, requests)
    changes = log.changes(set(rows["item"]))
    models = {
        v: PastVersion(_bundle(v, result.held_out, trusted), changes, files) for v in versions
    }
    catalog = newest_catalog(log.registry) or Catalog.empty(Naming(log.registry).roles.item)
    if draft and version:
        result.warnings += _check_columns(draft, version, requests, catalog, changes)
    for order, setup in setups.items():
        lists = visible_lists(requests, _in_force(setup.rules, catalog.key), catalog, changes)
        scores = models[setup.version].scores(requests, lists) if setup.version else None
        rows[order], rows[f"{order}_score"] = placed(requests, lists, scores)
    if "before" not in setups:
        rows = rows.assign(before=rows["position"], before_score=rows["after_score"])

    result.searches = len(searches)
    result.changed, result.examples = _changed(rows, searches)
    if rows["clicks"].sum() < MIN_CLICKS:
        result.warnings.append(FEW_CLICKS)
        return result
    given = config.get("position", {}).get("attention", ())
    by_current = np.mean([search.pages[0].model == str(current) for search in searches])
    earned = earnings(rows, given, knows_ranker=bool(by_current >= _MOSTLY) and not result.held_out)
    result.clicks, result.revenue, result.unshown, result.attention = earned
    if not result.revenue:
        result.warnings.append(FEW_SALES)
    if result.attention == "assumed":
        result.warnings.append(NO_CURVE)
    return result


def _replayable(searches: list[Search], left_out: Counter[str]) -> list[Search]:
    if not searches:
        return []
    shown = [[id for page in search.pages for id in id_texts(page.items)] for search in searches]
    visitors = np.repeat(np.array([s.visitor for s in searches], np.uint64), list(map(len, shown)))
    clicked = np.array(
        [id in s.revenue for s, ids in zip(searches, shown, strict=True) for id in ids]
    )
    bots = set(visitors[clicks_like_a_bot(visitors, clicked)].tolist()) if clicked.any() else set()
    kept = []
    for search in searches:
        first = search.pages[0]
        if first.is_recommendation:
            left_out["recommendation"] += 1
        elif not first.items or (first.later and not first.candidates):
            left_out["no_list"] += 1
        elif search.visitor in bots:
            left_out["bot"] += 1
        else:
            kept.append(search)
    return kept


def _check_columns(
    draft: Sequence[Rule],
    version: Version,
    requests: Sequence[Request],
    catalog: Catalog,
    changes: Sequence[Row],
) -> list[Notice]:
    """A misspelt column would pass for a rule that changes nothing."""
    of_items, of_queries = Vocabulary.load(version.path)
    of_items += {*catalog.attributes, *(name for _, name, _, _ in changes)}
    of_items += {name for request in requests for name in request.candidates.values}
    of_queries += {name for request in requests for name in request.query.fields}
    return check_columns(draft, of_items, of_queries, are_stored=True)


def _bundle(version: Version, is_held_out: bool, trusted: Collection[str]) -> Bundle:
    return held_out_bundle(version, trusted) if is_held_out else Bundle.load(version.path, trusted)


def _in_force(rules: Sequence[Rule], id_column: str) -> RuleSet:
    """One that has not ended holds for every search, or next week's rule would change nothing."""
    running = [rule for rule in rules if rule.period[1] > time.time()]
    return RuleSet(
        [r.model_copy(update={"start": None, "until": None}) for r in running], id_column
    )


def _changed(rows: pd.DataFrame, searches: Sequence[Search]) -> tuple[int, list[Example]]:
    """How many would differ, and those that differ most near the top, for different words."""
    depth = rows.groupby("search")["position"].transform("max")
    before, after = (rows[o].where(rows[o].between(1, depth), np.inf) for o in ("before", "after"))
    shifts = (1 / before - 1 / after).abs().groupby(rows["search"]).sum()
    shifts = shifts[shifts > 0].sort_values(ascending=False, kind="stable")
    words = pd.Series([searches[number].words for number in shifts.index], shifts.index)
    examples = []
    for number in words.drop_duplicates().index[:EXAMPLES]:
        own = rows[rows["search"] == number]
        tops = (
            own[own[o] > 0].nsmallest(_EXAMPLE_ITEMS, o)["item"].tolist()
            for o in ("before", "after")
        )
        examples.append(Example(searches[number].pages[0].search_id, words[number], *tops))
    return len(shifts), examples
