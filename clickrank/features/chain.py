"""Fitted steps in order. Training, evaluation and scoring all build features with this."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

import encoders
from clickrank.features.block import Block, Layout, side_by_side
from clickrank.features.step import Step, source_columns, with_ancestors
from clickrank.util.errors import ClickrankError
from encoders.base.encoder import Encoder, Output, distinct_names
from encoders.columns.batch import Batch

_LARGEST = np.finfo(np.float32).max
_INDEX = "steps.json"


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
            for link in links:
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
            step = Step(**entry["step"])
            allowed = [type(step.build()).__module__] if trusted is None else trusted
            encoder = encoders.load(folder / f"{number:03}.npz", allowed)
            links.append(FittedStep(step, encoder, entry["outputs"]))
        return cls(links)


@contextmanager
def naming_step_in_errors(step: Step) -> Iterator[None]:
    """An encoder raises ValueError for input that doesn't suit it, which is a config mistake."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        raise ClickrankError(f"Feature {step}: {error}") from error
