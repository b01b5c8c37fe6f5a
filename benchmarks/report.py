"""Keeps the results as JSON, and writes them as Markdown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.figures import TIMES, Figure


@dataclass(frozen=True)
class Result:
    title: str
    date: str
    machine: str
    scale: float
    figures: list[Figure]


def load(path: Path) -> dict[str, Result]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Result]) if path.exists() else {}


def save(path: Path, results: Mapping[str, Result]) -> None:
    lines = [f'"{name}": {msgspec.json.encode(each).decode()}' for name, each in results.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def amount(value: float, unit: str) -> str:
    return f"{number(value)}{'' if unit.startswith((TIMES, '%')) else ' '}{unit}".rstrip()


def _row(figure: Figure) -> str:
    target = ""
    if figure.at_least is not None:
        target = f"at least {amount(figure.at_least, figure.unit)}"
    elif figure.under is not None:
        target = f"under {amount(figure.under, figure.unit)}"
    cells = [
        f"{figure.name} ({figure.note})" if figure.note else figure.name,
        amount(figure.median, figure.unit),
        f"{number(min(figure.samples))} to {number(max(figure.samples))}",
        target,
        {True: "met", False: "**missed**", None: ""}[figure.met],
    ]
    return f"| {' | '.join(cells)} |"


def section(name: str, result: Result) -> str:
    facts = f"`{name}`, {result.date}, rounds: {len(result.figures[0].samples)}."
    if result.scale != 1:
        facts += f" **At {result.scale:g} of the full size, so the verdicts do not count.**"
    head = ["| Figure | Median | Range | Target | Verdict |", "|---|--:|--:|---|---|"]
    return "\n".join([f"### {result.title}", "", facts, "", *head, *map(_row, result.figures), ""])


def summary(results: Mapping[str, Result]) -> str:
    verdicts = [figure.met for result in results.values() for figure in result.figures]
    machines = "; and on ".join(dict.fromkeys(result.machine for result in results.values()))
    return f"Targets: {verdicts.count(True)} met, {verdicts.count(False)} missed. On {machines}.\n"


def rewrite(page: Path, results: Mapping[str, Result]) -> None:
    """Gives the page a table for each measure, in place of what stands between its two markers."""
    body = "\n".join([*(section(*each) for each in results.items()), summary(results)])
    between = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- /results -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"\n{body}\n", page.read_text()))
