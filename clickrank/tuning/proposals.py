"""What tuning may change in a config, and the changes to settings and features that it tries."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, product, zip_longest
from typing import Any, NamedTuple, Self

from clickrank.config import Columns, Config, Feature, Train
from clickrank.config.activity import seconds_of
from clickrank.features.chain import Step
from clickrank.features.defaults import FEW_LEVELS, Profile, describes_items, is_serial_number
from clickrank.model.trainer import Schedule

MAX_DEPTH, MAX_ROUNDS = 12, 5_000
_HALF_LIVES = ["10s", "1min", "10min", "1h", "1d", "7d", "30d"]
Proposal = tuple[Feature, ...]
Pair = tuple[str, str]
_PAIRS, _COMBINED_NUMBERS = 12, 6
_BANDS = 6


class Variant(NamedTuple):
    entries: tuple[Feature, ...]
    params: dict[str, Any]
    rounds: int
    half_lives: tuple[str, ...]

    @classmethod
    def of(cls, config: Config) -> Self:
        half_lives = tuple(config.activity.half_lives) if config.activity else ()
        return cls(tuple(config.features), config.train.params, config.train.rounds, half_lives)

    def applied_to(self, config: Config) -> Config:
        train = config.train.model_copy(update={"params": self.params, "rounds": self.rounds})
        half_lives = {"half_lives": list(self.half_lives)}
        activity = config.activity and config.activity.model_copy(update=half_lives)
        changed = {"features": list(self.entries), "train": train, "activity": activity}
        return config.model_copy(update=changed)


Change = tuple[str, Variant]
"""A description, and the variant with that change made."""


def setting_changes(variant: Variant, is_large: bool) -> Iterator[Change]:
    """One step from the variant's settings. Those that helped most on real logs come first."""
    now = Schedule.of(Train(params=variant.params), is_large).params
    depth, weight = now["max_depth"], now["min_child_weight"]

    def params(**values: Any) -> Iterator[Change]:
        if 1 <= values.get("max_depth", 1) <= MAX_DEPTH and now | values != now:
            listed = ", ".join(f"{name}={value}" for name, value in values.items())
            yield f"params({listed})", variant._replace(params=variant.params | values)

    def half_life(shorter: bool) -> Iterator[Change]:
        if known := sorted(map(seconds_of, variant.half_lives)):
            below = [life for life in _HALF_LIVES if seconds_of(life) < known[0]]
            above = [life for life in _HALF_LIVES if seconds_of(life) > known[-1]]
            for life in below[-1:] if shorter else above[:1]:
                lives = tuple(sorted([*variant.half_lives, life], key=seconds_of))
                yield f"half_life({life})", variant._replace(half_lives=lives)

    ranks = now["objective"].startswith("rank:")
    yield from half_life(shorter=True)
    yield from params(subsample=0.7)
    yield from params(max_depth=depth + 2)
    # Deep trees gain little while their leaves must be large, or they lack some of the columns.
    yield from params(
        max_depth=min(depth + 6, MAX_DEPTH), min_child_weight=min(weight, 1), colsample_bytree=1
    )
    if ranks:
        yield from params(objective="rank:pairwise")
    if (rounds := 3 * variant.rounds) <= MAX_ROUNDS:
        yield f"rounds({rounds})", variant._replace(rounds=rounds)
    yield from params(max_depth=depth - 2)
    if ranks:
        yield from params(lambdarank_pair_method="mean", lambdarank_num_pair_per_sample=2)
        yield from params(lambdarank_normalization=False)
        yield from params(lambdarank_score_normalization=False)
    yield from params(min_child_weight=round(5 * weight, 2))
    yield from params(colsample_bytree=0.35)
    yield from params(min_child_weight=round(weight / 5, 2))
    yield from params(colsample_bytree=1)
    if "reg_lambda" not in now:  # XGBoost's other name for it
        yield from params(**{"lambda": 20 * now.get("lambda", 1)})
    yield from half_life(shorter=False)


