"""What tuning may change in a config, and the changes to its settings that are worth a try."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from clickrank.config import Config, Feature
from clickrank.config.activity import seconds_of
from clickrank.model.params import with_defaults

MAX_DEPTH, MAX_ROUNDS = 12, 5_000
_HALF_LIVES = ["10s", "1min", "10min", "1h", "1d", "7d", "30d"]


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


def setting_changes(variant: Variant) -> Iterator[Change]:
    """One step from the variant's settings. Those that helped most on real logs come first."""
    now = with_defaults(variant.params)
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
