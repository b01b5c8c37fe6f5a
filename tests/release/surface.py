"""Lists the public names, signatures and commands, one a line.

After adding to them on purpose: python -m tests.release.surface > tests/release/surface.txt
A line that is there may gain optional parameters, but never goes.
"""

import dataclasses
import enum
import inspect
import logging

import click

import litequeue
import litequeue.conditions
import litequeue.dashboard
import litequeue.django
import litequeue.otel
import litequeue.testing
from litequeue.api.current_job import CurrentJob
from litequeue.api.declare import TaskOptions
from litequeue.api.handles import Queue, Selection
from litequeue.api.schedules import ScheduleOptions, Schedules
from litequeue.api.task import Batch, JobOptions
from litequeue.cli import main
from litequeue.model.filters import Filters
from litequeue.model.values import WorkerInfo
from litequeue.testing import Crash

# Users never import these, but calls return them.
RETURNED = [Batch, Crash, CurrentJob, Queue, Schedules, Selection, WorkerInfo]


def _signature(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    prefix = "async " if inspect.iscoroutinefunction(function) else ""
    return f"{prefix}{inspect.Signature(bare)}"


def _members(cls):
    name = cls.__name__
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in cls)
    elif issubclass(cls, BaseException | logging.Handler):
        yield f"{name}({', '.join(base.__name__ for base in cls.__bases__)})"
    elif dataclasses.is_dataclass(cls) and cls is not litequeue.Backoff:
        public = [each.name for each in dataclasses.fields(cls) if not each.name.startswith("_")]
        yield f"{name}: {', '.join(public)}"
    else:
        if cls in (litequeue.LiteQueue, litequeue.Backoff, litequeue.Cron):
            yield f"{name}{_signature(cls)}"
        for member, value in inspect.getmembers(cls):
            if not member.startswith("_"):
                yield f"{name}.{member} {_signature(value) if callable(value) else ''}".strip()


def lines():
    modules = litequeue.conditions, litequeue.dashboard, litequeue.otel, litequeue.testing
    for module in (litequeue, *modules):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isclass(value):
                yield from _members(value)
            else:
                yield f"{module.__name__}.{name} {_signature(value)}"
    # By name alone, as their values need a configured project.
    yield from (f"litequeue.django.{name}" for name in litequeue.django.__all__)
    for cls in RETURNED:
        yield from _members(cls)
    yield f"task options: {', '.join(TaskOptions.__annotations__)}"
    yield f"schedule options: {', '.join(ScheduleOptions.__annotations__)}"
    yield f"using options: {', '.join(JobOptions.__annotations__)}"
    yield f"filters: {', '.join(sorted(Filters.__annotations__))}"
    context = click.Context(main)
    for name in sorted(main.list_commands(context)):
        words = ["/".join(each.opts) for each in main.get_command(context, name).params]
        yield f"$ litequeue {name} {' '.join(words)}"


if __name__ == "__main__":
    print(*lines(), sep="\n")
