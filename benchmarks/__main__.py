"""`python -m benchmarks`: runs measures, and updates the results."""

import tempfile
import time
import traceback
from datetime import date
from pathlib import Path

import click

from benchmarks import (
    chart,
    django_backends,
    features,
    growth,
    headlines,
    investigating,
    latency,
    machine,
    postgres,
    report,
    runners,
    size,
    throughput,
    upgrade,
    viewing,
    workflows,
)
from benchmarks.harness import ROOT, Run

RESULTS = ROOT / "benchmarks" / "results"
# Each yields figures, and its docstring is the title of its table.
MEASURES = {
    "sync": machine.sync,
    "drain": throughput.drain,
    "enqueue": throughput.enqueue,
    "batch": throughput.batch,
    "features": features.features,
    "loads": throughput.loads,
    "scaling": throughput.scaling,
    "children": runners.children,
    "cpu-bound": runners.cpu_bound,
    "coroutines": runners.coroutines,
    "steps": workflows.steps,
    "fan-out": workflows.fan_out,
    "waiting": workflows.waiting,
    "fairness": workflows.fairness,
    "wake": latency.wake,
    "contention": latency.contention,
    "crowd": latency.crowd,
    "idle": latency.idle,
    "schedules": latency.schedules,
    "controls": size.controls,
    "backlog-1m": size.backlog_1m,
    "backlog-10m": size.backlog_10m,
    "growth": growth.growth,
    "upgrade": upgrade.upgrade,
    "listings": viewing.listings,
    "search": investigating.search,
    "context": investigating.context,
    "metrics": investigating.metrics,
    "pages": viewing.pages,
    "watched": viewing.watched,
    "startup": latency.startup,
    "django": django_backends.compare,
    "postgres": postgres.drain,
    "postgres-scaling": postgres.scaling,
}
DEFAULT = [name for name in MEASURES if name != "backlog-10m"]


@click.command(epilog=f"NAMES: {', '.join(MEASURES)}.")
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)), metavar="[NAMES]...")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Samples of each figure.")
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Of all sizes.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=RESULTS,
    help="Folder for the JSON and the chart. The default also rewrites docs/benchmarks.md.",
)
def main(names: tuple[str, ...], rounds: int, scale: float, out: Path) -> None:
    """Runs the named measures, or all but backlog-10m. Other results stay as they are."""
    scratch = ROOT / "build"
    scratch.mkdir(exist_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    where, fresh, failed = machine.describe(scratch), {}, []
    for name in names or DEFAULT:
        measure, began = MEASURES[name], time.monotonic()
        try:
            with tempfile.TemporaryDirectory(prefix="bench-", dir=scratch) as folder:
                figures = list(measure(Run(rounds, scale, Path(folder))))
        except Exception:  # One broken measure should not cost the rest of a long run.
            traceback.print_exc()
            failed.append(name)
            continue
        fresh[name] = report.Result(measure.__doc__, str(date.today()), where, scale, figures)
        _store(out, name, fresh[name])
        click.echo(report.section(name, fresh[name]))
        click.echo(f"{name} took {time.monotonic() - began:.0f} s.\n", err=True)
    if fresh:
        click.echo(report.summary(fresh))
    if failed:
        raise click.ClickException(f"No new result for {', '.join(failed)}: see the errors above.")


def _store(out: Path, name: str, result: report.Result) -> None:
    known = report.load(out / "results.json") | {name: result}
    results = {name: known[name] for name in MEASURES if name in known}
    report.save(out / "results.json", results)
    if svg := chart.draw(figure for result in results.values() for figure in result.figures):
        (out / "chart.svg").write_text(svg)
    if out == RESULTS.resolve():
        report.rewrite(RESULTS / "README.md", results)
        report.replace_results(ROOT / "docs" / "benchmarks.md", headlines.table(results))


if __name__ == "__main__":
    main()
