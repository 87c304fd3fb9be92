"""Changes to the feature plan that may be worth a try."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, product, zip_longest
from typing import Any

from clickrank.config import Columns, Feature
from clickrank.features.defaults import FEW_LEVELS, describes_items, is_serial_number
from clickrank.features.profile import Profile
from clickrank.features.step import Step
from clickrank.tuning.interactions import Pair

Proposal = tuple[Feature, ...]
_PAIRS, _COMBINED_NUMBERS = 12, 6
_BANDS = 6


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
        return (found for pair in islice(known, _PAIRS) for found in _crosses(*pair))

    numbers = [p.name for p in columns if _is_continuous(p)][:_COMBINED_NUMBERS]
    kinds = [
        crossed(clear_pairs),
        crossed(split_pairs),
        (
            found
            for a, b in [*clear_pairs[:_PAIRS], *combinations(numbers, 2), *split_pairs[:_PAIRS]]
            if a in named and b in named
            for found in _arithmetic(named[a], named[b])
        ),
        (found for column in columns for found in _other_encoders(column, roles)),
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
