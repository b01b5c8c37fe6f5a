"""Chooses the jobs that a turn claims, for the room that there is and under the limits."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from litequeue.model.jobs import ALONE_CRASHES, SUSPECT_CRASHES, Claim
from litequeue.model.limits import Limits, Room
from litequeue.model.options import Lane
from litequeue.store import claim, limits
from litequeue.store.engine.transaction import Transaction
from litequeue.store.workers import Profile
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.dispatch import in_flight
from litequeue.worker.dispatch.conditions import Verdict
from litequeue.worker.dispatch.heap import Heads, Served, Walk
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.pools import Pool
from litequeue.worker.registry import Handler, Registry

#: How soon to look again at a job that another writer had locked. No hint comes if it lets go.
LOOK_AGAIN = 25_000
# Room for thousands of jobs is filled over several turns, to keep each transaction short.
_MOST_PER_TURN = 1000
# A task at its limit that has this many lanes goes into `Picked.crowded`.
_CROWD = 100
_KEYS_PER_TURN = 100
# All heads are read afresh this often, which forgets the lanes and namespaces that have emptied.
_HEADS_LAST = 5_000_000


class Admission:
    """Lets one turn's jobs through their `concurrency` and `rate_limit`, or parks them."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._rooms: dict[tuple[Limits | None, str | None], Room] = {}
        self._refused: dict[tuple[Limits, str], list[Claim]] = {}
        self._kept: set[tuple[Limits, str | None]] = set()
        self._effort = 0
        # The lanes with due keys that this turn did not get to.
        self._behind: set[int] = set()
        #: Whether a limit keeps due jobs waiting.
        self.limited = False
        #: When a limit will next let a job through by itself.
        self.retry_at: int | None = None

    @property
    def exhausted(self) -> bool:
        """Whether it has parked enough for one transaction."""
        return self._effort >= limits.MOST_PARKED_AT_ONCE

    def wait_until(self, instant: int | None) -> None:
        self.limited = True
        if instant is not None:
            self.retry_at = instant if self.retry_at is None else min(self.retry_at, instant)

    def room(self, task_limits: Limits | None, key: str | None) -> Room:
        if (task_limits, key) not in self._rooms:
            self._rooms[task_limits, key] = limits.room(self._tx, task_limits, key)
        return self._rooms[task_limits, key]

    def unpark(self, lane_id: int, task_limits: Limits | None) -> None:
        """Makes as many of a lane's parked jobs ready as their keys have room for."""
        keys = limits.due_keys(self._tx, lane_id, _KEYS_PER_TURN)
        if len(keys) == _KEYS_PER_TURN:
            self._behind.add(lane_id)
        for key in keys:
            limits.unpark(self._tx, lane_id, key, self.room(task_limits, key))
        self._tx.wake_workers = True  # So another turn follows, and reads the keys' new times.

    def keep_place(self, task_limits: Limits, job: Claim) -> None:
        """For a job whose condition is about to answer. A turn follows that answer."""
        if (room := self.room(task_limits, job.limit_key)).count > 0:
            room.count -= 1
            self._kept.add((task_limits, job.limit_key))

    def is_kept_for_another(self, task_limits: Limits, job: Claim) -> bool:
        group = task_limits, job.limit_key
        return group in self._kept and self._rooms[group].count <= 0

    def admit(self, task_limits: Limits, job: Claim) -> bool:
        room = self.room(task_limits, job.limit_key)
        if room.count > 0 and job.lane_id in self._behind and limits.parked_before(self._tx, job):
            room.count = room.grows_at = 0  # It is parked too, and its key is checked next.
        if room.count > 0:
            room.count -= 1
            if task_limits.rate:
                limits.record_start(self._tx, task_limits, job)
            return True
        self.wait_until(room.grows_at)
        if job.limit_key is not None:
            refused = self._refused.setdefault((task_limits, job.limit_key), [])
            self._effort += 1 if refused else 20  # Each new key costs several statements.
            refused.append(job)
        return False

    def park(self) -> bool:
        """Parks the refused jobs that have a `limit_key`. Returns whether there were any."""
        for group, jobs in self._refused.items():
            limits.park(self._tx, jobs, self._rooms[group].grows_at)
        return bool(self._refused)


