"""The part of the migration to format 3 that takes secrets out of what crontabs' jobs show.

An entry's derived name used to have the first words of its command, and an alert had the values of
variables in its own command and input.
"""

import re
import shlex
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import select, update

from litequeue.model.crontabs import label_of, program_name, spare_name
from litequeue.store.engine.sql import Statement, among, given, p
from litequeue.store.engine.sql_text import SqlText, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import jobs, payloads

#: Jobs in memory at once. A mail may hold a MiB.
_PAGE = 128
# The digest and the number of a repeat, which both stay as they are.
_END_OF_NAME = re.compile(r"-[0-9a-f]{8}(-[0-9]{1,6})?$")
_DAMAGED = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError)

_TASKS = SqlText("SELECT id, task FROM litequeue_lanes")
_SCHEDULES = SqlText("SELECT name, task, job FROM litequeue_schedules WHERE namespace = 'default'")
_SET_SCHEDULE = SqlText(
    "UPDATE litequeue_schedules SET name = $new, job = $job "
    "WHERE namespace = 'default' AND name = $old"
)
_JOBS = Statement(
    select(*jobs.c["id", "lane", "schedule", "arguments"], payloads.c.arguments)
    .outerjoin_from(jobs, payloads, payloads.c.job == jobs.c.id)
    .where(jobs.c.id > p.id, among(jobs.c.lane))
    .order_by(jobs.c.id)
    .limit(p.limit)
)
_id, _schedule, _arguments, _size = given(4).c
_SET_JOBS = Statement(
    update(jobs)
    .where(jobs.c.id == _id)
    .values(schedule=_schedule, arguments=_arguments, payload_size=_size),
    row=jobs.c["id", "schedule", "arguments", "payload_size"],
)
_job, _payload = given(2).c
_SET_PAYLOADS = Statement(
    update(payloads).where(payloads.c.job == _job).values(arguments=_payload),
    row=payloads.c["job", "arguments"],
)


def take_secrets_out_of_crontabs(tx: Transaction, found: int) -> None:
    """Each entry keeps its position and its runs, under the name that a runner now gives it."""
    renaming = _Renaming()
    renaming.of_schedules(tx)
    renaming.of_jobs(tx)


class _Renaming:
    """A damaged row is left as it is. It could not run before either."""

    def __init__(self) -> None:
        # From old names to new ones. A schedule's differs from its entry's if that was taken.
        self._entries: dict[str, str] = {}
        self._schedules: dict[str, str] = {}
        self._converted = lru_cache(_PAGE)(self._convert)  # The runs of an entry are all alike.

    def of_schedules(self, tx: Transaction) -> None:
        rows = tx.all(_SCHEDULES)
        taken = {name for name, _, _ in rows}
        for old, task, stored in rows:
            if label_of(task) is None:
                continue
            with suppress(*_DAMAGED):
                job = msgspec.json.decode(stored)
                new, job["arguments"] = self._converted(task, old, job["arguments"])
                assert new is not None
                if new != old and new in taken:
                    new = spare_name(task, new)
                job["options"]["schedule"] = self._schedules[old] = new
                taken.add(new)
                tx.run(_SET_SCHEDULE, old=old, new=new, job=to_json(job))

    def of_jobs(self, tx: Transaction) -> None:
        """Oldest first, so that a run comes before the alerts that are named after it."""
        tasks = {lane: task for lane, task in tx.all(_TASKS) if label_of(task)}
        job = 0
        while tasks and (rows := tx.all(_JOBS, id=job, ids=to_json(list(tasks)), limit=_PAGE)):
            changed: list[tuple[int, str | None, str, int | None]] = []
            large = []
            for job, lane, schedule, small, payload in rows:
                with suppress(*_DAMAGED):
                    new, arguments = self._converted(tasks[lane], schedule, payload or small)
                    new = self._schedules.get(schedule, new)
                    if payload:
                        changed.append((job, new, small, len(arguments)))
                        large.append((job, arguments))
                    else:
                        changed.append((job, new, arguments, None))
            tx.many(_SET_JOBS, changed)
            tx.many(_SET_PAYLOADS, large)

    def _convert(self, task: str, schedule: str | None, stored: str) -> tuple[str | None, str]:
        """A job's schedule and arguments. Those of `ON_DEAD` are only the dead job's id."""
        arguments = msgspec.json.decode(stored)
        if (command := arguments.get("command")) is None:
            return schedule, stored
        if task.endswith((".mail", ".on_success")):
            self._convert_alert(command)
        elif not command["env"].get("LITEQUEUE_NAME", "").strip():
            old = command["name"]
            new = command["name"] = self._entries[old] = _renamed(old, command["text"])
            if schedule is not None:
                schedule = new if schedule == old else spare_name(task, new)
        return schedule, to_json(arguments)

    def _convert_alert(self, command: dict[str, Any]) -> None:
        old, _, kind = command["name"].rpartition(" ")
        if not command["env"].get("LITEQUEUE_NAME", "").strip():
            new = self._entries.get(old) or _renamed(old, "")
            command["name"], command["stdin"] = f"{new} {kind}", command["stdin"].replace(old, new)
        if kind == "on_success":
            command["text"] = "$LITEQUEUE_ON_SUCCESS"
        else:  # Without `-f SENDER`, From and To, which the runner now adds as it sends.
            command["text"] = shlex.join(shlex.split(command["text"])[:3])
            command["stdin"] = command["stdin"].split("\n", 2)[2]


def _renamed(old: str, command: str) -> str:
    end = _END_OF_NAME.search(old)
    return program_name(command) + end[0] if end else old
