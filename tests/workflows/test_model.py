"""Random workflows, told to a real queue and to a plain model of the contract, must end alike.

The model shares no code with the queue. Where the queue runs a handler again from the top, the
model simply goes on from where it stopped. LITEQUEUE_STORIES sets the number of stories.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

import pytest

from litequeue import Abort, JobFailed, LiteQueueError, current_job
from tests.faults import tables

STORIES = int(os.environ.get("LITEQUEUE_STORIES", 0))
UNFINISHED = "unfinished"
ACTIONS = [
    *("add", "tick", "tick", "send", "cancel", "retry", "retry", "delete"),
    *("pause", "pause", "resume", "resume", "update", "limit"),
]


@dataclass
class Job:
    plan: list
    sequence: str | None = None
    state: str = UNFINISHED
    #: The next line of its plan, what the earlier ones gave, and the deadline of that line.
    line: int = 0
    seen: list = field(default_factory=list)
    deadline: int | None = None
    inbox: list = field(default_factory=list)
    children: list = field(default_factory=list)
    #: Those of its children that a retry takes along.
    unhandled: list = field(default_factory=list)
    failed_once: bool = False
    paused_by: str | None = None
    priority: int = 0

    @property
    def shown(self):
        state = "paused" if self.state == UNFINISHED and self.paused_by else self.state
        return state, self.seen if state == "succeeded" else None, self.priority


class Model:
    """Jobs are known by their path: a root's number, and then each child's line and place."""

    def __init__(self):
        self.now, self.jobs, self.lines = 0, {}, {"s": [], "t": []}
        self.concurrency = None

    def add(self, path, plan, sequence=None):
        self.jobs[path] = Job(plan, sequence)
        if sequence:
            self.lines[sequence].append(path)

    def state(self, path):
        return self.jobs[path].state if path in self.jobs else "deleted"

    def run(self):
        self.moved = self.concurrency != 0
        while self.moved:
            self.moved = False
            for path in list(self.jobs):
                if self.advance(path):
                    self.moved = True

    def advance(self, path):
        job = self.jobs[path]
        if job.state != UNFINISHED or job.paused_by:
            return False
        line = [
            p for p in self.lines.get(job.sequence, ()) if self.state(p) in (UNFINISHED, "dead")
        ]
        if line and line[0] != path:
            return False
        if job.line == len(job.plan):
            job.state = "succeeded"
            return True
        verb, value = job.plan[job.line]
        answer = getattr(self, verb)(path, job, value)
        if answer is not None:
            job.seen.append(answer)
            job.line, job.deadline = job.line + 1, None
        return answer is not None or job.state != UNFINISHED

    def is_late(self, job, seconds):
        job.deadline = self.now + seconds if job.deadline is None else job.deadline
        return job.deadline <= self.now

    def fail_once(self, path, job, _):
        if job.failed_once:
            return "passed"
        job.failed_once, job.state = True, "dead"
        return None

    def suspend(self, path, job, seconds):
        return "slept" if self.is_late(job, seconds) else None

    def receive(self, path, job, seconds):
        late = self.is_late(job, seconds)
        if job.inbox and job.inbox[0][0] <= job.deadline:
            return job.inbox.pop(0)[1]
        return "timeout" if late else None

    def gather(self, path, job, value):
        handles, plans = value
        paths = [f"{path}/{job.line}.{n}" for n in range(len(plans))]
        if paths[0] not in job.children:
            job.children, job.unhandled = job.children + paths, paths
            for child, plan in zip(paths, plans, strict=True):
                self.add(child, plan)
            self.moved = True
        states = [*map(self.state, paths)]
        if UNFINISHED in states:
            return None
        if not handles and set(states) != {"succeeded"}:
            job.state = "dead"
            return None
        job.unhandled = []
        return [state == "succeeded" for state in states]

    def family(self, path):
        """The job and its descendants."""
        children = (child for child in self.jobs[path].children if child in self.jobs)
        return [self.jobs[path], *(job for child in children for job in self.family(child))]

    def cancel_family(self, path):
        for job in self.family(path):
            if job.state == UNFINISHED:
                job.state, job.paused_by = "cancelled", None

    def cancel(self, path):
        if self.state(path) == UNFINISHED:
            self.cancel_family(path)

    def delete(self, path):
        self.cancel_family(path)
        del self.jobs[path]

    def pause(self, path):
        if self.state(path) != UNFINISHED or self.jobs[path].paused_by:
            return False
        for job in self.family(path):
            if job.state == UNFINISHED:
                job.paused_by = job.paused_by or path
        return True

    def resume(self, path):
        pause = self.jobs[path].paused_by or path
        reached = [job for job in self.family(path) if job.paused_by == pause]
        for job in reached:
            job.paused_by = None
        return bool(reached)

    def update(self, path, priority):
        if unfinished := self.state(path) == UNFINISHED:
            self.jobs[path].priority = priority
        return unfinished

    def retry(self, path):
        if self.state(path) in ("dead", "cancelled"):
            job = self.jobs[path]
            if job.state == "cancelled" and job.sequence:
                self.lines[job.sequence].remove(path)
                self.lines[job.sequence].append(path)
            job.state = UNFINISHED
            for child in job.unhandled:
                self.retry(child)

    def send(self, path, value):
        if self.state(path) in (UNFINISHED, "dead"):
            self.jobs[path].inbox.append((self.now, value))


def random_plan(random, depth):
    def line():
        verb = random.choice(["fail_once", "suspend", "receive", *["gather"] * depth])
        if verb != "gather":
            return [verb, random.choice([0, 2, 5, 50])]
        plans = [random_plan(random, depth - 1) for _ in range(random.randint(1, 2))]
        return [verb, [random.random() < 0.5, plans]]

    return [line() for _ in range(random.randint(0, 1 + depth))]


def declare(lq):
    failed = set()

    @lq.task(retries=0)
    def follow(call: list) -> list:
        (path, plan), job, seen = call, current_job(), []
        for number, (verb, value) in enumerate(plan):
            if verb == "fail_once":
                if path not in failed:
                    failed.add(path)
                    raise Abort("Planned.")
                seen.append("passed")
            elif verb == "suspend":
                seen.append(job.suspend(f"line {number}", value) or "slept")
            elif verb == "receive":
                seen.append("timeout")
                with suppress(TimeoutError):
                    seen[-1] = job.receive("n", int, timeout=value)
            else:
                calls = [[f"{path}/{number}.{n}", each] for n, each in enumerate(value[1])]
                if len(calls) == 1:
                    children = [job.spawn(f"line {number}", follow, calls[0])]
                else:
                    children = job.spawn_all(f"line {number}", follow, calls)
                found = job.gather(children, return_errors=value[0])
                seen.append([not isinstance(each, JobFailed) for each in found])
        return seen

    return follow


def tell(seed, lq, follow, clock):
    random, model, infos = Random(seed), Model(), {}
    for number in range(40):
        action = random.choice(ACTIONS)
        path = random.choice(sorted(model.jobs) or [None])
        if action == "add" or number < 3 or path is None:
            call = [f"{seed}-{number}", random_plan(random, 2)]
            sequence = random.choice([None, "s", "s", "t"])
            follow.using(namespace=str(seed), sequence=sequence).enqueue(call)
            model.add(*call, sequence)
        elif action == "tick":
            clock.tick(seconds := random.choice([1, 3, 30]))
            model.now += seconds
        elif action == "limit":
            model.concurrency = random.choice([1, None]) if model.concurrency == 0 else 0
            lq.limit(follow.name).set(concurrency=model.concurrency)
        elif action in ("pause", "resume", "update"):
            if action == "resume":
                path = random.choice([p for p, job in model.jobs.items() if job.paused_by] + [path])
            changes = {"priority": number} if action == "update" else {}
            answer = getattr(lq.job(infos[path].id), action)(**changes)
            assert answer == getattr(model, action)(path, **changes), f"Story {seed}, {action}."
        elif action == "delete" and "/" in path and model.state(path) == "succeeded":
            continue  # Whether its parent asks for that result again is no part of the contract.
        else:
            values = ["n", number] if action == "send" else []
            with suppress(LiteQueueError):  # If it should have worked, the states will differ.
                getattr(lq.job(infos[path].id), action)(*values)
            getattr(model, action)(path, *values[1:])
        lq.run_due(raise_errors=False)
        model.run()
        found = lq.jobs(namespace=str(seed), limit=1000)
        infos = {info.arguments["call"][0]: info for info in found}
        assert len(infos) == len(found), "A child was spawned twice."
        waiting = {"scheduled", "ready"} if model.concurrency == 0 else {"scheduled"}
        real = {
            path: (UNFINISHED if info.state in waiting else info.state, info.result, info.priority)
            for path, info in infos.items()
        }
        expected = {path: job.shown for path, job in model.jobs.items()}
        assert real == expected, f"Story {seed}, after {action} {path}."
    lq.select(namespace=str(seed)).delete()
    lq.limit(follow.name).reset()


@pytest.mark.timeout(0 if STORIES else 300)
def test_workflows_and_sequences_behave_as_the_model(make_lq, frozen, database, dialect):
    lq = make_lq(durability="normal")
    follow = declare(lq)
    for seed in range(STORIES or {"sqlite": 10, "postgres": 2}[dialect]):
        tell(seed, lq, follow, frozen)
    with tables.connect(database) as connection:
        tables.check_bookkeeping(tables.dump(connection))
