"""Tasks for retries, keys, limits, steps, `complete`, sequences, schedules and crashes."""

import asyncio
import importlib
import os
import time

from litequeue import Priority, current_job
from tests.torture import outside
from tests.torture.ledger import Kind
from tests.torture.workload.plan import (
    CONCURRENCY,
    DIAL,
    DOOMED_RETRIES,
    KEY_CONCURRENCY,
    POISON_EXIT,
    RATE,
    SCHEDULES,
)
from tests.torture.workload.witness import Planned, witnessed

EFFECTS = "CREATE TABLE torture_effects (job BIGINT, attempt BIGINT)"


class Basics:
    def __init__(self, app):
        self._lq, self._database = app.lq, app.database
        self._ledger, self._board = app.ledger, app.board
        app.declare("tiny")
        app.declare("slow", lambda job, ticket: time.sleep(0.1), timeout=600)  # Less than a jump.
        app.declare("flaky", self._flaky)
        app.declare("child")
        app.declare("keyed", _nap)
        app.declare("capped", _nap, concurrency=CONCURRENCY, queue="limited")
        app.declare("tenant", _nap, concurrency=KEY_CONCURRENCY, queue="limited")
        dial = app.lq.limit("dial", concurrency=DIAL)
        app.declare("dialled", lambda job, ticket: time.sleep(0.04), limit=dial)
        app.declare("metered", rate_limit=f"{RATE}/s", priority=Priority.HIGH)
        app.declare("stepped", self._stepped)
        app.declare("transfer", self._transfer)
        app.declare("mourn")
        app.declare("doomed", _fail, retries=DOOMED_RETRIES, on_dead=app.tasks["mourn"])
        app.declare("poison", self._poison)
        app.declare("hostage", self._hostage)
        app.declare("debounced", lambda job, ticket: time.sleep(0.1), priority=Priority.HIGH)
        app.declare("once")
        app.declare("sleeper_async", self._sleeper)
        app.declare("ordered", self._flaky)
        app.declare("ordered_async", self._sleeper, queue="limited", priority=Priority.HIGH)
        self._schedule("tick", overlap="allow")
        self._schedule("lone_tick", overlap="skip")
        self._schedule("catch_up", overlap="allow", missed="all")

    def _schedule(self, name, **options):
        nap = witnessed(self._ledger, name, _nap)

        def handler() -> int:
            return nap(round(current_job().scheduled_for.timestamp() * 1000))

        self._lq.every(SCHEDULES[name], name=name, **options)(handler)

    def _flaky(self, job, ticket):
        if job.attempt <= 1 + job.id % 2:
            raise Planned

    async def _sleeper(self, job, ticket):
        await asyncio.sleep(0.03)
        if job.attempt == 1 and job.id % 4 == 0:
            raise Planned

    def _stepped(self, job, ticket):
        def compute(step: int) -> int:
            self._ledger.note(Kind.STEP_RAN, job.id, 0, step, job.attempt)
            return job.attempt

        for step in (1, 2):
            value = job.step(f"step {step}", compute, step)
            self._ledger.note(Kind.STEP_GAVE, job.id, value, step, job.attempt)
            job.progress(step, 2)
            if job.attempt == step == 1:
                raise Planned

    def _transfer(self, job, ticket):
        with outside.connect(self._database) as connection:
            connection.execute(f"INSERT INTO torture_effects VALUES ({job.id}, {job.attempt})")
            job.complete(connection, job.attempt)
            if job.attempt == 1 and job.id % 2:
                raise Planned  # Which rolls back both the effect and the completion.
            connection.commit()

    def _poison(self, job, ticket):
        self._ledger.note(Kind.POISONED, self._ledger.process)
        # Coverage replaces `os._exit` with a slow save, which two threads at once can crash.
        importlib.import_module(os.name)._exit(POISON_EXIT)

    def _hostage(self, job, ticket):
        self._board.captor = self._ledger.process
        while self._board.released < job.attempt:
            time.sleep(0.01)


def _nap(job, value):
    time.sleep(0.005)


def _fail(job, value):
    raise Planned
