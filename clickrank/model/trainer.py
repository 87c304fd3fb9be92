"""Boosting with early stopping, also on an array without missing values, which is smaller.

For the latter, each gap is filled with a value below all others. Afterwards the trees are told to
send missing values where that one went, so scoring knows nothing of it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import xgboost
from scipy import sparse

from clickrank.config import Train
from clickrank.features.block import as_array, as_matrix
from clickrank.features.table import Examples, ExampleSource, parts_of
from clickrank.io.fields import TRAIN, VALIDATION
from clickrank.model.params import with_defaults
from clickrank.model.trees import as_booster, as_model, trees_of
from clickrank.util.progress import Count, counting
from clickrank.util.workers import Threads, Workers, release_freed_memory

SMOOTHING = 21  # rounds
_HIGHER_IS_BETTER = ("ndcg", "map", "pre", "auc")
FILLER = np.float32(-1e30)
LARGE_ROWS, LARGE_PARAMS = 150_000, {"eta": 0.15, "max_depth": 6}
PATIENCE, LARGE_PATIENCE = 50, 25
# With fewer features to weigh, the fallback model ranks as well in half the rounds.
FALLBACK_PARAMS, FALLBACK_PATIENCE = LARGE_PARAMS | {"eta": 0.3}, 12
MIN_ROWS = 500_000
_MIN_DENSITY = 0.2
_SAMPLE_ROWS = 30_000


def min_rounds(eta: float) -> int:
    """The fewest trees to keep. An earlier peak of a noisy validation curve is often luck.

    >>> [min_rounds(eta) for eta in (0.01, 0.05, 0.1, 0.3)]
    [150, 150, 75, 30]
    """
    return round(7.5 / min(max(eta, 0.05), 0.25))


def best_rounds(curve: Sequence[float], least: int) -> int:
    """Where the smoothed validation curve peaks, from round `least` on."""
    if len(curve) <= least:
        return len(curve)
    window = np.ones(SMOOTHING)
    smooth = np.convolve(curve, window, "same") / np.convolve(np.ones(len(curve)), window, "same")
    return least + int(smooth[least - 1 :].round(12).argmax())


def validation_curve(history: Mapping[str, Any]) -> list[float]:
    """Of the last `eval_metric`. A loss is negated, so that higher is always better."""
    if not history:
        return []
    name, values = list(history["validation"].items())[-1]
    return list(values) if name.startswith(_HIGHER_IS_BETTER) else [-value for value in values]


class SmoothedEarlyStopping(xgboost.callback.TrainingCallback):
    def __init__(self, patience: int, least: int):
        super().__init__()
        self.patience, self.least = patience, least

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        curve = validation_curve(evals_log)
        return bool(self.patience) and len(curve) - best_rounds(curve, self.least) >= self.patience


class Schedule(NamedTuple):
    params: dict[str, Any]
    rounds: int
    patience: int
    fill: bool = False
    """Whether to train with missing values filled in."""
    pages: str | None = None
    """A folder for XGBoost's external memory."""
    negatives: int = 0
    """As `sampling.sampled` takes them."""

    @classmethod
    def of(cls, settings: Train, is_large: bool, is_fallback: bool = False) -> "Schedule":
        """A large log gets fewer trees that each learn more, from a sample of its rows."""
        params: dict[str, Any]
        if not is_large:
            params, patience = {}, PATIENCE
        elif is_fallback:
            params, patience = FALLBACK_PARAMS, FALLBACK_PATIENCE
        else:
            params, patience = LARGE_PARAMS, LARGE_PATIENCE
        if settings.early_stopping is not None:
            patience = settings.early_stopping
        params = with_defaults(params | settings.params)
        negatives = settings.negatives if is_large else 0
        return cls(params, settings.rounds, patience, negatives=negatives)


def is_large(source: ExampleSource) -> bool:
    return sum(source.sizes(TRAIN)) >= LARGE_ROWS


class Rounds(xgboost.callback.TrainingCallback):
    def __init__(self, count: Count):
        super().__init__()
        self.count = count

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.count.done = epoch + 1
        return False


def boost(
    schedule: Schedule, training: Any, validation: Any, train: Callable[..., Any] = xgboost.train
) -> tuple[xgboost.Booster, list[float]]:
    """The booster, cut to its best length if there is patience, and its validation curve."""
    history, least = dict[str, Any](), min_rounds(float(schedule.params["eta"]))
    with counting("rounds", schedule.rounds, is_bound=bool(schedule.patience)) as count:
        booster = train(
            dict(schedule.params),
            training,
            schedule.rounds,
            evals=[] if validation is None else [(validation, "validation")],
            evals_result=history,
            verbose_eval=False,
            callbacks=[Rounds(count), SmoothedEarlyStopping(schedule.patience, least)],
        )
    curve = validation_curve(history)
    is_cut = schedule.patience and curve
    return (booster[: best_rounds(curve, least)] if is_cut else booster), curve


