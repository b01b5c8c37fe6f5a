"""A worker whose process runs out of descriptors, or one of whose threads dies."""

import pytest

from litequeue.store.engine.sqlite.worker_lock import FileWorkerLock
from litequeue.worker.running.executor import Executor
from tests.support import WAIT, until

pytestmark = pytest.mark.only("sqlite")

APP = """
lq = LiteQueue(DATABASE)

@lq.task(retries=0)
def plain() -> int:
    current_job().progress(0.5)
    return current_job().step("one", lambda: 1) + lq.stats().dead

@lq.task(retries=0)
async def coroutine() -> int:
    return await (await plain.aenqueue()).aresult(20)

@lq.task(process=True, retries=0)
def process() -> int:
    return 1
"""


def test_a_started_worker_imports_nothing_for_the_first_job_of_any_kind(app):
    app.write(APP)
    printed = app.run(
        """
        lq.start()
        before = set(sys.modules)
        for task in plain, coroutine, process:
            assert task.enqueue().result(20) == 1
        lq.health(), lq.stop()
        print(sorted(set(sys.modules) - before))
        """,
        cold=True,
    )
    assert printed == "[]\n"


@pytest.mark.unix("It lowers the limit on descriptors.")
@pytest.mark.parametrize(
    ("task", "coroutines"), [("process", None), ("coroutine", None), ("coroutine", 5)]
)
def test_a_first_job_that_finds_no_free_descriptor_waits_and_is_reported(app, task, coroutines):
    app.write(APP)
    app.run(
        f"""
        import resource
        lq.start(coroutines={coroutines})
        plain.enqueue().result(20)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        job, give_up_at = {task}.enqueue(), time.monotonic() + 20
        while "Too many open files" not in str(lq.health().last_error):
            assert time.monotonic() < give_up_at, job.info()
            time.sleep(0.02)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert job.result(20) == 1
        """,
        cold=True,
    )


@pytest.mark.unix("It lowers the limit on descriptors.")
def test_a_schedule_whose_time_zone_cannot_be_read_for_now_fires_later(app):
    app.write(APP)
    app.run("""
        import freezegun
        with freezegun.freeze_time("2020-01-01"):
            lq.schedules.add("daily", plain, "0 3 * * *", tz="Asia/Tokyo")
    """)
    app.run(
        """
        import resource
        from litequeue.model import zones
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)

        class ScarceZones(zones.ZoneInfo):
            def __new__(cls, name):
                zones.ZoneInfo = cls.__base__
                resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
                try:
                    return zones.ZoneInfo.no_cache(name)
                finally:
                    resource.setrlimit(resource.RLIMIT_NOFILE, limits)

        zones.ZoneInfo = ScarceZones
        lq.start()
        give_up_at = time.monotonic() + 20
        while not lq.stats().succeeded:
            assert time.monotonic() < give_up_at
            time.sleep(0.02)
        assert zones.ZoneInfo is not ScarceZones
        """,
        cold=True,
    )


def fail_once(monkeypatch, owner, name):
    """Returns a list of the calls so far."""
    real, calls = getattr(owner, name), []

    def method(*args):
        calls.append(name)
        if len(calls) == 1:
            raise MemoryError("None left.")
        return real(*args)

    monkeypatch.setattr(owner, name, method)
    return calls


def test_a_pools_thread_that_dies_is_reported_and_replaced_and_its_job_runs(
    lq, monkeypatch, caplog
):
    fail_once(monkeypatch, Executor, "execute")
    job = lq.task(lambda: 1, name="one", retries=0).enqueue()
    lq.start(threads=1)
    assert job.result(WAIT) == 1
    until(lambda: "None left." in caplog.text and lq.health().ok)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_helper_thread_that_dies_is_reported_and_replaced(lq, monkeypatch, caplog):
    calls = fail_once(monkeypatch, FileWorkerLock, "wait")
    lq.start()
    until(lambda: "None left." in caplog.text and len(calls) > 1 and lq.health().ok)
