"""Turns per-minute activity into the figures and shapes of four charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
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

    def edge(self, column: int) -> datetime:
        return self.start + column * self.step

    @property
    def ticks(self) -> list[datetime]:
        """The times for the axis, evenly spaced from its start to its end."""
        return [self.edge(third * self.columns // 3) for third in range(4)]


@dataclass(frozen=True, slots=True)
class Column:
    start: datetime
    label: str
    #: The filters that list its jobs, unless it has none.
    filters: dict[str, str] | None


@dataclass(frozen=True, slots=True)
class Chart:
    """`shape` and `line` are SVG paths, in a box 100 high and one unit wide for each column."""

    name: str
    title: str
    figure: str
    note: str
    top: str
    columns: list[Column]
    shape: str
    line: str = ""


def merge(minute: datetime, entries: Sequence[Activity]) -> Activity:
    """Several entries as one, with each mean weighted by its attempts."""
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
    merged = [merge(window.edge(i), group) for i, group in enumerate(groups)]
    whole = merge(window.start, merged)
    if not (attempts := whole.succeeded + whole.failed):
        return []
    minutes = window.step.seconds // 60
    per = "/min" if minutes == 1 else f"/{minutes} min"

    edges = [f"{window.edge(i):%Y-%m-%dT%H:%MZ}" for i in range(window.columns + 1)]

    def column(i: int, said: str, *, failed: bool) -> Column:
        """It leads to the jobs with an attempt that failed then, or to those that succeeded."""
        each = merged[i]
        if failed:
            filters = {"failed_since": edges[i], "failed_before": edges[i + 1]}
        else:
            filters = {
                "state": "succeeded",
                "finished_since": edges[i],
                "finished_before": edges[i + 1],
            }
        any_jobs = each.failed if failed else each.succeeded
        label = f"{each.minute:%H:%M} UTC: {said}"
        return Column(each.minute, label, filters if any_jobs else None)

    def counts(name: str, title: str, note: str, of: Callable[[Activity], int]) -> Chart:
        top = math.ceil(_round_up(max(map(of, merged))))
        columns = [
            column(i, f"{of(each):,} {name}", failed=name == "failed")
            for i, each in enumerate(merged)
        ]
        bars = _bars([of(each) / top for each in merged])
        return Chart(name, title, f"{of(whole):,}", note, f"{top:,}{per}", columns, bars)

    def times(name: str, title: str, of: Callable[[Activity], tuple[float, float]]) -> Chart:
        # Only means are drawn, as one slow job would flatten them beside the maximum.
        top = _round_up(max(of(each)[0] for each in merged))
        columns, heights = [], []
        for i, each in enumerate(merged):
            active, (mean, peak) = each.succeeded + each.failed, of(each)
            said = f"mean {roughly(mean)}, max {roughly(peak)}" if active else "no attempts"
            columns.append(column(i, said, failed=not each.succeeded))
            heights.append(mean / top if active else None)
        mean, peak = of(whole)
        note = f"mean, max {roughly(peak)}"
        return Chart(name, title, roughly(mean), note, roughly(top), columns, *_area(heights))

    share = f"failed, {whole.failed / attempts:.1%} of attempts"
    return [
        counts("succeeded", "Throughput", "succeeded", lambda each: each.succeeded),
        counts("failed", "Failures", share, lambda each: each.failed),
        times("wait", "Wait time", lambda each: (each.mean_wait, each.max_wait)),
        times("run", "Run time", lambda each: (each.mean_run, each.max_run)),
    ]


def _bars(heights: list[float]) -> str:
    """Whatever is above zero is high enough to see."""
    tall = [(x, max(100 * height, 1.5)) for x, height in enumerate(heights) if height]
    return "".join(f"M{x}.12 100v-{height:.1f}h.76V100z" for x, height in tall)


def _area(heights: list[float | None]) -> tuple[str, str]:
    """An area and its upper edge, with a gap wherever nothing was measured."""
    area = line = ""
    points = [(x, None if h is None else f"{100 - 100 * h:.1f}") for x, h in enumerate(heights)]
    for measured, group in groupby(points, lambda point: point[1] is not None):
        if measured:
            run = list(group)
            left, start = run[0]
            edge = f"{left} {start}" + "".join(f"L{x}.5 {y}" for x, y in run) + "h.5"
            area += f"M{edge}V100H{left}z"
            line += f"M{edge}"
    return area, line


def _round_up(value: float) -> float:
    """A round number for the top of an axis."""
    if value <= 0:
        return 1
    power: float = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * power >= value)
