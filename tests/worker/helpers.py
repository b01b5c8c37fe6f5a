"""Ways to watch a worker from a test, and to know that it has had its chance to act."""

import threading

from litequeue.store import workers
from litequeue.worker.dispatch.heartbeat import BEATS_PER_STALL_TIMEOUT
from tests.cold import suspend
from tests.support import until


def db_of(lq):
    return lq._shared.db


def outcomes(job):
    return [attempt.outcome for attempt in job.info().history]


def reaches(job, state):
    until(lambda: job.info().state == state)
    return job.info()


class WatchedEvent(threading.Event):
    """Knows whether any thread has come to wait for it."""

    awaited = False

    def wait(self, timeout=None):
        self.awaited = True
        return super().wait(timeout)


def until_awaited(event):
    until(lambda: event.awaited)


def let_beat(lq, quarters):
    """Waits while the one worker that holds jobs beats for so many quarters of `stall_timeout`."""

    def beats():
        return max((pulse.beat for pulse in db_of(lq).read(workers.pulses)), default=0)

    first = beats()
    until(lambda: beats() >= first + quarters * BEATS_PER_STALL_TIMEOUT / 4)


def kill(process):
    process.kill()
    process.wait()


def freeze(lq, process):
    """Stops a process between its transactions. Inside one, it would freeze the database too."""
    db_of(lq).write(lambda tx: suspend(process))
