"""Every run of a job sees what its earlier runs saw of its steps, or the job stops and says why."""

import asyncio
import functools
import gc
import importlib
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pydantic
import pytest

from litequeue import (
    Abort,
    DatabaseUnavailable,
    DuplicateJob,
    Interrupted,
    JobFailed,
    LiteQueueError,
    Snooze,
    current_job,
)
from litequeue.store import journal
from litequeue.worker.workflows import step
from tests.support import WAIT, until


class Declined(Exception):
    def __init__(self, code, *, detail=None):
        super().__init__(f"declined with {code}")
        self.code, self.detail = code, detail


class Shop:
    """Notes each call. A name in `failing` fails that many times."""

    def __init__(self):
        self.calls, self.failing = [], {}

    def do(self, what):
        self.calls.append(what)
        if self.failing.get(what):
            self.failing[what] -= 1
            raise Declined(402)
        return what

    def step(self, what):
        return current_job().step(what, self.do, what)


@pytest.fixture
def shop():
    return Shop()


def pause(name="pause"):
    current_job().suspend(name, 60)


# Errors that the handler goes on from.


def test_a_caught_error_takes_the_same_branch_after_a_wait(flow, finish, shop):
    shop.failing["card"], seen = 1, []

    def pay(job):
        try:
            shop.step("card")
        except Declined as error:
            seen.append((type(error), error.args, error.code, str(error)))
            shop.step("wallet")
        pause()

    info = finish(flow(pay))
    assert (info.state, info.steps, shop.calls) == ("succeeded", ("wallet",), ["card", "wallet"])
    assert seen == [(Declined, ("declined with 402",), 402, "declined with 402")] * 2


def test_so_does_one_that_is_ignored_until_a_wait(flow, finish, shop):
    shop.failing["mail"] = 1

    def body(job):
        with suppress(Declined):
            shop.step("mail")
        pause()

    assert (finish(flow(body)).state, shop.calls) == ("succeeded", ["mail"])


def test_a_spawn_that_was_refused_is_refused_again(lq, flow, finish, echo):
    holder = echo.using(key="k", delay=10).enqueue(1)

    def body(job):
        try:
            job.spawn("child", echo.using(key="k"), 2)
        except DuplicateJob as error:
            pause()
            return error.job_id

    assert finish(flow(body)).result == holder.id


@pytest.mark.parametrize("snooze", [False, True])
def test_an_error_that_it_does_not_go_on_from_is_forgotten(flow, finish, shop, snooze):
    shop.failing["poll"] = 2

    def body(job):
        shop.step("start")
        try:
            shop.step("poll")
        except Declined:
            if snooze:
                raise Snooze(5) from None
            raise

    assert (finish(flow(body)).state, shop.calls) == ("succeeded", ["start", *["poll"] * 3])


def again(function):
    @functools.wraps(function)
    def wrapper(*args):
        try:
            return function(*args)
        except Declined:
            return function(*args)

    return wrapper


def test_a_retry_decorator_calls_a_step_again_under_its_name(flow, finish, shop):
    shop.failing["card"] = 1

    def body(job):
        paid = again(shop.step)("card")
        pause()
        return paid

    assert (finish(flow(body)).result, shop.calls) == ("card", ["card", "card"])


def test_and_a_step_with_steps_inside_it(flow, finish, shop):
    shop.failing["second"] = 1

    def both():
        return [shop.step("first"), shop.step("second")]

    info = finish(flow(lambda job: again(job.step)("both", both)))
    assert (info.result, shop.calls) == (["first", "second"], ["first", "second", "second"])


def test_a_later_steps_own_failure_is_retried(flow, finish, shop):
    shop.failing |= {"card": 1, "wallet": 1}

    def pay(job):
        try:
            shop.step("card")
        except Declined:
            shop.step("wallet")

    assert (finish(flow(pay)).state, shop.calls) == ("succeeded", ["card", "wallet", "wallet"])


