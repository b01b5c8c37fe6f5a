import re
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from litequeue import JobNotFound, current_job
from tests.dashboard.helpers import NASTY, SHOWN, agree, buttons, job_ids, link, press, text
from tests.support import WAIT, until

sqlite_only = pytest.mark.only("sqlite")


@sqlite_only
def test_a_job_offers_only_what_can_be_done_to_it(client, shop):
    offered = {
        state: set(buttons(client.get(f"/jobs/{getattr(shop, state).id}")))
        for state in ("scheduled", "ready", "succeeded", "dead")
    }
    assert offered == {
        "scheduled": {"Run now", "Pause", "Set priority", "Cancel", "Delete"},
        "ready": {"Pause", "Set priority", "Cancel", "Delete"},
        "succeeded": {"Delete"},
        "dead": {"Retry", "Delete"},
    }


@sqlite_only
def test_a_retry_returns_to_the_same_list_and_is_announced_once(client, shop):
    response = press(client, "/jobs?state=dead&task=charge", "Retry")
    assert response.url.raw_path == b"/jobs?state=dead&task=charge"
    assert f"Job {shop.dead.id} is due now." in text(response)
    assert shop.dead.info().state == "ready"
    assert "is due now" not in text(client.get("/"))


@sqlite_only
def test_a_refresh_does_not_take_the_flash(client, shop):
    client.post(f"/jobs/{shop.dead.id}/retry", follow_redirects=False)
    assert "is due now" not in text(client.get("/", headers={"X-Refresh": "1"}))
    assert "is due now" in text(client.get("/"))


@pytest.mark.parametrize(("label", "kept"), [("Retry", 1), ("Restart from the first step", 0)])
@sqlite_only
def test_only_a_restart_drops_the_steps(lq, client, label, kept):
    @lq.task(retries=0)
    def export() -> None:
        current_job().step("query", lambda: None)
        raise OSError

    job = export.enqueue()
    lq.run_due(raise_errors=False)
    response = press(client, f"/jobs/{job.id}", label)
    if not kept:
        assert job.info().state == "dead"
        agree(client, response)
    assert (job.info().state, len(job.info().steps)) == ("ready", kept)


@sqlite_only
def test_a_job_is_run_now_cancelled_and_deleted(client, shop):
    job, path = shop.scheduled, f"/jobs/{shop.scheduled.id}"
    press(client, path, "Run now")
    assert job.info().state == "ready"
    assert f"Cancelled job {job.id}." in text(press(client, path, "Cancel"))
    assert job.info().state == "cancelled"
    assert "had already finished" in text(client.post(f"{path}/cancel"))
    assert agree(client, press(client, path, "Delete")).url.path == "/jobs"
    with pytest.raises(JobNotFound):
        job.info()


@sqlite_only
def test_a_running_job_is_asked_to_stop(lq, client):
    release = threading.Event()
    job = lq.task(lambda: release.wait(WAIT), name="slow").enqueue()
    lq.start()
    until(lambda: job.info().state == "running")
    page = text(press(client, f"/jobs/{job.id}", "Cancel"))
    assert f"Asked job {job.id} to stop." in page
    assert "cancel pending" in page
    release.set()


@sqlite_only
def test_retry_all_and_delete_all_keep_to_the_filters(lq, client, shop):
    for namespace in ("acme", "acme", "zenith"):
        shop.charge.using(namespace=namespace).enqueue(1)
    shop.charge.using(queue="refunds").enqueue(1)
    lq.run_due(raise_errors=False)
    dead = "/jobs?state=dead"
    question = press(client, f"{dead}&namespace=acme", "Retry all")
    assert "Retry 2 dead jobs? Namespace acme" in text(question)
    assert "Retried 2 dead jobs." in text(agree(client, question))
    question = press(client, f"{dead}&queue=refunds", "Delete all")
    assert "Namespace All namespaces State dead Queue refunds" in text(question)
    assert "Deleted 1 dead job." in text(agree(client, question))
    assert "Retried 0 dead jobs." in text(client.post("/retry-dead?task=send"))
    assert "Deleted 0 jobs." in text(client.post("/purge?state=dead&task=send"))
    assert "Retried 2 dead jobs." in text(client.post("/retry-dead"))
    assert (lq.stats().dead, lq.stats(task="charge").ready) == (0, 4)


@sqlite_only
def test_a_programs_filters_are_refused_in_the_body_where_they_would_be_passed_over(client, shop):
    for path in ("/retry-dead", "/purge?state=dead"):
        for body in ({"data": {"queue": "emails"}}, {"json": {"queue": "emails"}}):
            assert "Filters go in the address" in text(client.post(path, **body), 400)
    assert "Retried 1 dead job." in text(client.post("/retry-dead", json={}))


