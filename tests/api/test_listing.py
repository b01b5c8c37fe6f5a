import pytest

from litequeue import Activity, Backoff, JobNotFound, State, Stats, current_job
from tests.api.helpers import START, at, refused


def ids(found):
    return [job.id for job in found]


@pytest.fixture
def one_of_each(frozen, lq, echo, fail):
    """The ids of a job in every stored stage but running, by state, newest first."""
    succeeded, dead, cancelled = echo.enqueue(), fail.enqueue(), echo.enqueue()
    cancelled.cancel()
    limited = lq.task(abs, rate_limit="1/d").using(limit_key="k")
    started, parked = limited.enqueue(1), limited.enqueue(2)
    lq.run_due(raise_errors=False)
    fell_due, ready = echo.using(delay=1).enqueue(), echo.using(key="k").enqueue()
    later, blocked = echo.using(delay=60).enqueue(), echo.using(after=dead).enqueue()
    (paused := echo.enqueue()).pause()
    frozen.tick(5)
    return {
        "scheduled": ids([blocked, later]),
        "ready": ids([ready, fell_due, parked]),
        "running": [],
        "paused": [paused.id],
        "succeeded": ids([started, succeeded]),
        "dead": [dead.id],
        "cancelled": [cancelled.id],
    }


def test_a_new_database_shows_zeros(lq):
    assert lq.jobs() == lq.activity() == lq.queues() == lq.schedules.list() == []
    assert lq.stats() == lq.queue("q").stats() == Stats()
    assert (lq.queue("q").purge(), lq.queue("q").retry_dead(), lq.run_due()) == (0, 0, 0)


def test_listings_and_counts_agree_on_every_state(lq, one_of_each):
    assert {state: ids(lq.jobs(state=state)) for state in State} == one_of_each
    assert lq.stats() == Stats(2, 3, 0, 2, 1, 1, 5, 10, 2, 1, 1, 1, paused=1)


def test_filters_find_jobs_behind_thousands_of_newer_ones(lq, one_of_each, echo):
    with lq.batch() as batch:
        for _ in range(2100):
            batch.add(echo.using(queue="flood"))
    assert {s: ids(lq.jobs(state=s, queue="default")) for s in State} == one_of_each
    old = sorted((id for group in one_of_each.values() for id in group), reverse=True)
    assert ids(lq.jobs(queue="default", limit=4)) == old[:4]
    assert ids(lq.jobs(task="fail")) == one_of_each["dead"]
    assert ids(lq.jobs(key="k")) == one_of_each["ready"][:1]
    assert ids(lq.jobs(state="ready", limit=5000)) == ids(batch.jobs)[::-1] + one_of_each["ready"]


def test_pages_cover_each_job_once(lq, echo):
    with lq.batch() as batch:
        for n in range(4500):
            batch.add(echo.using(queue="rare", priority=n % 7) if n % 100 == 0 else echo)
    seen = []
    while page := lq.jobs(queue="rare", limit=22, before_id=seen[-1] if seen else None):
        seen += ids(page)
    assert seen == ids(batch.jobs[::100])[::-1]
    assert ids(lq.jobs()) == ids(batch.jobs)[:-101:-1]


def test_since_is_on_the_time_of_enqueue(frozen, lq, echo):
    echo.enqueue()
    frozen.tick(10)
    new = echo.enqueue()
    assert ids(lq.jobs(since=at(10))) == [new.id]


@pytest.mark.parametrize(
    ("option", "value", "kind"),
    [
        ("state", "failed", ValueError),
        ("queue", "", ValueError),
        ("task", abs, TypeError),
        ("key", 5, TypeError),
        ("since", START.replace(tzinfo=None), ValueError),
        ("before_id", "5", TypeError),
        ("limit", 0, ValueError),
    ],
)
def test_a_bad_filter_is_refused(lq, option, value, kind):
    with refused(kind, option):
        lq.jobs(**{option: value})


def test_names_that_look_like_sql_stay_text(lq):
    name = "'; DROP TABLE litequeue_jobs; -- %s $row ? 🎉"
    job = lq.task(abs, name=name).using(queue=name, namespace=name, key=name).enqueue(-1)
    assert ids(lq.jobs(queue=name, namespace=name, task=name, key=name)) == [job.id]
    assert (lq.jobs(queue="%"), lq.run_due()) == ([], 1)


def test_stats_narrow_by_queue_task_and_namespace(lq, echo, fail):
    for task in (echo, echo.using(queue="q"), echo.using(queue="q", namespace="n"), fail):
        task.enqueue()
    scopes = [{}, {"queue": "q"}, {"task": "echo"}, {"namespace": "n"}]
    assert [lq.stats(**scope).ready for scope in scopes] == [4, 2, 3, 1]
    assert lq.queue("q").stats().ready == 1


