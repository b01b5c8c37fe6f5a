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


def _cells(figure: Figure) -> list[str]:
    return [
        f"{figure.name} ({figure.note})" if figure.note else figure.name,
        amount(figure.median, figure.unit),
        f"{number(min(figure.samples))} to {number(max(figure.samples))}",
    ]


def _verdict(figure: Figure) -> list[str]:
    target = ""
    if figure.at_least is not None:
        target = f"at least {amount(figure.at_least, figure.unit)}"
    elif figure.under is not None:
        target = f"under {amount(figure.under, figure.unit)}"
    return [target, {True: "met", False: "**missed**", None: ""}[figure.met]]


def section(name: str, result: Result, *, verdicts: bool = True) -> str:
    """Targets are for those who work on the code, so the manual's page leaves them out."""
    facts = f"`{name}`, {result.date}, rounds: {len(result.figures[0].samples)}."
    if result.scale != 1:
        facts += f" **At {result.scale:g} of the full size, so the figures do not count.**"
    rows = [
        ["Figure", "Median", "Range", "Target", "Verdict"],
        ["---", "--:", "--:", "---", "---"],
        *(_cells(figure) + _verdict(figure) for figure in result.figures),
    ]
    table = [f"| {' | '.join(row if verdicts else row[:3])} |" for row in rows]
    return "\n".join([f"### {result.title}", "", facts, "", *table, ""])


def summary(results: Mapping[str, Result]) -> str:
    verdicts = [figure.met for result in results.values() for figure in result.figures]
    return f"Targets: {verdicts.count(True)} met, {verdicts.count(False)} missed."


def rewrite(page: Path, results: Mapping[str, Result]) -> None:
    """Gives the page a table for each measure, in place of what stands between its two markers."""
    tables = [section(*each, verdicts=False) for each in results.items()]
    machines = "; and on ".join(dict.fromkeys(result.machine for result in results.values()))
    body = "\n".join([*tables, f"Measured on {machines}.\n"])
    between = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- /results -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"\n{body}\n", page.read_text()))
