"""`lifespan` wraps all the jobs of a worker, of a child process, or of `run_due`."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

from tests.support import WAIT, until


def by_start(lq):
    lq.start()
    assert lq.wait_idle(WAIT)
    assert lq.stop()


def by_serving(lq):
    async def main():
        async with lq.serving():
            assert await asyncio.to_thread(lq.wait_idle, WAIT)

    asyncio.run(main())


@pytest.mark.parametrize("work", [by_start, by_serving, lambda lq: lq.run_due()])
def test_they_wrap_all_jobs_once_and_async_ones_share_the_handlers_loop(lq, work):
    seen, loops = [], set()

    @lq.lifespan
    @contextmanager
    def model():
        seen.append("load")
        yield
        seen.append("unload")

    @lq.lifespan
    @asynccontextmanager
    async def client():
        loops.add(asyncio.get_running_loop())
        async with asyncio.TaskGroup():  # It must be left in the task that entered it.
            seen.append("connect")
            yield
        seen.append("disconnect")

    @lq.task
    async def fetch(more: bool) -> None:
        loops.add(asyncio.get_running_loop())
        seen.append("job")
        if more:
            await (await fetch.aenqueue(False)).aresult(WAIT)

    fetch.enqueue(True)
    work(lq)
    assert (seen, len(loops)) == (["load", "connect", "job", "job", "disconnect", "unload"], 1)


@pytest.mark.only("sqlite")
def test_while_one_raises_no_job_starts_and_health_says_why(lq):
    errors = [OSError("The licence server is down.")]

    @lq.lifespan
    @asynccontextmanager
    async def licence():
        if errors:
            raise errors[0]
        yield

    job = lq.task(name="one")(lambda: 1).enqueue()
    with pytest.raises(OSError, match="licence server"):
        lq.run_due()
    lq.start()
    assert "licence' raised OSError: The licence server" in until(lambda: lq.health().last_error)
    assert (lq.health().ok, job.info().state, job.info().attempt) == (False, "ready", 0)
    errors.clear()
    assert job.result(WAIT) == 1
    until(lambda: lq.health().ok)


@pytest.mark.only("sqlite")
def test_one_that_is_added_late_is_entered_and_its_failure_to_leave_stops_no_other(lq, caplog):
    seen = []

    @contextmanager
    def first():
        yield
        seen.append("first left")

    @contextmanager
    def second():
        seen.append("second entered")
        yield
        raise OSError("stuck")

    lq.lifespan(first)
    lq.start()
    assert lq.wait_idle(WAIT)
    lq.lifespan(second)
    lq.task(name="note")(lambda: seen.append("job")).enqueue().result(WAIT)
    assert lq.stop()
    assert seen == ["second entered", "job", "first left"]
    assert "second' raised as it was left" in caplog.text


@pytest.mark.only("sqlite")
def test_a_bare_generator_is_refused(lq):
    async def client():
        yield

    with pytest.raises(TypeError, match="@asynccontextmanager"):
        lq.lifespan(client)


@pytest.mark.only("sqlite")
def test_a_child_process_has_its_own_and_its_jobs_wait_while_one_raises_there(app):
    app.write("""
    import asyncio, contextlib
    lq, loops = LiteQueue(DATABASE), []
    first = os.environ.setdefault("FIRST_PID", str(os.getpid()))
    where = "parent" if first == str(os.getpid()) else "child"

    @lq.lifespan
    @contextlib.asynccontextmanager
    async def client():
        note(where, "enter")
        loops.append(asyncio.get_running_loop())
        yield
        await asyncio.sleep(1.2 * (where == "child" and (HERE / "gpu").exists()))
        note(where, "leave")

    @lq.lifespan
    @contextlib.contextmanager
    def model():
        if where == "child" and not (HERE / "gpu").exists():
            raise OSError("No GPU.")
        yield

    @lq.task(process=True, retries=0)
    async def infer() -> bool:
        note(where, "job")
        return loops == [asyncio.get_running_loop()]
    """)
    app.run(f"""
        jobs = [infer.enqueue(), infer.enqueue()]
        lq.start(processes=1)
        while not (error := lq.health().last_error):
            time.sleep(0.02)
        assert "the lifespan 'model' raised OSError: No GPU." in error, error
        (HERE / "gpu").touch()
        assert all(job.result({WAIT}) for job in jobs)
        assert lq.stop()
    """)
    assert [" ".join(line) for line in app.ledger()] == [
        *("parent enter", "child enter", "child leave"),
        *("child enter", "child job", "child job", "child leave", "parent leave"),
    ]
