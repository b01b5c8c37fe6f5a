"""What a workflow does outside its steps: enqueues, sends, follow-ups, and held children."""

import sqlite3
from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest

from litequeue import JobFailed, current_job
from litequeue.store import journal, messages
from tests.faults.tables import is_postgres


def arguments_of(lq, task):
    return [next(iter(job.arguments.values())) for job in reversed(lq.jobs(task=task.name))]


def connect(database):
    if is_postgres(database):
        return psycopg.connect(database.replace("+psycopg", ""))
    return sqlite3.connect(database)


def test_a_plain_enqueue_before_two_waits_is_made_once(lq, flow, finish, echo):
    ids = []

    def body(job):
        ids.append([echo.enqueue("mail").id, echo.enqueue("mail").id])
        job.suspend("first", 60)
        with lq.batch() as batch:
            batch.add(echo, "mail")
            batch.add(echo, "sms")
        job.suspend("second", 60)
        return job.gather(batch.jobs)

    assert finish(flow(body)).result == ["mail", "sms"]
    assert arguments_of(lq, echo) == ["mail", "mail", "mail", "sms"]
    assert ids == [ids[0]] * 3


def test_so_is_one_of_an_async_handler_with_a_set_in_any_order(lq, finish):
    orders = [[0, 8], [8, 0]]

    @lq.task
    def mail(to: set[int]) -> None: ...

    @lq.task
    async def invite():
        await mail.aenqueue(set(orders.pop()))
        await current_job().asuspend("pause", 60)

    finish(invite.enqueue())
    assert len(arguments_of(lq, mail)) == 1


def test_one_that_is_new_has_a_key_or_is_in_a_step_goes_through(lq, flow, finish, echo):
    runs = []

    def body(job):
        runs.append(len(runs))
        echo.enqueue(f"run {runs[-1]}")
        echo.using(key="k", on_duplicate="keep").enqueue("keyed")
        job.suspend("pause", 60)
        job.step("again", lambda: echo.enqueue("run 0").id)

    finish(flow(body))
    assert arguments_of(lq, echo) == ["run 0", "keyed", "run 1", "keyed", "run 0"]


def test_a_restart_makes_them_again(lq, flow, finish, run, echo):
    job = flow(lambda job: echo.enqueue("mail") and job.suspend("pause", 60))
    run()
    job.retry(restart=True)
    finish(job)
    assert arguments_of(lq, echo) == ["mail", "mail"]


def test_only_what_its_own_transaction_committed_is_recorded(lq, database, flow, finish, echo):
    target = flow(lambda job: [job.receive("word", str), job.receive("word", str)])
    commits = [True, True, False]

    def body(job):
        connection = connect(database)
        echo.using(connection=connection).enqueue("mail")
        target.send("word", "once", connection=connection)
        connection.commit() if commits.pop() else connection.rollback()
        connection.close()
        job.suspend("first", 60)
        job.suspend("second", 60)

    assert finish(flow(body)).state == "succeeded"
    target.send("word", "last")
    assert (arguments_of(lq, echo), finish(target).result) == (["mail"], ["once", "last"])


def test_a_plain_send_before_a_wait_is_made_once(flow, finish):
    target = flow(lambda job: [job.receive("word", str), job.receive("word", str)])
    finish(flow(lambda job: target.send("word", "once") or job.suspend("pause", 60)))
    target.send("word", "last")
    assert finish(target).result == ["once", "last"]


def test_a_message_that_comes_too_late_passes_to_the_follow_up(lq, frozen):
    done = []

    @lq.task
    def renew(customer: str) -> None:
        job = current_job()
        try:
            done.append(job.receive("stop", str, timeout=timedelta(days=30)))
        except TimeoutError:
            job.step("bill", done.append, "billed")
            renew.using(key=customer, on_duplicate="replace").enqueue(customer).send("stop", "2nd")

    first = renew.using(key="ada").enqueue("ada")
    lq.run_due()
    frozen.tick(timedelta(days=30, seconds=1))
    first.send("stop", "1st")
    lq.run_due()
    assert done == ["billed", "1st"]


