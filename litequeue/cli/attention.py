"""The part of `status` that says what is wrong, each time with the command to run next."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import RenderableType
from rich.padding import Padding

from litequeue.api.overview import Attention, Notice, Overview
from litequeue.cli.arguments import in_namespace
from litequeue.cli.output import cell, clipped, runner_suggestion, suggestion
from litequeue.model.values import DEFAULT

_STYLES = {"info": "bold", "warning": "bold yellow", "problem": "bold red"}


def render(found: Attention, overview: Overview, db: str) -> Iterator[RenderableType]:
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


def _next_commands(notice: Notice, overview: Overview) -> Iterator[list[str]]:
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
        case "schedule_skipped" if notice.job_id is None:
            yield ["schedules", "--run-now", notice.schedule or "", *in_namespace(namespace)]
        case "schedule_overdue" | "schedule_unserved" | "schedule_missed":
            yield ["schedules"]
