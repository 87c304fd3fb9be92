"""Steps, fitted in order. Training, evaluation and scoring all build features with this."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

import encoders
from clickrank.catalog.catalog import Catalog
from clickrank.data.dataset import Dataset, Shown
from clickrank.features.block import Block, Layout, side_by_side
from clickrank.io.fields import ACTIVITY
from clickrank.util.errors import ClickrankError
from clickrank.util.turns import give_way
from clickrank.util.workers import Threads, Workers
from encoders.base.encoder import Encoder, Output, State, distinct_names
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch
from encoders.registry import encoder_class, read_state

_LARGEST = np.finfo(np.float32).max
_INDEX = "steps.json"
TrainingRows = Callable[[int, list[str]], Batch]
"""From a part's number and column names to the part's training rows."""

_MERGE_EVERY = 8  # parts; so that memory follows the tables and not the log


class Step(BaseModel):
    encoder: str
    columns: list[str]
    options: dict[str, Any] = {}
    name: str | None = None
    """Later steps read its first output as `name`, and the others as `name.2`, `name.3`, ..."""

    def build(self) -> Encoder:
        return encoder_class(self.encoder)(**self.options).bind(self.columns)

    def output(self, index: int) -> str:
        return f"{self.name}.{index + 1}" if index else str(self.name)

    def makes(self, column: str) -> bool:
        return bool(self.name) and self.name in (column, re.sub(r"\.\d+$", "", column))

    @property
    def reads_activity(self) -> bool:
        return any(column.startswith(ACTIVITY) for column in self.columns)

    @property
    def key(self) -> str:
        return (" × " if self.options.get("cross") else " with ").join(self.columns)

    def __str__(self) -> str:
        return f"{self.encoder}({self.key})"


def with_ancestors(wanted: Iterable[Step], steps: Sequence[Step]) -> list[Step]:
    """The wanted steps and those they read from, in the order of `steps`."""
    by_columns = defaultdict[tuple[str, ...], list[Step]](list)  # comparing steps is slow
    for step in wanted:
        by_columns[*step.columns].append(step)
    needed, read = list[Step](), set[str]()
    for step in reversed(steps):
        if step in by_columns.get((*step.columns,), ()) or (
            step.name and any(map(step.makes, read))
        ):
            needed.append(step)
            read.update(step.columns)
    return needed[::-1]


def source_columns(wanted: Iterable[Step], steps: Sequence[Step]) -> list[str]:
    """The input columns that the wanted steps read, directly or through earlier steps."""
    lineage = with_ancestors(wanted, steps)
    columns = dict.fromkeys(column for step in lineage for column in step.columns)
    named = [step for step in lineage if step.name]
    return [column for column in columns if not any(step.makes(column) for step in named)]


def sees_labels(step: Step, steps: Sequence[Step]) -> bool:
    """Activity is made of other searches' labels, so a step that reads it counts too."""
    lineage = with_ancestors([step], [s for s in steps if s.name or s is step])
    return any(ancestor.build().supervised or ancestor.reads_activity for ancestor in lineage)


@dataclass(frozen=True)
class FittedStep:
    step: Step
    encoder: Encoder
    outputs: list[str]
    """Distinct across the chain. The categories among them are not features."""

    @property
    def features(self) -> list[str]:
        return self.outputs[self.encoder.category_outputs :]

    def encode(self, batch: Batch) -> Output:
        try:
            return self.encoder.encode(batch)
        except Exception:  # entering the context costs more than some steps do
            with naming_step_in_errors(self.step):
                raise


