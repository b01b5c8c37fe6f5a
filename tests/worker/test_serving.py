"""`serving` runs async jobs on the application's event loop, as a guest there."""

import asyncio
import importlib
import signal
import sys
from contextvars import ContextVar

import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async

from litequeue import JobFailed, current_job
from tests.support import WAIT

request_id = ContextVar("request_id", default=None)


@pytest.fixture(params=["asyncio"] if sys.platform == "win32" else ["asyncio", "uvloop"])
def run(request):
    return importlib.import_module(request.param).run


@pytest.fixture(params=[None, 10], ids=["threads", "coroutines"])
def coroutines(request):
    return request.param


def test_a_job_shares_the_callers_loop_and_none_of_its_variables(lq, run, coroutines):
    @lq.task
    async def look() -> list:
        return [id(asyncio.get_running_loop()), request_id.get()]

    async def main():
        request_id.set(7)
        async with lq.serving(coroutines=coroutines):
            job = await look.aenqueue()
            assert await job.aresult(WAIT) == [id(asyncio.get_running_loop()), None]

    run(main())
    assert not lq.health().running


@pytest.mark.only("sqlite")
def test_the_stop_waits_for_a_job_that_needs_the_loop_and_cancels_no_other_task(lq, run):
    began, stopping = asyncio.Event(), asyncio.Event()

    @lq.task
    async def slow():
        began.set()
        await stopping.wait()

    async def watch():
        while (await asyncio.to_thread(lq.health)).running:
            pass
        stopping.set()
        await asyncio.Future()

    async def main():
        async with lq.serving():
            watcher, job = asyncio.create_task(watch()), await slow.aenqueue()
            await began.wait()
        assert (job.info().state, watcher.done(), watcher.cancelling()) == ("succeeded", False, 0)

    run(main())


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("ending", ["stop_timeout", "the loop's end"])
def test_a_job_that_is_cut_short_unwinds_and_spends_no_retry(lq, run, coroutines, ending):
    began, seen = asyncio.Event(), []

    @lq.task(retries=0)
    async def endless():
        try:
            began.set()
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            seen.append("unwound")

    async def serve(until, stop_timeout):
        try:
            async with lq.serving(coroutines=coroutines, stop_timeout=stop_timeout):
                await until
        finally:
            seen.append("left")

    async def main():
        if ending == "stop_timeout":
            return await serve(began.wait(), 0)
        background = asyncio.create_task(serve(asyncio.Future(), None))
        await began.wait()
        return background

    job = endless.enqueue()
    run(main())
    assert (seen, job.info().state) == (["unwound", "left"], "ready")


@pytest.mark.only("sqlite")
def test_a_ctrl_c_that_strikes_a_job_reaches_the_application(lq, run, coroutines):
    @lq.task(retries=0)
    async def busy():
        if current_job().attempt == 1:
            signal.default_int_handler(signal.SIGINT, None)

    async def main():
        async with lq.serving(coroutines=coroutines):
            await job.aresult(WAIT)

    job = busy.enqueue()
    with pytest.raises(KeyboardInterrupt):
        run(main())
    lq.run_due()
    assert job.info().state == "succeeded"


@pytest.mark.only("sqlite")
def test_a_timeout_and_an_exit_end_the_job_alone(lq, run, coroutines):
    @lq.task(retries=0, timeout=0.05)
    async def hang():
        await asyncio.Future()

    @lq.task(retries=0)
    async def leave():
        sys.exit(3)

    async def main():
        async with lq.serving(coroutines=coroutines):
            for task, words in [(hang, "timeout"), (leave, "SystemExit")]:
                with pytest.raises(JobFailed, match=words):
                    await (await task.aenqueue()).aresult(WAIT)

    run(main())


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("factory_is_set", ["never", "before", "meanwhile"])
def test_a_clean_up_counts_in_a_new_task_which_the_hosts_factory_makes(lq, run, factory_is_set):
    calls, made = [], []

    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def unlock():
        await current_job().astep("unlock", calls.append, "unlock")

    @lq.task(retries=1, backoff=lambda failures: 0)
    async def use():
        try:
            calls.append("use")
            raise OSError
        finally:
            await asyncio.shield(unlock())

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(factory if factory_is_set == "before" else None)
        async with lq.serving():
            if factory_is_set == "meanwhile":
                loop.set_task_factory(factory)
            with pytest.raises(JobFailed):
                await (await use.aenqueue()).aresult(WAIT)
        return loop.get_task_factory()

    assert run(main()) is (None if factory_is_set == "never" else factory)
    assert (calls, "unlock" in made) == (["use", "unlock"], factory_is_set != "never")


@pytest.mark.only("sqlite")
def test_no_call_waits_on_the_loop_for_the_jobs_that_need_it(lq):
    began, go_on = asyncio.Event(), asyncio.Event()

    @lq.task
    async def slow():
        began.set()
        await go_on.wait()

    async def main():
        async with lq.serving():
            job = await slow.aenqueue()
            await began.wait()
            with pytest.raises(ValueError, match="to_thread"):
                lq.wait_idle(WAIT)
            with pytest.raises(ValueError, match="aresult"):
                job.result(WAIT)
            assert lq.stop() is False
            go_on.set()
        assert job.info().state == "succeeded"

    asyncio.run(main())


@pytest.mark.only("sqlite")
def test_it_refuses_a_started_queue_and_leaves_that_running(lq):
    async def main():
        async with lq.serving():
            pytest.fail("The block ran.")

    lq.start()
    with pytest.raises(ValueError, match="started already"):
        asyncio.run(main())
    assert lq.health().running


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("caller", ["a script", "a request", "an async test of Django's"])
def test_run_due_under_sync_to_async_runs_a_job_that_uses_it_too(lq, caller):
    @lq.task(timeout=WAIT)
    async def add() -> int:
        return await sync_to_async(sum)([1, 2])

    async def main():
        assert await sync_to_async(lq.run_due)() == 1
        return await sync_to_async(job.result)(0)

    async def request():
        async with ThreadSensitiveContext():
            return await main()

    job = add.enqueue()
    if caller.endswith("Django's"):
        assert async_to_sync(main)() == 3
    else:
        assert asyncio.run(request() if caller == "a request" else main()) == 3
