"""Enqueueing by name, from a process that lacks the task's code."""

import functools
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from litequeue import DuplicateJob, InvalidArguments, Job, current_job
from tests.api.helpers import refused, states


@dataclass
class Address:
    city: str


@pytest.fixture
def worker(make_lq, ran):
    worker = make_lq()

    @worker.task(name="mail.send", aliases=["send_mail"], queue="mail", priority=7)
    def send(to: str, at: datetime = None, *, address: Address | None = None, copies: int = 1):  # noqa: RUF013
        ran.append((to, at, address, copies))
        return to.upper()

    worker.run_due()
    return worker


def test_json_values_reach_the_handler_as_its_types_under_its_defaults(lq, worker, ran):
    job = lq.named("mail.send").enqueue("ann", "2026-01-06T12:00:00Z", address={"city": "Oslo"})
    assert (job.info().queue, job.info().priority) == ("mail", 7)
    worker.run_due()
    assert job.result(0) == "ANN"
    assert ran == [("ann", datetime(2026, 1, 6, 12, tzinfo=UTC), Address("Oslo"), 1)]


def test_a_named_task_never_runs_a_job(lq, worker):
    send = lq.named("mail.send")
    job = send.enqueue("ann", None)
    assert (lq.run_due(), states(job)) == (0, ["ready"])
    with refused(TypeError, "no code to call"):
        send("ann")
    with refused(TypeError, "no code to declare"):
        lq.task(send, retries=0)


def test_an_alias_gives_the_task_under_its_present_name(lq, worker):
    assert lq.named("send_mail").enqueue("ann").info().task == "mail.send"


@pytest.mark.parametrize("name", ["mail.sned", "send"])
def test_an_unknown_name_is_refused_with_the_nearest(lq, worker, name):
    with refused(LookupError, "The nearest: 'mail.send'"):
        lq.named(name)


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, r"mail.send\(to: str, at: datetime = ..., .*missing 'to'"),
        (("ann",), {"cc": "bob"}, "no parameter 'cc'"),
        (("ann", None, 2), {}, "got 3 by position"),
        ((5,), {}, "Expected `str`, got `int`"),
        (("ann", "noon"), {}, "'at' does not fit"),
        (("ann",), {"address": {}}, "needs the field `city`"),
        (("ann", datetime.now(UTC)), {}, "pass JSON's own types"),
    ],
)
def test_arguments_that_cannot_fit_are_refused(lq, worker, args, kwargs, cause):
    with pytest.raises(InvalidArguments, match=cause):
        lq.named("mail.send").enqueue(*args, **kwargs)
    assert lq.jobs() == []


def test_it_can_be_spawned_batched_and_scheduled(frozen, lq, worker, ran):
    send = lq.named("mail.send")

    @lq.task
    def greet():
        job = current_job()
        return job.gather([job.spawn("one", send, "ann"), *job.spawn_all("rest", send, ["bob"])])

    parent = greet.enqueue()
    with lq.batch() as batch:
        batch.add(send, "cy")
    lq.schedules.add("digest", send, 60, args=["di"])
    frozen.tick(60)
    for each in (lq, worker, lq):
        each.run_due()
    assert parent.result(0) == ["ANN", "BOB"]
    assert sorted(call[0] for call in ran) == ["ann", "bob", "cy", "di"]


def test_it_keeps_on_dead_expires_and_the_limit(frozen, make_lq, ran):
    worker, lq = make_lq(), make_lq()
    mourn = worker.task(lambda job_id: ran.append(job_id), name="mourn")
    worker.task(lambda: 1 / 0, name="t", retries=0, on_dead=mourn, expires=5, concurrency=1)
    worker.run_due()
    late = lq.named("t").enqueue()
    frozen.tick(6)
    job = lq.named("t").using(limit_key="k").enqueue()
    worker.run_due(raise_errors=False)
    assert (states(late, job), ran) == (["cancelled", "dead"], [job.id])


def test_unique_for_knows_a_duplicate_of_what_the_code_enqueued(make_lq):
    worker, lq = make_lq(), make_lq()

    @worker.task(name="t")
    def task(n: float, *tags: str, mode: str = "fast", at: datetime | None = None): ...

    worker.run_due()
    task.using(unique_for=60).enqueue(1.0, "a")
    named = lq.named("t").using(unique_for=60)
    with pytest.raises(DuplicateJob):
        named.enqueue(1, "a", mode="fast")
    named.enqueue(1, "a", mode="slow")
    with refused(ValueError, "Give a key as well"):
        named.enqueue(1, at="2026-01-06T12:00:00Z")


def test_a_decorator_sees_keywords_and_supplies_what_it_injects(make_lq):
    def with_session(function):
        @functools.wraps(function)
        def wrapper(**kwargs):
            return function("session", **kwargs)

        return wrapper

    worker, lq = make_lq(), make_lq()
    worker.task(with_session(lambda session, to: [session, to]), name="t", injected=["session"])
    worker.run_due()
    job = lq.named("t").enqueue(to="ann")
    worker.run_due()
    assert job.result(0) == ["session", "ann"]


def test_a_hint_that_cannot_be_resolved_or_is_a_job_stops_no_worker(make_lq):
    worker, lq = make_lq(), make_lq()

    @worker.task(name="t")
    def task(other: Job, later: "Undefined" = None):  # noqa: F821
        return other.id

    worker.run_due()
    job = lq.named("t").enqueue(1)
    worker.run_due()
    assert job.result(0) == 1


def test_it_follows_the_latest_worker_of_its_namespace(make_lq):
    for namespace, queue in [(None, "old"), ("acme", "own"), (None, "new")]:
        worker = make_lq(namespace=namespace)
        worker.task(abs, name="t", queue=queue)
        worker.task(round, name=f"only.{namespace}")
        worker.run_due()
    jobs = [make_lq(namespace=each).named("t").enqueue(1).info() for each in (None, "acme", "b")]
    places = [(job.namespace, job.queue) for job in jobs]
    assert places == [("default", "new"), ("acme", "own"), ("b", "new")]
    with refused(LookupError, "No worker has declared"):
        make_lq(namespace="b").named("only.acme")


def test_a_task_of_this_process_is_known_before_any_worker_starts(lq, echo):
    job = lq.named("echo").enqueue(value=3)
    lq.run_due()
    assert job.result(0) == 3


def test_the_value_of_a_default_is_not_stored(lq):
    lq.task(lambda token="hunter2": None, name="t")
    lq.run_due()
    read = lq._shared.db.read
    [[stored]] = read(
        lambda tx: tx.cursor.execute("SELECT outline FROM litequeue_tasks").fetchall()
    )
    assert "token" in stored and "hunter2" not in stored
