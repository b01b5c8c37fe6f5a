"""`python -m benchmarks`: runs measures, and updates the results."""

import logging
import tempfile
import time
import traceback
from datetime import date
from pathlib import Path

import click

from benchmarks import (
    busy_host,
    chart,
    latency,
    machine,
    neighbour,
    postgres,
    report,
    throughput,
    upgrade,
    viewing,
    workflows,
)
from benchmarks.harness import ROOT, Run

RESULTS = ROOT / "benchmarks" / "results"
# In the page's order. Each yields figures, and its docstring is the title of its table.
MEASURES = {
    "computing": busy_host.computing,
    "host-writes": busy_host.host_writes,
    "wake-ups": neighbour.wake_ups,
    "syncs": neighbour.syncs,
    "result": neighbour.result,
    "threads": neighbour.threads,
    "memory": neighbour.memory,
    "keys": busy_host.keys,
    "namespaces": busy_host.namespaces,
    "steps": workflows.steps,
    "wake": latency.wake,
    "drain": throughput.drain,
    "enqueue": throughput.enqueue,
    "features": throughput.features,
    "paused": throughput.paused,
    "postgres": postgres.drain,
    "listings": viewing.listings,
    "pages": viewing.pages,
    "upgrade": upgrade.upgrade,
    "disk": machine.sync,
}


@click.command(epilog=f"NAMES: {', '.join(MEASURES)}.")
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)), metavar="[NAMES]...")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Samples of each figure.")
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Of all sizes.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=RESULTS,
    help="Folder for the JSON and the chart. The default also rewrites the manual's page.",
)
def main(names: tuple[str, ...], rounds: int, scale: float, out: Path) -> None:
    """Runs the named measures, or all. Other results stay as they are."""
    logging.disable()  # Some measures run jobs that fail on purpose.
    scratch = ROOT / "build"
    scratch.mkdir(exist_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    where, fresh, failed = machine.describe(scratch), {}, []
    for name in names or MEASURES:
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
        report.rewrite(ROOT / "docs/explanation/benchmarks.md", results)


if __name__ == "__main__":
    main()
