"""Turns per-minute activity into the figures and shapes of four charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from litequeue.model import clock
from litequeue.model.durations import roughly
from litequeue.model.values import Activity

#: For each span on offer: its number of columns, and the minutes in each.
SPANS = {"15m": (15, 1), "1h": (60, 1), "6h": (72, 5), "24h": (72, 20)}


@dataclass(frozen=True, slots=True)
class Window:
    start: datetime
    columns: int
    step: timedelta

    @classmethod
    def ending(cls, now: int, span: str) -> Self:
        columns, minutes = SPANS[span]
        step = minutes * clock.MINUTE
        start = clock.to_datetime((now // step - columns + 1) * step)
        return cls(start, columns, timedelta(minutes=minutes))


@dataclass(frozen=True, slots=True)
class Column:
    """Heights are percentages of the chart's. `peak` is drawn faintly behind `height`."""

    height: float
    peak: float
    label: str


@dataclass(frozen=True, slots=True)
class Chart:
    name: str
    title: str
    figure: str
    note: str
    top: str
    columns: tuple[Column, ...]

    @property
    def bars(self) -> str:
        return _path([column.height for column in self.columns])

    @property
    def peaks(self) -> str:
        return _path([column.peak for column in self.columns])


def _path(heights: list[float]) -> str:
    """SVG for bars one unit apart. Whatever is above zero is high enough to see."""
    return "".join(
        f"M{x}.12 100v-{max(height, 1.5):.1f}h.76V100z"
        for x, height in enumerate(heights)
        if height
    )


def merge(minute: datetime, entries: Sequence[Activity]) -> Activity:
    """Several minutes as one, with each mean weighted by its attempts."""
    attempts = sum(each.succeeded + each.failed for each in entries) or 1
    return Activity(
        minute,
        sum(each.succeeded for each in entries),
        sum(each.failed for each in entries),
        sum(each.mean_wait * (each.succeeded + each.failed) for each in entries) / attempts,
        max((each.max_wait for each in entries), default=0),
        sum(each.mean_run * (each.succeeded + each.failed) for each in entries) / attempts,
        max((each.max_run for each in entries), default=0),
    )


def draw(activity: Sequence[Activity], window: Window) -> list[Chart]:
    """The charts, or none if no attempt ended in the window."""
    groups: list[list[Activity]] = [[] for _ in range(window.columns)]
    for each in activity:
        # A worker's clock may be ahead of ours.
        groups[min((each.minute - window.start) // window.step, window.columns - 1)].append(each)
    merged = [merge(window.start + i * window.step, group) for i, group in enumerate(groups)]
    whole = merge(window.start, merged)
    if not (attempts := whole.succeeded + whole.failed):
        return []
    minutes = window.step.seconds // 60
    per = "/min" if minutes == 1 else f"/{minutes} min"

    def counts(name: str, title: str, note: str, of: Callable[[Activity], int]) -> Chart:
        top = math.ceil(_round_up(max(map(of, merged))))
        columns = (
            Column(100 * of(each) / top, 0, f"{each.minute:%H:%M} UTC: {of(each):,} {name}")
            for each in merged
        )
        return Chart(name, title, f"{of(whole):,}", note, f"{top:,}{per}", tuple(columns))

    def times(name: str, title: str, of: Callable[[Activity], tuple[float, float]]) -> Chart:
        # One slow job would flatten the means, so peaks far above them run off the top.
        mean, peak = of(whole)
        top = _round_up(min(peak, 4 * max(of(each)[0] for each in merged)))
        columns = []
        for each in merged:
            low, high = of(each)
            said = f"mean {roughly(low)}, max {roughly(high)}"
            label = f"{each.minute:%H:%M} UTC: {said if each.succeeded + each.failed else 'none'}"
            columns.append(Column(100 * low / top, min(100 * high / top, 100), label))
        note = f"mean, max {roughly(peak)}"
        return Chart(name, title, roughly(mean), note, roughly(top), tuple(columns))

    share = f"failed, {whole.failed / attempts:.1%} of attempts"
    return [
        counts("succeeded", "Throughput", "succeeded", lambda each: each.succeeded),
        counts("failed", "Failures", share, lambda each: each.failed),
        times("wait", "Wait time", lambda each: (each.mean_wait, each.max_wait)),
        times("run", "Run time", lambda each: (each.mean_run, each.max_run)),
    ]


def _round_up(value: float) -> float:
    """A round number for the top of an axis."""
    if value <= 0:
        return 1
    power: float = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * power >= value)
