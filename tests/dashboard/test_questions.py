"""What an operator asks in an incident, and the pages that answer."""

import html
import logging
import re
import threading
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from litequeue import JobLogHandler, current_job
from litequeue.dashboard import pages
from tests.dashboard.helpers import agree, job_ids, link, press, text, words
from tests.support import WAIT, until
from tests.worker.helpers import freeze

sqlite_only = pytest.mark.only("sqlite")


@pytest.fixture
def flaky(lq):
    @lq.task(name="flaky", backoff=lambda failures: 3600)
    def flaky() -> None:
        if current_job().attempt == 1:
            raise TimeoutError("no answer")

    return flaky


def test_failing_jobs_are_grouped_and_one_group_is_retried(lq, client, shop, flaky):
    retrying = [flaky.enqueue() for _ in range(2)]
    lq.run_due(raise_errors=False)
    page = client.get("/errors")
    assert re.search("in flaky no answer 2 jobs .* in charge the bank is down 1 job", text(page))
    assert job_ids(client.get(link(page, "2 jobs"))) == [job.id for job in reversed(retrying)]
    assert "no answer" not in text(client.get(link(page, "Dead")))
    assert "the bank" not in text(client.get(link(page, "Retrying")))
    agree(client, press(client, "/errors", "Retry"))
    assert [job.info().state for job in (*retrying, shop.dead)] == ["ready", "ready", "dead"]


@sqlite_only
def test_groups_of_only_the_newest_failures_say_so(lq, client, shop, monkeypatch):
    monkeypatch.setattr(pages, "_MOST_GROUPED", 2)
    for cents in range(2):
        shop.charge.enqueue(cents)
    lq.run_due(raise_errors=False)
    page = client.get("/errors")
    assert "2+ jobs" in text(page)
    assert "3 jobs" in text(client.get(link(page, "Group them all")))
    assert "Delete 3 " in text(press(client, "/errors", "Delete"))


@sqlite_only
def test_the_menu_of_times_on_dead_letters_goes_by_the_time_of_death(lq, client, shop):
    with freeze_time(datetime.now(UTC) + timedelta(days=1), real_asyncio=True):
        shop.dead.retry()
        lq.run_due(raise_errors=False)
        assert job_ids(client.get(link(client.get("/jobs?state=dead"), "1h"))) == [shop.dead.id]
        assert job_ids(client.get("/jobs?state=dead&since=1h")) == []


def test_a_tasks_failures_lead_to_its_jobs_even_once_they_have_succeeded(lq, client, shop, flaky):
    job = flaky.enqueue()
    lq.run_due(raise_errors=False)
    job.retry()
    flaky.using(delay=60).enqueue()
    lq.run_due()
    tasks = client.get("/tasks")
    assert re.search(r"flaky [\d.]+ /min 1 in all 1 failed 50.0% runs", text(tasks))
    page = client.get(link(tasks, "flaky"))
    bars = re.findall(r'<a id="(?:failed|succeeded)-[^>]* href="([^"]*)"', page.text)
    assert [job_ids(client.get(url.replace("&amp;", "&"))) for url in bars] == [[job.id]] * 2
    assert job_ids(client.get("/jobs?failed_before=2020-01-01")) == []


def test_a_schedule_shows_its_own_runs_and_how_the_last_one_went(lq, client, shop):
    for name in ("nightly", "other"):
        lq.schedules.add(name, shop.charge, 3600, [1])
    run = lq.schedules.run_now("nightly")
    assert "nothing will fire it Last not started" in text(client.get("/schedules"))
    lq.schedules.run_now("other")
    lq.run_due(raise_errors=False)
    every = client.get("/schedules")
    assert "Last dead started" in text(every)
    page = client.get(link(every, "nightly"))
    assert job_ids(page) == [run.id]
    assert f"dead started {run.info().started_at:%b %d, %H:%M:%S} UTC" in text(page)
    assert "ConnectionError: the bank is down" in text(page)
    run.delete()
    lq.start()
    until(lambda: lq.schedules.list()[0].served)
    every = client.get("/schedules")
    assert "no longer kept" in text(every)
    assert f"/jobs/{run.id}" not in every.text
    assert "nothing will fire it" not in text(every)


