"""Charts as SVG, for the report and the console."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from html import escape
from typing import Any

import numpy as np

from clickrank.data.attention import Attention
from clickrank.results.fit import Calibrated, Fit

WIDTH, LEFT, RIGHT = 460, 54, 446
BLUE, GREY = "#2f62d9", "#8a94a3"
_HEIGHT, _TOP, _BOTTOM = 240, 14, 196
_MAX_POINTS = 500
_DAYS_HEIGHT, _DAYS_TOP, _DAYS_BOTTOM = 190, 22, 164
Values = Sequence[float | None]


class Plot:
    """Shapes over a horizontal line for each of the `levels`."""

    def __init__(self, levels: np.ndarray, layout: Callable[[float], str], top: int, bottom: int):
        self._scale = levels[[0, -1]], [bottom, top]
        self._bottom = bottom
        self.shapes: list[str] = []
        for level in levels:
            colour = "#a9b4c4" if level == 0 else "#e3e7ed"
            self.shapes.append(f'<path d="M{LEFT} {self.up(level)}H{RIGHT}" stroke="{colour}"/>')
            self.text(LEFT - 8, self.up(level) + 4, layout(level), "end")

    def up(self, value: float) -> float:
        return round(float(np.interp(value, *self._scale)), 1)

    def text(self, x: float, y: float, text: str, anchor: str = "middle") -> None:
        self.shapes.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>')

    def line(self, points: Iterable[tuple[float, float]], colour: str) -> None:
        path = " ".join(f"{x},{self.up(value)}" for x, value in points)
        self.shapes.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )

    def mark(self, x: float) -> None:
        self.shapes.append(
            f'<path d="M{x} 6V{self._bottom}" stroke="#5b6675" stroke-dasharray="3"/>'
        )

    def svg(self, height: int, attributes: str) -> str:
        return (
            f'<svg viewBox="0 0 {WIDTH} {height}" role="img" {attributes} font-size="12" '
            f'fill="#5b6675">{"".join(self.shapes)}</svg>'
        )


def learning_curve(fit: Fit) -> str | None:
    curve = np.array(fit.trained.curve)
    rounds = np.arange(1, len(curve) + 1)
    return _chart(rounds, curve, "trees", fit.trained.rounds) if len(curve) > 1 else None


def attention_curve(curve: Attention | None) -> str | None:
    if not curve or len(curve.ranks) < 2:
        return None
    return _chart(np.array(curve.ranks), np.array(curve.values), "position", y_range=(0, 1))


def trade_off(calibrated: Calibrated) -> str:
    """NDCG by value in colour, and by grades in grey."""
    weights, by_grades, by_value = np.array(calibrated.trade_offs).T
    both = [*by_grades, *by_value]
    mark = calibrated.valuation.weight
    return _chart(weights, by_value, "weight", mark, (min(both), max(both)), by_grades, 0.25)


def calibration_curve(calibrated: Calibrated) -> str | None:
    """Per 100 looks. The grey line is where expected and observed agree."""
    if not calibrated.bins:
        return None
    expected, observed = 100 * np.array(calibrated.bins).T
    highest = max(*expected, *observed)
    return _chart(expected, observed, "expected per 100 looks", None, (0, highest), expected, 0.01)


def _chart(
    x: np.ndarray,
    y: np.ndarray,
    x_name: str,
    mark: float | None = None,
    y_range: Sequence[float] = (),
    beside: np.ndarray | None = None,
    least_x_step: float = 1,
) -> str:
    low, high = y_range or (y.min(), y.max())
    plot = Plot(ticks(low, high, 1e-4), "{:g}".format, _TOP, _BOTTOM)
    x_ticks = ticks(x.min(), x.max(), least_x_step)

    def across(value: Any) -> Any:
        return np.interp(value, x_ticks[[0, -1]], [LEFT, RIGHT]).round(1)

    for tick in x_ticks:
        plot.text(across(tick), _BOTTOM + 18, f"{tick:g}")
    plot.text((LEFT + RIGHT) / 2, _HEIGHT - 6, x_name)
    shown = slice(None, None, len(x) // _MAX_POINTS + 1)
    plot.line(zip(across(x[shown]), y[shown], strict=True), BLUE)
    if beside is not None:
        plot.line(zip(across(x), beside, strict=True), GREY)
    if mark:
        plot.mark(across(mark))
    size = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{_HEIGHT}"'
    return plot.svg(_HEIGHT, f'{size} font-family="sans-serif" style="background:#fff"')


def ticks(low: float, high: float, least_step: float) -> np.ndarray:
    rough = max((high - low) / 5, least_step)
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[steps >= rough * 0.999][0]
    first = np.floor(low / step)
    return (np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step).round(6)


def by_day(
    title: str,
    days: Sequence[date],
    values: Values,
    layout: Callable[[float], str],
    *,
    beside: Values = (),
    band: tuple[Values, Values] | None = None,
    marks: Mapping[date, str] = {},
    has_bars: bool = False,
    unfinished: date | None = None,
) -> str:
    """`beside` is a second line, in grey. A `band` is open where its bound is None.

    The `unfinished` day is drawn pale, and no line leads to it.
    """
    known = [v for series in (values, beside, *(band or ())) for v in series if v is not None]
    levels = ticks(min([0, *known]), max([1e-3, *known]), 1 if has_bars else 1e-4)
    plot = Plot(levels, layout, _DAYS_TOP, _DAYS_BOTTOM)
    step = (RIGHT - LEFT) / ((days[-1] - days[0]).days + 1)

    def across(day: date) -> float:
        return round(LEFT + step * ((day - days[0]).days + 0.5), 1)

    def box(day: date, width: float, high: float, low: float) -> str:
        left, top = across(day) - width / 2, plot.up(high)
        return f'x="{left:.1f}" y="{top}" width="{width:.1f}" height="{plot.up(low) - top:.1f}"'

    for day in days[:: -(-len(days) // 6)]:
        plot.text(across(day), _DAYS_BOTTOM + 18, f"{day.day} {day:%b}")
    for day, low, high in zip(days, *band, strict=True) if band else ():
        bounds = np.inf if high is None else high, -np.inf if low is None else low
        plot.shapes.append(f'<rect {box(day, step, *bounds)} fill="{BLUE}" opacity=".13"/>')
    for series, colour in ((beside, GREY), (values, BLUE)):
        points = [(day, v) for day, v in zip(days, series, strict=False) if v is not None]
        if not has_bars:
            plot.line(((across(day), v) for day, v in points if day != unfinished), colour)
        for day, value in points:
            pale, so_far = (
                (f'fill-opacity=".2" stroke="{colour}"', " so far")
                if day == unfinished
                else ("", "")
            )
            rest = f'fill="{colour}" {pale}><title>{day}{so_far}: {layout(value)}</title>'
            bar = f'<rect {box(day, min(step * 0.7, 36), value, 0)} rx="2" {rest}</rect>'
            dot = f'<circle cx="{across(day)}" cy="{plot.up(value)}" r="3" {rest}</circle>'
            plot.shapes.append(bar if has_bars else dot)
    for day, label in marks.items():
        if days[0] <= day <= days[-1]:
            x = round(across(day) - step / 2, 1)
            plot.mark(x)
            gap, side = (-4, "end") if x > RIGHT - 70 else (4, "start")
            plot.text(x + gap, 14, label, side)
    return plot.svg(_DAYS_HEIGHT, f'aria-label="{escape(title)}"')
