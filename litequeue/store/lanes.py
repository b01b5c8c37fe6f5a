"""Lanes, which give the job indexes a small integer prefix, and the pauses of their queues."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec.structs import asdict, astuple
from sqlalchemy import ColumnElement, delete, exists, insert, select, update

from litequeue.model.options import Lane, Scope
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import lanes, pauses

NAMES = (lanes.c.namespace, lanes.c.queue, lanes.c.task, lanes.c.keyed)
UNPAUSED = ~exists().where(pauses.c.namespace == lanes.c.namespace, pauses.c.queue == lanes.c.queue)

_VALUES: dict[str, Any] = {column.name: getattr(p, column.name) for column in NAMES}
_PAUSE = Statement(
    insert(pauses).values(namespace=p.namespace, queue=p.queue), tail="ON CONFLICT DO NOTHING"
)
_RESUME = Statement(
    delete(pauses).where(pauses.c.namespace == p.namespace, pauses.c.queue == p.queue)
)
_PAUSED = Statement(select(pauses.c.namespace, pauses.c.queue))
_MARKED = Statement(select(lanes.c.id, lanes.c.unmet, *NAMES).where(lanes.c.unmet.is_not(None)))
_MARK = Statement(update(lanes).where(lanes.c.id == p.id).values(unmet=p.unmet))


@cache
def _matching(given: tuple[bool, ...]) -> Statement:
    tests: list[ColumnElement[bool]] = [
        column == _VALUES[column.name] for column, used in zip(NAMES, given, strict=False) if used
    ]
    return Statement(select(lanes.c.id, *NAMES).where(*tests))


def in_scope(tx: Transaction, scope: Scope) -> dict[int, Lane]:
    statement = _matching(tuple(value is not None for value in astuple(scope)))
    return {row[0]: Lane(*row[1:]) for row in tx.all(statement, **asdict(scope))}


def set_paused(tx: Transaction, namespace: str, queue: str, paused: bool) -> None:
    tx.run(_PAUSE if paused else _RESUME, namespace=namespace, queue=queue)
    tx.wake_workers = True


def paused_queues(tx: Transaction) -> set[tuple[str, str]]:
    """As (namespace, queue)."""
    return set(map(tuple, tx.all(_PAUSED)))


def marked_unmet(tx: Transaction) -> dict[int, tuple[Lane, str]]:
    """The lanes whose ready jobs wait for a condition, each with its name."""
    return {row[0]: (Lane(*row[2:]), row[1]) for row in tx.all(_MARKED)}


def mark_unmet(tx: Transaction, names: Mapping[int, str | None]) -> None:
    """By lane. The mark is only shown to people: each worker goes by its own answers."""
    for lane_id in sorted(names):  # In one order, so that two workers cannot deadlock.
        tx.run(_MARK, id=lane_id, unmet=names[lane_id])


def queues(tx: Transaction, namespace: str | None) -> list[tuple[str, str]]:
    """Every queue that has had a job or is paused, as (namespace, queue)."""
    used = {(lane.namespace, lane.queue) for lane in in_scope(tx, Scope(namespace)).values()}
    return sorted(used | {each for each in paused_queues(tx) if namespace in (None, each[0])})