def should_fill(source: ExampleSource) -> bool:
    """A small table keeps its missing values, since a split may then send them either way."""
    if sum(source.sizes(TRAIN)) < MIN_ROWS:
        return False
    sample = source.examples(parts_of(source, TRAIN)[0], TRAIN).matrix
    return bool(sample.nnz >= _MIN_DENSITY * np.prod(sample.shape))


def as_filled(dense: Sequence[np.ndarray], indicators: sparse.csr_matrix) -> np.ndarray:
    array = as_array(dense, indicators)
    return np.fmax(array, FILLER, out=array)


def with_missing_directions(booster: xgboost.Booster) -> xgboost.Booster:
    """Scores rows with gaps as `booster` scores them filled."""
    model = as_model(booster)
    for tree in trees_of(model):
        tree["default_left"] = [int(np.float32(edge) > FILLER) for edge in tree["split_conditions"]]
    return as_booster(model)


class Backend(Workers, Protocol):
    def train(
        self, source: ExampleSource, schedule: Schedule
    ) -> tuple[xgboost.Booster, list[float]]:
        """The booster and its validation curve."""


class LocalBackend(Threads):
    def train(
        self, source: ExampleSource, schedule: Schedule
    ) -> tuple[xgboost.Booster, list[float]]:
        form = as_filled if schedule.fill else as_matrix

        def stream(subset: str = TRAIN) -> Iterator[Examples]:
            return (source.examples(part, subset, form) for part in parts_of(source, subset))

        bins, parts, sample = schedule.params["max_bin"], parts_of(source, TRAIN), None
        # Some rows of a part give as good bin edges as a pass over everything.
        # Each feature's extremes are added, or one that is too rare for it would get no bin.
        if parts[1:] and source.sizes(TRAIN)[parts[0]] > _SAMPLE_ROWS:
            rows = _stacked([next(stream()).matrix[:_SAMPLE_ROWS], source.extremes().matrix(form)])
            sample = xgboost.QuantileDMatrix(rows, max_bin=bins)
        matrix = xgboost.ExtMemQuantileDMatrix if schedule.pages else xgboost.QuantileDMatrix
        training = matrix(PartIterator(stream, schedule.pages), max_bin=bins, ref=sample)
        validation: xgboost.DMatrix | None
        if schedule.fill and parts_of(source, VALIDATION):
            # A plain matrix takes eight bytes for each value, and a filled one has them all.
            held_out = PartIterator(partial(stream, VALIDATION))
            validation = xgboost.QuantileDMatrix(held_out, max_bin=bins, ref=training)
        else:
            validation = _plain_matrix(list(stream(VALIDATION)))
        del sample
        release_freed_memory()  # the first round makes a second copy of the matrix, by column
        booster, curve = boost(schedule, training, validation)
        return (with_missing_directions(booster) if schedule.fill else booster.reset()), curve


class PartIterator(xgboost.DataIter):
    """Hands XGBoost one part at a time."""

    def __init__(self, stream: Callable[[], Iterator[Examples]], cache_prefix: str | None = None):
        super().__init__(cache_prefix=cache_prefix, on_host=False)
        self._stream = stream
        self.reset()

    def reset(self) -> None:
        self._parts = self._stream()

    def next(self, input_data: Callable[..., None]) -> bool:
        examples = next(self._parts, None)
        if examples is None:
            return False
        input_data(
            data=examples.matrix,
            label=examples.grades,
            group=examples.sizes,
            base_margin=examples.offsets,
        )
        return True


def _plain_matrix(parts: Sequence[Examples]) -> xgboost.DMatrix | None:
    """For rows to predict. On a quantised matrix that takes time in step with its width."""
    if not parts:
        return None
    return xgboost.DMatrix(
        _stacked([part.matrix for part in parts]),
        label=np.concatenate([part.grades for part in parts]),
        group=np.concatenate([part.sizes for part in parts]),
        base_margin=np.concatenate([part.offsets for part in parts]),
    )


def _stacked(matrices: list[Any]) -> Any:
    return sparse.vstack(matrices) if sparse.issparse(matrices[0]) else np.vstack(matrices)
