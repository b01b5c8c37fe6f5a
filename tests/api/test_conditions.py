"""`requires=`: jobs start only while their task's conditions are true."""

import threading
from functools import partial

import pytest

from litequeue import Abort, LiteQueue, Wait, current_job
from litequeue.conditions import reachable
from litequeue.model import conditions as model
from litequeue.worker.dispatch import conditions
from tests.support import WAIT, until


class Switch:
    """A condition that a test sets, and that notes the threads which have asked it."""

    def __init__(self, on=False, name="online"):
        self.on, self.asked, self.__name__ = on, [], name

    def __call__(self):
        self.asked.append(threading.current_thread().name)
        return self.on


@pytest.fixture
def online():
    return Switch()


@pytest.fixture
def quick_rounds(monkeypatch):
    monkeypatch.setattr(conditions, "ROUND", 0.05)


@pytest.fixture
def one_round(monkeypatch):
    monkeypatch.setattr(conditions, "ROUND", 3600)


def waits_for(job, name="online"):
    return job.info().waiting_for == Wait("condition", name=name)


def test_a_job_waits_for_its_condition_at_no_cost_while_others_run(lq, echo, online, quick_rounds):
    job = lq.task(name="up", requires=online, priority=9)(lambda: "sent").enqueue()
    lq.start(threads=1)
    assert echo.enqueue(1).result(timeout=WAIT) == 1
    until(lambda: waits_for(job) and len(online.asked) > 2)
    assert (job.info().state, job.info().attempt, lq.health().ok) == ("ready", 0, True)
    until(lambda: lq.health().workers[0].unmet == ("The condition online is not met.",))
    online.on = True
    assert job.result(timeout=WAIT) == "sent"
    assert set(online.asked) == {"litequeue-condition"}
    until(lambda: lq.health().workers[0].unmet == ())


def test_run_due_leaves_a_job_until_all_its_conditions_are_true(lq, online):
    plugged = Switch(name="plugged")
    job = lq.task(name="up", requires=[plugged, online])(lambda: None).enqueue()
    assert (lq.run_due(), waits_for(job, "plugged"), len(online.asked)) == (0, True, 1)
    plugged.on = True
    assert (lq.run_due(), waits_for(job)) == (0, True)
    online.on = True
    assert (lq.run_due(), job.info().waiting_for) == (1, None)


def test_a_schedules_run_waits_for_its_condition(frozen, lq, online, ran):
    lq.every(60, name="every", requires=online)(lambda: ran.append("every"))
    lq.cron("* * * * *", name="cron", requires=online)(lambda: ran.append("cron"))
    for _ in range(4):
        assert lq.run_due() == 0
        frozen.tick(60)
    online.on = True
    lq.run_due()
    assert sorted(ran) == ["cron", "every"]
    assert [each.skipped_count for each in lq.schedules.list()] == [0, 0]


def test_no_condition_is_asked_while_no_job_waits_for_it(lq, echo, online, quick_rounds):
    task = lq.task(name="up", requires=online)(lambda: None)
    task.using(delay=3600).enqueue()
    lq.queue("held").pause()
    task.using(queue="held").enqueue()
    lq.start()
    echo.enqueue().result(timeout=WAIT)
    assert lq.wait_idle(WAIT)
    assert online.asked == []

    job = task.enqueue()
    until(lambda: lq.health().workers[0].unmet)
    job.cancel()
    until(lambda: not lq.health().workers[0].unmet)
    asked = len(online.asked)
    other = Switch(name="other")  # Its rounds show that time has passed.
    lq.task(name="other", requires=other)(lambda: None).enqueue()
    until(lambda: len(other.asked) > 3)
    assert len(online.asked) == asked


def test_ten_thousand_jobs_share_one_answer(lq, online, one_round):
    tasks = [lq.task(name=name, requires=online)(lambda: None) for name in "ab"]
    with lq.batch() as batch:
        for number in range(10_000):
            batch.add(tasks[number % 2])
    lq.start()
    until(lambda: waits_for(batch.jobs[-1]) and waits_for(batch.jobs[-2]))
    assert len(online.asked) == 1
    online.on = True
    assert lq.wait_idle(WAIT)  # It asks again, and does not wait for the round.
    assert (lq.stats().succeeded, len(online.asked)) == (10_000, 2)


