import re
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from litequeue import Activity, LiteQueue, current_job
from litequeue.dashboard import charts
from litequeue.model import clock
from tests.dashboard.helpers import (
    NASTY,
    PAGES,
    SHOWN,
    TOKEN,
    buttons,
    client_of,
    job_ids,
    link,
    press,
    text,
)
from tests.support import WAIT, until

sqlite_only = pytest.mark.only("sqlite")


def test_a_new_database_shows_zeros_and_what_to_do_next(client):
    home = text(client.get("/"))
    assert "Scheduled 0 Ready 0 Running 0 Succeeded 0 Dead 0 Cancelled 0" in home
    assert "No attempt succeeded or failed in the last 1h" in home
    for path, hint in {
        "/jobs": "Call a task's enqueue",
        "/jobs?state=dead": "No dead jobs",
        "/jobs?state=paused": "No paused jobs",
        "/jobs?queue=emails": "No job fits these filters",
        "/queues": "A queue appears with its first job",
        "/schedules": "@lq.cron",
        "/workers": "lq.start()",
    }.items():
        assert hint in text(client.get(path))


def test_the_overview_counts_jobs_and_says_why_they_wait(client, shop):
    home = text(client.get("/"))
    assert "Scheduled 1 Ready 1 Running 0 Succeeded 1 Dead 1 Cancelled 0" in home
    assert "emails held up 1 1 0 1 0" in home
    assert "payments 0 0 0 0 1" in home
    assert "1 job waiting in emails: send No worker is alive." in home
    assert "Throughput 1 succeeded" in home
    assert "Failures 1 failed, 50.0% of attempts" in home


@sqlite_only
def test_a_task_that_no_worker_has_is_pointed_out(make_lq, client, shop):
    make_lq().start()
    assert "1 job waiting in emails: send No worker has this task." in text(client.get("/"))
    assert "No worker has this task." in text(client.get(f"/jobs/{shop.ready.id}"))


@sqlite_only
@pytest.mark.parametrize("span", charts.SPANS)
def test_a_queue_has_counts_and_charts_of_its_own(client, shop, span):
    page = text(client.get(f"/queue?queue=payments&span={span}"))
    assert "Ready 0 Running 0 Succeeded 0 Dead 1" in page
    assert "Failures 1 failed, 100.0%" in page
    assert re.search(r"(\d\d:\d\d ){4}UTC", page)
    assert "waiting" not in page


def test_charts_put_minutes_in_their_columns_and_weigh_means_by_attempts():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    window = charts.Window.ending(clock.from_datetime(noon), "6h")
    activity = [
        Activity(noon - timedelta(minutes=5), 9, 0, 1, 2, 0, 0),
        Activity(noon - timedelta(minutes=1), 0, 1, 11, 11, 0, 0),
        Activity(noon + timedelta(hours=1), 5, 0, 2, 2, 0, 0),
    ]
    done, failed, wait, run = charts.draw(activity, window)
    assert (done.figure, done.top, failed.figure) == ("14", "10/5 min", "1")
    assert done.shape == "M70.12 100v-90.0h.76V100zM71.12 100v-50.0h.76V100z"
    assert wait.columns[-2].label == "11:55 UTC: mean 2.0 s, max 11 s"
    assert wait.columns[0].label == "06:05 UTC: no attempts"
    assert wait.line == "M70 0.0L70.5 0.0L71.5 0.0h.5"
    assert run.line == "M70 100.0L70.5 100.0L71.5 100.0h.5"


def test_a_run_is_listed_with_its_schedule(lq, client, shop):
    lq.schedules.add("nightly", shop.send, 3600, ["di"])
    lq.schedules.run_now("nightly")
    assert "send for nightly" in client.get("/jobs").text


def test_jobs_are_filtered(client, shop):
    for query, jobs in {
        "": [shop.scheduled, shop.ready, shop.dead, shop.succeeded],
        "state=dead": [shop.dead],
        "queue=emails&state=ready": [shop.ready],
        "task=charge": [shop.dead],
        "key=welcome": [shop.ready],
        "since=1h&state=succeeded": [shop.succeeded],
        "since=0": [],
        "finished_since=1h": [shop.dead, shop.succeeded],
        "finished_before=2020-01-01T00:00": [],
        "error=BANK": [shop.dead],
        "search=Bob": [shop.ready],
        "before_id=3&before=9": [shop.dead, shop.succeeded],
        "namespace=other": [],
    }.items():
        assert job_ids(client.get(f"/jobs?{query}")) == [job.id for job in jobs], query
    assert "cents=995 ConnectionError: the bank is down" in text(client.get("/jobs"))


