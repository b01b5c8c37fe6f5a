"""The workers that are alive, with the jobs that they hold and whether they are frozen."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select

from litequeue.model import clock
from litequeue.model.jobs import SUSPECT_CRASHES
from litequeue.model.options import Lane
from litequeue.model.values import WorkerInfo
from litequeue.store import claim, limits
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import HELD, jobs, lanes, workers
from litequeue.store.workers import Profile

_WORKERS = Statement(select(workers.c.id, workers.c.stall_timeout, workers.c.profile))
_TASK = select(lanes.c.task).where(lanes.c.id == jobs.c.lane).scalar_subquery()
_HELD = Statement(select(*jobs.c["holder", "id", "started_at", "crashes"], _TASK).where(HELD))
_SUSPECTS = Statement(
    select(jobs.c.id, jobs.c.crashes).where(among(jobs.c.id), jobs.c.crashes >= SUSPECT_CRASHES)
)


class Suspect(NamedTuple):
    """A job that has crashed so often that workers take care with it. The worst sorts last."""

    crashes: int
    job_id: int


@dataclass(frozen=True, slots=True)
class LiveWorker:
    profile: Profile
    job_ids: tuple[int, ...]
    frozen: bool
    #: Whether its jobs stay with it however long it is frozen, as it has no `stall_timeout`.
    keeps_jobs: bool
    #: How many jobs of each task it holds.
    held: Counter[str]
    #: The worst among those.
    suspect: Suspect | None

    def sees(self, namespace: str | None) -> bool:
        return namespace is None or self.profile.namespace in (None, namespace)

    def claims(self, lane: Lane) -> bool:
        return self.profile.serves(lane) and not (self.frozen or self.profile.report.stopping)

    def has_room_for(self, task: str) -> bool:
        pool = self.profile.pool_of(task)
        load = sum(n for each, n in self.held.items() if self.profile.pool_of(each) == pool)
        return load < self.profile.size_of(pool)

    def info(self) -> WorkerInfo:
        profile = self.profile
        return WorkerInfo(
            host=profile.host,
            pid=profile.pid,
            threads=profile.threads,
            queues=profile.queues,
            started_at=clock.to_datetime(profile.started_at),
            namespace=profile.namespace,
            job_ids=self.job_ids,
            stuck=len(profile.report.stuck),
            frozen=self.frozen,
            unmet=tuple(dict.fromkeys(each.message for each in profile.report.unmet.values())),
        )


def live(db: Database, namespace: str | None, patience: float | None = None) -> list[LiveWorker]:
    """The workers that serve a namespace and hold their lock, oldest first."""
    registered = db.read(_registered, patience)
    found = [registered[worker] for worker in db.living(registered)]
    serving = [each for each in found if each.sees(namespace)]
    return sorted(serving, key=lambda each: each.profile.started_at)


def suspects_in_front(tx: Transaction) -> list[tuple[Lane, Suspect]]:
    """The lanes whose next job is a suspect. A job keeps its place in line when it crashes."""
    heads = {job_id: lane for (_, _, job_id, _), lane in claim.heads(tx)}
    rows = tx.all(_SUSPECTS, ids=to_json(list(heads)))
    return [(heads[job_id], Suspect(crashes, job_id)) for job_id, crashes in rows]


def _registered(tx: Transaction) -> dict[int, LiveWorker]:
    held: dict[int, dict[int, int]] = defaultdict(dict)
    tasks: dict[int, Counter[str]] = defaultdict(Counter)
    suspects: dict[int, list[Suspect]] = defaultdict(list)
    for worker, job_id, started_at, crashes, task in tx.all(_HELD):
        held[worker][job_id] = started_at or 0
        tasks[worker][task] += 1
        if crashes >= SUSPECT_CRASHES:
            suspects[worker].append(Suspect(crashes, job_id))
    found = {}
    for worker, stall_timeout, text in tx.all(_WORKERS):
        profile = Profile.from_json(text)
        frozen = bool(profile.taken_away) or _is_overdue(tx, profile, held[worker])
        job_ids = tuple(sorted(held[worker] or profile.taken_away))
        suspect = max(suspects[worker], default=None)
        found[worker] = LiveWorker(
            profile, job_ids, frozen, stall_timeout is None, tasks[worker], suspect
        )
    return found


def _is_overdue(tx: Transaction, profile: Profile, claimed_at: dict[int, int]) -> bool:
    """Whether a worker has been silent for too long, although it had work."""
    if profile.frozen_after is None:
        return False
    long_ago = tx.now - profile.frozen_after
    if max(profile.beat_at, *claimed_at.values(), 0) > long_ago:
        return False
    if claimed_at:
        return True
    # An idle worker does not beat. It gives itself away by the jobs that it leaves waiting.
    if profile.report.problem:
        return False
    if (due_at := claim.upcoming(tx).due_at) is not None and due_at < long_ago:
        return True
    limited = profile.limits(limits.stored(tx))
    return any(
        due_at < long_ago and profile.serves(lane) and lane.task not in limited
        for (_, due_at, _, _), lane in claim.heads(tx)
        if lane.task not in profile.report.unmet
    )