def test_a_step_that_fails_in_a_pool_is_retried_although_others_went_on(flow, finish, shop):
    shop.failing["b"] = 1

    def body(job):
        with ThreadPoolExecutor(1) as pool:
            futures = [pool.submit(job.step, each, shop.do, each) for each in "abc"]
        return [each.result() for each in futures]

    assert (finish(flow(body)).result, shop.calls) == (list("abc"), list("abcb"))


def test_an_attribute_that_was_lost_stops_the_job_that_reads_it(flow, finish):
    def charge():
        raise Declined(402, detail=threading.Lock())

    def body(job):
        try:
            job.step("card", charge)
        except Declined as error:
            pause()
            with suppress(Exception):
                return bool(error.detail)

    info = finish(flow(body))
    assert (info.state, info.attempt) == ("dead", 1)
    assert "'detail'" in info.error.message
    assert "Catch the error inside the step" in info.error.message


def test_a_handled_error_that_escapes_kills_the_job_until_it_is_forgotten(flow, finish, shop):
    shop.failing["a"] = 1

    def body(job):
        errors = []
        for item in "ab":
            try:
                shop.step(item)
            except Declined as error:
                errors.append(error)
        if errors:
            raise ExceptionGroup("Some failed.", errors)

    job = flow(body)
    assert (finish(job).state, job.info().attempt) == ("dead", 1)
    with pytest.raises(ValueError, match=r"'a' had failed.*restart=True.*forget="):
        job.retry()
    with pytest.raises(ValueError, match="has no step or spawn 'c' to forget"):
        job.retry(forget=["c"])
    job.retry(forget=["a"])
    assert (finish(job).state, shop.calls) == ("succeeded", ["a", "b", "a"])


def test_a_loop_can_have_only_its_failed_items_retried(flow, finish, shop):
    shop.failing |= {"a": 1, "c": 2}

    def body(job):
        failed = {}
        for item in "abcd":
            try:
                shop.step(item)
            except Declined as error:
                failed[item] = error
        for item in failed:
            job.forget(item)
        if failed:
            raise ExceptionGroup("Some failed.", list(failed.values()))

    assert (finish(flow(body)).state, shop.calls) == ("succeeded", list("abcdacc"))


def test_a_snooze_from_inside_a_later_step_is_that_steps_own(flow, finish, shop):
    shop.failing |= {"card": 1, "wallet": 1}

    def wallet():
        with suppress(Declined):
            return shop.do("wallet")
        raise Snooze(60)

    def body(job):
        try:
            shop.step("card")
        except Declined:
            job.step("wallet", wallet)

    assert (finish(flow(body)).state, shop.calls) == ("succeeded", ["card", "wallet", "wallet"])


@pytest.mark.parametrize("in_its_place", [ConnectionError(), Snooze(60)], ids=["error", "snooze"])
def test_but_a_clean_up_inside_that_step_still_counts(flow, finish, shop, in_its_place):
    shop.failing["use"] = 1

    def whole():
        try:
            with locked(shop):
                shop.do("use")
        except Declined as error:
            raise in_its_place from error

    info = finish(flow(lambda job: job.step("whole", whole)))
    assert (info.state, shop.calls) == ("dead", ["lock", "use", "unlock"])


def test_forgetting_a_failed_step_also_covers_what_caused_its_error(flow, finish, shop):
    shop.failing["a"] = 1

    def fetch():
        try:
            shop.do("a")
        except Declined as error:
            raise ConnectionError from error

    def body(job):
        try:
            job.step("a", fetch)
        except ConnectionError:
            shop.step("note")
            job.forget("a")
            raise

    assert (finish(flow(body)).state, shop.calls) == ("succeeded", ["a", "note", "a"])


def test_but_not_the_error_that_was_being_handled_when_it_began(flow, finish, shop):
    shop.failing["unlock"] = 1

    def body(job):
        try:
            raise OSError
        finally:
            try:
                shop.step("unlock")
            except Declined:
                shop.step("force")
                job.forget("unlock")

    info = finish(flow(body))
    assert (info.state, info.attempt, shop.calls) == ("dead", 1, ["unlock", "force"])


