"""Fitting steps on training rows that come a part at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from clickrank.features.chain import Chain, naming_step_in_errors
from clickrank.features.step import Step, source_columns
from clickrank.util.errors import ClickrankError
from clickrank.util.workers import Threads, Workers
from encoders.base.encoder import Encoder, State
from encoders.columns.batch import Batch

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
        named = [step for step in waiting if step.name]
        wave = [s for s in waiting if not any(w.makes(c) for w in named for c in s.columns)]
        fitted = _fit_wave(chain, wave, rows, parts, workers, max_levels)
        for step, encoder in zip(wave, fitted, strict=True):
            chain.append(step, encoder)
        waiting = [s for s in waiting if any(w.makes(c) for w in named for c in s.columns)]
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
        for index, statistics in learned.items():
            gathered[index].append(statistics)
            if len(gathered[index]) > _MERGE_EVERY:
                gathered[index] = [built[index].merge(gathered[index])]
            _require_few_levels(wave[index], gathered[index][0], max_levels)

    def finish(index: int) -> Encoder:
        encoder, pieces, gathered[index] = built[index], gathered[index], []
        with naming_step_in_errors(wave[index]):
            encoder.state_ = encoder.finish(encoder.merge(pieces) if pieces[1:] else pieces[0])
        _require_few_levels(wave[index], encoder.state_, max_levels)
        return encoder

    return list(Threads().map(finish, range(len(wave))))


def _learn(
    before: Chain, wave: list[Step], built: list[Encoder], rows: TrainingRows, first: int, part: int
) -> dict[int, State]:
    """Encoders that cannot merge learn from the first part, a random sample of whole queries."""
    indices = [index for index, encoder in enumerate(built) if encoder.mergeable or part == first]
    if not indices:
        return {}
    steps = [*before.steps, *(wave[index] for index in indices)]
    batch = rows(part, source_columns(steps, steps))
    before.encode(batch)
    learned = {}
    for index in indices:
        for column in set(wave[index].columns) - set(batch.columns):
            raise ClickrankError(
                f"Feature {wave[index]}: no earlier entry has an output {column!r}."
            )
        with naming_step_in_errors(wave[index]):
            learned[index] = built[index].learn(batch)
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