def proposals(
    columns: Sequence[Profile],
    roles: Columns,
    plan: Sequence[Step],
    clear_pairs: Sequence[Pair],
    split_pairs: Sequence[Pair],
) -> Iterator[Proposal]:
    """`columns` come most important first. The kinds of proposal are interleaved."""
    named = {p.name: p for p in columns if not is_serial_number(p, roles)}
    columns = list(named.values())

    def crossed(pairs: Sequence[Pair]) -> Iterator[Proposal]:
        known = ((named[a], named[b]) for a, b in pairs if a in named and b in named)
        return (proposal for pair in islice(known, _PAIRS) for proposal in _crosses(*pair))

    numbers = [p.name for p in columns if _is_continuous(p)][:_COMBINED_NUMBERS]
    kinds = [
        crossed(clear_pairs),
        crossed(split_pairs),
        (
            proposal
            for a, b in [*clear_pairs[:_PAIRS], *combinations(numbers, 2), *split_pairs[:_PAIRS]]
            if a in named and b in named
            for proposal in _arithmetic(named[a], named[b])
        ),
        (proposal for column in columns for proposal in _other_encoders(column, roles)),
        _other_smoothing(plan, named),
        _relative(columns),
        _group_statistics(columns),
    ]
    yield from filter(None, chain.from_iterable(zip_longest(*kinds)))


def describe(proposal: Proposal) -> str:
    def one(entry: Feature) -> str:
        options = entry.options | ({"replace": True} if entry.replace else {})
        arguments = [*entry.columns, *(f"{key}={value}" for key, value in options.items())]
        return f"{entry.encoder}({', '.join(arguments)})"

    return " + ".join(map(one, proposal))


def _entry(encoder: str, *columns: str, **keys: Any) -> Feature:
    return Feature(encoder=encoder, columns=list(columns), **keys)


def _crosses(a: Profile, b: Profile) -> Iterator[Proposal]:
    if not (a.varies or b.varies) or not {a.kind, b.kind} <= {"number", "category", "list"}:
        return
    continuous = [p for p in (a, b) if _is_continuous(p)]
    bands = [_entry("bins", p.name, name=f"{p.name}_band", bins=_BANDS) for p in continuous]
    names = (f"{p.name}_band" if p in continuous else p.name for p in (a, b))
    yield *bands, _entry("target", *names)


def _arithmetic(a: Profile, b: Profile) -> Iterator[Proposal]:
    if (a.varies or b.varies) and _is_continuous(a) and _is_continuous(b):
        for operation in ("ratio", "product", "difference"):
            yield (_entry("arithmetic", *sorted([a.name, b.name]), operation=operation),)


def _is_continuous(column: Profile) -> bool:
    return column.kind == "number" and column.levels > FEW_LEVELS


def _other_encoders(column: Profile, roles: Columns) -> Iterator[Proposal]:
    name = column.name
    if column.kind == "number" and column.varies:
        yield (_entry("woe_bins", name),)
    if describes_items(column):
        yield (_entry("target", name, replace=True),)
        yield (_entry("woe", name),)
        if column.kind == "category" and column.levels > FEW_LEVELS:
            yield (_entry("one_hot", name, max_levels=100),)
        if roles.time:
            yield (_entry("history", name, lags=[], windows=["1d", "7d"], gap="1d"),)


def _other_smoothing(plan: Sequence[Step], columns: dict[str, Profile]) -> Iterator[Proposal]:
    order = list(columns)
    steps = [s for s in plan if s.encoder == "target" and set(s.columns) <= set(order)]
    for step in sorted(steps, key=lambda step: max(map(order.index, step.columns))):
        if any(columns[name].kind == "list" for name in step.columns):
            yield (_entry("target", *step.columns, m=3, aggregates=["sum", "min", "max"]),)
        else:
            yield (_entry("target", *step.columns, m=100),)


def _relative(columns: Sequence[Profile]) -> Iterator[Proposal]:
    for column in columns:
        if column.kind == "number" and column.varies:
            yield (_entry("relative", column.name, measures=["z"]),)
        elif describes_items(column):
            rate = f"{column.name}_rate"
            yield (
                _entry("target", column.name, name=rate),
                _entry("relative", rate, measures=["rank", "z"]),
            )


def _group_statistics(columns: Sequence[Profile]) -> Iterator[Proposal]:
    groups = [p for p in columns if p.kind in ("category", "list") and p.levels > 1][:4]
    numbers = [p for p in columns if p.kind == "number" and p.varies][:4]
    for number, group in product(numbers, groups):
        group_mean = f"{number.name}_by_{group.name}"
        yield (
            _entry("group_statistics", group.name, number.name, name=group_mean),
            _entry("arithmetic", number.name, group_mean, operation="difference"),
        )