@sqlite_only
def test_a_change_to_all_jobs_keeps_to_a_search_and_to_the_ticked_rows(lq, client, shop):
    assert "Cancelled 1 job." in text(agree(client, press(client, "/jobs?search=CY", "Cancel all")))
    assert (shop.scheduled.info().state, shop.ready.info().state) == ("cancelled", "ready")
    ticked = {"id": [shop.dead.id, shop.ready.id]}
    agree(client, client.post("/selection/delete?ticked=1&queue=emails", data=ticked))
    assert job_ids(client.get("/jobs")) == [shop.scheduled.id, shop.dead.id, shop.succeeded.id]
    assert "no job to delete" in text(client.post("/selection/delete?ticked=1"), 400)


@pytest.mark.parametrize(
    ("path", "label"),
    [("/jobs?state=dead", "Delete all"), ("/errors", "Delete"), ("/queue?queue=payments", "Purge")],
)
def test_a_yes_touches_only_the_jobs_that_the_question_counted(lq, client, shop, path, label):
    counted = shop.charge.enqueue(1) if label == "Purge" else shop.dead
    question = press(client, path, label)
    assert "Delete 1 " in text(question)
    later = shop.charge.enqueue(2)
    if label != "Purge":
        lq.run_due(raise_errors=False)
    assert "Deleted 1 " in text(agree(client, question))
    left = [job.id for job in lq.jobs()]
    assert later.id in left
    assert counted.id not in left


def test_a_second_yes_does_not_retry_a_job_that_has_died_again(lq, client, shop):
    question = press(client, "/jobs?state=dead", "Retry all")
    agree(client, question)
    lq.run_due(raise_errors=False)
    assert "Retried 0 dead jobs. 1 had changed" in text(agree(client, question))


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("/jobs/4", "Cancel"),
        ("/jobs/4", "Delete"),
        ("/queue?queue=emails", "Purge"),
        ("/jobs?state=scheduled&task=send", "Cancel all"),
        ("/jobs?state=scheduled&task=send", "Delete all"),
    ],
)
@sqlite_only
def test_no_dependent_is_cancelled_without_a_word(client, shop, path, label):
    stale = None if label == "Cancel" else press(client, path, label)
    dependent = shop.charge.using(after=shop.scheduled).enqueue(1)
    question = agree(client, stale) if stale else press(client, path, label)
    assert "This also cancels 1 other job" in text(question)
    assert "Namespace" in text(question)
    assert dependent.info().state == "scheduled"
    assert "That also cancelled 1 other job." in text(agree(client, question))
    assert dependent.info().state == "cancelled"


@sqlite_only
def test_a_button_on_a_page_that_is_out_of_date_does_nothing(lq, client, shop):
    retry = buttons(client.get("/jobs?state=dead"))["Retry"]
    delete = press(client, f"/jobs/{shop.dead.id}", "Delete")
    shop.dead.retry()
    lq.run_due(raise_errors=False)
    for response in (client.post(retry), agree(client, delete)):
        assert "has changed since that page was shown, and is now dead" in text(response)
    assert (shop.dead.info().state, shop.dead.info().attempt) == ("dead", 2)


def test_a_form_that_is_posted_many_times_at_once_acts_once(lq, client, shop):
    @lq.task
    def collect() -> list[int]:
        return [current_job().receive("number", int) for _ in range(2)]

    job = collect.enqueue()
    lq.run_due()
    lq.schedules.add("digest", shop.send, 3600, ["ann"])
    send = buttons(client.get(f"/jobs/{job.id}"))["Send"]
    assert "That is not JSON" in text(client.post(send, data={"value": "one"}))
    targets = [send, buttons(client.get("/schedules"))["Run now"]] * 4
    with ThreadPoolExecutor(len(targets)) as pool:
        list(pool.map(lambda each: client.post(each, data={"value": "1"}), targets))
    assert len(lq.jobs(schedule="digest")) == 1
    job.send("number", 2)
    lq.run_due()
    assert job.result(0) == [1, 2]


@sqlite_only
def test_run_now_says_when_the_job_waits_for_another(lq, client, shop):
    job = shop.send.using(after=shop.scheduled, delay=60).enqueue("di")
    told = text(press(client, f"/jobs/{job.id}", "Run now"))
    assert f"Job {job.id} cannot start yet. It waits for job {shop.scheduled.id}" in told
    lq.schedules.add("digest", shop.send, 3600, ["ann"])
    first = lq.schedules.run_now("digest")
    told = text(press(client, "/schedules", "Run now"))
    assert f"Job {first.id} is the run of digest." in told
    assert len(lq.jobs(schedule="digest")) == 1