@sqlite_only
def test_every_kind_of_cause_is_shown_and_the_rest_are_a_link_away(lq, client, shop, flaky):
    flaky.enqueue()
    lq.run_due(raise_errors=False)
    for number in range(7):
        shop.send.using(queue=f"q{number}").enqueue("di")
    home = client.get("/")
    assert "1 job in default failed, and will be retried" in text(home)
    assert "1 dead job in payments" in text(home)
    every = text(client.get(link(home, "See 4 more")))
    assert [n for n in range(7) if f"1 job waiting in q{n}" not in every] == []


@sqlite_only
def test_a_running_job_shows_its_log_and_that_it_keeps_others_waiting(lq, client):
    log = logging.getLogger("dashboard_test")
    log.addHandler(handler := JobLogHandler())

    @lq.task
    def export() -> None:
        log.warning("<b>half</b> done")
        current_job().sleep(WAIT)

    job = export.enqueue()
    lq.start(threads=1)
    until(job.logs)
    log.removeHandler(handler)
    export.enqueue()
    page = client.get(f"/jobs/{job.id}")
    assert "WARNING <b>half</b> done" in text(page)
    assert client.get(link(page, "As text")).text.endswith("#1 WARNING <b>half</b> done\n")
    assert "1 job waiting for a free thread" in text(client.get("/"))
    lq.select().cancel()


@sqlite_only
def test_a_frozen_worker_is_marked_and_so_are_the_jobs_of_a_dead_one(app, lq, client):
    app.write("""
        from litequeue.worker.dispatch import heartbeat

        heartbeat.FROZEN_AFTER = 500_000
        lq = LiteQueue(DATABASE)
        work = lq.task(lambda: wait_for("go"), name="work")
    """)
    owner = app.spawn("work.enqueue(); lq.run()")
    job = until(lambda: lq.jobs(state="running"))[0]
    freeze(lq, owner)
    until(lambda: lq.health().workers[0].frozen)
    assert '<span class="pill dotted dead">frozen' in client.get("/workers").text
    assert "1 of 1 worker in trouble" in text(client.get("/"))
    assert "Its worker is frozen." in text(client.get(f"/jobs/{job.id}"))
    assert "Resume or kill it. Its jobs stay with it" in text(client.get("/"))
    owner.kill()
    until(lambda: not lq.health().workers)
    assert "1 job left running by a worker that has died" in text(client.get("/"))
    assert "/worker?" not in client.get(f"/jobs/{job.id}").text
    assert "1 job waiting for a worker" in text(client.get("/workers"))
    assert "default waits for a worker" in text(client.get("/jobs"))
    assert f"#{job.id} waits for a worker" in text(client.get(f"/jobs/{job.id}"))


def test_a_workflow_is_a_timeline_of_steps_children_and_waits(lq, client, shop):
    @lq.task
    def publish() -> None:
        job = current_job()
        job.step("split", lambda: None)
        job.gather(job.spawn_all("pay", shop.charge, [1, 2]), return_errors=True)
        job.step("join", lambda: None)
        job.receive("approved", bool, timeout=3600)

    job = publish.enqueue()
    lq.run_due(raise_errors=False)
    first, second = job.id + 1, job.id + 2
    lq.job(second).delete()
    page = client.get(f"/jobs/{job.id}")
    assert re.search(
        f"Step split .* Spawn pay 2 children #{first} dead #{second} no longer kept .* Gather over "
        ".* Step join .* Message approved waiting times out in .* began",
        text(page),
    )
    assert "It waits for the message 'approved'." in text(page)
    assert job_ids(client.get(link(page, "All its children"))) == [first]
    assert link(client.get(f"/jobs/{first}"), f"#{job.id}") == f"/jobs/{job.id}"


def test_a_task_that_crashes_its_worker_counts_as_failing(app, lq, client):
    app.write("""
        lq = LiteQueue(DATABASE)
        work = lq.task(lambda: os._exit(1), name="work")
    """)
    app.run("work.enqueue()")
    for _ in range(5):
        assert app.spawn("lq.run_due()").wait(WAIT) == 1
        until(lambda: not lq.health().workers)
    with freeze_time(datetime.now(UTC) + timedelta(minutes=3), real_asyncio=True):
        lq.run_due(raise_errors=False)
    assert lq.stats().dead == 1
    assert "Failures 5 failed, 100.0%" in text(client.get("/"))
    assert "5 failed 100.0% runs 0.0 ms max 0.0 ms" in text(client.get("/tasks"))
    assert 'litequeue_task_failed_total{task="work"} 5.0' in client.get("/metrics").text


