"""Random workflow programs, each disturbed at every point, end as they do when left alone.

Or else they are dead, with a message that names the cause. `make workflows` runs many more seeds.
"""

import copy
import itertools
import os
import random
from dataclasses import dataclass, field

import pytest
from freezegun import freeze_time

from litequeue import JobFailed, LiteQueue, current_job
from litequeue.store import finish, workers
from litequeue.worker.context import current_attempt
from tests.api.helpers import START

SEEDS = range(int(os.environ.get("WORKFLOW_PROGRAMS", 8)))
SIMPLE = ["step", "step", "step", "child", "children", "suspend", "receive", "pay"]
NESTED = ["except", "finally", "if", "except", "finally", "for"]
CAUSES = ("to clean up", "had failed, so every run gets that error", "has other arguments")


class Declined(Exception):
    """The failure that programs catch. A step that raises it does so every time."""


class Outage(Exception):
    """The failure that the test adds, once."""


def program(seed):
    """A list of statements, each a tuple that starts with its kind and a name of its own."""
    rng, numbers = random.Random(seed), itertools.count()

    def block(depth, length, may_fail=False):
        body = [statement(depth) for _ in range(rng.randint(1, length))]
        if may_fail and rng.random() < 0.7:
            failure = rng.choice(["fail", "fail", "dead child", "timeout"])
            body.insert(rng.randint(0, len(body)), (failure, f"s{next(numbers)}"))
        return body

    def statement(depth, kind=None):
        kind, name = kind or rng.choice(SIMPLE + NESTED * bool(depth)), f"s{next(numbers)}"
        if kind == "except":
            return kind, name, block(depth - 1, 2, may_fail=True), block(depth - 1, 1)
        if kind == "finally":
            body = block(depth - 1, 2, may_fail=rng.random() < 0.3)
            return kind, name, body, [("step", f"{name} undo")]
        if kind == "if":
            return kind, name, block(depth - 1, 1), block(depth - 1, 1)
        return (kind, name, block(depth - 1, 1)) if kind == "for" else (kind, name)

    return [statement(2, NESTED[seed % len(NESTED)]), *block(0, 2)]


@dataclass
class World:
    """What lies outside the database."""

    calls: list = field(default_factory=list)
    called_after_commit: list = field(default_factory=list)
    points: int = 0


class Application:
    def __init__(self, lq, statements, is_async):
        self.lq, self._statements, self._is_async = lq, statements, is_async
        self.world, self.disturb = World(), lambda in_step: None

        @lq.task(name="child", retries=0)
        def child(number: int) -> int:
            if number < 0:
                raise Declined(number)
            return number * 2

        def plain():
            with pytest.raises(StopIteration) as end:
                self._handler().send(None)
            return end.value.value

        async def on_the_loop():
            return await self._handler()

        self._child = child
        self.task = lq.task(on_the_loop if is_async else plain, name="program", retries=2)

    def _point(self, in_step=False):
        self.world.points += 1
        return self.disturb(in_step)

    async def _call(self, method, *args, **kwargs):
        if self._is_async:
            return await getattr(current_job(), f"a{method}")(*args, **kwargs)
        return getattr(current_job(), method)(*args, **kwargs)

    def _effect(self, step, what, fails):
        self._point(in_step=True)
        if step in self.lq.job(current_job().id).info().steps:
            self.world.called_after_commit.append(step)
        self.world.calls.append(what)
        self._point(in_step=True)
        if fails:
            raise Declined(what)
        return len(what) + int(what[1]), what

    async def _step(self, name, what=None, fails=False):
        return await self._call("step", name, self._effect, name, what or name, fails)

    async def _handler(self):
        seen = []
        try:
            await self._block(self._statements, "", seen)
        finally:
            self._point(in_step=True)  # Before the outcome, and where no wait can be added.
        return repr(seen)

    async def _block(self, statements, suffix, seen):
        for kind, name, *parts in statements:
            self._point()
            if (name + suffix) in self.extra_waits:
                await self._call("suspend", "extra", 60)
            await self._statement(kind, name + suffix, parts, suffix, seen)

    #: The statements before which the test has added a wait.
    extra_waits = ()

    async def _statement(self, kind, name, parts, suffix, seen):
        call = self._call
        if kind in ("step", "fail"):
            seen.append(await self._step(name, fails=kind == "fail"))
        elif kind in ("child", "dead child"):
            child = await call("spawn", name, self._child, 1 if kind == "child" else -1)
            self._point()
            seen.append(await call("gather", child))
        elif kind == "children":
            items = random.Random(self.world.points).sample([1, 2, 3], 3)  # As a set gives them.
            results = await call("gather", await call("spawn_all", name, self._child, items))
            seen.append(sorted(zip(items, results, strict=True)))
        elif kind == "suspend":
            await call("suspend", name, 60)
        elif kind == "receive":
            seen.append(await call("receive", name, str))
        elif kind == "timeout":
            await call("receive", "never", str, timeout=60)
        elif kind == "pay":  # A loop over a query whose answer its own steps change.
            unpaid = [f"{name} {who}" for who in "ab" if f"{name} {who}" not in self.world.calls]
            for number, who in enumerate(unpaid):
                await self._step(f"{name} pay {number}", who)
                self._point()
        elif kind == "if":
            number, _ = await self._step(name)
            await self._block(parts[number % 2], suffix, seen)
        elif kind == "for":
            for number in range(2):
                await self._block(parts[0], f"{suffix}.{number}", seen)
        elif kind == "except":
            try:
                await self._block(parts[0], suffix, seen)
            except (Declined, JobFailed, TimeoutError) as error:
                seen.append((type(error).__name__, error.args if type(error) is Declined else ()))
                await self._block(parts[1], suffix, seen)
        else:
            try:
                await self._block(parts[0], suffix, seen)
            finally:
                await self._block(parts[1], suffix, seen)

    def finish(self, job_id, frozen, wake_early=False):
        """Runs the job to its end, and answers its waits."""
        job = self.lq.job(job_id)
        for _ in range(100):
            self.lq.run_due(raise_errors=False)
            if (info := job.info()).finished_at:
                assert not self.world.called_after_commit
                # A step is called again until it has committed, and never after the next one.
                calls = [what for what, _ in itertools.groupby(self.world.calls)]
                children = len(self.lq.jobs(parent=job_id))
                return info, (info.state, info.result, calls, children)
            if wake_early:
                job.retry()
                self.lq.run_due(raise_errors=False)
            if (wait := job.info().waiting_for) and wait.kind == "message" and wait.name != "never":
                job.send(wait.name, f"for {wait.name}")
            else:
                frozen.tick(400)
        raise AssertionError("It never ends.")


