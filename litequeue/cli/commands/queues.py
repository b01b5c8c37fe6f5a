"""`litequeue pause` and `litequeue resume`."""

from typing import TYPE_CHECKING

import click

from litequeue.cli import arguments
from litequeue.cli.arguments import NAME, examples, opened
from litequeue.cli.output import say
from litequeue.model.errors import LiteQueueError
from litequeue.model.text import count
from litequeue.model.values import DEFAULT, qualified

if TYPE_CHECKING:
    from litequeue.api.lite_queue import LiteQueue
    from litequeue.api.queue import Queue


def complete_queue(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from litequeue.api.inspector import open_existing

    try:
        with open_existing(ctx.params["db"]) as lq:
            names = {each.name for each in lq.queues()}
    except LiteQueueError:
        return []
    return sorted(name for name in names if name.startswith(start) and name.isprintable())


_queue = click.argument("name", metavar="QUEUE", type=NAME, shell_complete=complete_queue)
_namespace = click.option(
    "--namespace", type=NAME, default=DEFAULT, help="The queue's namespace, if it has one."
)


def find_queue(lq: "LiteQueue", namespace: str, name: str) -> "Queue":
    """Any name is a queue, but one that was never used is more likely a slip."""
    known = [(each.namespace, each.name) for each in lq.queues()]
    if (namespace, name) not in known:
        elsewhere = [space for space, each in known if each == name]
        advice = f"Try --namespace {elsewhere[0]}." if elsewhere else "`status` lists the queues."
        say(f"Warning: no job has used queue {qualified(namespace, name)}. {advice}", err=True)
    return lq.queue(name, namespace=namespace)


@click.command(epilog=examples("pause jobs.db emails", "pause jobs.db emails --namespace acme"))
@arguments.database
@_queue
@_namespace
def pause(db: str, name: str, namespace: str) -> None:
    """Keep workers from starting a queue's jobs.

    Running jobs finish, and the queue still accepts new ones.
    """
    find_queue(opened(db), namespace, name).pause()
    say(f"Paused {qualified(namespace, name)}. Its jobs wait until you resume it.")


@click.command(epilog=examples("resume jobs.db emails", "resume jobs.db emails --namespace acme"))
@arguments.database
@_queue
@_namespace
def resume(db: str, name: str, namespace: str) -> None:
    """Let a paused queue's jobs run again."""
    queue, label = find_queue(opened(db), namespace, name), qualified(namespace, name)
    if queue.paused:
        ready = queue.stats().ready
        queue.resume()
        say(f"Resumed {label}, with {count(ready, 'job')} ready.")
    else:
        say(f"Queue {label} is not paused.")