@dataclass(frozen=True, slots=True)
class Picked:
    """What a pick leaves for the next one. The default assumes nothing."""

    heads: Heads | None = None
    #: Whether any job may be parked.
    any_parked: bool = True
    #: When time alone may let another job be picked.
    retry_at: int | None = None
    #: Whether a limit keeps due jobs waiting.
    limited: bool = False
    #: Whether it stopped early, to keep the transaction short.
    more: bool = False
    #: The tasks whose limit holds jobs back in very many lanes, each with one of those lanes.
    #: `heads` may lack those lanes, which are not worth reading until the limit has room.
    crowded: Mapping[str, int] = field(default_factory=dict)
    served: Served = field(default_factory=dict)
    #: Up to where `heads` take the database's changes into account.
    mark: claim.Mark | None = None

    def outdated(self) -> "Picked":
        """What still holds after jobs may have been added or parked."""
        heads = self.heads if self.heads and self.heads.by_group else None
        return replace(self.skipped(), heads=heads, any_parked=True)

    def skipped(self) -> "Picked":
        """What a turn that picks nothing leaves."""
        return replace(self, retry_at=None, limited=False, more=False)


class _Quota:
    """How many more jobs one pool can take in this turn."""

    def __init__(self, pool: Pool, has_tasks: bool, for_awaited: bool) -> None:
        self.size, self.slow = pool.size, pool.slow_load
        self.free = pool.free + (pool.reserve if for_awaited else 0) if has_tasks else 0
        self.may_prefetch = pool.prefetches and not (pool.blocked or for_awaited)
        #: The seconds of work that it may still claim ahead, beyond its room.
        self.budget = self.size * in_flight.HORIZON if self.may_prefetch and pool.tops_up else 0.0
        #: The same as a number of jobs.
        self.ahead = in_flight.MOST
        self.full = self.free <= 0 and not self.budget

    def take_one(self, quick: bool) -> None:
        self.free -= 1
        self.slow += not quick
        if quick and self.may_prefetch and not self.budget:
            # Only very short jobs will soon make room for those that are claimed ahead.
            self.budget = (self.size - self.slow) * in_flight.HORIZON
        self.full = self.free == 0 and self.budget <= 0


@dataclass(frozen=True, slots=True)
class _Awaited:
    """Stands in for a `Walk`. Each of its jobs is judged alone, so there is nothing to close."""

    jobs: list[Claim]

    def __iter__(self) -> Iterator[Claim]:
        return iter(self.jobs)

    def pass_over(self) -> None:
        return

    close_lane = close_group = pass_over


def pick(
    tx: Transaction,
    registry: Registry,
    profile: Profile,
    in_flight: InFlight,
    last: Picked,
    only_awaited: bool,
    limited: Mapping[str, Limits],
) -> tuple[list[LiveAttempt], Picked]:
    """The jobs that blocked handlers await. If none of those can start, the best of all."""
    retry_at = None
    if in_flight.pools.awaited:
        picker = Picker(tx, registry, profile, in_flight, limited, for_awaited=True)
        attempts, last = picker.pick_awaited(last)
        if attempts:
            return attempts, last
        retry_at = last.retry_at
    if only_awaited:
        return [], replace(last.skipped(), retry_at=retry_at)
    attempts, picked = Picker(tx, registry, profile, in_flight, limited).pick(last)
    if retry_at is not None:
        picked = replace(picked, retry_at=min(retry_at, picked.retry_at or retry_at))
    return attempts, picked