def names_in(statements, suffix=""):
    for kind, name, *parts in statements:
        yield name + suffix
        for part in parts:
            for inner in (".0", ".1") if kind == "for" else ("",):
                yield from names_in(part, suffix + inner)


class Trial:
    """One program, and how it ends when left alone."""

    def __init__(self, lq, seed, frozen):
        self.statements, self.is_async, self._frozen = program(seed), seed % 4 == 3, frozen
        self.app = Application(lq, self.statements, self.is_async)
        self.alone, self.expected = self.run()
        self.points = self.app.world.points

    def run(self, disturb=lambda in_step: None, **options):
        self.app.world, self.app.disturb = World(), disturb
        return self.app.finish(self.app.task.enqueue().id, self._frozen, **options)

    def run_with(self, point, disturb):
        return self.run(lambda in_step: self.app.world.points == point and disturb())

    def check(self, info, ending, where):
        if ending != self.expected:
            assert info.state == "dead", (where, self.statements)
            assert any(cause in info.error.message for cause in CAUSES), (where, self.statements)
            assert len(ending[2]) == len(set(ending[2])), (where, self.statements)


@pytest.fixture
def frozen():
    with freeze_time(START, ignore=["_pytest.timing"]) as clock:
        yield clock


@pytest.fixture(params=SEEDS)
def trial(request, tmp_path, frozen):
    with LiteQueue(tmp_path / "jobs.db", durability="normal") as lq:
        yield Trial(lq, request.param, frozen)


def test_a_crash_at_any_point_changes_nothing(trial, tmp_path, frozen):
    """A copy of the database, taken in the middle of a run, is what a kill there would leave."""
    app, crashes = trial.app, []

    def leave_as_if_killed(in_step):
        app.lq.backup(path := tmp_path / f"{app.world.points}.db")
        crashes.append((path, current_job().id, copy.deepcopy(app.world)))

    trial.run(leave_as_if_killed)
    assert len(crashes) == trial.points
    for path, job_id, world in crashes:
        with LiteQueue(path, durability="normal") as lq:
            lq._shared.db.write(lambda tx: finish.recover(tx, *workers.pulses(tx), "Killed."))
            restarted = Application(lq, trial.statements, trial.is_async)
            restarted.world = world
            info, ending = restarted.finish(job_id, frozen)
            assert "crashed" in [each.outcome for each in info.history]
            trial.check(info, ending, path.name)


def test_nor_does_a_wake_up(trial):
    trial.check(*trial.run(wake_early=True), "woken early")
    for name in names_in(trial.statements):
        trial.app.extra_waits = [name]
        trial.check(*trial.run(), name)


def test_nor_does_a_retry(trial):
    def fail():
        raise Outage

    for point in range(1, trial.points + 1):
        trial.check(*trial.run_with(point, fail), point)


def test_nor_does_a_stop(trial):
    def stop():
        current_attempt.get().signal("stop")

    for point in range(1, trial.points + 1):
        trial.check(*trial.run_with(point, stop), point)
