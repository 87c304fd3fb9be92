"""How far a long piece of work has come. The work only counts, and whoever watches shows that."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
LINE_SECONDS = 10.0
compiling: list[str] = []
"""The kernels that are being compiled, in any thread."""


@dataclass
class Count:
    """One pass over something. A step may have several."""

    unit: str
    total: float | None
    is_bound: bool = False
    """Whether it may end before its total."""
    done: float = 0
    started: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        if not self.total:
            return f"{self.done:,.0f} {self.unit}"
        at_most = "at most " if self.is_bound else ""
        text = f"{self.done:,.0f} of {at_most}{self.total:,.0f} {self.unit}"
        if not 0 < self.done < self.total:
            return text
        left = (time.monotonic() - self.started) * (self.total / self.done - 1)
        return f"{text}, {at_most or 'about '}{_duration(left)} left"


@dataclass
class Step:
    name: str
    count: Count | None = None
    started: float = field(default_factory=time.monotonic)

    @property
    def details(self) -> str:
        parts = [f"{_duration(time.monotonic() - self.started)} so far"]
        if kernels := compiling[:1]:
            parts.append(f"compiling {kernels[0]}, as only a first run must")
        elif self.count:
            parts.append(str(self.count))
        return "; ".join(parts)

    def __str__(self) -> str:
        return f"{self.name}: {self.details}"


_steps: ContextVar[list[Step] | None] = ContextVar("steps", default=None)
"""Those under way, the innermost last. None where nobody watches, as in a worker's thread."""


@contextmanager
def step(name: str) -> Iterator[None]:
    steps = _steps.get()
    if steps is None:
        yield
        return
    steps.append(Step(name))
    try:
        yield
    finally:
        del steps[-1:]


def end() -> None:
    """The result has been told, and no line of progress should come after it."""
    if steps := _steps.get():
        steps.clear()


@contextmanager
def counting(unit: str, total: float | None, is_bound: bool = False) -> Iterator[Count]:
    """Add to `done` as the work goes. Within another count of the same step, it is not shown."""
    count, steps = Count(unit, total, is_bound), _steps.get()
    if not steps or steps[-1].count:
        yield count
        return
    current = steps[-1]
    current.count = count
    try:
        yield count
    finally:
        current.count = None


def counted(results: Iterable[T], of: Iterable[Any], unit: str = "parts") -> Iterator[T]:
    """The results, one for each of some things."""
    with counting(unit, len(of) if isinstance(of, Sized) else None) as count:
        for result in results:
            count.done += 1
            yield result


@contextmanager
def watched(show: Callable[[Step | None], object], seconds: float) -> Iterator[None]:
    """Another thread calls `show` so often, with the step that is under way."""
    steps = _steps.get()
    token = _steps.set(steps := [] if steps is None else steps)
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(seconds):
            with suppress(Exception):  # a closed pipe or a lost server must not stop the work
                show(next(iter(steps[-1:]), None))

    thread = threading.Thread(target=copy_context().run, args=[watch], name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(LINE_SECONDS)
        _steps.reset(token)


@contextmanager
def shown(name: str) -> Iterator[None]:
    """A step whose progress goes to standard error: as a bar on a terminal, and else in lines."""
    if not sys.stderr.isatty():
        with watched(lambda now: now and print(now, file=sys.stderr), LINE_SECONDS), step(name):
            yield
        return
    from rich.console import Console
    from rich.live import Live

    # What is printed meanwhile goes above the bar. Piped output must keep going where it went.
    options = {"transient": True, "auto_refresh": False, "redirect_stdout": sys.stdout.isatty()}
    with (
        Live(console=Console(stderr=True, soft_wrap=True), **options) as live,  # type: ignore[arg-type]
        watched(lambda now: live.update(_bar(now) if now else "", refresh=True), 0.1),
        step(name),
    ):
        yield


def _bar(now: Step) -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    count = None if compiling else now.count
    bar = ProgressBar(count.total if count else None, count.done if count else 0, width=16)
    row = Table.grid(Column(min_width=20), Column(width=16), Column(no_wrap=True), padding=(0, 1))
    row.add_row(Text(now.name, "bold"), bar, Text(now.details))
    return row


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
