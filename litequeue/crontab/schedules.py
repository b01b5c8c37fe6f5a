"""Stores the entries of crontabs as schedules, and settles which entry gets which name."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import msgspec

from litequeue.api.inspector import Inspector
from litequeue.model import checks
from litequeue.model.crontabs import (
    Command,
    ScheduleChanges,
    StoredEntry,
    command_in,
    file_task,
    spare_name,
)
from litequeue.model.options import NewJob
from litequeue.model.schedules.schedule import Schedule
from litequeue.model.values import DEFAULT, State
from litequeue.worker.reporting.log import log


class CrontabSchedules:
    """The stored schedules of one runner's crontabs, each of which is known by its task's name."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._lq = inspector, inspector.lq

    def files(self) -> set[str]:
        """The paths of all crontabs that have schedules here, ours or not."""
        commands = (each.command for each in self._inspector.stored_entries().values())
        return {command.file for command in commands if command and command.file}

    def are_served(self, tasks: Collection[str]) -> bool:
        return self._inspector.served_tasks(DEFAULT).issuperset(tasks)

    def has(self, task: str, command: Command) -> bool:
        """Whether an entry of this task is still there, or has moved to another of our tasks."""
        names = command.name, spare_name(task, command.name)
        for each in self._inspector.stored_entries(names).values():
            if each.task == task:
                return True
            is_alike = each.command and each.command.is_like(command)
            if is_alike and each.task in self._inspector.task_names():
                return True
        return False

    def replace(self, wanted: Mapping[str, Sequence[Schedule]], only_missing: bool = False) -> None:
        """Gives each task just these schedules. One that stays, or moves, keeps its position.

        With `only_missing`, it writes nothing unless some entry has no schedule.
        """
        served = self._inspector.served_tasks(DEFAULT)
        # One transaction, so that no slot fires between the two sets, and no other process takes
        # a name between our look and our write.
        done = self._inspector.change_schedules(
            lambda old: _plan(old, wanted, served, only_missing)
        )
        for old in done.taken_over:
            self._cancel_runs(old)

    def _cancel_runs(self, old: StoredEntry) -> None:
        """No worker has their task, so they would keep every later slot from running."""
        states = State.SCHEDULED, State.READY, State.RUNNING, State.PAUSED
        for job in self._lq.jobs(schedule=old.name, state=states, limit=checks.INT32):
            if file_task(job.task) == old.task:
                log.warning("Job %d is of a crontab that is gone, so it is cancelled.", job.id)
                self._lq.job(job.id).cancel()


def _plan(
    old: Mapping[str, StoredEntry],
    wanted: Mapping[str, Sequence[Schedule]],
    served: Collection[str],
    only_missing: bool,
) -> ScheduleChanges:
    named: dict[str, Schedule] = {}
    newcomers, taken_over = [], []
    # Entries keep the names they have before any newcomer gets to choose.
    for each in chain.from_iterable(wanted.values()):
        task = file_task(each.job.options.task)
        names = spare_name(task, each.name), each.name
        if own := [name for name in names if name in old and old[name].task == task]:
            named[own[0]] = each
        else:
            newcomers.append((task, each))
    if only_missing and not newcomers:
        return ScheduleChanges()
    for task, each in newcomers:
        namesake = old.get(each.name)
        free = each.name not in named
        if free and namesake and namesake.task not in wanted:
            free = namesake.task not in served and _has_moved(namesake, each)
            if free:
                taken_over.append(namesake)
        named[each.name if free else spare_name(task, each.name)] = each
    return ScheduleChanges(
        save=[_with_name(each, name) for name, each in named.items()],
        remove=[name for name, each in old.items() if each.task in wanted and name not in named],
        taken_over=taken_over,
    )


def _with_name(schedule: Schedule, name: str) -> Schedule:
    options = msgspec.structs.replace(schedule.job.options, schedule=name)
    return replace(schedule, name=name, job=NewJob(options, schedule.job.arguments))


def _has_moved(namesake: StoredEntry, newcomer: Schedule) -> bool:
    """Whether a new entry is the stored one, from a file that is gone."""
    old, new = namesake.command, command_in(msgspec.json.decode(newcomer.job.arguments))
    if not (old and new and new.is_like(old)):
        return False
    # A schedule from format 1 has no path to look for, until its own runner stores it again.
    return old.file is None or not os.path.lexists(old.file)