def test_a_new_job_does_not_start_on_an_earlier_answer(lq, online, one_round):
    task, online.on = lq.task(name="up", requires=online)(lambda: None), True
    lq.start()
    task.enqueue().result(timeout=WAIT)
    online.on = False
    job = task.enqueue()
    until(lambda: waits_for(job))
    assert job.info().attempt == 0


def test_a_job_that_is_replaced_during_each_call_still_starts(lq, ran):
    def online():
        if not ran:
            debounced.enqueue()
        return True

    task = lq.task(name="sync", requires=online)(lambda: ran.append("sync"))
    debounced = task.using(key="k", on_duplicate="replace")
    job = debounced.enqueue()
    lq.start()
    job.result(timeout=WAIT)


def test_a_worker_comes_to_rest_beside_waiting_jobs_that_it_may_not_start(lq, online):
    job = lq.task(name="up", requires=online)(lambda: None).enqueue()
    lq.run_due()
    lq.limit("up").set(concurrency=0)
    lq.start()
    assert lq.wait_idle(WAIT)
    assert job.info().attempt == 0


@pytest.mark.parametrize("limit_key", [None, "k"])
@pytest.mark.parametrize("is_met", [True, False])
def test_a_job_keeps_its_place_under_a_shared_limit_while_its_condition_is_asked(
    lq, ran, monkeypatch, limit_key, is_met
):
    monkeypatch.setattr(conditions, "_PROMPT", WAIT)
    shared = lq.limit("shared", concurrency=1)
    first = lq.task(lambda: ran.append("first"), name="a", limit=shared, requires=Switch(is_met))
    second = lq.task(lambda: ran.append("second"), name="b", limit=shared)
    jobs = [task.using(limit_key=limit_key).enqueue() for task in (first, second)]
    lq.start()
    jobs[1].result(timeout=WAIT)
    assert ran == ["first"] * is_met + ["second"]


@pytest.mark.parametrize("then", ["drain", "come online", "cancel the first"])
def test_jobs_behind_a_limit_key_stay_parked_while_a_condition_is_false(
    lq, online, quick_rounds, then
):
    @lq.task(requires=online, concurrency=1)
    def upload(fails: bool):
        if fails and current_job().attempt == 1:
            online.on = False
            raise OSError

    online.on = True
    first, *rest = [upload.using(limit_key="k").enqueue(n == 0) for n in range(2 * WAIT)]
    lq.start()
    until(lambda: waits_for(first))
    assert all(map(waits_for, rest))
    if then == "drain":
        assert lq.stop(drain=True, timeout=WAIT)
        assert lq.stats().ready == 2 * WAIT
        return
    if then == "cancel the first":
        first.cancel()
        until(lambda: waits_for(rest[0]))
    online.on = True
    rest[2].result(timeout=WAIT)


def test_an_answer_from_before_the_machine_slept_starts_no_job(frozen, lq, online, one_round):
    @lq.task(requires=online)
    def upload():
        frozen.tick(7200)
        online.on = False

    online.on, jobs = True, [upload.enqueue(), upload.enqueue()]
    assert (lq.run_due(), waits_for(jobs[1])) == (1, True)


def test_a_job_keeps_its_place_while_its_condition_is_asked(lq, echo, ran, monkeypatch):
    monkeypatch.setattr(conditions, "_PROMPT", WAIT)
    echo.enqueue("plain")
    lq.task(name="up", requires=lambda: True, priority=1)(lambda: ran.append("urgent")).enqueue()
    lq.run_due()
    assert ran == ["urgent", "plain"]


