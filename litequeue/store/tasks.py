"""What workers have declared about each task, stored so that it holds while they are down.

A task has a row for each namespace that a worker was confined to, and one for workers of all
namespaces. Its jobs are pruned by those rows, and never by the setting of whoever prunes.
"""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from sqlalchemy import select, update

from litequeue.model.limits import NO_CAPS
from litequeue.model.options import Scope
from litequeue.model.outline import TaskOutline
from litequeue.store import lanes, limits, workers
from litequeue.store.engine.sql import Statement, p, to_json
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import tasks
from litequeue.store.workers import Profile

# No namespace has this name.
_ALL_NAMESPACES = ""

_STORED = Statement(select(tasks.c.name, tasks.c.namespace, tasks.c.retention))
_STORE = InsertRows(
    tasks.name,
    ["name", "namespace", "retention"],
    "ON CONFLICT (name, namespace) DO UPDATE SET retention = excluded.retention",
)
_OUTLINES = Statement(
    select(*tasks.c["name", "namespace", "outline"])
    .where(tasks.c.outline.is_not(None))
    .order_by(tasks.c.namespace)
)
_DECLARED = Statement(
    select(*tasks.c["name", "limit_name", "outline"]).where(tasks.c.namespace == p.namespace)
)
_DECLARE = Statement(
    update(tasks)
    .where(tasks.c.name == p.name, tasks.c.namespace == p.namespace)
    .values(limit_name=p.limit_name, outline=p.outline)
)


def _stored(tx: Transaction) -> dict[tuple[str, str], int]:
    return {(name, namespace): retention for name, namespace, retention in tx.all(_STORED)}


def _registered(tx: Transaction) -> dict[tuple[str, str], int]:
    """Where workers disagree, as during a deploy, the longest retention counts."""
    longest: dict[tuple[str, str], int] = {}
    for profile in workers.profiles(tx):
        for name, retention in profile.retentions.items():
            key = name, profile.namespace or _ALL_NAMESPACES
            longest[key] = max(retention, longest.get(key, 0))
    return longest


def unstored(
    tx: Transaction, namespace: str | None, declared: Mapping[str, int]
) -> list[tuple[str, str, int]]:
    """The rows that one worker has to write, given the retention of each of its tasks."""
    stored, registered, rows = _stored(tx), _registered(tx), []
    # In order, so that two workers that start together cannot deadlock.
    for name, own in sorted(declared.items()):
        key = name, namespace or _ALL_NAMESPACES
        if (retention := max(own, registered.get(key, 0))) != stored.get(key):
            rows.append((*key, retention))
    return rows


def store(tx: Transaction, namespace: str | None, declared: Mapping[str, int]) -> None:
    tx.many(_STORE, unstored(tx, namespace, declared))


def declare(tx: Transaction, profile: Profile, outlines: Mapping[str, TaskOutline]) -> None:
    """Stores all that a worker says about its tasks and their limits."""
    store(tx, profile.namespace, profile.retentions)
    namespace = profile.namespace or _ALL_NAMESPACES
    for name, *stored in tx.all(_DECLARED, namespace=namespace):
        limit = profile.limit_of.get(name)
        outline = to_json(outlines[name]) if name in outlines else None
        if name in profile.tasks and [limit, outline] != stored:
            tx.serialize()
            if limit != stored[0]:
                limits.note_change(tx)
            tx.run(_DECLARE, name=name, namespace=namespace, limit_name=limit, outline=outline)
    own = dict.fromkeys(profile.tasks.difference(profile.limit_of), NO_CAPS)
    limits.declare(tx, own | profile.caps)


def outlines(tx: Transaction, namespace: str, *, elsewhere: bool) -> dict[str, TaskOutline]:
    """Those for a namespace. With `elsewhere`, also those of tasks that only others have."""
    ranks, found = {_ALL_NAMESPACES: 1, namespace: 2}, {}
    for name, declared_in, text in sorted(tx.all(_OUTLINES), key=lambda row: ranks.get(row[1], 0)):
        if elsewhere or declared_in in ranks:
            with suppress(msgspec.DecodeError):  # A damaged row must not hide the other tasks.
                found[name] = msgspec.json.decode(text, type=TaskOutline)
    return found


def lanes_by_retention(tx: Transaction, namespace: str | None) -> dict[int, list[int]]:
    """Without the lanes of tasks that no worker has ever declared, whose jobs all stay."""
    stored, registered = _stored(tx), _registered(tx)
    found: dict[int, list[int]] = {}
    for lane_id, lane in lanes.in_scope(tx, Scope(namespace)).items():
        here, anywhere = (lane.task, lane.namespace), (lane.task, _ALL_NAMESPACES)
        if (retention := stored.get(here, stored.get(anywhere))) is not None:
            retention = max(retention, registered.get(here, 0), registered.get(anywhere, 0))
            found.setdefault(retention, []).append(lane_id)
    return found