def test_and_to_one_that_was_spawned(lq):
    @lq.task
    def renew(first: bool) -> str | None:
        if not first:
            return current_job().receive("stop", str)
        current_job().spawn("next", renew.using(key="ada", on_duplicate="replace"), False)
        return None

    renew.using(key="ada").enqueue(True).send("stop", "now")
    lq.run_due()
    assert [info.result for info in lq.jobs(key="ada")] == ["now", None]


def test_but_not_to_a_follow_up_that_someone_else_enqueued(lq):
    @lq.task
    def review(version: int) -> bool:
        return current_job().receive("approved", bool)

    first = review.using(key="doc").enqueue(1)
    lq.run_due()
    second = review.using(key="doc", on_duplicate="replace").enqueue(2)
    for _ in range(2):
        first.send("approved", True)
    lq.run_due()
    assert (first.result(0), second.info().state) == (True, "scheduled")


@pytest.mark.only("postgres")
def test_one_whose_transaction_commits_after_the_success_passes_too(lq, database):
    @lq.task
    def renew(number: int) -> int:
        current_job().receive("go", None)
        if number == 1:
            renew.using(key="k", on_duplicate="replace").enqueue(2)
        return number

    first = renew.using(key="k").enqueue(1)
    first.send("go")
    with connect(database) as connection:
        first.send("go", connection=connection)
        lq.run_due()
    lq.run_due()
    assert [job.result for job in lq.jobs()] == [2, 1]


@pytest.mark.parametrize("link", ["after", "sequence"])
@pytest.mark.parametrize("dies_first", [False, True])
def test_a_child_that_is_held_behind_a_dead_one_has_failed(lq, flow, finish, link, dies_first):
    broken = [True]

    @lq.task(retries=0)
    def stage(number: int) -> int:
        assert not (broken and number == 0)
        return number

    def body(job):
        children = []
        for number in range(3):
            using = {"after": children[-1:]} if link == "after" else {"sequence": "s"}
            children.append(job.spawn(f"stage {number}", stage.using(**using), number))
        if dies_first:
            job.suspend("pause", 60)
        return job.gather(children[::-1])

    job = flow(body)
    info = finish(job)
    assert (info.state, info.error.type) == ("dead", "JobFailed")
    assert f"Job {job.id + 3} is held behind job {job.id + 1}." in info.error.message
    broken.clear()
    job.retry()
    assert finish(job).result == [2, 1, 0]


def test_one_behind_a_dead_job_outside_the_gather_is_waited_for(lq, flow, run, echo, fail):
    outside = fail.using(retries=0).enqueue()

    def body(job):
        with suppress(JobFailed):
            job.gather(job.spawn("child", echo.using(after=outside), 1))

    job = flow(body)
    run()
    assert job.info().waiting_for.kind == "jobs"


def counting(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(name) or real(*args))
    return calls


def test_a_run_steps_over_each_message_of_the_wrong_type_once(flow, run, monkeypatch, caplog):
    job = flow(lambda job: [job.receive("n", int) for _ in range(10)])
    for value in [*"abcdefghijklmnopqrst", *range(10)]:
        job.send("n", value)
    reads = counting(monkeypatch, messages, "next_after")
    run()
    assert (job.result(0), len(reads)) == (list(range(10)), 30)
    assert "It skips 19 more too." in caplog.text


def test_a_run_reads_its_journal_once(flow, finish, monkeypatch):
    def body(job):
        for number in range(5):
            job.step(f"step {number}", int)
            job.suspend(f"pause {number}", 60)

    reads = counting(monkeypatch, journal, "check_claim")
    assert (finish(flow(body)).state, len(reads)) == ("succeeded", 5)
