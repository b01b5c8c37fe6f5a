"""The register of workers: what each is and serves, its beats, and the jobs that it holds."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec
from sqlalchemy import delete, insert, select, update

from litequeue.model.conditions import Unmet
from litequeue.model.limits import Caps, Limits, StoredLimit, in_force
from litequeue.model.options import Lane
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import HELD, STOPS_FOR_PAUSE, jobs, workers

#: A worker's pools, each named after the option that gives its size.
PoolName = Literal["threads", "processes", "coroutines"]

_BEAT = Statement(
    insert(workers).values(id=p.id, stall_timeout=p.stall_timeout, profile=p.profile),
    tail="ON CONFLICT (id) DO UPDATE "
    "SET beats = litequeue_workers.beats + 1, profile = excluded.profile",
)
_SHOW_LIFE = Statement(
    update(workers).where(workers.c.id == p.id).values(beats=workers.c.beats + 1)
)
_LEAVE = Statement(delete(workers).where(among(workers.c.id)))
_IDS = Statement(select(workers.c.id))
_PROFILE = Statement(select(workers.c.profile).where(workers.c.id == p.id))
_PROFILES = Statement(select(workers.c.profile))
_SET_PROFILE = Statement(update(workers).where(workers.c.id == p.id).values(profile=p.profile))
_ONE = Statement(select(workers.c.id).where(workers.c.id == p.id))
_holders = select(jobs.c.holder).where(HELD).distinct().subquery()
_PULSES = Statement(
    select(_holders.c.holder, workers.c.beats, workers.c.stall_timeout).outerjoin(
        workers, workers.c.id == _holders.c.holder
    )
)
_HOLDINGS = Statement(
    select(*jobs.c["id", "token", "cancel_requested"], STOPS_FOR_PAUSE).where(
        jobs.c.holder == p.worker
    )
)


@dataclass(frozen=True, slots=True)
class Report:
    """What a worker says of its own state at each beat."""

    #: The jobs whose handlers ignore their timeout or their cancel.
    stuck: tuple[int, ...] = ()
    #: What is going wrong in it, if anything.
    problem: str | None = None
    #: Whether it was told to stop, and is waiting for its jobs.
    stopping: bool = False
    #: What is wrong with each file of definitions, such as a crontab, that it could not load.
    load_errors: tuple[str, ...] = ()
    #: By task, the condition that its jobs wait for.
    unmet: dict[str, Unmet] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Profile:
    """What a worker is and what it serves. With no `namespace` or `queues`, it serves all."""

    host: str
    pid: int
    threads: int
    started_at: int
    namespace: str | None
    queues: tuple[str, ...] | None
    tasks: frozenset[str] = frozenset()
    #: For each of its tasks, how long finished jobs are kept.
    retentions: dict[str, int] = field(default_factory=dict)
    #: The limit of each task or alias that is not under the one of its own name.
    limit_of: dict[str, str] = field(default_factory=dict)
    #: For each limit that its code declares.
    caps: dict[str, Caps] = field(default_factory=dict)
    #: When it last beat.
    beat_at: int = 0
    #: How long it may go without a beat before it is reported as frozen.
    frozen_after: int | None = None
    report: Report = field(default_factory=Report)
    #: The jobs that another worker has taken from it since then, because it was frozen.
    taken_away: tuple[int, ...] = ()
    #: Whether namespaces take turns.
    fair: bool = False
    #: The namespace and name of each that its code declares.
    schedules: frozenset[tuple[str, str]] = frozenset()
    #: The sizes of its other pools, and the tasks that go to each. All the rest take `threads`.
    processes: int = 0
    coroutines: int = 0
    process_tasks: frozenset[str] = frozenset()
    coroutine_tasks: frozenset[str] = frozenset()
    #: False if it was started with `schedules=False`.
    fires_schedules: bool = True

    @staticmethod
    def from_json(text: str) -> "Profile":
        """A damaged row must not keep its worker's jobs held, or hide the other workers."""
        try:
            return msgspec.json.decode(text, type=Profile)
        except msgspec.DecodeError:
            problem = "Its row in the register of workers is damaged. Restart it."
            return Profile("?", 0, 0, 0, None, None, report=Report(problem=problem))

    def watches(self, lane: Lane) -> bool:
        in_queues = self.queues is None or lane.queue in self.queues
        return in_queues and self.namespace in (None, lane.namespace)

    def serves(self, lane: Lane) -> bool:
        return lane.task in self.tasks and self.watches(lane)

    def limits(self, stored: Mapping[str, StoredLimit]) -> dict[str, Limits]:
        """For those of its tasks that a limit may hold back."""
        return in_force(self.tasks, self.limit_of, self.caps, stored)

    def pool_of(self, task: str) -> PoolName:
        if task in self.process_tasks:
            return "processes"
        return "coroutines" if task in self.coroutine_tasks else "threads"

    def size_of(self, pool: PoolName) -> int:
        if pool == "processes":
            return self.processes
        return self.coroutines if pool == "coroutines" else self.threads

    def fires(self, schedule: tuple[str, str], task: str, declared: bool) -> bool:
        if not self.fires_schedules:
            return False
        if declared:
            return schedule in self.schedules
        return task in self.tasks and self.namespace in (None, schedule[0])


