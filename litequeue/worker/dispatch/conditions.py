"""Asks the conditions that tasks require, for as long as jobs wait for them.

Each call has a thread of its own, so one that hangs holds up nothing else. All the rest happens on
the loop's thread, which never waits for an answer.
"""

import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import partial

import msgspec

from litequeue.model import clock, text
from litequeue.model.conditions import Condition, Unmet
from litequeue.model.errors import InvalidType
from litequeue.model.jobs import Claim, Outcome
from litequeue.model.options import Lane
from litequeue.store import claim, lanes
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.workers import Profile
from litequeue.worker.chore import NEVER, NOW, start_thread
from litequeue.worker.registry import Handler, Registry
from litequeue.worker.reporting.log import log

#: Seconds for which an answer holds, for all the jobs that were due when it was asked for.
ROUND = 3.0
# Seconds between the calls that newer jobs ask for, so that a stream of them shares its answers.
_GAP = 0.2
# Seconds for which a job keeps a place in its pool while its condition is being asked.
_PROMPT = 0.5

#: Gives a number that is higher each time. It tells which of two events came first, even where
#: the clock is too coarse for that.
moment = partial(next, itertools.count(1))


class Verdict(Enum):
    START = "start"
    SOON = "soon"
    """The answer should come in a moment, so no job behind this one should take its place."""
    WAIT = "wait"


@dataclass(frozen=True, slots=True)
class _Answer:
    call: "_Call"
    met: bool
    #: As in `Unmet`.
    fault: str | None
    #: When it came: the awake time, and the wall time, which goes on while the machine sleeps.
    came: float
    came_at: int

    def covers(self, job: Claim, now: int) -> bool:
        fresh = clock.awake() < self.came + ROUND and now < self.came_at + ROUND * clock.SECOND
        # A job from a machine whose clock is ahead would otherwise be newer than every answer.
        is_newer = self.call.began_at < max(job.due_at, job.enqueued_at) <= now
        # So would one that a stream of "replace" makes new during each call.
        return fresh and (not is_newer or (job.id, job.attempt) in self.call.asked_for)


class _Call:
    """One call of a condition. Its thread sets `error` if it raises, and then `answer`."""

    def __init__(self, now: int, asked_for: set[tuple[int, int]]) -> None:
        self.moment, self.began, self.began_at = moment(), clock.awake(), now
        self.asked_for = asked_for
        self.error: BaseException | None = None
        self.answer: _Answer | None = None


class _Watch:
    """What a worker knows of one condition. A new one asks at once."""

    def __init__(self, condition: Condition) -> None:
        self.condition = condition
        self.answer: _Answer | None = None
        #: The call under way, unless that hangs. And whether it has taken too long to be `SOON`.
        self.call: _Call | None = None
        self.slow = False
        #: The calls that hang. The latest may yet answer.
        self.hung: list[_Call] = []
        #: Only a call that began after this moment will do. It is begun at the awake time `ask_at`.
        self.needed_since, self.ask_at = 0, NOW
        #: The jobs that wait for the next call, each as its id and its attempt.
        self.asked_for: set[tuple[int, int]] = set()

    def has_answered(self, since: int) -> bool:
        """One that hangs is false for everyone, until it answers."""
        answer = self.answer
        return answer is not None and (answer.call.moment > since or answer.call in self.hung)

    @property
    def is_awaited(self) -> bool:
        return not self.has_answered(self.needed_since)

    def need(self, since: int, at: float = NOW) -> None:
        if not self.has_answered(since):
            self.needed_since = max(self.needed_since, since)
            if self.call is None or self.call.moment < since:
                self.ask_at = min(self.ask_at, at)

    @property
    def round_at(self) -> float:
        """When its answer is too old."""
        if self.call or self.answer is None:
            return NEVER
        if self.answer.call in self.hung:
            # Ever more rarely, as each call that hangs keeps its thread.
            return self.answer.call.began + self.condition.hangs_after * (1 << len(self.hung))
        return self.answer.came + ROUND

    def next_at(self) -> float:
        if self.call is None:
            return NOW if any(each.answer for each in self.hung) else self.ask_at
        if self.call.answer:
            return NOW
        return self.call.began + (self.condition.hangs_after if self.slow else _PROMPT)

    def collect(self, now: int) -> bool:
        """Takes in what its calls have come to. Returns whether that may let a job start or end."""
        before, awaited, was_slow = self.answer, self.is_awaited, self.slow
        if late := [each for each in self.hung if each.answer]:
            self.hung = [each for each in self.hung if each not in late]
            if before and before.call in late:
                self.answer = before.call.answer
        if call := self.call:
            seconds, limit = clock.awake() - call.began, self.condition.hangs_after
            if call.answer:
                self.answer, self.call = call.answer, None
            elif seconds >= limit:
                fault = f"has not returned within {limit:g} s"
                self.answer, self.call = _Answer(call, False, fault, clock.awake(), now), None
                self.hung.append(call)
                self.ask_at = NEVER
            self.slow = self.call is not None and seconds >= _PROMPT
        if (answer := self.answer) is None or answer is before:
            return awaited and self.slow and not was_slow
        self._log(before, answer)
        return awaited or answer.met

    def _log(self, before: _Answer | None, answer: _Answer) -> None:
        message = Unmet(self.condition.name, answer.fault).message
        if answer.fault and not (before and before.fault):
            log.error("%s", text.printable(message), exc_info=answer.call.error)
        elif not answer.met and (before is None or before.met):
            log.info("%s", text.printable(message))
        answer.call.error = None