def test_paging_keeps_the_filter_and_shows_each_job_once(lq, client, shop):
    with lq.batch() as batch:
        for cents in range(89):
            batch.add(shop.charge, cents)
    first = client.get("/jobs?task=charge")
    second = client.get(link(first, "Older"))
    third = client.get(link(second, "Older"))
    shown = job_ids(first) + job_ids(second) + job_ids(third)
    assert shown == [job.id for job in lq.jobs(task="charge")]
    assert "Older" not in text(third)
    assert link(third, "Newest") == "/jobs?task=charge"
    newer = client.get(link(third, "Newer"))
    assert job_ids(newer) == job_ids(second)
    assert client.get(link(newer, "Newer")).url == first.url
    assert "past the end of the list" in text(client.get("/jobs?before=1"))
    assert "payments" in text(client.get("/queues?page=9"))


@sqlite_only
def test_many_queues_are_paged_and_the_overview_keeps_the_paused_one(lq, client, shop):
    with lq.batch() as batch:
        for number in range(60):
            batch.add(shop.send.using(queue=f"q{number:02}", delay=3600), "ann")
    lq.queue("q59").pause()
    home = client.get("/")
    assert "q59 paused" in text(home)
    assert "q30" not in text(home)
    first = client.get(link(home, "See all 62"))
    second = client.get(link(first, "Next"))
    assert re.findall(r"q(\d\d)", text(first) + text(second)) == [
        f"{n:02}" for n in (59, *range(59))
    ]


def test_a_job_shows_its_progress_steps_and_each_attempts_traceback(lq, client):
    release = threading.Event()

    @lq.task(name="export", backoff=lambda failures: 0)
    def export(rows: list[int]) -> str:
        job = current_job()
        job.step("query", lambda: None)
        if job.attempt < 3:
            raise OSError(f"trouble {job.attempt}")
        job.progress(3, 4, "uploading")
        release.wait(WAIT)
        return "all done"

    job = export.enqueue([1, 2])
    lq.start(threads=3, queues=["default"])
    until(lambda: job.info().progress)
    page = text(client.get(f"/jobs/{job.id}"))
    assert "3 of 4 · uploading Timeline Step query" in page
    assert '{ "rows": [ 1, 2 ] }' in page
    assert re.search("Attempt 2 failed .* OSError: trouble 2 Attempt 1 .* OSError: trouble 1", page)
    assert "3 of 4 · uploading" in text(client.get("/jobs?state=running"))
    worker = job.info().worker
    assert f"{worker} alive default 3 threads #{job.id}" in text(client.get("/workers"))
    assert job_ids(client.get(link(client.get(f"/jobs/{job.id}"), worker))) == [job.id]
    assert "1 worker, 3 threads" in text(client.get("/"))
    release.set()
    job.result(timeout=WAIT)
    assert 'Result "all done"' in text(client.get(f"/jobs/{job.id}"))


@sqlite_only
def test_huge_arguments_are_cut_short_and_can_be_seen_whole(client, shop):
    job = shop.send.enqueue("x" * 900_000)
    assert len(client.get("/jobs").text) < 20_000
    page = client.get(f"/jobs/{job.id}")
    assert len(page.text) < 40_000
    assert client.get(link(page, "See all 900,014 characters")).json() == job.info().arguments


@sqlite_only
def test_the_search_finds_a_job_by_its_id_or_its_key(client, shop):
    numbered = shop.send.using(key="4040").enqueue("di")
    for query in (shop.dead.id, f" #{shop.dead.id} "):
        assert client.get("/find", params={"q": query}).url.path == f"/jobs/{shop.dead.id}"
    assert job_ids(client.get("/find?q=welcome")) == [shop.ready.id]
    assert job_ids(client.get("/find?q=4040")) == [numbered.id]
    assert len(job_ids(client.get("/find?q="))) == 5


