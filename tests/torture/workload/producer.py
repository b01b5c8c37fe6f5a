"""The mix of jobs that a producer enqueues."""

import time
from contextlib import suppress

from litequeue import DuplicateJob, JobNotFound, Priority
from tests.torture.ledger import Kind
from tests.torture.workload.plan import CONCURRENCY, COROUTINES, DIAL, PAUSERS, RATE, WINDOW


class Producer:
    """Enqueues in rounds: a batch of tiny jobs, then the next of the features."""

    def __init__(self, app, random, *, harmful, children=True):
        """Only a `harmful` one enqueues jobs that cost a process or a thread."""
        self._harmful, self._has_children = harmful, children
        self._app, self._lq, self._tasks = app, app.lq, app.tasks
        self._ledger, self._random = app.ledger, random
        self._calls = self._accepted = 0

    def round(self, number, most):
        """Returns how many jobs were accepted, with at most `most` tiny ones."""
        self._accepted = 0
        self.batch("tiny", self._random.randint(1, most))
        cycle, feature = divmod(number, len(FEATURES))
        FEATURES[feature](self, cycle)
        return self._accepted

    def one(self, name, value=None, **options):
        value = self._ticket(1) if value is None else value
        job = self._tasks[name].using(**options).enqueue(value)
        self._note([job], value)
        self._accepted -= "on_duplicate" in options  # That may have given an earlier job.
        return job

    def batch(self, name, size, **options):
        ticket, task = self._ticket(size), self._tasks[name].using(**options)
        with self._lq.batch() as batch:
            for _ in range(size):
                batch.add(task, ticket)
        self._note(batch.jobs, ticket)

    def _ticket(self, size):
        self._calls += 1
        return self._ledger.process << 40 | self._calls << 12 | size

    def _note(self, jobs, value):
        self._ledger.accepted(jobs, value)
        self._accepted += len(jobs)

    def _limits(self, cycle):
        self.batch("capped", 3 * CONCURRENCY)
        self.batch("dialled", DIAL)
        if self._harmful and cycle % 2 == 0:  # Only one producer, so that changes have an order.
            self._dial([1, 2, 1, None][cycle // 2 % 4])
        self.batch("dialled", DIAL, delay=1.2)  # A change may take a second.
        if cycle % 8 == 0:
            self.batch("metered", RATE * 3 // 2)

    def _dial(self, concurrency):
        self._ledger.note(Kind.DIALLING, value=concurrency or DIAL)
        if concurrency:
            self._lq.limit("dial").set(concurrency=concurrency)
        else:
            self._lq.limit("dial").reset()
        self._ledger.note(Kind.DIALLED)

    def _tenants(self, cycle):
        for tenant in self._random.sample(range(4), 2):
            for _ in range(3):
                self.one("tenant", tenant, limit_key=f"tenant {tenant}")

    def _keys(self, cycle):
        key = self._random.randrange(3)
        self.one("keyed", key, key=f"key {key}", delay=0.05, on_duplicate="keep")
        try:
            self.one("keyed", key, key=f"key {key}")
        except DuplicateJob as duplicate:
            self._ledger.note(Kind.DUPLICATE, duplicate.job_id, key)

    def _dependencies(self, cycle):
        parents = [self.one("flaky"), self.one("slow")]
        with suppress(JobNotFound):  # We were held up, and one has been pruned meanwhile.
            child = self.one("child", after=parents, priority=Priority.HIGH)
            for parent in parents:
                self._ledger.note(Kind.AFTER, child.id, parent.id)

    def _steps(self, cycle):
        self.batch("stepped", 2)
        self.batch("transfer", 2)

    def _deaths(self, cycle):
        self.one("doomed")
        if cycle % 50 == 0 and self._harmful:
            self.one("poison")

    def _cancels(self, cycle):
        for name in ("victim", "victim_async", "flow"):
            job = self.one(name)
            time.sleep(self._random.choice([0, 0.005, 0.03]))
            self._app.cancel(job.id)
        for name in ("quitter", "quitter_async", "abandoned"):
            self.one(name)

    def _pauses(self, cycle):
        """A pause finds a job not yet due, ready, running, between attempts or at a wait."""
        jobs = [self.one("pausable", delay=0.2)]
        self._app.pause(jobs[0].id)
        for name in ("pausable", "pausable_async", "flow"):
            jobs.append(self.one(name))
            time.sleep(self._random.choice([0, 0.005, 0.03]))
            self._app.pause(jobs[-1].id)
        for job in jobs[:-1]:
            with suppress(JobNotFound, ValueError):  # It has been pruned, or is still running.
                if job.update(at=job.info().enqueued_at, priority=cycle, meta={"mark": job.id}):
                    self._ledger.note(Kind.UPDATED, job.id, job.id)
        for name in PAUSERS:
            self.one(name)
        time.sleep(0.1)
        for job in jobs:
            self._app.resume(job.id)

    def _timeouts(self, cycle):
        self.one("overdue")
        self.one("overdue_async")
        if cycle % 4 == 0 and self._harmful:
            self.one("stuck")
            self.one("latecomer")

    def _uniqueness(self, cycle):
        key = f"debounce {self._random.randrange(2)}"
        for delay in (0.1, 0.1, 0, 0, 0):
            ticket = self._ticket(1)
            self._ledger.note(Kind.REPLACING, value=ticket)
            job = self.one("debounced", ticket, key=key, delay=delay, on_duplicate="replace")
            self._ledger.note(Kind.REPLACED, job.id, ticket)
            time.sleep(self._random.uniform(0, 0.05))
        for value in (0, 1, 0):
            self.one("once", value, unique_for=WINDOW, on_duplicate="keep")

    def _runners(self, cycle):
        self.batch("sleeper_async", 3 * COROUTINES, queue="coroutines")
        self.batch("sleeper_async", COROUTINES, queue="threads")
        if self._has_children:
            self.batch("busy_child", 2)
            self.one("quitter_child")
            if cycle % 25 == 0 and self._harmful:
                self.one("deaf_child")
                self.one("dying_child")

    def _workflows(self, cycle):
        for name in ("flow", "flow_async", "listener", "listener"):
            self.one(name)

    def _sequences(self, cycle):
        sequence = f"sequence {self._random.randrange(3)}"
        self.batch("ordered", 2, sequence=sequence)
        middle = self.one("victim", sequence=sequence)
        self.one("ordered_async", sequence=sequence)
        self._app.cancel(middle.id)


FEATURES = [
    *(Producer._deaths, Producer._runners, Producer._limits, Producer._tenants, Producer._keys),
    *(Producer._dependencies, Producer._steps, Producer._cancels, Producer._timeouts),
    *(Producer._uniqueness, Producer._workflows, Producer._sequences, Producer._pauses),
]
