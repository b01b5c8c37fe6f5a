"""Starts the processes and inflicts the faults. It has one thread, and never opens the database.

Each activity is a generator that yields the seconds until it wants to go on.
"""

import gc
import itertools
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.torture.board import PRODUCERS, WORKERS, Board
from tests.torture.ledger import Kind, Ledger, exists
from tests.torture.roles import Role
from tests.torture.starting import start
from tests.torture.workload.plan import POISON_EXIT
from tests.torture.workload.producer import FEATURES

# Seconds to wait for what no sabotage prevents.
_LONG = 60
_HOUR = 3600


@dataclass(frozen=True)
class Settings:
    database: str
    folder: Path
    seed: int
    kills: int
    jobs: int
    stall: float
    take_over: bool
    patience: float
    linger: float
    parents: int
    sabotage: list[str]


@dataclass(frozen=True)
class _Child:
    handle: object
    duty: object
    args: tuple


class Supervisor:
    def __init__(self, settings):
        self._settings, self._board = settings, Board.shared(settings.folder)
        self._ledger = Ledger(settings.folder, 0)
        self._numbers = itertools.count(1)
        self._children = {}
        self._spared = ()
        self._kills = 0
        self._storming = False
        #: The kinds of fault that have not yet been through all their forms.
        self._owed = set()

    def run(self):
        gc.freeze()  # Or each child's first collection would copy all that it inherited.
        try:
            self._board.linger = self._settings.linger
            self._jump(0)
            self._play(self._until_ended(self._start(Role.prepare)))
            for seat in range(WORKERS):
                self._start(Role.work, seat)
            self._play(self._hostage())
            self._storm()
            self._play(self._until_ended(self._start(Role.drain), float("inf")))
            self._board.closing = 1
            self._play(self._until(lambda: not self._children, _LONG))
        finally:
            for process in list(self._children):
                self._kill(process)

    def _start(self, duty, *args):
        process = next(self._numbers)
        self._children[process] = _Child(start(self._settings, process, duty, args), duty, args)
        return process

    def _play(self, *activities):
        wake = dict.fromkeys(activities, 0.0)
        while wake:
            activity = min(wake, key=wake.get)
            time.sleep(min(max(wake[activity] - time.monotonic(), 0), 0.05))
            self._reap()
            if time.monotonic() >= wake[activity]:
                if (pause := next(activity, None)) is None:
                    del wake[activity]
                else:
                    wake[activity] = time.monotonic() + pause

    def _reap(self):
        for process, child in list(self._children.items()):
            if (code := child.handle.poll()) is None:
                continue
            del self._children[process]
            if code == POISON_EXIT:
                self._start(child.duty, *child.args)
            elif code:
                self._ledger.note(Kind.FELL, process, code)
                raise Fell(f"Process {process} ended with code {code}. See {process}.errors.")

    def _until(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            yield 0.01
        return condition()

    def _until_ended(self, process, seconds=_LONG):
        return self._until(lambda: process not in self._children, seconds)

    def _doing(self, duty):
        return [process for process, child in self._children.items() if child.duty is duty]

    def _all_begun(self):
        return all(exists(self._settings.folder, process) for process in self._children)

    def _kill(self, process):
        child = self._children.pop(process)
        self._ledger.note(Kind.KILLED, process)
        child.handle.kill()
        child.handle.wait()
        return child

    def _replace(self, process):
        if process in self._children:
            child = self._kill(process)
            self._start(child.duty, *child.args)
            self._kills += 1

    def _freeze(self, process):
        self._ledger.note(Kind.FROZEN, process)
        with suppress(psutil.Error):  # A poisoned job has just ended it.
            psutil.Process(self._children[process].handle.pid).suspend()

    def _thaw(self, process):
        if process in self._children:
            with suppress(psutil.Error):
                psutil.Process(self._children[process].handle.pid).resume()
        self._ledger.note(Kind.THAWED, process)

    def _jump(self, seconds):
        self._board.clock_offset += int(seconds * 1e9)
        lead = time.time_ns() + self._board.clock_offset - time.perf_counter_ns()
        self._ledger.note(Kind.JUMPED, value=lead // 1000)

    def _hostage(self):
        """Stages what chance may not: a job's owner is frozen for long, and then reports."""
        board, settings = self._board, self._settings
        will_be_taken = settings.take_over or "theft" in settings.sabotage
        offer = self._start(Role.offer_hostage)
        yield from self._until(lambda: board.captor, _LONG)
        first, deadline = board.captor, time.monotonic() + settings.patience
        # Again and again, as nothing can be taken from one that was frozen with the write lock.
        while True:
            self._freeze(first)
            yield from self._until(lambda: board.captor != first, 2 * settings.stall + 1)
            self._thaw(first)
            if board.captor != first or not will_be_taken or time.monotonic() > deadline:
                break
            yield 0.3
        if board.captor != first:
            board.released = 1
            yield from self._until(lambda: board.refusals or offer not in self._children, _LONG)
        self._replace(board.captor)
        board.released = 1 << 32
        if offer in self._children:
            self._kill(offer)

    def _storm(self):
        for seat in range(PRODUCERS):
            self._start(Role.produce, seat)
        self._storming = True
        faults = (self._freezes, self._locks, self._jumps) if self._settings.kills else ()
        self._play(self._killings(), *map(self._repeat, faults))
        for process in self._doing(Role.produce):
            self._kill(process)

    def _chance(self, name):
        return random.Random(f"{self._settings.seed} {name}")

    def _repeat(self, fault):
        chance = self._chance(fault.__name__)
        self._owed.add(fault)
        while self._storming:
            yield from fault(chance)
            self._owed.discard(fault)
            rest = chance.uniform(2, 6) * self._settings.stall
            yield from self._until(lambda: not self._storming, rest)

    @property
    def _every_feature_used(self):
        return self._board.rounds[0] >= len(FEATURES)  # The first is the harmful one.

    def _killings(self):
        """Keeps the kills and the jobs in step, so that they are spread over each other."""
        board, settings, chance = self._board, self._settings, self._chance("kills")
        share = settings.jobs / max(settings.kills, 1)
        while (
            self._kills < settings.kills
            or sum(board.accepted) < settings.jobs
            or not self._every_feature_used
            or self._owed
        ):
            board.allowance = int(share * (self._kills + 10))
            if not self._every_feature_used:
                board.allowance = max(board.allowance, sum(board.accepted) + 100)
            yield chance.uniform(0.02, 0.3)
            if not settings.kills:
                continue
            due = min(share * (self._kills - 10), settings.jobs)
            if not (yield from self._until(lambda due=due: sum(board.accepted) >= due, _LONG)):
                break
            duty = Role.work if chance.random() < 0.75 else Role.produce
            # Where a start is slow, most kills would otherwise hit a process in its imports.
            yield from self._until(self._all_begun, _LONG)
            if victims := [each for each in self._doing(duty) if self._is_fair_game(each)]:
                self._replace(chance.choice(victims))
        self._storming = False

    def _is_fair_game(self, process):
        """A child is slow to start, so its worker is only picked while it runs a job."""
        child = self._children[process]
        if process in self._spared:
            return False
        if child.duty is not Role.work or (seat := child.args[0]) >= self._settings.parents:
            return True
        return time.perf_counter() < self._board.child_seen_at[seat] + 0.03

    def _freezes(self, chance):
        stall = self._settings.stall
        yield chance.uniform(0.2, 0.6)
        for duty, seconds in (
            (Role.produce, chance.uniform(0.05, 0.2) * stall),
            (Role.work, chance.uniform(0.05, 0.3) * stall),
            (Role.work, chance.uniform(1.4, 1.8) * stall),
        ):
            # One other is spared too: only a worker that outlives the stall limit can see it pass.
            victim, _ = self._spared = chance.sample(self._doing(duty), 2)
            self._freeze(victim)
            yield seconds
            if chance.random() < 0.2:
                self._replace(victim)
            self._thaw(victim)
            yield 0.3
            self._spared = ()

    def _locks(self, chance):
        yield chance.uniform(0.5, 1.5)
        # Now and then past the stall limit, which must not count against any worker.
        seconds = self._settings.stall * (1.3 if chance.random() < 0.1 else chance.uniform(0, 0.3))
        yield from self._until_ended(self._start(Role.lock, seconds))

    def _jumps(self, chance):
        yield chance.uniform(1.5, 3)
        self._jump(chance.choice([700, 8 * _HOUR]))
        yield chance.uniform(0.2, 1)
        # Under three hours, past which a schedule starts over and may rightly repeat a slot.
        back = chance.choice([2, 90, 2 * _HOUR])
        self._jump(-back)
        yield chance.uniform(0.2, 1)
        self._jump(back - chance.uniform(0, 1))


class Fell(Exception):
    """A process ended with an error, which ends the run."""