def test_a_number_that_is_an_id_and_also_a_customers_shows_every_match(client, shop):
    found = [
        shop.send.using(key="2").enqueue("di"),
        shop.send.using(meta={"customer": 2}).enqueue("ed"),
        shop.charge.using(namespace="acme").enqueue(2),
    ]
    page = client.get("/find?q=2")
    assert job_ids(page) == [job.id for job in reversed(found)]
    assert link(page, "job 2") == "/jobs/2"
    assert job_ids(client.get(link(page, "Show only jobs with exactly this key"))) == [found[0].id]
    assert job_ids(client.get("/find?q=2&back=jobs%3Fnamespace%3Dacme")) == [found[2].id]


@sqlite_only
def test_ordinary_text_is_not_escaped(lq, client, shop):
    name = "山田\u3000太郎\u00a0می\u200cخورم"
    job = shop.send.using(queue=name).enqueue(name)
    for path in ("/jobs", f"/jobs/{job.id}", "/queues"):
        page = client.get(path).text
        assert name in page
        assert not re.search(r"\\(u3000|xa0|u200c)", page), path


@sqlite_only
def test_the_chosen_namespace_narrows_every_page(lq, client, shop):
    theirs = shop.send.using(namespace="acme").enqueue("di")
    lq.schedules.add("digest", shop.send, 60, ["ann"])
    home = client.get(link(client.get("/"), "acme"))
    assert "Scheduled 0 Ready 1 Running 0 Succeeded 0 Dead 0" in text(home)
    assert job_ids(client.get(link(home, "Jobs"))) == [theirs.id]
    assert "digest" not in text(client.get(link(home, "Schedules")))
    assert "digest" in text(client.get("/schedules"))
    assert link(home, "litequeue") == "/?namespace=acme"
    assert "span=6h" in link(client.get("/?namespace=acme&span=6h"), "emails")


@sqlite_only
def test_opening_a_queue_or_a_schedule_does_not_choose_its_namespace(lq, client, shop):
    theirs = shop.send.using(namespace="acme", queue="theirs")
    job = theirs.enqueue("di")
    lq.schedules.add("digest", theirs, 60, ["ann"])
    queue = client.get(link(client.get("/queues"), "acme / theirs"))
    schedule = client.get(link(client.get("/schedules"), "acme / digest"))
    ready = client.get(link(queue, "Ready 1"))
    for page in (queue, schedule, ready, press(client, str(queue.url), "Pause")):
        assert "Namespace All" in text(page)
        assert (link(page, "Queues"), link(page, "Dead letters 1")) == (
            "/queues",
            "/jobs?state=dead",
        )
    assert job_ids(ready) == job_ids(client.get(link(ready, "All", last=True))) == [job.id]
    assert link(queue, "acme") == "/queues?namespace=acme"


@sqlite_only
def test_signing_in_leads_to_the_page_that_was_asked_for(lq, shop):
    for path in (f"/jobs/{shop.dead.id}/text?part=arguments", "/metrics", "/queue?queue=emails"):
        client = client_of(lq, token=TOKEN)
        page = client.post(buttons(client.get(path))["Sign in"], data={"token": TOKEN})
        assert (page.status_code, page.url.raw_path.decode()) == (200, path)


@sqlite_only
def test_a_queues_page_keeps_to_the_namespace_of_its_counts(lq, client, shop):
    shop.send.using(namespace="acme").enqueue("di")
    lq.run_due()
    page = client.get("/queue?queue=emails")
    assert "Throughput 2 succeeded" in text(page)
    succeeded = client.get(link(page, "Succeeded 2"))
    assert job_ids(succeeded) == [shop.ready.id, shop.succeeded.id]


@sqlite_only
def test_a_queue_confined_to_a_namespace_shows_and_changes_no_other(make_lq, shop):
    client = client_of(make_lq(namespace="acme"))
    assert job_ids(client.get("/jobs")) == []
    assert "emails" not in client.get("/metrics").text
    assert client.get(f"/jobs/{shop.dead.id}").status_code == 404
    assert client.get("/jobs?namespace=default").status_code == 400
    assert client.post(f"/jobs/{shop.dead.id}/delete").status_code == 404
    assert "Deleted 0 jobs" in text(client.post("/purge?state=dead"))


