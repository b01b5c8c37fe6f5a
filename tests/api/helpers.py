"""What the tests of the API share."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from litequeue import LiteQueueError
from litequeue.model.options import Scope
from litequeue.store import lanes, prune
from tests.support import WAIT

START = datetime(2026, 1, 6, 12, tzinfo=UTC)  # A Tuesday.


def at(seconds):
    return START + timedelta(seconds=seconds)


def states(*jobs):
    return [job.info().state for job in jobs]


def outcomes(job):
    return [attempt.outcome for attempt in job.info().history]


@contextmanager
def refused(kind, match):
    """Expects an error of ours that is also the built-in `kind`."""
    with pytest.raises(kind, match=match) as caught:
        yield
    assert isinstance(caught.value, LiteQueueError)


def execute(lq, sql):
    """Changes the database behind litequeue's back."""
    lq._shared.db.write(lambda tx: tx.cursor.execute(sql))


def count_rows(lq, table):
    def count(tx):
        tx.cursor.execute(f"SELECT count(*) FROM {table}")
        return tx.cursor.fetchall()[0][0]

    return lq._shared.db.read(count)


class Latch:
    """Keeps handlers running until the test lets them go."""

    def __init__(self):
        self._entered, self._open = threading.Semaphore(0), threading.Event()

    def hold(self):
        self._entered.release()
        assert self._open.wait(2 * WAIT)

    def entered(self):
        assert self._entered.acquire(timeout=WAIT)

    def open(self):
        self._open.set()


def tidy(lq):
    """Lets a worker's janitor make one round."""
    lq.start(queues=["none"])
    assert lq.wait_idle(WAIT)
    assert lq.stop()


def prunable(tx):
    """What the janitor would find if no task had any retention."""
    return prune.find(tx, {0: list(lanes.in_scope(tx, Scope()))})
