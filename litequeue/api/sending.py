"""The application's hooks on the way from a call of `enqueue` to the store."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from litequeue.api import deferred
from litequeue.model.jobs import meta
from litequeue.model.jobs.options import NewJobs, Options
from litequeue.worker.registry import Registry
from litequeue.worker.running.channel import current_channel

if TYPE_CHECKING:
    from litequeue.store.engine.database import Database
    from litequeue.store.engine.transaction import Transaction
    from litequeue.worker.workflows.workflow import AfterEnqueue


def with_context(registry: Registry, options: Options) -> Options:
    """Adds what the `on_enqueue` hooks give now. A later hook wins, and `using(meta=)` over all."""
    added = None
    for hook in registry.enqueue_hooks:
        name = getattr(hook, "__qualname__", type(hook).__name__)
        added = meta.merge(added, meta.encode(f"What on_enqueue hook {name} returns", hook()))
    if added is None:
        return options
    return msgspec.structs.replace(options, meta=meta.merge(added, options.meta))


def submit(registry: Registry, db: "Database", new: list[NewJobs], connection: object) -> list[int]:
    store = partial(_store, registry, db, connection)
    if channel := current_channel.get():
        return channel.workflow().enqueue(registry, db, new, connection, store)
    return store(new, None)


def _store(
    registry: Registry,
    db: "Database",
    connection: object,
    new: list[NewJobs],
    also: "AfterEnqueue | None",
) -> list[int]:
    # Without keys, sequences and `after`, there is no need to load SQLAlchemy.
    enqueue = deferred.inserts.enqueue_plain
    for each in new:
        if not each.options.plain:
            enqueue = deferred.enqueue.enqueue

    def work(tx: "Transaction", new: Sequence[NewJobs]) -> list[int]:
        ids = enqueue(tx, new)
        if also:
            also(tx, ids)
        return ids

    if registry.around_send is None:
        return deferred.inserts.submit(db, work, connection, new)
    return registry.around_send(new, partial(deferred.inserts.submit, db, work, connection))