def test_html_and_control_characters_show_as_text_everywhere(lq, client):
    @lq.task(name=NASTY, queue=NASTY, retries=0, concurrency=1)
    def nasty(value: str) -> None:
        current_job().progress(1, 2, value)
        current_job().step(value, lambda: None)
        raise ValueError(value)

    task = nasty.using(namespace=NASTY)
    dead = task.using(key=NASTY).enqueue(NASTY)
    lq.run_due(raise_errors=False)
    ready = task.enqueue(NASTY)
    lq.schedules.add(NASTY, task, 3600, [NASTY])
    by_task = link(client.get(f"/jobs/{dead.id}"), SHOWN)
    queue = link(client.get("/queues"), SHOWN)
    own = [link(client.get("/tasks"), SHOWN), link(client.get("/schedules"), SHOWN), by_task, queue]
    for path in [*PAGES[:-1], f"/jobs/{dead.id}", f"/jobs/{ready.id}", *own]:
        page = client.get(path)
        assert SHOWN in text(page), path
        assert not re.search("<img src=x|[\r\x1b\u202e]", page.text), path
    assert job_ids(client.get(by_task)) == [ready.id, dead.id]
    assert "<img src=x" not in client.get("/jobs", params={"state": "<img src=x>"}).text


@sqlite_only
def test_a_bad_address_gets_a_page_that_says_what_is_wrong(client):
    for path, (status, reason) in {
        "/jobs/7": (404, "There is no job 7"),
        "/jobs/seven": (400, "id is a number"),
        "/jobs/-1": (400, "id is a number"),
        "/jobs/" + "9" * 5000: (400, "up to 18 digits"),
        "/jobs?state=done": (400, "state must be one of"),
        "/jobs?before=²": (400, "before is a number"),
        "/jobs?since=lately": (400, "is not a duration"),
        "/errors?finished_since=last-week": (400, "finished_since is a duration"),
        "/schedule?name=nope": (404, "no schedule 'nope'"),
        "/task?task=nope": (404, "a task called 'nope'"),
        "/worker?worker=nope": (404, "No live worker is called 'nope'"),
        "/jobs?queue=": (400, "queue must have 1 to 200"),
        "/jobs?task=%00": (400, "has a NUL"),
        "/workers?namespace=" + "n" * 201: (400, "namespace must have"),
        "/?span=1y": (400, "span must be one of"),
        "/queues?page=0": (400, "page must be from 1"),
        "/queue": (400, "lacks a queue"),
        "/queue?queue=nope": (404, "a queue called 'nope'"),
        "/static/..%2Fapp.py": (404, "Not Found"),
        "/static/app.py": (404, "Not Found"),
        "/nowhere": (404, "Not Found"),
        "/purge?state=dead": (405, "Method Not Allowed"),
    }.items():
        assert reason in text(client.get(path), status), path


@sqlite_only
def test_a_stray_parameter_does_no_harm_to_a_page(client, shop):
    for path in [*PAGES, "/queue?queue=emails"]:
        joint = "&" if "?" in path else "?"
        assert client.get(f"{path}{joint}self=1&path=2&back=3&%ff=4").status_code == 200


@sqlite_only
def test_looking_changes_nothing(lq, client, shop, database):
    lq.schedules.add("digest", shop.send, 60, ["ann"])
    more = [f"/jobs/{shop.ready.id}", "/queue?queue=emails", "/find?q=1", "/metrics", "/healthz"]
    with closing(sqlite3.connect(database)) as onlooker:
        before = onlooker.execute("PRAGMA data_version").fetchall()
        for path in PAGES + more:
            assert client.get(path).status_code == 200
        assert onlooker.execute("PRAGMA data_version").fetchall() == before


def test_the_queue_may_be_opened_after_the_app_is_built(database):
    lq = LiteQueue()
    client = client_of(lq)
    assert "lq.open(database)" in text(client.get("/"), 503)
    assert client.get("/healthz").status_code == 503
    with lq.open(database):
        assert "Overview" in text(client.get("/"))
        assert client.get("/healthz").status_code == 200


def test_a_paused_job_is_listed_counted_and_explained_and_can_be_cancelled(client, lq):
    job = lq.task(lambda: None, name="fetch").enqueue()
    job.pause()
    assert job_ids(client.get("/jobs?state=paused")) == [job.id]
    assert "1 paused job in default" in text(client.get("/"))
    assert "Dead Paused Oldest" in text(client.get("/queues"))
    assert 'state="paused"} 1.0' in client.get("/metrics").text
    assert "It is paused, and does not run" in text(client.get(f"/jobs/{job.id}"))
    press(client, f"/jobs/{job.id}", "Cancel")
    assert job.info().state == "cancelled"