@sqlite_only
def test_a_delete_returns_to_the_list_that_the_job_was_opened_from(client, shop):
    job = link(client.get("/jobs?state=dead&task=charge"), "charge", last=True)
    assert agree(client, press(client, job, "Delete")).url.query == b"state=dead&task=charge"


@sqlite_only
def test_a_queue_of_any_name_is_paused_resumed_and_purged(lq, client, shop):
    shop.send.using(queue=NASTY, namespace=NASTY).enqueue("di")
    queue = lq.queue(NASTY, namespace=NASTY)
    path = "/queue?" + urlencode({"namespace": NASTY, "queue": NASTY})
    assert f"Paused {SHOWN}." in text(press(client, path, "Pause"))
    assert queue.paused
    assert "The queue is paused" in text(client.get("/"))
    press(client, "/", "Resume")
    assert not queue.paused
    assert "Deleted 1 waiting job." in text(agree(client, press(client, path, "Purge")))
    assert (queue.stats().ready, lq.stats().ready) == (0, 1)


@sqlite_only
def test_a_schedule_of_any_name_is_paused_resumed_and_run(lq, client, shop):
    lq.schedules.add(NASTY, shop.send.using(namespace="acme"), "30 2 * * *", ["di"], tz="UTC")
    assert "30 2 * * * · UTC · send" in text(client.get("/schedules"))
    press(client, "/schedules", "Pause")
    assert lq.schedules.list()[0].paused
    press(client, "/schedules", "Resume")
    assert not lq.schedules.list()[0].paused
    response = press(client, "/schedules", "Run now")
    (job,) = lq.jobs(namespace="acme")
    assert f"Job {job.id} is the run of {SHOWN}." in text(response)
    question = press(client, "/schedules", "Remove")
    assert f"Namespace acme Schedule {SHOWN}" in text(question)
    assert "No schedules here yet" in text(agree(client, question))


@sqlite_only
def test_a_change_that_cannot_be_made_says_why_and_changes_nothing(lq, client, shop):
    shop.ready.cancel()
    shop.send.using(key="welcome", delay=3600).enqueue("di")
    before = lq.jobs()
    for path, (status, reason) in {
        "/jobs/99/retry": (404, "There is no job 99"),
        "/jobs/x/cancel": (400, "id is a number"),
        f"/jobs/{shop.succeeded.id}/retry": (400, "is succeeded"),
        f"/jobs/{shop.ready.id}/retry": (409, "welcome"),
        "/purge": (400, "lacks a queue"),
        "/purge?state=running": (400, "state must be one of"),
        "/purge?state=dead&queu=emails": (400, "'queu' is not a filter"),
        "/retry-dead?key=k": (400, "'key' is not a filter"),
        "/selection/delete?stat=dead": (400, "'stat' is not a filter"),
        "/queue/pause": (400, "lacks a queue"),
        "/schedule/run?name=nope": (404, "nope"),
    }.items():
        assert reason in text(client.post(path), status), path
    assert lq.jobs() == before
    from_a_page = client.post("/jobs/99/retry?back=queues")
    assert from_a_page.url.path == "/queues"
    assert "There is no job 99" in text(from_a_page)


def test_the_form_names_the_awaited_type_and_refuses_another(lq, client):
    job = lq.task(lambda: current_job().receive("approved", bool), name="wait").enqueue()
    lq.run_due()
    page = client.get(f"/jobs/{job.id}")
    assert "Value of approved (bool), as JSON" in text(page)
    send = buttons(page)["Send"]
    assert "waits for 'approved' as bool" in text(client.post(send, data={"value": '"yes"'}))
    assert job.info().state == "scheduled"
    client.post(send, data={"value": "true"})
    lq.run_due()
    assert job.result(0) is True


def test_a_job_that_refuses_a_plain_retry_is_told_so_alone_and_among_many(lq, client):
    @lq.task(name="order")
    def order():
        try:
            raise OSError("Declined.")
        finally:
            current_job().step("release", print)

    job = order.enqueue()
    lq.run_due(raise_errors=False)
    path = f"/jobs/{job.id}"
    assert "It cannot simply run again. It ran 'release'" in text(client.get(path))
    assert f"Job {job.id} cannot simply run again" in text(press(client, "/jobs", "Retry"))
    told = text(agree(client, press(client, "/jobs?state=dead", "Retry all")))
    assert "Retried 0 dead jobs." in told
    assert f"their pages say why: #{job.id}." in told
    assert job.info().state == "dead"
    agree(client, press(client, path, "Restart from the first step"))
    assert job.info().state == "ready"


