"""What an operator asks in an incident, and the pages that answer."""

import logging
import re
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from litequeue import JobLogHandler, current_job
from litequeue.dashboard import pages
from tests.dashboard.helpers import agree, job_ids, link, press, text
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
    assert f"dead started {run.info().started_at:%b %d, %H:%M:%S}" in text(page)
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
        ".* Step join .* Message approved waiting times out in",
        text(page),
    )
    assert "It waits for the message 'approved'." in text(page)
    assert job_ids(client.get(link(page, "All its children"))) == [first]
    assert link(client.get(f"/jobs/{first}"), f"#{job.id}") == f"/jobs/{job.id}"