@dataclass(frozen=True, slots=True)
class Pulse:
    """A worker that holds jobs. Without `stall_timeout`, only its lock can show it gone."""

    worker: int
    beat: int | None
    stall_timeout: int | None


def beat(
    tx: Transaction, worker: int, profile: Profile, stall_timeout: int | None, report: Report
) -> None:
    """Registers a worker, or shows that it still makes progress."""
    profile = replace(profile, beat_at=tx.now, report=report)
    tx.is_beat = True
    tx.run(_BEAT, id=worker, profile=to_json(profile), stall_timeout=stall_timeout)


def show_life(tx: Transaction, worker: int) -> None:
    """Shows only that a worker is not frozen."""
    tx.run(_SHOW_LIFE, id=worker)


def leave(tx: Transaction, worker: int) -> None:
    tx.run(_LEAVE, ids=to_json([worker]))


def expel(tx: Transaction, dead: Collection[int]) -> None:
    """Takes dead workers out of the register. One that lives after all is woken, and returns."""
    # One that still holds jobs stays until they are taken back, which needs its row and its lock
    # file.
    holders = {pulse.worker for pulse in pulses(tx)}
    tx.run(_LEAVE, ids=to_json([each for each in dead if each not in holders]))
    tx.wake_workers = True


def registered(tx: Transaction) -> list[int]:
    return tx.column(_IDS)


def profiles(tx: Transaction) -> list[Profile]:
    """Of all that are registered, including any whose death has not yet been noticed."""
    return [Profile.from_json(text) for text in tx.column(_PROFILES)]


def is_registered(tx: Transaction, worker: int) -> bool:
    return bool(tx.all(_ONE, id=worker))


def pulses(tx: Transaction) -> list[Pulse]:
    return [Pulse(*row) for row in tx.all(_PULSES)]


def holdings(
    tx: Transaction, worker: int
) -> dict[tuple[int, int], Literal["cancel", "pause"] | None]:
    """For each (job id, token) that a worker holds, what someone has asked for."""
    return {
        (job, token): "cancel" if cancel else "pause" if pause else None
        for job, token, cancel, pause in tx.all(_HOLDINGS, worker=worker)
    }


def was_stopping(tx: Transaction, worker: int) -> bool:
    profile = _profile_of(tx, worker)
    return profile is not None and profile.report.stopping


def note_taken_away(tx: Transaction, worker: int, ids: Collection[int]) -> None:
    """Adds to a frozen worker's profile the jobs that another has taken from it."""
    if profile := _profile_of(tx, worker):
        profile = replace(profile, taken_away=(*profile.taken_away, *ids))
        tx.run(_SET_PROFILE, id=worker, profile=to_json(profile))


def _profile_of(tx: Transaction, worker: int) -> Profile | None:
    row = tx.first(_PROFILE, id=worker)
    return Profile.from_json(row[0]) if row else None


class _Address(msgspec.Struct):
    """Two fields of a `Profile`, which spares decoding all its tasks."""

    host: str
    pid: int


def worker_address(tx: Transaction, worker: int) -> str | None:
    """`host:pid`, or None if the worker is no longer in the register."""
    for profile in tx.column(_PROFILE, id=worker):
        with suppress(msgspec.DecodeError):
            address = msgspec.json.decode(profile, type=_Address)
            return f"{address.host}:{address.pid}"
    return None