@pytest.mark.parametrize("runs", ["thread", "async", "coroutine", "run_due"])
def test_a_failure_spends_no_retry_if_a_condition_is_then_false(lq, online, runs):
    def upload():
        online.on = current_job().attempt > 2
        raise ConnectionError("down")

    async def aupload():
        upload()

    handler = aupload if runs in ("async", "coroutine") else upload
    job = lq.task(name="up", requires=online, retries=0)(handler).enqueue()
    if runs != "run_due":
        lq.start(coroutines=4 if runs == "coroutine" else None)
    for attempt, state in [(1, "ready"), (2, "ready"), (3, "dead")]:
        online.on = True
        assert lq.run_due(raise_errors=False) if runs == "run_due" else lq.wait_idle(WAIT)
        info = job.info()
        assert (info.attempt, info.state, waits_for(job)) == (attempt, state, state == "ready")
    assert [(each.outcome, each.error.message) for each in info.history] == [("failed", "down")] * 3


def test_a_process_job_that_fails_or_dies_offline_spends_no_retry(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        def online():
            return (HERE / "online").exists()

        @lq.task(process=True, requires=online, retries=0)
        def upload():
            if (attempt := current_job().attempt) == 3:
                return "sent"
            (HERE / "online").unlink()
            os._exit(1) if attempt == 1 else 1 / 0
    """)
    output = app.run("""
        job = upload.enqueue()
        lq.start()
        for _ in range(3):
            (HERE / "online").touch()
            lq.wait_idle(30)
            print(job.info().state, job.info().error and job.info().error.type)
        lq.close()
    """)
    assert output.splitlines() == ["ready ProcessDied", "ready ZeroDivisionError", "succeeded None"]


def test_a_handler_that_hangs_past_its_timeout_offline_spends_no_retry(lq, online):
    let_go = threading.Event()

    @lq.task(requires=online, retries=0, timeout=0.05)
    def upload():
        online.on = False
        let_go.wait(WAIT)
        raise ConnectionError

    online.on, job = True, upload.enqueue()
    lq.start()
    try:
        until(lambda: job.info().history)
        assert (job.info().state, job.info().history[0].outcome) == ("ready", "timed_out")
    finally:
        let_go.set()
    until(lambda: waits_for(job) and job.info().worker is None)


@pytest.mark.parametrize("error", [Abort("no"), ValueError("not in retry_on")])
def test_an_error_that_is_never_retried_is_final_even_offline(lq, online, error):
    @lq.task(requires=online, retry_on=ConnectionError)
    def upload():
        online.on = False
        raise error

    online.on, job = True, upload.enqueue()
    lq.run_due(raise_errors=False)
    assert job.info().state == "dead"


def test_a_workflow_that_fails_offline_goes_on_from_its_steps(lq, online, ran):
    def send():
        online.on = current_job().attempt > 1
        if not online.on:
            raise ConnectionError

    @lq.task(requires=online, retries=0)
    def upload():
        current_job().step("pack", ran.append, "packed")
        current_job().step("send", send)

    job = upload.enqueue()
    for _ in range(2):
        online.on = True
        lq.run_due(raise_errors=False)
    assert (job.info().state, ran) == ("succeeded", ["packed"])


@pytest.mark.parametrize("started", [True, False], ids=["worker", "run_due"])
def test_a_handler_can_block_on_a_job_that_has_a_condition(lq, started, quick_rounds):
    answers = iter([False, False])
    inner = lq.task(name="inner", requires=lambda: next(answers, True))(lambda: 7)
    job = lq.task(name="outer")(lambda: inner.enqueue().result(timeout=WAIT)).enqueue()
    lq.start(threads=1) if started else lq.run_due()
    assert job.result(timeout=WAIT) == 7


def test_a_stop_that_interrupts_does_not_wait_for_an_answer_to_a_failure(lq, monkeypatch):
    monkeypatch.setattr(model, "HANGS_AFTER", 3600)
    asked_again, over, answers = threading.Event(), threading.Event(), iter([True])

    def online():
        return next(answers, False) or asked_again.set() or over.wait()

    job = lq.task(name="up", requires=online, retries=0)(lambda: 1 / 0).enqueue()
    lq.start()
    try:
        assert asked_again.wait(WAIT)
        assert lq.stop(interrupt=True, timeout=WAIT)
    finally:
        over.set()
    assert (job.info().state, job.info().error.type) == ("ready", "ZeroDivisionError")


def test_a_running_job_is_not_interrupted(lq, online, quick_rounds):
    began, let_go = threading.Event(), threading.Event()

    @lq.task(requires=online)
    def upload():
        began.set()
        return let_go.wait(WAIT) and not current_job().interrupted

    online.on, first = True, upload.enqueue()
    lq.start()
    assert began.wait(WAIT)
    online.on = False
    until(partial(waits_for, upload.enqueue()))
    let_go.set()
    assert first.result(timeout=WAIT) is True


def test_a_condition_that_raises_is_false_and_unhealthy(lq, database, quick_rounds, caplog):
    values = {}
    job = lq.task(name="up", requires=lambda: values["vpn"])(lambda: "sent").enqueue()
    lq.start()
    fault = "The condition <lambda> counts as not met, as it raised KeyError: 'vpn'."
    with LiteQueue(database) as onlooker:
        until(lambda: onlooker.health().last_error == fault)
    assert (lq.health().ok, lq.health().last_error) == (False, fault)
    until(lambda: [each for each in caplog.records if each.message == fault and each.exc_info])
    values["vpn"] = True
    assert job.result(timeout=WAIT) == "sent"
    until(lambda: lq.health().ok)


def test_a_condition_that_hangs_is_false_until_it_answers(lq, echo, monkeypatch):
    monkeypatch.setattr(model, "HANGS_AFTER", 0.1)
    mounted = threading.Event()
    job = lq.task(name="up", requires=mounted.wait)(lambda: "sent").enqueue()
    assert (lq.run_due(), waits_for(job, "wait")) == (0, True)
    lq.start(threads=1)
    assert echo.enqueue(1).result(timeout=WAIT) == 1
    until(lambda: "has not returned within 0.1 s" in (lq.health().last_error or ""))
    assert lq.stop(drain=True, timeout=WAIT)
    lq.start()
    until(lambda: lq.health().last_error)
    mounted.set()
    assert job.result(timeout=WAIT) == "sent"


def test_a_call_that_never_returns_does_not_decide_for_ever(lq, monkeypatch):
    monkeypatch.setattr(model, "HANGS_AFTER", 0.1)
    over = threading.Event()
    calls = iter([over.wait])
    job = lq.task(name="up", requires=lambda: next(calls, lambda: True)())(lambda: 1).enqueue()
    lq.start()
    try:
        assert job.result(timeout=WAIT) == 1
    finally:
        over.set()


def test_a_coroutine_is_not_taken_for_true(lq):
    async def online():
        return False

    job = lq.task(name="up", requires=lambda: online())(lambda: None).enqueue()
    assert (lq.run_due(), waits_for(job, "<lambda>")) == (0, True)


def test_each_worker_goes_by_its_own_answers(lq, database, online):
    job = lq.task(name="up", requires=online)(lambda: "here").enqueue()
    lq.start()
    until(lambda: waits_for(job))
    with LiteQueue(database) as other:
        other.task(name="up", requires=lambda: True)(lambda: "there")
        other.start()
        assert job.result(timeout=WAIT) == "there"


def test_a_job_no_longer_names_a_condition_that_its_task_has_lost(lq, database, online):
    task = lq.task(name="up", requires=online)(lambda: None)
    task.enqueue()
    lq.run_due()
    with LiteQueue(database) as newer:
        newer.task(name="up")(lambda: None)
        assert newer.run_due() == 1
    assert task.enqueue().info().waiting_for is None


def test_a_worker_whose_jobs_wait_for_hours_is_not_frozen(frozen, lq, online):
    lq.task(name="up", requires=online)(lambda: None).enqueue()
    lq.start()
    until(lambda: lq.health().workers[0].unmet)
    frozen.tick(7200)
    assert not lq.health().workers[0].frozen


async def is_online():
    return True


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (True, "a function, uncalled"),
        (["online"], "a function, uncalled"),
        (reachable, "calls reachable without arguments"),
        (is_online, "requires is async"),
    ],
)
def test_what_cannot_be_asked_is_refused_where_it_is_given(given, words):
    with pytest.raises(TypeError, match=words):
        LiteQueue().task(requires=given)