class Conditions:
    """The chore that asks them, and tells others which are not met."""

    def __init__(
        self,
        db: Database,
        registry: Registry,
        wake: Callable[[], None],
        take_turn: Callable[[], None],
        profile: Callable[[], Profile],
        patience: float | None,
    ) -> None:
        self._db, self._registry, self._patience = db, registry, patience
        self._wake, self._take_turn, self._profile = wake, take_turn, profile
        self._watches: dict[Condition, _Watch] = {}
        # The tasks with conditions that had ready jobs when we last looked.
        self._waiting: set[str] = set()
        self._review_at = NEVER
        self._reviewed_for: Profile | None = None
        #: By task, the condition that its jobs wait for. It is swapped, so any thread may read it.
        self.unmet: dict[str, Unmet] = {}

    @property
    def fault(self) -> str | None:
        return next((each.message for each in self.unmet.values() if each.fault), None)

    @property
    def undecided(self) -> bool:
        return self._review_at == NOW or any(each.is_awaited for each in self._watches.values())

    def _watches_of(self, conditions: Iterable[Condition]) -> list[_Watch]:
        known = self._watches
        return [known.get(each) or known.setdefault(each, _Watch(each)) for each in conditions]

    def verdict(self, handler: Handler, job: Claim, now: int) -> Verdict:
        """For a turn. All that it changes is to note a question, which a rollback leaves true."""
        if job.lane.task not in self._waiting:
            self._waiting.add(job.lane.task)
            self._review_at = NOW
        watches, verdict = self._watches_of(handler.requires), Verdict.START
        is_unmet = any(each.answer and not each.answer.met for each in watches)
        for watch in watches:
            answer = watch.answer
            if answer and (is_unmet or (answer.covers(job, now) and not watch.is_awaited)):
                continue
            if answer:  # Any later call will do, as the turn that follows it judges again.
                watch.need(answer.call.moment, at=answer.call.began + _GAP)
            watch.asked_for.add((job.id, job.attempt))
            verdict = Verdict.WAIT if watch.slow or verdict is Verdict.WAIT else Verdict.SOON
        return Verdict.WAIT if is_unmet else verdict

    def judge(self, handler: Handler, outcome: Outcome, ended: int) -> Outcome | None:
        """Excuses a failure if a condition is false after `ended`. None until that is known."""
        if not (handler.requires and outcome.retriable):
            return outcome
        watches = self._watches_of(handler.requires)
        answers = [each.answer for each in watches if each.has_answered(ended)]
        if any(each and not each.met for each in answers):
            return excused(outcome)
        for watch in watches:
            watch.need(ended)
        return outcome if len(answers) == len(watches) else None

    def ask_again(self, since: int) -> None:
        """Asks those that keep jobs waiting, unless they have been asked after that moment."""
        for watch in self._watches_of(self._required_by(self._waiting)):
            if watch.answer and not watch.answer.met:
                watch.need(since)

    def _required_by(self, tasks: Iterable[str]) -> set[Condition]:
        return {each for task in tasks for each in self._registry.handlers[task].requires}

    def next_at(self) -> float:
        if self._reviewed_for is not self._profile():
            return NOW
        if not self._watches:
            return self._review_at
        return min(self._review_at, *(each.next_at() for each in self._watches.values()))

    def run(self) -> None:
        # Before anything that needs the database, so that an outage holds up no answer.
        for watch in self._watches.values():
            before = watch.answer
            if watch.collect(self._db.now()):
                self._take_turn()
            if watch.answer is not before:
                self._review_at = NOW
            if watch.call is None and watch.ask_at <= clock.awake():
                self._ask(watch)
        if self._review_at <= clock.awake() or self._reviewed_for is not self._profile():
            self._review()

    def _ask(self, watch: _Watch) -> None:
        call = _Call(self._db.now(), watch.asked_for)
        start_thread("litequeue-condition", partial(self._call, watch.condition, call))
        watch.call, watch.ask_at, watch.asked_for = call, NEVER, set()

    def _call(self, condition: Condition, call: _Call) -> None:
        met, fault = False, None
        try:
            with self._registry.around_condition():
                met = _truth_of(condition.function())
        except BaseException as error:
            call.error, info = error, text.describe(error)
            fault = f"raised {info.type}: {text.excerpt(info.message)}".removesuffix(": ")
        call.answer = _Answer(call, met, fault, clock.awake(), self._db.now())
        self._wake()

    def _review(self) -> None:
        """Finds which tasks still have jobs that wait, says what for, and begins the next round."""
        profile = self._profile()
        marked, ready = self._db.read(lambda tx: self._read(tx, profile), self._patience)
        self._waiting = {lane.task for lane in ready.values()}
        unmet = {task: found for task in sorted(self._waiting) if (found := self._unmet_of(task))}
        marks: dict[int, str | None] = {}
        for lane_id, (lane, _) in marked.items():
            # What an earlier worker has found stands until this one knows better.
            if lane_id not in ready or self._is_answered(lane.task):
                marks[lane_id] = None
        marks |= {n: unmet[lane.task].name for n, lane in ready.items() if lane.task in unmet}
        changes = {n: name for n, name in marks.items() if n not in marked or marked[n][1] != name}
        if changes:
            self._db.write(lambda tx: lanes.mark_unmet(tx, changes), Access.SHARED, self._patience)
        if self.unmet.keys() - unmet.keys():
            self._take_turn()  # Turns have left these tasks' parked jobs alone.
        self.unmet, required = unmet, self._required_by(self._waiting)
        for condition, watch in list(self._watches.items()):
            if watch.round_at > clock.awake():
                continue
            if condition in required or watch.is_awaited:
                self._ask(watch)
            else:
                del self._watches[condition]
        self._review_at = min((each.round_at for each in self._watches.values()), default=NEVER)
        self._reviewed_for = profile

    def _read(
        self, tx: Transaction, profile: Profile
    ) -> tuple[dict[int, tuple[Lane, str]], dict[int, Lane]]:
        """Our lanes that are marked with a condition, and those with jobs that require any."""
        marked = {n: each for n, each in lanes.marked_unmet(tx).items() if profile.serves(each[0])}
        tasks = self._waiting | {lane.task for lane, _ in marked.values()}
        return marked, {
            head[3]: lane
            for task in tasks
            if self._registry.handlers[task].requires
            for head, lane in claim.heads_of(tx, task, only_keyed=False)
            if profile.serves(lane)
        }

    def _answers(self, task: str) -> list[tuple[Condition, _Answer]]:
        watches = map(self._watches.get, self._registry.handlers[task].requires)
        return [(each.condition, each.answer) for each in watches if each and each.answer]

    def _is_answered(self, task: str) -> bool:
        return len(self._answers(task)) == len(self._registry.handlers[task].requires)

    def _unmet_of(self, task: str) -> Unmet | None:
        """The first that has a fault, or else the first that is false."""
        found = [Unmet(each.name, said.fault) for each, said in self._answers(task) if not said.met]
        return min(found, key=lambda each: each.fault is None, default=None)


def excused(outcome: Outcome) -> Outcome:
    return msgspec.structs.replace(outcome, excused=True, delay=None)


def _truth_of(value: object) -> bool:
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidType("It gave a coroutine, which nothing awaits. Use a plain `def`.")
    return bool(value)
