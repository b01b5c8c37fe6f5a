"""`litequeue status` and `dashboard`: a whole database, in the terminal or in a browser."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from typing import TYPE_CHECKING

import click

from litequeue.api.wording import threads_of
from litequeue.cli import arguments, output
from litequeue.cli.arguments import in_namespace
from litequeue.cli.output import cell, clipped, runner_suggestion, suggestion
from litequeue.model.durations import relative, roughly
from litequeue.model.values import DEFAULT, State, Stats, WorkerInfo, qualified

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

    from litequeue.api.inspector import Inspector
    from litequeue.api.overview import Attention, Notice, Overview


# Notices of one kind, so that a thousand tenants with one fault do not fill the screen.
_MOST = 5
_STYLES = {"info": "bold", "warning": "bold yellow", "problem": "bold red"}


@click.command(
    epilog=arguments.examples(
        "status jobs.db",
        "status jobs.db --watch",
        "status jobs.db --check",
        "status jobs.db --json | jq .totals.dead",
    )
)
@arguments.database
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
@click.option("--check", is_flag=True, help="Exit 1 if anything needs attention.")
@arguments.as_json
def status(db: str, watch: bool, check: bool, as_json: bool) -> None:
    """Show queues and workers, and why jobs wait or fail.

    Each thing that needs attention comes with the command that looks into it or repairs it.
    """
    if watch and check:
        raise click.UsageError("Give either --watch or --check.")
    inspector = arguments.inspected(db)

    def print_once() -> bool:
        """Returns whether anything needs attention."""
        overview, found = _read(inspector, None if as_json else _MOST)
        if as_json:
            output.print_json(_report(overview, found))
        else:
            output.show(*_page(overview, found, db))
        return found.needed

    if not watch:
        if print_once() and check:
            raise click.exceptions.Exit(1)
        return
    with suppress(KeyboardInterrupt):
        if not as_json and output.console().is_terminal:
            _redraw(inspector, db)
        while True:
            print_once()
            click.echo()
            time.sleep(1)


def _redraw(inspector: "Inspector", db: str) -> None:
    from rich.console import Group
    from rich.live import Live

    with Live(console=output.console(), auto_refresh=False) as live:
        while True:
            footer = cell(f"{datetime.now():%H:%M:%S}  Ctrl-C to quit", "dim")
            live.update(Group(*_page(*_read(inspector, _MOST), db), "", footer), refresh=True)
            time.sleep(1)


def _read(inspector: "Inspector", most: int | None) -> tuple["Overview", "Attention"]:

    overview = inspector.overview()
    return overview, inspector.attention(overview, most)


def _report(overview: "Overview", found: "Attention") -> dict[str, object]:
    """Scripts rely on these keys, so they are named here and do not follow the classes."""
    holdups = [
        {key: getattr(each.lane, key) for key in ("namespace", "queue", "task")}
        | {"ready": each.ready, "cause": each.cause, "message": each.reason.message}
        for each in overview.holdups
    ]
    notices = [
        {key: getattr(notice, key) for key in ("kind", "level", "heading", "details")}
        for notice in found.notices
    ]
    return {
        "totals": overview.totals,
        "queues": overview.queues,
        "tasks": overview.tasks,
        "holdups": holdups,
        "workers": overview.workers,
        "attention": notices,
    }


def _page(overview: "Overview", found: "Attention", db: str) -> Iterator["RenderableType"]:

    now = datetime.now(UTC)
    yield _queues(overview)
    yield ""
    yield _workers(overview.workers, now) if overview.workers else "No worker is alive."
    yield from _notices(found, overview, db)


def _queues(overview: "Overview") -> "Table":
    # Few applications pause jobs, and the table must fit a narrow terminal.
    states = [state for state in State if state is not State.PAUSED or overview.totals.paused]
    rows = []
    for queue in overview.queues:
        name = cell(qualified(queue.namespace, queue.name))
        if queue.paused:
            name.append(" (paused)", "yellow")
        rows.append([name, *_counts(queue.stats, states)])
    if len(rows) != 1:
        rows.append([cell("Total", "bold"), *_counts(overview.totals, states)])
    result = output.table(["Queue", *(state.title() for state in states), "Oldest"], rows)
    for column in result.columns[1:]:
        column.justify, column.no_wrap = "right", True
    return result


def _counts(stats: Stats, states: list[State]) -> Iterator[object]:
    for state in states:
        number = getattr(stats, state)
        yield cell(f"{number:,}", "dim" if not number else "red" if state is State.DEAD else "")
    age = stats.oldest_ready_age
    yield cell("-", "dim") if age is None else roughly(age)


def _workers(workers: tuple[WorkerInfo, ...], now: datetime) -> "Table":
    return output.table(
        ["Worker", "Host", "Started", "Serves"],
        [
            (
                cell(f"pid {each.pid} (frozen)", "red") if each.frozen else f"pid {each.pid}",
                each.host,
                relative(each.started_at, now),
                _serves(each),
            )
            for each in workers
        ],
    )


def _serves(worker: WorkerInfo) -> str:
    queues = ", ".join(worker.queues or ["all queues"])
    namespace = f" in namespace {worker.namespace}" if worker.namespace else ""
    return f"{queues}{namespace}, on {threads_of(worker)}"


def _notices(found: "Attention", overview: "Overview", db: str) -> Iterator["RenderableType"]:
    """Says what is wrong, each time with the command to run next."""
    from rich.padding import Padding

    for kind, notices in groupby(found.notices, lambda notice: notice.kind):
        for notice in notices:
            yield ""
            yield cell(notice.heading, _STYLES[notice.level])
            for detail in notice.details:
                yield Padding(cell(detail), (0, 0, 0, 2), expand=False)
            if notice.error:
                yield clipped(f"  {notice.error}")
            for command, *words in _next_commands(notice, overview):
                yield suggestion(command, db, *words)
            if notice.runner_arguments:
                yield runner_suggestion(db, notice.runner_arguments)
        if more := found.omitted.get(kind):
            yield ""
            yield cell(f"And {more:,} more like these. --json lists them all.", "bold")


def _next_commands(notice: "Notice", overview: "Overview") -> Iterator[list[str]]:
    namespace, queue = notice.namespace or DEFAULT, notice.queue or ""
    if notice.job_id is not None:
        yield ["show", str(notice.job_id)]
    match notice.kind:
        case "waiting" if notice.cause == "paused":
            yield ["resume", queue, *in_namespace(namespace)]
        case "busy":
            yield ["jobs", "--state", "running"]
        case "dead":
            # Without a namespace, these would reach this queue's namesakes in all of them.
            shared = any(q.name == queue and q.namespace != DEFAULT for q in overview.queues)
            scope = ["--queue", queue, *(["--namespace", namespace] if shared else [])]
            yield ["errors", "--state", "dead", *scope]
            yield ["retry", "--dead", *scope]
        case "behind_dead":
            yield ["retry", str(notice.job_id)]
        case "schedule_paused":
            yield ["schedules", "--resume", notice.schedule or "", *in_namespace(namespace)]
        case "schedule_stale":
            yield ["jobs", "--schedule", notice.schedule or "", *in_namespace(namespace)]
        case "schedule_skipped" if notice.job_id is None:
            yield ["schedules", "--run-now", notice.schedule or "", *in_namespace(namespace)]
        case "schedule_overdue" | "schedule_unserved" | "schedule_missed" | "schedule_overridden":
            yield ["schedules"]


@click.command(
    epilog=arguments.examples("dashboard jobs.db", "dashboard jobs.db --port 9000 --read-only")
)
@arguments.database
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option("--public", is_flag=True, help="Let in every user of this machine, without a token.")
def dashboard(db: str, host: str, port: int, read_only: bool, public: bool) -> None:
    """Serve the web dashboard, with /metrics and /healthz.

    Visitors must give the token in LITEQUEUE_TOKEN. If that is not set, the
    command makes one, and prints an address that signs in.
    """
    try:
        from litequeue.dashboard.server import serve
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from error

    def announce(url: str) -> None:
        click.echo(f"The dashboard is at {url} (Ctrl-C stops it).")

    lq, token = arguments.opened(db), os.environ.get("LITEQUEUE_TOKEN")
    serve(lq, host, port, token=token, read_only=read_only, public=public, announce=announce)
