"""Many workers and writers on one file."""

import logging
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from litequeue.worker.worker import WRITE_TIMEOUT
from tests.support import WAIT

pytestmark = pytest.mark.only("sqlite")


def test_a_worker_that_loses_the_lock_to_a_stream_of_commits_logs_no_error(lq, database, caplog):
    job = lq.task(lambda: 1, name="one").enqueue()
    with closing(sqlite3.connect(database, isolation_level=None, timeout=WAIT)) as rival:
        rival.executescript("CREATE TABLE rows (n); BEGIN IMMEDIATE")
        starting = threading.Thread(target=lq.start)
        starting.start()
        for _ in range(10):
            time.sleep(WRITE_TIMEOUT / 4)  # The length of the rival's transaction.
            rival.execute("INSERT INTO rows VALUES (1)")
            rival.execute("COMMIT")
            rival.execute("BEGIN IMMEDIATE")
    starting.join()
    assert job.result(WAIT) == 1
    assert [record.message for record in caplog.records if record.levelno >= logging.ERROR] == []


def test_workers_that_stand_back_for_their_peers_still_take_what_those_have_no_room_for(make_lq):
    queues, all_running = [make_lq() for _ in range(4)], threading.Barrier(4, timeout=WAIT)
    for lq in queues:
        quick = lq.task(lambda: None, name="quick")
        meet = lq.task(lambda: all_running.wait(), name="meet", retries=0)
        lq.start(threads=1)
    for _ in range(10):
        quick.enqueue().result(WAIT)
    jobs = [meet.enqueue() for _ in queues]
    assert {job.result(WAIT) for job in jobs} == {0, 1, 2, 3}