@pytest.mark.parametrize("call", ["step", "receive", "gather"])
def test_a_record_that_no_longer_fits_is_no_error_to_go_on_from(lq, flow, run, finish, shop, call):
    hint = [str]

    def value():
        return "paid"

    value.__annotations__["return"] = str
    child = lq.task(value, name="child")

    def body(job):
        def card():
            return value()

        card.__annotations__["return"] = hint[0]
        try:
            if call == "step":
                job.step("card", card)
            elif call == "receive":
                job.receive("card", hint[0])
            else:
                job.gather(job.spawn("card", child))
        except Exception:
            shop.step("wallet")
        pause()

    job = flow(body, retries=1)
    job.send("card", "paid")
    run()
    hint[0] = value.__annotations__["return"] = int
    child._handler.codec._signature = None  # As after a restart.
    info = finish(job)
    assert (info.state, info.error.type, shop.calls) == ("dead", "InvalidArguments", [])


# Clean-ups.


@contextmanager
def locked(shop, forget=False):
    shop.step("lock")
    try:
        yield
    finally:
        shop.step("unlock")
        if forget and sys.exception():
            current_job().forget("lock")
            current_job().forget("unlock")


def snooze_once(shop):
    with suppress(Declined):
        return shop.do("use")
    raise Snooze(5)


USES = {
    "a step": lambda shop: shop.step("use"),
    "plain code": lambda shop: shop.do("use"),
    "a snooze": lambda shop: current_job().step("use", snooze_once, shop),
}


@pytest.mark.parametrize("use", USES)
def test_nothing_is_used_after_it_was_cleaned_up(lq, flow, finish, shop, use):
    shop.failing["use"] = 1

    def body(job):
        with locked(shop):
            USES[use](shop)

    job = flow(body)
    info = finish(job)
    assert (info.state, shop.calls) == ("dead", ["lock", "use", "unlock"])
    assert "'unlock' to clean up" in info.error.message
    assert lq.select(state="dead").retry() == 0
    job.retry(forget=["lock", "unlock"])
    assert (finish(job).state, shop.calls) == ("succeeded", ["lock", "use", "unlock"] * 2)


@pytest.mark.parametrize("use", USES)
def test_a_handler_that_forgets_its_clean_up_is_retried(flow, finish, shop, use):
    shop.failing["use"] = 1

    def body(job):
        with locked(shop, forget=True):
            USES[use](shop)

    assert (finish(flow(body)).state, shop.calls) == ("succeeded", ["lock", "use", "unlock"] * 2)


def test_a_clean_up_that_ran_for_no_error_stops_no_retry(flow, finish, shop):
    def body(job):
        with locked(shop):
            shop.do("use")
        shop.failing["use"] = int(shop.calls.count("use") == 1)
        pause()

    info = finish(flow(body))
    assert (info.state, shop.calls.count("unlock"), len(info.history)) == ("succeeded", 1, 1)


def test_an_abort_after_a_clean_up_keeps_its_words_and_is_redone_whole(lq, flow, finish, shop):
    shop.failing["charge"] = 1
    charge = lq.task(lambda: shop.do("charge"), name="charge", retries=0)

    def order(job):
        shop.step("reserve")
        try:
            job.gather(job.spawn("charge", charge))
        except JobFailed as error:
            shop.step("release")
            raise Abort("The charge failed.") from error
        shop.step("ship")

    job = flow(order)
    assert finish(job).error.message == "The charge failed."
    with pytest.raises(ValueError, match="'release' to clean up"):
        job.retry()
    job.retry(forget=["reserve", "release"])
    assert finish(job).state == "succeeded"
    assert shop.calls[:3] == ["reserve", "charge", "release"]
    assert sorted(shop.calls[3:]) == ["charge", "reserve", "ship"]


def test_an_error_that_the_caller_of_run_due_is_handling_is_not_the_jobs(flow, finish, shop):
    shop.failing["b"] = 1
    job = flow(lambda job: [shop.step("a"), shop.step("b")])
    try:
        raise KeyError
    except KeyError:
        assert finish(job).state == "succeeded"