@dataclass
class Chain:
    links: list[FittedStep] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return [link.step for link in self.links]

    @property
    def columns(self) -> list[str]:
        """The user's columns that it reads."""
        return source_columns(self.steps, self.steps)

    def layout(self, start: int = 0) -> Layout:
        links = self.links[start:]
        return Layout(
            dense=[n for link in links if not link.encoder.sparse_output for n in link.features],
            sparse=[n for link in links if link.encoder.sparse_output for n in link.features],
        )

    def append(self, step: Step, encoder: Encoder) -> None:
        names = encoder.output_names()
        if step.name and not encoder.sparse_output:
            names = [step.name, *(f"{step.name}_{name}" for name in names[1:])]
        taken = (name for link in self.links for name in link.outputs)
        self.links.append(FittedStep(step, encoder, distinct_names(names, taken)))

    def needed_for(self, steps: Sequence[Step]) -> "Chain":
        """The links that are among the steps, or that those read from."""
        lineage = set(map(id, with_ancestors(steps, [*self.steps, *steps])))
        return Chain([link for link in self.links if id(link.step) in lineage])

    def making(self, features: Collection[str]) -> "Chain":
        """The links that are needed for the features."""
        wanted = set(features)
        return self.needed_for([link.step for link in self.links if wanted & set(link.features)])

    def encode(self, batch: Batch, start: int = 0) -> Block:
        """The features of the links from `start` on. Named outputs are added to the batch."""
        if start:
            Chain(self.links[:start]).needed_for(self.steps[start:]).encode(batch)
        links, names, indicators = self.links[start:], list[str](), []
        width = sum(len(link.outputs) for link in links if not link.encoder.sparse_output)
        dense = np.empty((width, batch.n_rows), np.float32)
        with np.errstate(over="ignore"):  # what single precision cannot hold is clipped below
            whole = self._whole_lists(batch, links)
            for link in links:
                give_way()
                if whole and not link.encoder.row_wise:
                    output = _head(link.encode(whole), batch.n_rows)
                else:
                    output = link.encode(batch)
                if not isinstance(output, list):
                    indicators.append(output.astype(np.float32, copy=False))
                    continue
                for number, (name, values) in enumerate(zip(link.outputs, output, strict=True)):
                    if isinstance(values, np.ndarray):
                        dense[len(names)] = values
                        names.append(name)
                    if link.step.name:
                        batch.columns[link.step.output(number)] = pa.array(values, from_pandas=True)
        dense.clip(-_LARGEST, _LARGEST, out=dense)
        return Block(dict(zip(names, dense, strict=False)), side_by_side(indicators, batch.n_rows))

    def _whole_lists(self, batch: Batch, links: list[FittedStep]) -> Batch | None:
        """For the links that may compare an item with its list, if the batch lacks some of it."""
        steps = [link.step for link in links if not link.encoder.row_wise]
        if not steps or not isinstance(batch, Shown):
            return None
        lineage = self.needed_for(steps)
        whole = batch.whole_lists(lineage.columns)
        lineage.needed_for([step for step in lineage.steps if step.name]).encode(whole)
        return whole

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for number, link in enumerate(self.links):
            encoders.save(link.encoder, folder / f"{number:03}.npz")
        index = [{"step": link.step.model_dump(), "outputs": link.outputs} for link in self.links]
        (folder / _INDEX).write_text(json.dumps(index))

    @classmethod
    def load(cls, folder: Path, trusted: Collection[str] | None = None) -> "Chain":
        """Without `trusted`, the folder is this run's own, and its steps come from the config."""
        links = []
        for number, entry in enumerate(json.loads((folder / _INDEX).read_bytes())):
            give_way()
            step = Step(**entry["step"])
            allowed = [type(step.build()).__module__] if trusted is None else trusted
            encoder = encoders.load(folder / f"{number:03}.npz", allowed)
            links.append(FittedStep(step, encoder, entry["outputs"]))
        return cls(links)

    @staticmethod
    def encoder_names(folder: Path) -> list[str]:
        """Those of a saved chain, as `trusted` must spell them. It imports none."""
        paths = sorted(folder.glob("*.npz"))
        return list(dict.fromkeys(read_state(path)["encoder"] for path in paths))


def _head(output: Output, n_rows: int) -> Output:
    return [values[:n_rows] for values in output] if isinstance(output, list) else output[:n_rows]


@contextmanager
def naming_step_in_errors(step: Step) -> Iterator[None]:
    """An encoder raises ValueError for input that doesn't suit it, which is a config mistake."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        raise ClickrankError(f"Feature {step}: {error}") from error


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
        later = [s for s in waiting if any(w.makes(c) for w in named for c in s.columns)]
        wave = [step for step in waiting if step not in later]
        built = [step.build() for step in wave]
        learn = partial(_learn, chain.needed_for(wave), wave, built, rows, parts[0])
        _fit(wave, built, workers.map(learn, parts), max_levels)
        for step, encoder in zip(wave, built, strict=True):
            chain.append(step, encoder)
        waiting = later
    return chain


def _fit(
    wave: list[Step], built: list[Encoder], parts: Iterator[dict[int, State]], max_levels: float
) -> None:
    """From what the encoders learned of each part."""
    gathered: list[list[State]] = [[] for _ in wave]
    for learned in parts:
        for index, statistics in learned.items():
            gathered[index].append(statistics)
            if len(gathered[index]) > _MERGE_EVERY:
                gathered[index] = [built[index].merge(gathered[index])]
            _require_few_levels(wave[index], gathered[index][0], max_levels)

    def finish(index: int) -> None:
        encoder, pieces, gathered[index] = built[index], gathered[index], []
        with naming_step_in_errors(wave[index]):
            encoder.state_ = encoder.finish(encoder.merge(pieces) if pieces[1:] else pieces[0])
        _require_few_levels(wave[index], encoder.state_, max_levels)

    list(Threads().map(finish, range(len(wave))))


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
    inside = state.values() if isinstance(state, dict) else state if type(state) is list else ()
    for inner in inside:
        if isinstance(inner, dict):
            _require_few_levels(step, inner, limit)


def precompute(chain: Chain, data: Dataset, catalog: Path) -> None:
    """Held-out rows count too: no label is shown, and no output may change by it."""
    links = [link for link in chain.links if type(link.encoder).precompute != Encoder.precompute]
    if not links:
        return
    for batch in _items(data, catalog, Chain(links).columns):
        for link in links:
            with naming_step_in_errors(link.step):
                link.encoder.precompute(batch)


def _items(data: Dataset, catalog: Path, columns: list[str]) -> Iterator[Batch]:
    """The catalog comes first, since it leaves little to add from the log."""
    if catalog.exists():
        table = Catalog.load(catalog).table
        values = {name: to_arrow(table[name]) for name in table.column_names if name in columns}
        yield Batch(values, len(table), cache_folder=data.cache_folder)
    logged = [name for name in columns if name in data.schema.kinds]
    for part in data.parts:
        yield data.batch(data.table(part, logged), training=False)