class Picker:
    """Serves for one pick. It changes only the transaction."""

    def __init__(
        self,
        tx: Transaction,
        registry: Registry,
        profile: Profile,
        in_flight: InFlight,
        limited: Mapping[str, Limits],
        for_awaited: bool = False,
    ) -> None:
        self._limits, self._for_awaited = limited, for_awaited
        self._tx, self._registry, self._profile = tx, registry, profile
        self._in_flight, self._admission = in_flight, Admission(tx)
        self._quotas: Mapping[Pool, _Quota] = {
            pool: _Quota(pool, pool in in_flight.pools.used, for_awaited)
            for pool in in_flight.pools.all
        }
        # The tasks that their limit has refused a job of, each with that job's lane.
        self._at_limit: dict[str, int] = {}
        # For each lane, how many jobs it has left to a newer worker. And when the first wait ends.
        self._stepped_over: dict[int, int] = {}
        self._wait_ends_at: int | None = None
        # The most crashes of any job that this worker runs or has picked.
        self._most_crashes = max(map(self._suspicion, in_flight.crashed_before), default=0)

    def pick(self, last: Picked) -> tuple[list[LiveAttempt], Picked]:
        """The best jobs for the room that there is, and then some very short ones ahead."""
        tx, admission = self._tx, self._admission
        heads, any_parked = last.heads, last.any_parked
        runs_alone = self._most_crashes >= ALONE_CRASHES
        if runs_alone or all(quota.full for quota in self._quotas.values()):
            return [], last.skipped()
        if any_parked:
            any_parked, unparked = self._unpark()
            heads = None if unparked else heads
        crowded = {
            task: lane for task, lane in last.crowded.items() if self._is_at_limit(task, lane)
        }
        served = dict(last.served)
        # If a crowded task has room again, its lanes are missing from `heads`.
        heads = None if len(crowded) < len(last.crowded) else heads
        if updated := heads and last.mark and self._update_heads(heads, last.mark, served):
            heads, mark = updated
        else:
            mark = claim.mark(tx)  # First, so that no commit falls between the two.
            heads = self._read_heads(crowded, served)
            served = served and heads.trim(served)
        reader = claim.LaneReader(tx, secrets.randbits(62))
        turns = served if self._profile.fair else None
        walk = Walk(heads, reader, self._wanted, turns, lagging=bool(updated))
        attempts = self._take(walk)
        retry_at = min(filter(None, (admission.retry_at, self._wait_ends_at)), default=None)
        if reader.skipped and any(quota.free > 0 for quota in self._quotas.values()):
            retry_at = min(retry_at or tx.now + LOOK_AGAIN, tx.now + LOOK_AGAIN)
        any_parked |= admission.park()
        for task, lane_id in self._at_limit.items():
            if len(heads.by_group[task, 0]) >= _CROWD:
                crowded[task] = lane_id
        more = admission.exhausted or len(attempts) >= _MOST_PER_TURN or walk.gave_up
        return attempts, Picked(
            walk.heads_after(), any_parked, retry_at, admission.limited, more, crowded, served, mark
        )

    def pick_awaited(self, last: Picked) -> tuple[list[LiveAttempt], Picked]:
        tx, admission = self._tx, self._admission
        if all(quota.full for quota in self._quotas.values()):
            return [], last.skipped()
        # An awaited job may be parked, and `pick` unparks none while it has no room to fill.
        if last.any_parked and self._unpark()[1]:
            last = last.outdated()
        jobs, skipped = claim.needed_by(
            tx, self._in_flight.pools.awaited, self._profile.serves, secrets.randbits(62)
        )
        attempts = self._take(_Awaited(jobs))
        times = (admission.retry_at, self._wait_ends_at, tx.now + LOOK_AGAIN if skipped else None)
        retry_at = min(filter(None, times), default=None)
        return attempts, replace(last.skipped(), retry_at=retry_at, more=bool(attempts))

    def _is_at_limit(self, task: str, lane_id: int) -> bool:
        """Whether a task's limit has no room, and still keeps a job of this lane waiting."""
        if self._is_shut(task):
            return False
        room = self._admission.room(self._limits.get(task), None)
        if at_limit := room.count <= 0 and bool(claim.heads_among(self._tx, [lane_id])):
            self._admission.wait_until(room.grows_at)
        return at_limit

    def _is_shut(self, task: str) -> bool:
        """With `concurrency=0` it is like a paused queue: nothing waits for its jobs to start."""
        return task in self._limits and self._limits[task].concurrency == 0

    def _usual(self, task: str, handler: Handler) -> float:
        """The seconds that its jobs take. Those under a limit are never claimed ahead."""
        if task in self._limits:
            return in_flight.TOO_LONG
        return self._in_flight.run_times.usual(handler)

    def _update_heads(
        self, heads: Heads, mark: claim.Mark, served: Served
    ) -> tuple[Heads, claim.Mark] | None:
        """Reads only the lanes that have changed, unless there is no telling which they are."""
        tx = self._tx
        if abs(tx.now - mark.began_at) > _HEADS_LAST:
            return None
        if not (news := claim.lanes_with_news(tx, mark, len(heads.lanes) + _CROWD)):
            return None
        lane_ids, mark = news
        if tx.concurrent:
            lane_ids |= heads.contested()
        ours = (each for each in claim.heads_among(tx, lane_ids) if self._profile.serves(each[1]))
        return heads.updated(lane_ids, Heads.of(ours, served)), mark

    def _read_heads(self, crowded: Mapping[str, int], served: Served) -> Heads:
        if crowded:
            tasks = self._profile.tasks
            parts = [claim.heads_of(self._tx, task, only_keyed=task in crowded) for task in tasks]
        else:
            parts = [claim.heads(self._tx)]
        ours = (each for part in parts for each in part if self._profile.serves(each[1]))
        return Heads.of(ours, served)

    def _quota_for(self, handler: Handler) -> _Quota:
        return self._quotas[self._in_flight.pools.of(handler)]

    def _wanted(self, lane: Lane) -> int:
        handler = self._registry.handlers[lane.task]
        if (quota := self._quota_for(handler)).full or self._is_shut(lane.task):
            return 0
        usual = self._usual(lane.task, handler)
        ahead = int(quota.size * in_flight.HORIZON / usual) if quota.may_prefetch else 0
        return max(max(quota.free, 0) + min(ahead, quota.ahead), 1)

    def _take(self, walk: Walk | _Awaited) -> list[LiveAttempt]:
        """Goes through the jobs, best first, and takes each one or tells `walk` how to leave it.

        A job takes a free place in its pool if its limits admit it. Once that pool has none,
        very short jobs are claimed ahead, until one does not fit the pool's budget.
        """
        handlers, run_times = self._registry.handlers, self._in_flight.run_times
        attempts: list[LiveAttempt] = []
        newer, worker = self._in_flight.newer_jobs, self._in_flight.worker
        new_after = in_flight.enqueued_after(self._profile.started_at, self._tx.now)
        task = None
        for job in walk:
            if job.enqueued_at > new_after and job.schedule is None:  # Newer code may have sent it.
                if newer.left and newer.is_left(job):
                    self._step_over(job, walk)
                    continue
                job.may_be_newer = True
            if job.lane.task != task:  # Looked up once for all jobs of a task in a row.
                task = job.lane.task
                handler = handlers[task]
                quota, usual = self._quota_for(handler), self._usual(task, handler)
            if handler.requires and self._waits_for_condition(job, handler, quota):
                walk.close_group()
                continue
            cost = usual
            if job.has_rare_fields:
                cost = max(run_times.cost(handler, job), usual)
            quick = cost <= in_flight.HORIZON
            if quota.free <= 0:
                # Claiming ahead needs no `_admit`: a job with a limit, a crash or an expiry
                # is never `quick`. See `_usual` and `RunTimes`.
                quota.budget -= cost
                # Once one job does not fit, no later one may overtake it.
                if quota.full or not (quick and quota.ahead and quota.budget >= 0):
                    quota.full = True
                    walk.close_group()
                    continue
                quota.ahead -= 1
            elif len(attempts) >= _MOST_PER_TURN or self._must_stop(job, bool(attempts)):
                break
            elif self._admit(job, walk):
                quota.take_one(quick)
            else:
                continue
            attempts.append(LiveAttempt(job, handler, worker, quick))
            if job.crashes:
                self._most_crashes = max(self._most_crashes, self._suspicion(job))
                if self._most_crashes >= ALONE_CRASHES:
                    break
        return attempts

    def _waits_for_condition(self, job: Claim, handler: Handler, quota: _Quota) -> bool:
        verdict = self._in_flight.conditions.verdict(handler, job, self._tx.now)
        if verdict is Verdict.SOON and quota.free > 0:
            quota.take_one(quick=False)
            # Or the other tasks of a shared limit would take each place that comes free.
            if limit := self._limits.get(job.lane.task):
                self._admission.keep_place(limit, job)
        return verdict is not Verdict.START

    def _step_over(self, job: Claim, walk: Walk | _Awaited) -> None:
        ends_at = job.enqueued_at + in_flight.WAIT
        self._wait_ends_at = min(self._wait_ends_at or ends_at, ends_at)
        count = self._stepped_over[job.lane_id] = self._stepped_over.get(job.lane_id, 0) + 1
        if count < in_flight.MOST_STEPPED_OVER:
            walk.pass_over()
        else:
            walk.close_lane()

    def _suspicion(self, job: Claim) -> int:
        """The crashes that this job may have caused."""
        # An awaited job cannot wait to run alone, as the handler that awaits it would never end.
        return 0 if self._registry.only_supervises or self._for_awaited else job.crashes

    def _must_stop(self, job: Claim, any_picked: bool) -> bool:
        # A job that must run alone keeps its place while the worker empties.
        alone = self._suspicion(job) >= ALONE_CRASHES
        return self._admission.exhausted or (alone and (any_picked or bool(self._in_flight.busy)))

    def _admit(self, job: Claim, walk: Walk | _Awaited) -> bool:
        """A job that its `limit_key` refuses is parked by `pick`, and so leaves the walk too."""
        limit = self._limits.get(job.lane.task)
        if job.expires_at is not None and job.expires_at <= self._tx.now:
            walk.close_lane()  # The next turns cancel it, and any backlog behind it.
        elif min(self._suspicion(job), self._most_crashes) >= SUSPECT_CRASHES:
            walk.pass_over()  # One suspect at a time.
        elif limit is not None and self._admission.is_kept_for_another(limit, job):
            walk.close_group()  # Parked, it would not hear of it if that condition is false.
        elif limit is None or self._admission.admit(limit, job):
            return True
        elif job.limit_key is None:
            self._at_limit[job.lane.task] = job.lane_id
            walk.close_group()
        return False

    def _may_start_jobs_of(self, lane: Lane) -> bool:
        # A condition is `unmet` only while a ready job waits for it, so it goes on being asked.
        barred = self._is_shut(lane.task) or lane.task in self._in_flight.conditions.unmet
        return self._profile.serves(lane) and not barred

    def _unpark(self) -> tuple[bool, bool]:
        """Returns whether any of our lanes has parked jobs, and whether any key was due."""
        parked = limits.parked_lanes(self._tx, self._may_start_jobs_of)
        unparked = False
        for lane_id, check_at, lane in parked:
            if check_at is not None and check_at <= self._tx.now:
                self._admission.unpark(lane_id, self._limits.get(lane.task))
                unparked = True
            self._admission.wait_until(check_at)
        return bool(parked), unparked
