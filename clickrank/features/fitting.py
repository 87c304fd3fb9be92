"""Fitting steps on training rows that come a part at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from clickrank.features.chain import Chain, blamed_on
from clickrank.features.step import Step, source_columns
from clickrank.util.errors import ClickrankError
from clickrank.util.workers import Workers
from encoders.core.batch import Batch
from encoders.core.encoder import Encoder, State

TrainingRows = Callable[[int, list[str]], Batch]
"""From a part's number and column names to the part's training rows."""

_MERGE_EVERY = 8  # parts; so that memory follows the tables and not the log


def fit_steps(
    chain: Chain,
    steps: Sequence[Step],
    rows: TrainingRows,
    parts: Sequence[int],
    workers: Workers,
    max_levels: float = math.inf,
) -> Chain:
    """The chain, with the steps fitted and appended. Independent steps share a pass."""
    chain, waiting = Chain(list(chain.links)), list(steps)
    while waiting:
        wave = [s for s in waiting if not any(w.makes(c) for w in waiting for c in s.columns)]
        fitted = _fit_wave(chain, wave, rows, parts, workers, max_levels)
        for step, encoder in zip(wave, fitted, strict=True):
            chain.append(step, encoder)
        waiting = [step for step in waiting if step not in wave]
    return chain


def _fit_wave(
    chain: Chain,
    wave: list[Step],
    rows: TrainingRows,
    parts: Sequence[int],
    workers: Workers,
    max_levels: float,
) -> list[Encoder]:
    built = [step.build() for step in wave]
    learn = partial(_learn, chain.needed_for(wave), wave, built, rows, parts[0])
    gathered: list[list[State]] = [[] for _ in wave]
    for learned in workers.map(learn, parts):
        for place, statistics in learned.items():
            gathered[place].append(statistics)
            if len(gathered[place]) > _MERGE_EVERY:
                gathered[place] = [built[place].merge(gathered[place])]
            _require_few_levels(wave[place], gathered[place][0], max_levels)

    def finish(place: int) -> Encoder:
        encoder, pieces, gathered[place] = built[place], gathered[place], []
        with blamed_on(wave[place]):
            encoder.state_ = encoder.finish(encoder.merge(pieces) if pieces[1:] else pieces[0])
        _require_few_levels(wave[place], encoder.state_, max_levels)
        return encoder

    return list(Workers().map(finish, range(len(wave))))


def _learn(
    before: Chain, wave: list[Step], built: list[Encoder], rows: TrainingRows, first: int, part: int
) -> dict[int, State]:
    """Encoders that cannot merge learn from the first part, a random sample of whole queries."""
    places = [place for place, encoder in enumerate(built) if encoder.mergeable or part == first]
    if not places:
        return {}
    batch = rows(part, source_columns([*before.steps, *wave], [*before.steps, *wave]))
    before.encode(batch)
    learned = {}
    for place in places:
        for column in set(wave[place].columns) - set(batch.columns):
            raise ClickrankError(
                f"Feature {wave[place]}: no earlier entry has an output {column!r}."
            )
        with blamed_on(wave[place]):
            learned[place] = built[place].learn(batch)
    return learned


def _require_few_levels(step: Step, state: State, limit: float) -> None:
    if isinstance(state, dict) and len(state.get("keys", ())) > limit:
        raise ClickrankError(
            f"Feature {step} has over {limit:,} levels (limits.levels). "
            "Ignore one of its columns, or raise the limit."
        )
    for inner in (
        state.values() if isinstance(state, dict) else state if type(state) is list else ()
    ):
        if isinstance(inner, dict):
            _require_few_levels(step, inner, limit)
