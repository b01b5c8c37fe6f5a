"""The options by which `jobs`, `errors`, `retry`, `cancel` and `purge` choose jobs."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from litequeue.api.wording import parse_instant
from litequeue.cli.arguments import JOB_ID, KEY, NAME, Checked
from litequeue.model import checks
from litequeue.model.values import State

F = TypeVar("F", bound=Callable[..., Any])

_TIME = Checked("time", lambda word: parse_instant("it", word, None))
_TEXT = Checked("text", lambda word: checks.key("the text", word))
_OPTIONS = {
    "queue": (NAME, "Only this queue's jobs."),
    "task": (NAME, "Only this task's jobs."),
    "namespace": (NAME, "Only this namespace's jobs."),
    "key": (KEY, "Only jobs with this key."),
    "search": (_TEXT, "Only jobs with this in their key, arguments or meta."),
    "error": (_TEXT, "Only jobs with this in their error's type or message."),
    "since": (_TIME, "Only jobs enqueued in the last 90s, 24h, 7d..., or since an ISO time."),
    "finished-since": (_TIME, "Only jobs that finished since then."),
    "finished-before": (_TIME, "Only jobs that finished before then."),
    "parent": (JOB_ID, "Only this job's children."),
    "schedule": (NAME, "Only this schedule's runs."),
    "sequence": (KEY, "Only this sequence's jobs."),
    "before-id": (JOB_ID, "Only jobs older than this one."),
}


def options(*, without: State | None = None) -> Callable[[F], F]:
    """The command gets them as keyword arguments that `lq.select` takes."""

    def decorate(command: F) -> F:
        for name, (kind, text) in reversed(_OPTIONS.items()):
            command = click.option(f"--{name}", type=kind, help=text)(command)
        states = [state.value for state in State if state is not without]
        choice, text = click.Choice(states, case_sensitive=False), f"One of {', '.join(states)}."
        return click.option("--state", type=choice, metavar="STATE", help=text)(command)

    return decorate


def given(filters: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were left out, for which click passes None."""
    return {name: value for name, value in filters.items() if value is not None}
