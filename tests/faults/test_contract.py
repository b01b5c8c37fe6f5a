"""Random stories, told to a real queue and to a plain model of its contract, must end alike."""

import copy
import os
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from freezegun import freeze_time
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from litequeue import Abort, Backoff, LiteQueue, LiteQueueError, Snooze, current_job
from tests.faults import tables
from tests.faults.contract import SNOOZE, Contract, Refused, Request

#: Set LITEQUEUE_STORIES for a longer search.
STORIES = int(os.environ.get("LITEQUEUE_STORIES", 0))

DEEDS = ["fail", "follow, fail"] * 4 + ["abort", "snooze", "follow, snooze", "follow, succeed"]
DEEDS += ["cancel, fail", "cancel, snooze", "cancel, succeed", "look, succeed"]
CHANGES = [{"priority": 50}, {"priority": -50}, {"queue": "b"}, {"delay": 0}, {"delay": 3}]
queues = st.sampled_from(["a", "b"])
keys = st.sampled_from(["k", "l"])
#: How far back from the newest job.
picks = st.integers(0, 7)


def request_from(seed):
    """Hypothesis favours plain values, and plain jobs seldom meet, so it only chooses the seed."""
    random = Random(seed)
    choose, key = random.choice, random.choice("kl")
    uniqueness = [
        {},
        {},
        {"key": key, "on_duplicate": choose(["error", "keep"])},
        {"key": key, "on_duplicate": "replace"},
        {"key": choose([None, key]), "unique_for": 4, "on_duplicate": choose(["error", "keep"])},
    ]
    return Request(
        task=choose(["one", "one", "one", "two"]),
        plan=tuple(random.choices(DEEDS, k=choose([0, 1, 2, 4]))),
        queue=choose("ab"),
        priority=choose([0, 0, 50, -50]),
        delay=choose([0, 0, 0, 2, 5]),
        retries=choose([0, 1, 1, 2]),
        expires=choose([None, None, None, 2, 4]),
        after=tuple(random.choices(range(6), k=choose([0, 0, 0, 1, 2]))),
        **choose(uniqueness),
        timeout=choose([None, None, 1e-6]),
    )


requests = st.integers(0, 2**32).map(request_from)