@sqlite_only
def test_the_rate_of_a_young_task_counts_from_its_first_attempt(lq, client):
    old, young = (lq.task(lambda: None, name=name) for name in ("old", "young"))
    with freeze_time("2030-01-01 10:00", real_asyncio=True) as time:
        old.enqueue()
        lq.run_due()
        time.move_to("2030-01-01 11:54")
        with lq.batch() as batch:
            for task in [old, young] * 59:
                batch.add(task)
        lq.run_due()
        time.move_to("2030-01-01 12:00")
        page = text(client.get("/tasks?order=rate"))
    assert re.search("young 9.83 /min .* old 1.00 /min", page)


def test_a_wait_that_is_over_shows_when_it_ended(lq, client):
    @lq.task
    def approve() -> None:
        current_job().suspend("cool off", 600)
        current_job().receive("verdict", bool)

    with freeze_time("2030-01-01 10:00", real_asyncio=True) as time:
        job = approve.enqueue()
        for moment in ("10:00", "10:30"):
            time.move_to(f"2030-01-01 {moment}")
            lq.run_due()
        time.move_to("2030-01-01 10:55")
        assert "verdict waiting began 25 min ago" in text(client.get(f"/jobs/{job.id}"))
        job.send("verdict", True)
        lq.run_due()
        time.move_to("2030-01-01 11:00")
        page = text(client.get(f"/jobs/{job.id}"))
    assert "cool off over 50 min ago Message verdict received 5 min ago" in page