def test_one_form_that_is_posted_to_two_processes_at_once_sends_once(app, lq, client):
    @lq.task
    def collect() -> None:
        while True:
            taken.append(current_job().receive("number", int))

    app.write("""
        from litequeue.store import messages
        from tests.dashboard.helpers import client_of

        def post(name, url):
            def send_with_the_other(*args, **kwargs):
                (HERE / name).touch()
                wait_for("a"), wait_for("b")
                send(*args, **kwargs)

            send, messages.send = messages.send, send_with_the_other
            note(client_of(LiteQueue(DATABASE)).post(url, data={"value": "1"}).status_code)
    """)
    taken, job = [], collect.enqueue()
    lq.run_due()
    url = re.sub("back=[^&]*&", "", buttons(client.get(f"/jobs/{job.id}"))["Send"])
    posters = [app.spawn(f"post({name!r}, {url!r})") for name in "ab"]
    assert [each.wait(WAIT) for each in posters] == [0, 0]
    lq.run_due()
    assert (taken, sorted(app.ledger())) == ([1], [["200"], ["400"]])


@sqlite_only
def test_cancel_all_tells_the_jobs_that_it_cancelled_from_those_that_it_asked(lq, client):
    began, release = threading.Event(), threading.Event()
    slow = lq.task(lambda: began.set() or release.wait(WAIT), name="slow")
    running, _ = slow.enqueue(), slow.using(delay=3600).enqueue()
    lq.start()
    assert began.wait(WAIT)
    told = text(agree(client, press(client, "/jobs?task=slow", "Cancel all")))
    release.set()
    assert "Cancelled 1 job. Asked 1 running job to stop. A job still succeeds if" in told
    assert running.result(WAIT) is True


@pytest.fixture
def family(lq, shop):
    """Job 5 is dead, and so are its children 6 and 7. Its child 8 is due in an hour."""

    @lq.task(name="order", retries=0)
    def order() -> None:
        charges = current_job().spawn_all("pay", shop.charge, [1, 2])
        current_job().spawn("remind", shop.send.using(delay=3600), "ann")
        current_job().gather(charges)

    order.enqueue()
    lq.run_due(raise_errors=False)


@pytest.mark.parametrize(
    ("path", "label", "will", "did"),
    [
        ("/jobs/5", "Retry", "retries 2 other jobs: #6, #7.", "retried 2 other jobs."),
        ("/jobs?task=order", "Retry", "retries 2 other jobs: #6, #7.", "retried 2 other jobs."),
        ("/jobs?task=order", "Retry all", "retries 2 other jobs: #6, #7.", "retried 2 other jobs."),
        ("/jobs/5", "Restart from the first step", "cancels 1 other job: #8.", "cancelled 1 other"),
        ("/jobs/5", "Delete", "cancels 1 other job: #8.", "cancelled 1 other job."),
    ],
)
def test_a_change_to_a_workflow_counts_its_other_jobs(lq, client, family, path, label, will, did):
    question = press(client, path, label)
    assert f"This also {will}" in text(question)
    assert lq.job(5).info().state == "dead"
    assert f"That also {did}" in text(agree(client, question))
    states = [lq.job(each).info().state for each in (6, 7, 8)]
    assert (
        states == ["ready", "ready", "scheduled"] if "Retry" in label else states[2] == "cancelled"
    )


@pytest.mark.parametrize("label", ["Cancel", "Delete"])
def test_the_loss_of_a_child_names_the_workflow_that_must_do_without(lq, client, family, label):
    lq.job(5).retry()
    lq.queue("payments").pause()
    lq.run_due()
    question = press(client, "/jobs/6", label)
    assert "1 other job must then do without: #5." in text(question)
    assert "1 other job must now do without." in text(agree(client, question))


@sqlite_only
def test_a_declared_schedule_that_is_removed_is_not_shown_as_about_to_run(lq, client):
    lq.every(3600)(lq.task(lambda: None, name="digest"))
    lq.start()
    until(lambda: lq.schedules.list()[0].served)
    page = text(agree(client, press(client, "/schedule?name=digest", "Remove")))
    assert "The code declares it, so it is back when a worker next starts." in page
    assert "Next nothing will fire it" in page
    assert not lq.schedules.list()[0].served
