"""Behind PgBouncer, all but a worker works in transaction mode, and a worker in session mode."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from litequeue import LiteQueue
from litequeue.model.errors import UnusableDatabase
from tests import warm
from tests.store.test_compact import MB, leave_free_space
from tests.support import WAIT

pytestmark = pytest.mark.only("postgres")

LEFT_IN_THE_SESSION = """
SELECT name FROM pg_prepared_statements
UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
UNION ALL SELECT pg_listening_channels()
"""


def echo(n: int) -> int:
    return n


def test_producers_share_two_sessions_and_a_direct_worker_runs_their_jobs(postgres, database):
    def produce(first):
        with LiteQueue(pooled) as producer:
            task = producer.task(echo)
            jobs = [task.using(key=str(n)).enqueue(n) for n in range(first, first + 10)]
            return [job.result(WAIT) for job in jobs]

    with (
        postgres.pooler(database, "transaction", default_pool_size=2) as pooled,
        LiteQueue(database) as worker,
        ThreadPoolExecutor() as threads,
    ):
        worker.task(echo)
        worker.start()
        results = [n for each in threads.map(produce, range(0, 40, 10)) for n in each]
    assert results == list(range(40))


def test_the_commands_work_and_leave_nothing_for_the_next_client(postgres, database, tmp_path):
    def command(*words):
        done = warm.run("-m", "litequeue", *words, timeout=WAIT)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with postgres.pooler(database, "transaction", default_pool_size=1) as pooled:
        with LiteQueue(pooled) as lq:
            kept = leave_free_space(lq)
            assert lq.compact() > 9 * MB
            for name in ("status", "jobs", "doctor", "compact"):
                command(name, pooled)
            command("cancel", pooled, str(kept.id))
            assert kept.info().state == "cancelled"
            command("copy", pooled, str(tmp_path / "copy.db"))
        assert postgres.execute(LEFT_IN_THE_SESSION, pooled) == []


@pytest.mark.parametrize("rotates", [0, 1])
@pytest.mark.parametrize("sessions", [1, 2, 3])
def test_a_worker_refuses_transaction_mode(postgres, database, rotates, sessions):
    settings = {"server_round_robin": rotates, "default_pool_size": sessions}
    with postgres.pooler(database, "transaction", **settings) as pooled, LiteQueue(pooled) as lq:
        with ExitStack() as clients:  # So that the pooler opens all its sessions.
            for _ in range(sessions):
                clients.enter_context(psycopg.connect(pooled)).execute("SELECT 1")
        job = lq.task(echo).enqueue(1)
        for begin in (lq.start, lq.run_due):
            with pytest.raises(UnusableDatabase, match="a pooler in transaction mode"):
                begin()
        assert job.info().state == "ready"
        assert postgres.execute(LEFT_IN_THE_SESSION, pooled) == []


def test_a_worker_runs_in_session_mode_with_prepared_statements(postgres, database):
    with postgres.pooler(database, "session") as pooled, LiteQueue(pooled) as lq:
        task = lq.task(echo)
        lq.start()
        assert [task.enqueue(n).result(WAIT) for n in range(3)] == [0, 1, 2]
        prepared = "SELECT name FROM pg_prepared_statements"
        assert lq._shared.db.read(lambda tx: tx.cursor.execute(prepared).fetchall())
