"""No error of a handler, and no row, stops the worker."""

import asyncio
import gc
import logging
import sqlite3
import weakref
from contextlib import closing
from types import SimpleNamespace

import pytest

from litequeue import Snooze
from litequeue.cli import main
from litequeue.model import clock
from litequeue.worker import test_signals
from litequeue.worker.dispatch import outbox
from tests.support import WAIT, until
from tests.worker.helpers import outcomes, reaches


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_an_exit_or_a_cancellation_in_a_handler_is_a_failed_attempt(lq, kind):
    def plain(fail):
        if fail:
            raise kind
        return "fine"

    async def coroutine(fail):
        return plain(fail)

    lq.start(threads=1)
    for task in (lq.task(plain, retries=0), lq.task(coroutine, retries=0)):
        bad, healthy = task.enqueue(True), task.enqueue(False)

        assert healthy.result(WAIT) == "fine"
        assert reaches(bad, "dead").error.type == kind.__name__
        assert outcomes(bad) == ["failed"]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


@pytest.mark.parametrize(
    ("make", "stored"),
    [
        (lambda: ValueError("a\udcffb\0c"), r"a\udcffb\x00c"),
        (lambda: ValueError("x" * 10_000_000), "characters cut"),
        (Unprintable, "__str__ raised"),
    ],
    ids=["surrogate and NUL", "10 MB", "__str__ raises"],
)
def test_an_odd_error_text_is_recorded_and_shown_and_its_neighbours_commit(
    lq, database, capsys, make, stored
):
    @lq.task(retries=0)
    def work(fail):
        if fail:
            raise make()

    jobs = [work.enqueue(n == 4) for n in range(9)]
    lq.start()

    assert lq.wait_idle(WAIT)
    error = jobs[4].info().error
    assert stored in error.message
    assert len(error.message) + len(error.traceback) < 100_000
    assert (lq.stats().succeeded, lq.stats().dead) == (8, 1)
    main.main(["show", database, str(jobs[4].id)], standalone_mode=False)
    assert error.type in capsys.readouterr().out


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_failed_handlers_locals_are_freed_without_the_collector(lq, asynchronous):
    class Large:
        pass

    watched = []

    def plain():
        large, error = Large(), ValueError("kept in a local, which makes a cycle")
        watched.append(weakref.ref(large))
        raise error

    async def coroutine():
        plain()

    job = lq.task(coroutine if asynchronous else plain, retries=0).enqueue()
    gc.disable()
    try:
        lq.start()
        reaches(job, "dead")
        assert watched[0]() is None
    finally:
        gc.enable()


def test_an_error_that_breaks_its_own_handling_is_still_a_failed_attempt(lq):
    class Later(Snooze):
        def __init__(self):
            pass

    @lq.task(retries=0)
    def work():
        raise Later

    job, healthy = work.enqueue(), lq.task(lambda: "fine", name="healthy").enqueue()
    lq.start(threads=1)

    assert healthy.result(WAIT) == "fine"
    assert outcomes(job) == ["failed"]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("arguments", [b"{oops", b"\xff"])
def test_a_damaged_row_dies_and_the_job_behind_it_runs(lq, database, arguments):
    work = lq.task(lambda n: n, name="work")
    damaged, healthy = work.enqueue(1), work.enqueue(2)
    with closing(sqlite3.connect(database)) as outside, outside:
        outside.execute(
            "UPDATE litequeue_jobs SET arguments = CAST(? AS TEXT) WHERE id = ?",
            [arguments, damaged.id],
        )
    lq.subscribe(lambda event: None)
    lq.start()

    assert healthy.result(WAIT) == 2
    reaches(damaged, "dead")


def poison(monkeypatch, refuses):
    """Fails each transaction that has written an outcome which `refuses` picks."""
    finish, refused = outbox.finish, []

    def poisoned(tx, written):
        recorded = finish(tx, written)
        if any(map(refuses, written)):
            refused.append(len(written))
            raise RuntimeError("poison")
        return recorded

    monkeypatch.setattr(outbox, "finish", poisoned)
    return refused


def test_a_poisonous_outcome_is_redone_singly_and_its_neighbours_keep_their_results(
    lq, monkeypatch
):
    refused = poison(monkeypatch, lambda outcome: outcome.result == "150")
    runs = []
    work = lq.task(lambda n: runs.append(n) or n, name="work")
    with lq.batch() as batch:
        for n in range(200):
            batch.add(work, n)
    lq.start()

    assert lq.wait_idle(WAIT)
    assert [job.info().result for job in batch.jobs] == [*range(150), None, *range(151, 200)]
    assert batch.jobs[150].info().error.type == "ResultNotStored"
    assert refused[1:] == [1]
    assert sorted(runs) == list(range(200))
    assert lq.stats().total_succeeded == 200


def test_beats_and_turns_go_on_while_many_outcomes_are_slowly_redone_singly(lq, monkeypatch):
    """Or the worker would look frozen, and lose the very jobs whose outcomes it is writing."""
    finish, refused, writes_per_round = outbox.finish, [], [0]
    slow_clock = SimpleNamespace(awake=lambda: clock.awake() + sum(writes_per_round))

    def refuse_the_first_crowd(tx, written):
        if len(written) > 3 and not refused:
            refused.append(len(written))
            raise RuntimeError("poison")
        writes_per_round[-1] += bool(refused and written)
        return finish(tx, written)

    monkeypatch.setattr(outbox, "finish", refuse_the_first_crowd)
    monkeypatch.setattr(outbox, "clock", slow_clock)
    work = lq.task(lambda n: n, name="work")
    with lq.batch() as batch:
        for n in range(200):
            batch.add(work, n)
    with test_signals.round_ended.connected(lambda loop: writes_per_round.append(0)):
        lq.start()
        assert lq.wait_idle(WAIT)

    assert [job.result(0) for job in batch.jobs] == list(range(200))
    assert refused
    # One outcome, and a turn, which on PostgreSQL may have to start over.
    assert max(writes_per_round) <= 3


def test_an_outcome_that_cannot_be_written_is_held_and_reported_until_it_can(
    lq, monkeypatch, caplog, count_rounds
):
    work = lq.task(lambda n: n, name="work")
    stuck = work.enqueue(1)
    with caplog.at_level(logging.INFO, "litequeue"), monkeypatch.context() as patch:
        poison(patch, lambda outcome: outcome.claim.id == stuck.id)
        lq.start()
        until(lambda: not lq.health().ok)
        assert work.enqueue(2).result(WAIT) == 2
        rounds = count_rounds(lq)
        until(lambda: len(rounds) >= 5)
        assert "poison" in (lq.health().last_error or "")
        assert "recovered" not in caplog.text

    assert stuck.result(WAIT) == 1
    assert stuck.info().attempt == 1
    until(lambda: lq.health().ok)
