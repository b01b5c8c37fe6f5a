"""Stores the entries of crontabs as schedules, and settles which entry gets which name."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec

from litequeue.api import schedules
from litequeue.api.lite_queue import LiteQueue
from litequeue.api.task import Task
from litequeue.model import checks
from litequeue.model.crontabs import Command, command_in, spare_name
from litequeue.model.options import NewJob
from litequeue.model.schedules.schedule import Schedule, When
from litequeue.model.values import DEFAULT, State
from litequeue.store import schedules as stored
from litequeue.store.crontabs import stored_command
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import live_workers
from litequeue.store.schedules import Stored
from litequeue.worker.reporting.log import log


def define(
    name: str,
    task: Task[..., Any],
    argument: object,
    when: When,
    missed: str,
    overlap: str,
    jitter: float,
) -> Schedule:
    """As `lq.schedules.add` would store it."""
    policies = schedules.check_policies(missed, overlap, jitter)
    return schedules.define(
        name, task._job_for_schedule((argument,), {}), when, policies, declared=False
    )


class CrontabSchedules:
    """The stored schedules of one runner's crontabs, each of which is known by its task's name."""

    def __init__(self, lq: LiteQueue) -> None:
        self._lq, self._db = lq, lq._shared.db

    def files(self) -> set[str]:
        """The paths of all crontabs that have schedules here, ours or not."""
        one_per_task = {each.task: each for each in self._db.read(_stored).values()}
        commands = map(stored_command, one_per_task.values())
        return {command.file for command in commands if command and command.file}

    def _served_tasks(self) -> set[str]:
        return {t for each in live_workers.live(self._db, DEFAULT) for t in each.profile.tasks}

    def are_served(self, tasks: Collection[str]) -> bool:
        return self._served_tasks().issuperset(tasks)

    def has(self, task: str, command: Command) -> bool:
        """Whether an entry of this task is still there, or has moved to another of our tasks."""
        names = command.name, spare_name(task, command.name)
        found = self._db.read(lambda tx: [stored.find(tx, DEFAULT, each) for each in names])
        for each in filter(None, found):
            moved = each.task in self._lq._shared.registry.handlers and stored_command(each)
            if each.task == task or (moved and moved.is_like(command)):
                return True
        return False

    def replace(self, wanted: Mapping[str, Sequence[Schedule]], only_missing: bool = False) -> None:
        """Gives each task just these schedules. One that stays, or moves, keeps its position.

        With `only_missing`, it writes nothing unless some entry has no schedule.
        """
        served = self._served_tasks()
        # One transaction, so that no slot fires between the two sets, and no other process takes
        # a name between our look and our write.
        taken_over = self._db.write(lambda tx: self._replace(tx, wanted, served, only_missing))
        for old in taken_over:
            self._cancel_runs(old)

    def _cancel_runs(self, old: Stored) -> None:
        """No worker has their task, so they would keep every later slot from running."""
        for state in (State.SCHEDULED, State.READY, State.RUNNING):
            runs = self._lq.jobs(task=old.task, schedule=old.name, state=state, limit=checks.INT32)
            for job in runs:
                log.warning("Job %d is of a crontab that is gone, so it is cancelled.", job.id)
                self._lq.job(job.id).cancel()

    def _replace(
        self,
        tx: Transaction,
        wanted: Mapping[str, Sequence[Schedule]],
        served: Collection[str],
        only_missing: bool,
    ) -> list[Stored]:
        """Returns the schedules that were taken over from other runners' crontabs."""
        old = _stored(tx)
        named: dict[str, Schedule] = {}
        newcomers, taken_over = [], []
        # Entries keep the names they have before any newcomer gets to choose.
        for each in chain.from_iterable(wanted.values()):
            task = each.job.options.task
            names = spare_name(task, each.name), each.name
            if own := [name for name in names if name in old and old[name].task == task]:
                named[own[0]] = each
            else:
                newcomers.append((task, each))
        if only_missing and not newcomers:
            return []
        for task, each in newcomers:
            namesake = old.get(each.name)
            free = each.name not in named
            if free and namesake and namesake.task not in wanted:
                free = namesake.task not in served and _has_moved(namesake, each)
                if free:
                    taken_over.append(namesake)
            named[each.name if free else spare_name(task, each.name)] = each
        for name, each in named.items():
            options = msgspec.structs.replace(each.job.options, schedule=name)
            stored.save(tx, replace(each, name=name, job=NewJob(options, each.job.arguments)))
        for name, row in old.items():
            if row.task in wanted and name not in named:
                stored.remove(tx, DEFAULT, name)
        return taken_over


def _has_moved(namesake: Stored, newcomer: Schedule) -> bool:
    """Whether a new entry is the stored one, from a file that is gone."""
    old, new = stored_command(namesake), command_in(msgspec.json.decode(newcomer.job.arguments))
    if not (old and new and new.is_like(old)):
        return False
    # A schedule from format 1 has no path to look for, until its own runner stores it again.
    return old.file is None or not os.path.lexists(old.file)


def _stored(tx: Transaction) -> dict[str, Stored]:
    return {each.name: each for each in stored.changed_since(tx, 0) if each.namespace == DEFAULT}
