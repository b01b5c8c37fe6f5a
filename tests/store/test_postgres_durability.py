"""An accepted job outlives a crash of the server, whatever its `synchronous_commit`."""

import psycopg
import pytest

from litequeue import LiteQueue
from litequeue.store.doctor import examine

pytestmark = pytest.mark.unix("The tests start PostgreSQL through a Unix shell.")

JOBS = 20


@pytest.fixture(scope="module")
def server():
    from tests.postgres_server import PostgresServer

    # Nothing reaches the disk unasked while a test runs.
    lax = {"synchronous_commit": "off", "wal_writer_delay": "10s", "bgwriter_lru_maxpages": 0}
    with PostgresServer(shared_buffers="16MB", **lax) as server:
        yield server


def left_after_a_crash(server, durability, in_a_transaction):
    url = server.new_database()
    with LiteQueue(url, durability=durability) as lq, psycopg.connect(url) as own:
        work = lq.task(lambda: None, name="work")
        server.execute("CHECKPOINT")
        for _ in range(JOBS):
            work.using(connection=own if in_a_transaction else None).enqueue()
            own.commit()
        server.restart("immediate")
        return len(lq.jobs())


@pytest.mark.parametrize("in_a_transaction", [False, True])
def test_by_default_a_crash_loses_no_job(server, in_a_transaction):
    assert left_after_a_crash(server, "full", in_a_transaction) == JOBS


@pytest.mark.parametrize("in_a_transaction", [False, True])
def test_with_normal_durability_it_does(server, in_a_transaction):
    assert left_after_a_crash(server, "normal", in_a_transaction) < JOBS


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("off", "local"), *((each, each) for each in ("local", "remote_write", "on", "remote_apply"))],
)
def test_only_off_is_overruled_and_only_until_the_commit(server, theirs, ours):
    url = f"{server.new_database()}&options=-csynchronous_commit%3D{theirs}"
    show = "SHOW synchronous_commit"
    with LiteQueue(url) as lq, psycopg.connect(url) as own:
        assert lq._shared.db.write(lambda tx: tx.cursor.execute(show).fetchone()) == (ours,)
        lq.task(lambda: None, name="work").using(connection=own).enqueue()
        assert own.execute(show).fetchone() == (ours,)
        own.commit()
        assert own.execute(show).fetchone() == (theirs,)


def durability_of(url):
    [finding] = [each for each in examine(url) if each.check == "Durability"]
    return f"{finding.level}: {finding.message} {finding.advice}"


def test_the_doctor_names_what_durability_cannot_make_up_for(server):
    LiteQueue(url := server.new_database()).close()
    assert durability_of(url).startswith("warning: fsync is off")
    assert "can lose accepted jobs" in durability_of(url)

    for setting, verdict in [
        ("fsync", "warning: fsync is on, full_page_writes off"),
        ("full_page_writes", "ok: fsync is on, full_page_writes on, and synchronous_commit off"),
    ]:
        server.execute(f"ALTER SYSTEM SET {setting} = on")
        server.restart()
        assert durability_of(url).startswith(verdict)

    server.execute("ALTER TABLE litequeue_jobs SET UNLOGGED", url)
    assert durability_of(url).startswith("problem: Not logged: litequeue_jobs.")
    server.execute("ALTER SYSTEM RESET ALL")
    server.restart()