def test_activity_has_an_entry_for_each_active_minute(frozen, lq):
    @lq.task(retries=0)
    def work(seconds):
        frozen.tick(seconds)
        assert seconds < 3

    work.enqueue(2), work.enqueue(4)
    lq.run_due(raise_errors=False)
    frozen.move_to(at(180))
    work.using(queue="q").enqueue(1)
    lq.run_due()
    first, second = Activity(START, 1, 1, 1, 2, 3, 4), Activity(at(180), 1, 0, 0, 0, 1, 1)
    assert lq.activity() == [first, second]
    assert lq.activity(queue="q") == lq.activity(since=at(61)) == [second]
    frozen.tick(7200)
    assert (lq.activity(), lq.activity(since=START)) == ([], [first, second])


def test_a_queue_object_with_a_namespace_sees_and_serves_it_alone(lq, echo, make_lq):
    tenant = make_lq(namespace="a")
    own = tenant.task(lambda value=None: value, name="echo")
    mine, foreign = own.using(key="k").enqueue(), echo.using(key="k").enqueue()
    lq.queue("hidden").pause()
    assert (ids(tenant.jobs()), tenant.stats().ready) == ([mine.id], 1)
    assert [(q.namespace, q.name) for q in tenant.queues()] == [("a", "default")]
    with pytest.raises(JobNotFound):
        tenant.job(foreign.id)
    for call in (tenant.jobs, tenant.stats, tenant.activity, own.using):
        with refused(ValueError, "confined to 'a'"):
            call(namespace="default")
    assert (tenant.run_due(), tenant.cancel(key="k")) == (1, False)
    own.enqueue()
    assert lq.run_due() == 2


def test_a_paused_queue_accepts_jobs_and_runs_them_on_resume(frozen, lq, echo, ran, make_lq):
    queue = lq.queue("a")
    queue.pause()
    queue.pause()
    for name, namespace in [("a", "default"), ("b", "default"), ("a", "n")]:
        echo.using(queue=name, namespace=namespace, delay=5).enqueue(f"{namespace}/{name}")
    frozen.tick(5)
    assert (lq.run_due(), ran) == (2, ["default/b", "n/a"])
    assert [each.paused for each in make_lq().queues()] == [True, False, False]
    queue.resume()
    assert (lq.run_due(), queue.paused, repr(queue)) == (1, False, "<Queue 'a' in 'default'>")


@pytest.mark.parametrize("state", [None, *(each.value for each in State if each != "running")])
def test_purge_deletes_the_waiting_jobs_or_those_in_a_state(lq, one_of_each, state):
    doomed = one_of_each[state] if state else one_of_each["scheduled"] + one_of_each["ready"]
    before = set(ids(lq.jobs()))
    assert lq.queue("other").purge(state=state) == 0
    assert lq.queue("default").purge(state=state) == len(doomed)
    assert set(ids(lq.jobs())) == before - set(doomed)
    assert (lq.stats().total_enqueued, lq.stats().total_succeeded) == (10, 2)


def test_purge_refuses_running_jobs_and_can_pick_a_task(lq, echo, fail):
    echo.enqueue(), fail.enqueue()
    with refused(ValueError, "running"):
        lq.queue("default").purge(state="running")
    assert lq.queue("default").purge(task="fail") == 1
    assert [job.task for job in lq.jobs()] == ["echo"]


def test_purge_works_through_thousands_of_jobs(lq, echo):
    with lq.batch() as batch:
        for task in [echo] * 1100 + [echo.using(delay=600)] * 1100:
            batch.add(task)
    assert lq.queue("default").purge() == 2200
    assert lq.stats() == Stats(total_enqueued=2200)


def test_purge_counts_jobs_that_wait_for_each_other_across_tasks(lq, echo, fail):
    job = None
    for task in (echo, echo, fail, echo, fail):
        job = task.using(after=job).enqueue()
    assert (lq.queue("default").purge(), lq.jobs()) == (5, [])


def test_retry_dead_revives_the_dead_jobs_of_a_queue_or_a_task(lq, fail):
    flaky = lq.task(
        lambda: 1 / (current_job().attempt - 1), name="t", retries=0, backoff=Backoff(first=0)
    )
    flaky.enqueue(), flaky.enqueue(), fail.enqueue(), fail.using(queue="other").enqueue()
    lq.run_due(raise_errors=False)
    assert (lq.queue("default").retry_dead(task="t"), lq.run_due()) == (2, 2)
    assert (lq.queue("default").retry_dead(), lq.stats().dead) == (1, 1)
