"""The messages that a job has been sent and has not taken yet."""

import secrets
from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import BigInteger, cast, delete, func, insert, select, tuple_, update

from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.jobs.transitions import Stage
from litequeue.store.engine.sql import Statement, among, given, kept, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import job_rows
from litequeue.store.schema.tables import jobs, journal, messages

_KEY = messages.c["job", "name", "number", "id"]
_NAMED = (messages.c.job == p.job, messages.c.name == p.name)

_STAGE = Statement(kept(select(jobs.c.stage)).where(jobs.c.id == p.id))
_last = select(func.max(messages.c.number)).where(*_NAMED).scalar_subquery()
_ADD = Statement(
    insert(messages)
    .values(job=p.job, name=p.name, number=func.coalesce(_last + 1, 0), id=p.id)
    .values(sent_at=p.now, unchecked=p.unchecked, value=p.value)
)
_ORDER = (messages.c.number, messages.c.id)
_COUNT = Statement(select(func.count()).where(*_NAMED))
_NEXT = Statement(
    select(*messages.c["number", "id", "sent_at", "value"])
    .where(*_NAMED, tuple_(*_ORDER) > tuple_(p.number, p.id))
    .order_by(*_ORDER)
    .limit(1)
)
_FOLLOW_UPS = Statement(
    select(journal.c.job, cast(journal.c.value, BigInteger))
    .join(jobs, jobs.c.id == journal.c.job)
    .where(among(journal.c.job), journal.c.kind == "follow_up", jobs.c.stage + 0 == Stage.SUCCEEDED)
)
_NUMBERS = Statement(
    select(func.min(messages.c.number), func.max(messages.c.number)).where(messages.c.job == p.job)
)
_MOVE = Statement(
    update(messages)
    .where(messages.c.job == p.job)
    .values(job=p.to, number=messages.c.number - p.back, unchecked=p.unchecked)
)
_TAKE = Statement(
    delete(messages).where(*_NAMED, messages.c.number == p.number, messages.c.id == p.id)
)
_UNCHECKED = Statement(select(*_KEY).where(messages.c.unchecked == 1).limit(p.limit))
_CHECK = Statement(
    update(messages).where(tuple_(*_KEY).in_(given(4).select())).values(unchecked=0), row=_KEY
)


class Message(Struct, frozen=True):
    number: int
    id: int
    sent_at: int
    value: str


def add(tx: Transaction, job: int, name: str, value: str, *, unchecked: bool) -> None:
    if not (row := tx.first(_STAGE, id=job)):
        raise job_rows.not_found(job)
    if row[0] > Stage.DEAD:
        over = "has succeeded" if row[0] == Stage.SUCCEEDED else "was cancelled"
        raise InvalidValue(
            f"Job {job} {over}, so nothing would receive the message {name!r}. Send it to a job "
            "that is unfinished or dead."
        )
    fields = {"id": secrets.randbits(62), "unchecked": int(unchecked), "value": value}
    tx.run(_ADD, job=job, name=name, now=tx.now, **fields)


def next_after(tx: Transaction, job: int, name: str, last: Message | None) -> Message | None:
    """The oldest message of this name, or the one that follows `last`."""
    number, last_id = (last.number, last.id) if last else (-checks.INT64, 0)
    row = tx.first(_NEXT, job=job, name=name, number=number, id=last_id)
    return Message(*row) if row else None


def count(tx: Transaction, job: int, name: str) -> int:
    return int(tx.first(_COUNT, job=job, name=name)[0])


def take(tx: Transaction, job: int, name: str, message: Message) -> None:
    tx.run(_TAKE, job=job, name=name, number=message.number, id=message.id)


def pass_to_follow_ups(tx: Transaction, ids: Collection[int]) -> None:
    """Gives the messages of those that have succeeded to the follow-ups that they enqueued."""
    for job, follow_up in tx.all(_FOLLOW_UPS, ids=to_json(list(ids))):
        _, newest = tx.first(_NUMBERS, job=job)
        stage = tx.column(_STAGE, id=follow_up)
        if newest is not None and stage and stage[0] != Stage.CANCELLED:
            oldest, _ = tx.first(_NUMBERS, job=follow_up)
            # On PostgreSQL, a sender's own transaction can commit after the job has succeeded. The
            # follow-up may then be waiting, or over in its turn, so the message is checked again.
            ahead = {"back": newest + 1 - (oldest or 0), "unchecked": int(tx.concurrent)}
            tx.run(_MOVE, job=job, to=follow_up, **ahead)
            tx.wake_workers = True


def check_some(tx: Transaction, limit: int) -> set[tuple[int, str]]:
    """Marks unchecked messages as checked, and returns the job and the name of each."""
    new = tx.all(_UNCHECKED, limit=limit)
    busy = job_rows.locked_by_others(tx, {row[0] for row in new})
    checked = [row for row in new if row[0] not in busy]
    tx.many(_CHECK, checked)
    if checked:
        pass_to_follow_ups(tx, {row[0] for row in checked})
    return {(row[0], row[1]) for row in checked}