def test_dead_children_come_first_and_both_pages_say_what_to_retry(lq, client):
    part = lq.task(lambda number: 1 // (number - 18), name="part", retries=0)

    @lq.task(retries=0)
    def whole() -> None:
        current_job().gather(current_job().spawn_all("parts", part, range(1, 21)))

    job = whole.enqueue()
    lq.run_due(raise_errors=False)
    page = client.get(f"/jobs/{job.id}")
    assert f"20 children #{job.id + 18} dead #{job.id + 1} " in text(page)
    assert "Retry this job, and its dead children are retried with it" in text(page)
    child = client.get(link(page, f"#{job.id + 18} dead"))
    assert f"Its parent, job {job.id} , is dead too" in text(child)


@sqlite_only
def test_dead_children_that_the_timeline_has_no_room_for_are_a_link_away(lq, client, shop):
    job = lq.task(
        lambda: current_job().spawn_all("pay", shop.charge, range(11)), name="w"
    ).enqueue()
    lq.run_due(raise_errors=False)
    assert (
        len(job_ids(client.get(link(client.get(f"/jobs/{job.id}"), "See every dead child")))) == 11
    )


@sqlite_only
def test_a_stopped_queue_comes_before_harmless_notices_and_idle_queues(lq, client):
    work = lq.task(lambda: None, name="work")
    for number in range(11):
        for _ in range(2):
            work.using(queue=f"idle{number}").enqueue()
    lq.run_due()
    for number in range(5):
        lq.queue(f"paused{number}").pause()
        for _ in range(2):
            work.using(queue=f"paused{number}").enqueue()
    work.using(after=work.using(delay=3600).enqueue()).enqueue()
    lq.schedules.add("digest", work, 3600)
    lq.schedules.pause("digest")
    work.using(queue="stopped").enqueue()
    for path in ("/", "/queues"):
        page = text(client.get(path))
        assert re.findall(r"waiting in (\w+)", page)[:2] == ["stopped", "paused0"]
        assert "schedule paused" not in page
        assert "Actions stopped held up" in page


@sqlite_only
def test_a_schedule_that_fails_comes_first(lq, client, shop):
    lq.schedules.add("a-digest", shop.send, 3600, ["ann"])
    lq.schedules.add("b-billing", shop.charge, 3600, [1])
    lq.start()
    run = lq.schedules.run_now("b-billing")
    until(lambda: run.info().state == "dead" and lq.schedules.list()[0].served)
    assert re.search("b-billing .* a-digest", text(client.get("/schedules")))


@sqlite_only
def test_a_worker_that_is_stopping_says_so(lq, client):
    began, release = threading.Event(), threading.Event()
    lq.task(lambda: began.set() or release.wait(WAIT), name="slow").enqueue()
    lq.start()
    assert began.wait(WAIT)
    (stopper := threading.Thread(target=lq.stop, kwargs={"timeout": WAIT})).start()
    until(lambda: "1 of 1 worker stopping" in text(client.get("/")))
    page = text(client.get("/workers"))
    release.set()
    stopper.join()
    assert ("stopping" in page, "alive" in page) == (True, False)


@pytest.fixture
def fail(lq):
    """Has a job die of each message, and returns the jobs."""

    @lq.task(name="fetch", retries=0)
    def fetch(message: str) -> None:
        raise RuntimeError(message)

    def fail(messages):
        jobs = [fetch.enqueue(message) for message in messages]
        lq.run_due(raise_errors=False)
        return jobs

    return fail


def causes(page):
    """The address of each cause's jobs, by its words."""
    found = re.findall(r'class="cause">\s*<th scope="row"><a href="([^"]*)">(.*?)</a>', page.text)
    return {words(label): html.unescape(url) for url, label in found}


def test_the_causes_within_one_type_of_error_are_told_apart_and_retried_apart(lq, client, fail):
    jobs = fail(f"order {n}: HTTP {429 if n >= 40 else 404}\nat {n}" for n in range(42))
    page = client.get("/errors")
    assert re.search(r"42 jobs .* order \* HTTP 404 40 jobs", text(page))
    assert "order * HTTP 429 2 jobs" in text(page)
    retry = re.findall(r'action="(/selection/retry[^"]*)"', page.text)[-1]
    question = client.post(html.unescape(retry))
    assert "Cause RuntimeError: order * HTTP 429" in text(question)
    agree(client, question)
    assert [job.id for job in lq.jobs(state="ready")] == [jobs[41].id, jobs[40].id]


def test_each_job_is_under_exactly_one_cause_whatever_its_message(client, fail):
    odd = [
        "",
        "a * b",
        "a x b",
        "a x y b",
        'no "C:\\new"',
        'no "C:\\old"',
        "[a]? é+",
        "ab ée",
        "x" * 999,
    ]
    odd += ["\nsecond line", "tab\there", "ends in \\", "\\" * 500]
    jobs = fail([*odd, *(f"user u{n} is gone for good" for n in range(12))])
    page = client.get("/errors")
    listed = {cause: job_ids(client.get(url)) for cause, url in causes(page).items()}
    assert sorted(each for ids in listed.values() for each in ids) == [job.id for job in jobs]
    assert (len(listed["user * is gone for good"]), listed['no "C:\\new"']) == (12, [jobs[4].id])


@sqlite_only
def test_causes_that_a_shared_page_has_no_room_for_are_a_link_away(client, shop, fail):
    fail(f"HTTP 40{n}" for n in range(8))
    page = client.get("/errors")
    assert (len(causes(page)), len(causes(client.get(link(page, "and 3 more jobs"))))) == (5, 8)


def test_a_piece_of_a_jobs_page_or_of_a_list_finds_the_job(lq, client):
    ship = lq.task(lambda order, to: None, name="ship")
    job = ship.using(meta={"tags": ["a b", 2]}).enqueue(7781, {"city": 'New "York", NY'})
    other = ship.enqueue(12, "7781")
    shown = text(client.get(f"/jobs/{job.id}"))
    for piece in (
        '"order": 7781',
        'order": 7781,',
        r'{ "city": "New \"York\", NY" }',
        '[ "a b", 2 ]',
    ):
        assert piece in shown
        assert job_ids(client.get("/find", params={"q": piece})) == [job.id], piece
    for piece, wanted in {"order=7781": job, "to='7781'": other}.items():
        assert piece in text(client.get("/jobs"))
        assert job_ids(client.get("/find", params={"q": piece})) == [wanted.id], piece
