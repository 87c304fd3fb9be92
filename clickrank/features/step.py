"""One entry of the feature plan."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from clickrank.io.fields import ACTIVITY
from encoders.base.encoder import Encoder
from encoders.registry import encoder_class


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