def test_a_kill_just_after_cleaning_up_for_a_snooze_is_no_way_round(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        def use():
            note("use")
            raise Snooze(0)

        @lq.task
        def work():
            try:
                current_job().step("use", use)
            finally:
                current_job().step("unlock", note, "unlock")
                os._exit(9)
    """)
    assert app.spawn("work.enqueue(); lq.run_due()").wait(WAIT) == 9
    app.spawn("lq.run()")
    until(lambda: app.lq.job(1).info().state == "dead")
    assert app.ledger() == [["use"], ["unlock"]]
    assert "'unlock' to clean up" in app.lq.job(1).info().error.message


def interrupted_use(shop, started):
    with locked(shop):
        if not started.is_set():
            started.set()
            current_job().sleep(WAIT)
        shop.step("use")


def test_a_job_that_is_stopped_does_not_clean_up_and_goes_on_later(lq, flow, shop):
    started = threading.Event()
    job = flow(lambda job: interrupted_use(shop, started))
    lq.start()
    assert started.wait(WAIT)
    lq.stop(interrupt=True)
    assert (job.info().state, shop.calls) == ("ready", ["lock"])
    lq.run_due()
    assert shop.calls == ["lock", "use", "unlock"]


def test_one_that_is_cancelled_cleans_up_and_refuses_a_plain_retry(lq, flow, shop):
    started = threading.Event()
    job = flow(lambda job: interrupted_use(shop, started))
    lq.start()
    assert started.wait(WAIT)
    job.cancel()
    until(lambda: job.info().state == "cancelled")
    with pytest.raises(ValueError, match=r"'unlock' to clean up.*restart=True"):
        job.retry()
    job.retry(restart=True)
    job.result(WAIT)
    assert shop.calls == ["lock", "unlock", "lock", "use", "unlock"]


def test_a_handler_that_swallows_the_interruption_of_a_step_has_not_succeeded(lq, flow, shop):
    def body(job):
        if job.attempt == 1:
            lq.stop(interrupt=True)
        with suppress(Interrupted):
            shop.step("work")

    job = flow(body)
    lq.start()
    until(lambda: job.info().history)
    assert (job.info().state, shop.calls) == ("ready", [])


# Arguments.


def test_a_numbered_step_that_comes_to_stand_for_other_work_stops_the_job(flow, finish, shop):
    shop.failing["bo"], paid = 1, []

    def pay(who):
        paid.append(shop.do(who))

    def body(job):
        for number, who in enumerate([each for each in ("al", "bo") if each not in paid]):
            job.step(f"pay {number}", pay, who)

    info = finish(flow(body))
    assert (info.state, paid) == ("dead", ["al"])
    assert "'pay 0' has other arguments" in info.error.message


def test_so_does_a_numbered_spawn(flow, finish, echo):
    names = ["bo", "al"]

    def body(job):
        job.spawn("child 0", echo, names.pop())
        pause()

    assert "spawn 'child 0' has other arguments" in finish(flow(body)).error.message


def test_times_clients_and_unnumbered_steps_are_not_compared(flow, finish):
    def body(job):
        job.step("page 1", lambda *_: None, 1, datetime.now(UTC), object(), [0.5 * job.attempt])
        job.step("upload", lambda _: None, str(datetime.now(UTC)))
        pause()

    assert finish(flow(body)).state == "succeeded"


def test_once_the_code_is_edited_the_record_is_trusted(make_lq, tmp_path, monkeypatch, frozen):
    source = """
from litequeue import current_job
SIZE = {}
def work():
    size = current_job().step("part 1", int, SIZE)
    current_job().suspend("pause", 60)
    return size
"""
    monkeypatch.syspath_prepend(tmp_path)
    for size in (1, 20):
        (tmp_path / "edited.py").write_text(source.format(size))
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        importlib.invalidate_caches()
        lq = make_lq()
        task = lq.task(importlib.import_module("edited").work)
        if size == 1:
            job = task.enqueue()
        lq.run_due()
        frozen.tick(60)
    assert job.result(0) == 1


def test_spawn_all_gives_each_item_its_own_child_in_any_order(lq, flow, finish, echo):
    orders = [[3, 40, 3, 7.5], [7.5, 3, 40, 3]]

    def body(job):
        items = orders.pop()
        return items == job.gather(job.spawn_all("all 4", echo, items))

    assert finish(flow(body)).result is True


def test_spawn_all_refuses_over_a_million_items(flow, finish, echo):
    job = flow(lambda job: job.spawn_all("all", echo, iter(int, 1)), retries=0)
    assert "has over 1,000,000 items" in finish(job).error.message


# Values.


class Patch(pydantic.BaseModel):
    name: str = ""
    age: int = 0


def patch() -> Patch:
    return Patch(age=3)


def test_every_run_gets_the_same_values(flow, finish):
    runs, oslo = [], ZoneInfo("Europe/Oslo")

    def body(job):
        now = job.step("now", datetime.now, oslo)
        fields = job.step("patch", patch).model_dump(exclude_unset=True)
        plain = job.step("plain", lambda: (Decimal("1.10"), {40, 3}, b"\xff"))
        runs.append((now, now.tzinfo, fields, plain, list(plain[1])))
        pause()

    assert finish(flow(body)).state == "succeeded"
    assert runs[0] == runs[1]
    assert runs[0][1:4] == (oslo, {"age": 3}, (Decimal("1.10"), {3, 40}, b"\xff"))


def test_a_step_whose_value_cannot_be_stored_is_done_all_the_same(flow, finish, shop):
    def charge():
        shop.do("charge")
        return object()

    def body(job):
        with suppress(Exception):
            return job.step("charge", charge)
        return shop.step("wallet")

    job = flow(body)
    info = finish(job)
    assert (info.state, info.attempt, info.steps) == ("dead", 1, ("charge",))
    assert "no retry calls it again" in info.error.message
    job.retry()
    assert (finish(job).state, job.result(0), shop.calls) == ("succeeded", None, ["charge"])


def test_a_retry_gets_no_none_that_the_hint_forbids(flow, finish, shop):
    def count() -> int:
        return shop.do("count")

    job = flow(lambda job: job.step("count", count))
    finish(job)
    job.retry()
    assert (finish(job).state, shop.calls) == ("dead", ["count"])


def test_a_result_that_was_not_stored_is_an_error_and_not_none(lq, flow, finish):
    large = lq.task(lambda: "x" * 2_000_000, name="large")
    size = lq.task(lambda: (640, 480), name="size")

    def body(job):
        children = [job.spawn("large", large), job.spawn("size", size)]
        missing, found = job.gather(children, return_errors=True)
        assert isinstance(missing, LiteQueueError) and not isinstance(missing, JobFailed)
        assert found == (640, 480)
        job.gather(children[0])

    info = finish(flow(body))
    assert (info.state, info.attempt, info.error.type) == ("dead", 1, "ResultNotStored")
    with pytest.raises(LiteQueueError, match="has succeeded, but its result was not stored"):
        lq.job(lq.jobs(task="large")[0].id).result(0)


def test_a_step_that_returns_what_a_spawn_stores_has_no_children(lq, flow, finish, fail):
    other = fail.using(retries=0).enqueue()

    def body(job):
        assert job.step("tricky", lambda: {"spawned": [other.id]}) == {"spawned": [other.id]}
        pause()
        raise Abort("Stop.")

    job = flow(body)
    finish(job)
    job.retry()
    assert other.info().state == "dead"


def test_a_step_whose_commit_fails_is_stored_with_the_failure(flow, finish, shop, monkeypatch):
    def save(*args):
        monkeypatch.undo()
        raise DatabaseUnavailable("The disk is full.")

    def pay(job):
        try:
            shop.step("card")
        except Exception:
            shop.step("wallet")

    monkeypatch.setattr(journal, "save", save)
    info = finish(flow(pay))
    assert (info.state, len(info.history), shop.calls) == ("succeeded", 1, ["card"])


# Async handlers, and steps that outlast their handler.


@pytest.mark.parametrize("how", ["timeout", "wait_for"])
def test_a_step_that_its_handler_cancels_times_out_in_every_run(lq, finish, shop, how):
    async def card():
        shop.do("card")
        await asyncio.Event().wait()

    @lq.task
    async def pay():
        job = current_job()
        try:
            if how == "timeout":
                async with asyncio.timeout(0.01):
                    await job.astep("card", card)
            else:
                await asyncio.wait_for(job.astep("card", card), 0.01)
        except TimeoutError:
            await job.astep("wallet", shop.do, "wallet")
        await job.asuspend("pause", 60)

    assert (finish(pay.enqueue()).state, shop.calls) == ("succeeded", ["card", "wallet"])


def test_a_task_group_fails_in_the_same_way_in_every_run(lq, finish, shop):
    shop.failing["fast"] = 1

    @lq.task
    async def both():
        job = current_job()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(job.astep("slow", asyncio.Event().wait))
                group.create_task(job.astep("fast", shop.do, "fast"))
        except* Declined:
            await job.astep("other", shop.do, "other")
        await job.asuspend("pause", 60)

    assert (finish(both.enqueue()).state, shop.calls) == ("succeeded", ["fast", "other"])


def test_a_step_that_is_cancelled_just_before_a_wait_is_not_called_again(lq, finish, shop):
    @lq.task
    async def race():
        job, begun = current_job(), asyncio.Event()

        async def slow():
            shop.do("slow")
            begun.set()
            await asyncio.Event().wait()

        loser = asyncio.create_task(job.astep("slow", slow))
        ready = asyncio.create_task(begun.wait())
        await asyncio.wait([loser, ready], return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        ready.cancel()
        await job.asuspend("pause", 60)

    assert (finish(race.enqueue()).state, shop.calls) == ("succeeded", ["slow"])


def test_a_long_loop_notes_only_its_first_steps_after_a_cancel(lq, monkeypatch):
    noted, note = [], journal.set_retry_block
    monkeypatch.setattr(journal, "set_retry_block", lambda *args: noted.append(note(*args)))

    @lq.task
    def loop():
        job = current_job()
        lq.job(job.id).cancel()
        until(lambda: job.interrupted)
        for number in range(150):
            job.step(f"item {number}", int)

    lq.start()
    job = loop.enqueue()
    until(lambda: job.info().state == "cancelled")
    assert (len(job.info().steps), len(noted)) == (150, 100)
    with pytest.raises(LiteQueueError, match="cannot simply run again"):
        job.retry()


async def in_group(*coroutines):
    async with asyncio.TaskGroup() as group:
        for each in coroutines:
            group.create_task(each)


@pytest.fixture(params=["wait_for", "shield", "gather", "group"])
def in_new_task(request):
    others = {"wait_for": functools.partial(asyncio.wait_for, timeout=WAIT), "group": in_group}
    return others.get(request.param) or getattr(asyncio, request.param)


def test_a_clean_up_counts_in_a_task_that_was_made_for_it(lq, finish, shop, in_new_task):
    shop.failing["use"] = 1

    @lq.task
    async def use():
        job = current_job()
        await job.astep("lock", shop.do, "lock")
        try:
            await in_new_task(job.astep("use", shop.do, "use"))
        finally:
            await in_new_task(job.astep("unlock", shop.do, "unlock"))

    assert (finish(use.enqueue()).state, shop.calls) == ("dead", ["lock", "use", "unlock"])


def test_and_its_own_failure_there_is_retried(lq, finish, shop, in_new_task):
    shop.failing |= {"card": 1, "wallet": 1}

    @lq.task
    async def pay():
        job = current_job()
        try:
            await job.astep("card", shop.do, "card")
        except Declined:
            await in_new_task(job.astep("wallet", shop.do, "wallet"))

    assert (finish(pay.enqueue()).state, shop.calls) == ("succeeded", ["card", "wallet", "wallet"])


def test_a_task_that_its_group_cancels_cleans_up_for_the_groups_error(lq, finish, shop):
    shop.failing["other"] = 1

    @lq.task
    async def both():
        job, locked, worked = current_job(), asyncio.Event(), asyncio.Event()

        async def use():
            await job.astep("lock", shop.do, "lock")
            try:
                locked.set()
                await worked.wait()
                await job.astep("use", shop.do, "use")
            finally:
                await job.astep("unlock", shop.do, "unlock")

        async def other():
            await locked.wait()
            await job.astep("other", shop.do, "other")
            worked.set()

        await in_group(use(), other())

    assert (finish(both.enqueue()).state, shop.calls) == ("dead", ["lock", "other", "unlock"])


def test_an_attempt_ends_only_when_its_other_steps_have(lq, finish, shop):
    shop.failing["fast"] = 1

    @lq.task
    async def both():
        job, failed = current_job(), asyncio.Event()

        async def slow():
            shop.do("slow")
            await failed.wait()

        try:
            await asyncio.gather(job.astep("slow", slow), job.astep("fast", shop.do, "fast"))
        finally:
            failed.set()

    assert (finish(both.enqueue()).state, shop.calls) == ("succeeded", ["slow", "fast", "fast"])


def test_a_step_in_a_thread_is_stored_even_after_a_timeout(lq, shop):
    cancelled = threading.Event()

    def slow():
        shop.do("slow")
        assert cancelled.wait(WAIT)

    @lq.task(timeout=0.5, backoff=lambda _: 0)
    async def work():
        try:
            await asyncio.to_thread(current_job().step, "slow", slow)
        finally:
            cancelled.set()

    job = work.enqueue()
    lq.start()
    job.result(WAIT)
    assert (shop.calls, job.info().history[0].outcome) == (["slow"], "timed_out")


@pytest.mark.parametrize("answered", [False, True])
def test_an_asyncio_timeout_around_a_wait_fires(lq, frozen, answered):
    @lq.task
    async def ask():
        async with asyncio.timeout(1) as over:
            pass
        try:
            async with asyncio.timeout(600), asyncio.timeout(6000):
                return await current_job().areceive("answer", str)
        except TimeoutError:
            return f"none, {over.expired()}"

    job = ask.enqueue()
    lq.run_due()
    frozen.tick(590)
    assert lq.run_due() == 0
    if answered:
        job.send("answer", "yes")
    frozen.tick(11)
    lq.run_due()
    assert job.result(0) == ("yes" if answered else "none, False")


def test_one_that_would_cut_a_suspend_short_is_refused(lq, finish):
    @lq.task
    async def nap():
        async with asyncio.timeout(30):
            await current_job().asuspend("nap", 3600)

    assert "inside an asyncio.timeout" in finish(nap.enqueue()).error.message


@contextmanager
def _traced():
    yield


@_traced()
def _decorated(n: int) -> Decimal:
    return Decimal(n)


def test_the_hints_of_a_lasting_function_are_read_once_and_a_jobs_own_wrapper_is_not_kept(
    flow, run, monkeypatch
):
    codecs, make, wrappers = [], step.Codec.__init__, []

    def body(job):
        monkeypatch.setattr(
            step.Codec, "__init__", lambda *a, **k: codecs.append(a[1]) or make(*a, **k)
        )
        for n in range(5):
            for fn in (_decorated, int, abs):
                assert job.step(f"{fn.__name__} {n}", fn, n) == n
        assert len(codecs) == len(set(codecs))
        wrapper = _traced()(_decorated)
        assert job.step("wrapped", wrapper, 1) == Decimal(1)
        wrappers.append(weakref.ref(wrapper))

    job = flow(body)
    run()
    codecs.clear()
    gc.collect()

    assert job.info().state == "succeeded"
    assert wrappers[0]() is None