class Story(RuleBasedStateMachine):
    def __init__(self, database, connection, clock):
        super().__init__()
        tables.empty(connection)
        self.database, self.connection, self.clock = database, connection, clock
        self.began = datetime.now(UTC)
        self.model = Contract()
        self.lq = LiteQueue(database, durability="normal", backoff=Backoff(first=2, jitter=0))
        self.handles, self.runs = [], []
        self.tasks = {name: self.declare(name) for name in ("one", "two")}

    def declare(self, name):
        @self.lq.task(name=name)
        def task(plan: list[str]) -> None:
            job = current_job()
            self.runs.append((self.number(job.id), job.attempt))
            deed = plan[job.attempt - 1] if job.attempt <= len(plan) else "succeed"
            if "follow" in deed and (key := self.lq.job(job.id).info().key):
                follow_up = Request(name, key=key, on_duplicate="replace")
                self.meet(self.prepared(follow_up).enqueue([]))
            if "cancel" in deed:
                self.lq.job(job.id).cancel()
            if "look" in deed and job.interrupted:
                return
            endings = {"fail": OSError("Planned."), "abort": Abort("No."), "snooze": Snooze(SNOOZE)}
            if error := endings.get(deed.split()[-1]):
                raise error

        return task

    def teardown(self):
        self.lq.close()
        tables.check_bookkeeping(tables.dump(self.connection))

    def number(self, job_id):
        return [handle.id for handle in self.handles].index(job_id)

    def meet(self, handle):
        if handle not in self.handles:
            assert all(handle.id > known.id for known in self.handles)
            self.handles.append(handle)
        return self.number(handle.id)

    def picked(self, pick):
        return (-1 - pick) % len(self.handles)

    def resolved(self, request):
        return replace(
            request, after=tuple(map(self.picked, request.after if self.handles else ()))
        )

    def prepared(self, request):
        options = asdict(request) | {"after": [self.handles[n] for n in request.after] or None}
        task, _ = self.tasks[options.pop("task")], options.pop("plan")
        return task.using(**{name: value for name, value in options.items() if value is not None})

    def agree(self, real, modelled):
        """Both return the same, or both refuse for the same reason and change nothing."""
        before = copy.deepcopy(self.model)
        try:
            expected = modelled()
        except Refused as refusal:
            self.model = before
            name, *holder = refusal.args
            with pytest.raises(LiteQueueError) as raised:
                real()
            assert type(raised.value).__name__ == name
            if holder and holder[0] < len(self.handles):  # Or it was in the batch that failed.
                assert raised.value.job_id == self.handles[holder[0]].id
        else:
            assert real() == expected

    @initialize(seed=st.integers(0, 2**32))
    def begin(self, seed):
        for offset in range(8):
            self.enqueue(request_from(seed + offset))
        self.run_due(0)

    @rule(request=requests)
    def enqueue(self, request):
        request = self.resolved(request)
        self.agree(
            lambda: self.meet(self.prepared(request).enqueue(list(request.plan))),
            lambda: self.model.enqueue(request),
        )

    @rule(request=requests, seconds=st.sampled_from([4, 2]))
    def enqueue_twice(self, request, seconds):
        self.enqueue(request)
        self.run_due(seconds)
        self.enqueue(request)

    @rule(several=st.lists(requests, min_size=1, max_size=4))
    def batch(self, several):
        several = [*map(self.resolved, several)]

        def real():
            with self.lq.batch() as batch:
                for request in several:
                    batch.add(self.prepared(request), list(request.plan))
            return [*map(self.meet, batch.jobs)]

        self.agree(real, lambda: [*map(self.model.enqueue, several)])

    @rule(seconds=st.sampled_from([1, 2, 4]))
    def tick(self, seconds):
        self.clock.tick(seconds)
        self.model.now += seconds

    @rule(seconds=st.sampled_from([2, 0, 4]))
    def run_due(self, seconds):
        self.tick(seconds)
        self.runs.clear()
        count = self.lq.run_due(raise_errors=False)
        assert self.runs == self.model.run_due()
        assert count == len(self.runs)

    @rule(pick=picks, action=st.sampled_from(["cancel", "retry", "delete", "pause", "resume"]))
    def act_on_job(self, pick, action):
        number = self.picked(pick)
        self.agree(
            getattr(self.handles[number], action), lambda: getattr(self.model, action)(number)
        )

    @rule(pick=picks, state=st.sampled_from(["dead", "cancelled", "scheduled"]))
    def retry_and_run(self, pick, state):
        if found := [n for n, job in self.model.jobs.items() if self.model.state(job) == state]:
            self.act_on_job(-1 - found[pick % len(found)], "retry")
            self.run_due(0)

    @rule(pick=picks, seconds=st.sampled_from([0, 2, 4]), resume=st.booleans())
    def pause_and_run(self, pick, seconds, resume):
        if found := [n for n, job in self.model.jobs.items() if job.unfinished]:
            number = found[pick % len(found)]
            self.act_on_job(-1 - number, "pause")
            self.run_due(seconds)
            if resume:
                self.act_on_job(-1 - number, "resume")

    @rule(pick=picks, change=st.sampled_from(CHANGES))
    def update(self, pick, change):
        number, given = self.picked(pick), dict(change)
        if "delay" in given:
            given["at"] = datetime.now(UTC) + timedelta(seconds=given.pop("delay"))
        self.agree(
            lambda: self.handles[number].update(**given),
            lambda: self.model.update(number, **change),
        )

    @rule(key=keys)
    def cancel_key(self, key):
        assert self.lq.cancel(key=key) == self.model.cancel_key(key)

    @rule(queue=queues)
    def pause_or_resume(self, queue):
        self.model.paused ^= {queue}
        paused, real = queue in self.model.paused, self.lq.queue(queue)
        (real.pause if paused else real.resume)()
        assert real.paused == paused

    @rule(
        queue=queues,
        state=st.sampled_from(
            [None, "scheduled", "ready", "paused", "succeeded", "dead", "cancelled"]
        ),
    )
    def purge(self, queue, state):
        assert self.lq.queue(queue).purge(state=state) == self.model.purge(queue, state)

    @rule(queue=queues)
    def retry_dead(self, queue):
        count = self.lq.queue(queue).retry_dead()
        ready = {self.number(job.id) for job in self.lq.jobs(state="ready", limit=1000)}
        assert count == self.model.retry_dead(queue, ready)

    @rule()
    def reopen(self):
        self.lq.close()
        self.lq.open(self.database)

    @invariant()
    def jobs_and_stats_agree(self):
        real = {
            self.number(job.id): (
                job.state.value,
                (job.due_at - self.began).total_seconds(),
                (job.attempt, len(job.history)),
                (job.task, job.queue, job.priority, job.key, tuple(job.arguments["plan"])),
            )
            for job in self.lq.jobs(limit=1000)
        }
        assert real == {
            number: (
                self.model.state(job),
                job.due,
                (job.attempt, job.history),
                ((asked := job.request).task, asked.queue, asked.priority, asked.key, asked.plan),
            )
            for number, job in self.model.jobs.items()
        }
        assert asdict(self.lq.stats()) == self.model.stats()


@pytest.mark.timeout(0 if STORIES else 300)
def test_the_queue_behaves_as_the_model_of_its_contract(database, dialect):
    LiteQueue(database).close()
    chosen = settings(
        max_examples=STORIES or {"sqlite": 40, "postgres": 10}[dialect],
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    frozen = freeze_time("2030-01-01", ignore=["hypothesis", "_pytest"])
    with tables.connect(database) as connection, frozen as clock:
        run_state_machine_as_test(lambda: Story(database, connection, clock), settings=chosen)
