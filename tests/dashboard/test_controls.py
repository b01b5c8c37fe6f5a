"""Pauses, priorities, limits, schedules' times, forgetting and enqueueing, through HTTP."""

import html
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from typing import Literal

import pytest

from litequeue import Abort, Snooze, current_job
from tests.dashboard.helpers import NASTY, SHOWN, buttons, client_of, link, text, words
from tests.support import WAIT, until

ALREADY = "had been sent already"
OUTDATED = "has changed since that"


class Form:
    """The form of a page that has this button, or else its only one, as a browser would send it."""

    def __init__(self, response, label=None):
        assert response.status_code == 200, words(response.text)
        forms = re.findall(r'<form[^>]*method="post".*?</form>', response.text, re.DOTALL)
        markup = next(each for each in forms if not label or f">{label}</button>" in each)
        self.text, self.markup = words(markup), markup
        self.target = html.unescape(re.search(r' action="([^"]*)"', markup)[1])
        boxes = re.findall(
            r'<input (?!type="checkbox")[^>]*name="([^"]*)"[^>]* value="([^"]*)"', markup
        )
        boxes += re.findall(r'<textarea [^>]*name="([^"]*)"[^>]*>\n([^<]*)<', markup)
        self.values = {html.unescape(name): html.unescape(value) for name, value in boxes}
        ticks = re.findall(r'name="tick" value="(\w+)"([^>]*)> <b>([^<]*)', markup)
        self.ticks = {html.unescape(name): value for value, _, name in ticks}
        if ticks:
            self.values["tick"] = [value for value, rest, _ in ticks if "checked" in rest]

    def send(self, client, **typed):
        typed = {
            name if name in self.values else f"argument.{name}": v for name, v in typed.items()
        }
        assert typed.keys() <= self.values.keys()
        return client.post(self.target, data=self.values | typed)


def form_on(client, path, label):
    return Form(client.get(path), label)


def opened(client, path, label):
    return Form(form_on(client, path, label).send(client))


def for_ticked(client, path, label, *jobs):
    target = re.search(f'formaction="([^"]*)">{label}<', client.get(path).text)[1]
    return client.post(html.unescape(target), data={"id": [job.id for job in jobs]})


def states(*jobs):
    return [job.info().state for job in jobs]


@pytest.fixture
def other(make_lq):
    """A second dashboard, which has none of the code."""
    with client_of(make_lq()) as client:
        yield client


def race(form, *clients, **typed):
    start = threading.Barrier(len(clients))

    def send(client):
        start.wait(WAIT)
        return text(form.send(client, **typed))

    with ThreadPoolExecutor(len(clients)) as pool:
        return list(pool.map(send, clients))


# Jobs.


def test_a_job_is_paused_and_resumed_and_neither_form_acts_again(client, other, shop):
    path = f"/jobs/{shop.ready.id}"
    pause, late = form_on(client, path, "Pause"), form_on(client, path, "Pause")
    assert f"Paused job {shop.ready.id}." in text(pause.send(client))
    assert "is paused already" in text(late.send(client))
    resume = form_on(client, "/jobs?state=paused", "Resume")
    assert f"Resumed job {shop.ready.id}." in text(resume.send(client))
    assert ALREADY in text(pause.send(other))
    assert states(shop.ready) == ["ready"]
    shop.ready.pause()
    assert ALREADY in text(resume.send(other))
    assert states(shop.ready) == ["paused"]
    assert not {"Pause", "Set priority"} & buttons(client.get(f"/jobs/{shop.dead.id}")).keys()


def test_a_running_job_is_only_asked_to_pause_and_can_be_resumed_meanwhile(lq, client):
    began, finish = threading.Event(), threading.Event()
    job = lq.task(lambda: (began.set(), finish.wait(WAIT))[1], name="slow").enqueue()
    lq.start()
    assert began.wait(WAIT)
    path = f"/jobs/{job.id}"
    assert f"Asked to pause job {job.id}." in text(form_on(client, path, "Pause").send(client))
    assert "Resumed" in text(form_on(client, path, "Resume").send(client))
    assert "no job to resume" in text(for_ticked(client, "/jobs", "Resume ticked", job))
    told = text(Form(for_ticked(client, "/jobs", "Pause ticked", job)).send(client))
    assert "Asked 1 running job to pause" in told
    assert "Paused 1" not in told
    finish.set()
    assert job.result(WAIT)


def test_the_pause_of_a_workflow_tells_of_its_children(lq, client):
    child = lq.task(lambda: None, name="child")

    @lq.task
    def parent():
        current_job().gather([current_job().spawn("one", child.using(delay=60))])

    job = parent.enqueue()
    lq.run_due()
    told = text(form_on(client, f"/jobs/{job.id}", "Pause").send(client))
    assert f"Paused job {job.id}, and its unfinished descendants." in told
    assert lq.stats().paused == 2


@pytest.mark.parametrize("typed", ["", "high", "1.5", "9" * 12, NASTY])
def test_a_bad_priority_is_explained_and_kept_and_can_be_put_right(client, shop, typed):
    form = opened(client, f"/jobs/{shop.ready.id}", "Set priority")
    again = Form(form.send(client, priority=typed))
    assert "Priority must be" in again.text
    assert again.values["priority"] == typed
    assert "<img" not in again.markup
    assert "now has priority -7" in text(again.send(client, priority=" -7 "))
    assert shop.ready.info().priority == -7


def test_a_priority_that_has_changed_meanwhile_is_shown_first_even_after_a_typo(client, shop):
    form = opened(client, f"/jobs/{shop.ready.id}", "Set priority")
    shop.ready.update(priority=3)
    told = Form(Form(form.send(client, priority="x")).send(client, priority="9"))
    assert OUTDATED in told.text
    assert "Priority now 3" in told.text
    assert shop.ready.info().priority == 3
    assert "now has priority 9" in text(told.send(client))
    shop.ready.update(priority=3)
    assert ALREADY in text(told.send(client))
    last = opened(client, f"/jobs/{shop.ready.id}", "Set priority")
    shop.ready.cancel()
    assert "has finished" in text(last.send(client, priority="1"))


def test_ticked_jobs_are_paused_resumed_and_given_a_priority_once(client, other, shop):
    unticked, ticked = shop.send.enqueue("di"), (shop.ready, shop.scheduled, shop.dead)
    pause = Form(for_ticked(client, "/jobs", "Pause ticked", *ticked))
    assert "Pause 2 jobs?" in pause.text
    assert "Paused 2 jobs." in text(pause.send(client))
    assert states(*ticked, unticked) == ["paused", "paused", "dead", "ready"]
    priority = Form(for_ticked(client, "/jobs", "Set priority of ticked", *ticked))
    again = Form(priority.send(client, priority="top"))
    assert "not 'top'" in again.text
    assert "Gave 2 jobs priority 5." in text(again.send(client, priority="5"))
    assert [job.info().priority for job in (*ticked, unticked)] == [5, 5, 0, 0]
    resume = opened(client, "/jobs?state=paused", "Resume all")
    unticked.pause()
    shop.scheduled.cancel()
    assert "Resumed 1 job. 1 had changed." in text(resume.send(client))
    assert ALREADY in text(pause.send(other))
    assert states(shop.ready, unticked) == ["ready", "paused"]


# Limits.


def limit_of(lq, name):
    return next((e.concurrency, e.rate_limit) for e in lq.limits() if e.name == name)


def test_a_limit_shows_its_use_and_is_changed_and_reset_without_the_code(lq, other):
    began, finish = threading.Event(), threading.Event()
    limit = lq.limit("downloads", concurrency=1, rate_limit="100/s")
    fetch = lq.task(lambda: (began.set(), finish.wait(WAIT))[1], name="fetch", limit=limit)
    jobs = [fetch.enqueue() for _ in range(3)]
    lq.start()
    assert began.wait(WAIT)
    assert "downloads fetch 1 at once, 100/s 1 running 2 ready" in text(other.get("/limits"))
    assert "Shared limit downloads" in text(other.get("/task?task=fetch"))
    form = opened(other, "/limits", "Change")
    assert "Nothing was changed" in text(form.send(other))
    told = text(form.send(other, concurrency="3"))
    assert "3 at once, 100/s Changed. In the code: 1 at once, 100/s" in told
    until(lambda: states(*jobs) == ["running"] * 3)
    finish.set()
    reset = form_on(other, "/limits", "Reset")
    assert "Reset downloads to: 1 at once, 100/s." in text(reset.send(other))
    assert ALREADY in text(form.send(other, concurrency="3"))
    limit.set(concurrency=3)
    assert ALREADY in text(reset.send(other))
    assert limit_of(lq, "downloads") == (3, "100/s")


def test_a_box_that_was_left_alone_still_follows_the_code(lq, make_lq, client):
    lq.limit("mail", concurrency=1, rate_limit="1/s")
    opened(client, "/limits", "Change").send(client, concurrency="")
    deployed = make_lq()
    deployed.limit("mail", concurrency=1, rate_limit="9/s")
    assert limit_of(deployed, "mail") == (None, "9/s")


def test_a_bad_or_outdated_change_of_a_limit_changes_nothing(lq, client):
    limit = lq.limit("mail", concurrency=2)
    form = opened(client, "/limits", "Change")
    assert "must be from 0" in Form(form.send(client, concurrency="-1")).text
    again = Form(form.send(client, concurrency="7", rate_limit="fast"))
    assert 'such as "10/s"' in again.text
    assert (again.values["concurrency"], again.values["rate_limit"]) == ("7", "fast")
    assert "without its concurrency" in text(client.post("/limit/set?name=mail"), 400)
    assert "The nearest: 'mail'" in text(client.post("/limit/reset?name=mali"), 400)
    limit.set(concurrency=4)
    reset = form_on(client, "/limits", "Reset")
    limit.set(concurrency=0)
    assert OUTDATED in Form(again.send(client, rate_limit="")).text
    assert OUTDATED in text(reset.send(client))
    assert limit_of(lq, "mail") == (0, None)


def test_a_task_without_a_limit_is_given_one_from_its_page(lq, client, shop):
    opened(client, "/task?task=send", "Change its limit").send(client, concurrency="0")
    lq.run_due()
    assert states(shop.ready) == ["ready"]
    assert "send send 0 at once starts none" in text(client.get("/limits"))


def test_holds_are_listed_by_key_and_only_those_that_were_shown_are_ended(lq, client):
    @lq.task(name="fetch", concurrency=2)
    def fetch(seconds):
        raise Snooze(seconds, hold=True)

    for key in [NASTY, *"abcdef"]:
        fetch.using(limit_key=key).enqueue(600)
    lq.run_due()
    page = client.get("/limits")
    assert f"{SHOWN}, ends in 9 min" in text(page)
    assert "and more keys" in text(page)
    assert "<img src=x" not in page.text
    fetch.using(limit_key="later").enqueue(3600)
    lq.run_due()
    assert OUTDATED in text(Form(page, "End holds").send(client))
    assert lq.limits()[0].held_until
    assert "Ended the holds" in text(form_on(client, "/limits", "End holds").send(client))
    assert lq.limits()[0].held_until is None


def test_a_dashboard_of_one_namespace_cannot_hold_up_the_others(make_lq):
    ours, theirs = make_lq(namespace="ours"), make_lq(namespace="theirs")
    theirs.task(lambda: None, name="secret", concurrency=1)
    tasks = [each.task(lambda: None, name="both", concurrency=2) for each in (ours, theirs)]
    theirs.start()
    with client_of(ours) as client:
        form = opened(client, "/limits", "Change")
        tasks[1].enqueue()
        assert "other namespaces" in Form(form.send(client, concurrency="0")).text
        assert "secret" not in text(page := client.get("/limits"))
        assert buttons(page) == {}
        for name in ("secret", "secrets"):
            refused = client.post(
                f"/limit/set?name={name}", data={"concurrency": 0, "rate_limit": ""}
            )
            assert "No worker has declared" in text(refused, 400)
    assert (limit_of(theirs, "both"), limit_of(theirs, "secret")) == ((2, None), (1, None))


# Schedules and conditions.

DIGEST = "/schedule?name=digest"


@pytest.fixture
def digest(lq, shop):
    lq.schedules.add("digest", shop.send, "0 3 * * *", ["ann"], tz="UTC")
    return lambda: lq.schedules.get("digest")


@pytest.mark.parametrize(
    ("typed", "rule"),
    [("5 4 * * mon", "5 4 * * mon"), ("1h30m", timedelta(hours=1.5)), ("never", None)],
)
def test_a_schedule_is_given_other_times_and_reset_once(lq, client, other, digest, typed, rule):
    form = opened(client, DIGEST, "Change times")
    assert (form.values["when"], form.values["tz"]) == ("0 3 * * *", "UTC")
    assert "Defined as 0 3 * * *" in text(form.send(client, when=typed))
    assert digest().rule == rule
    assert "digest edited" in text(client.get("/schedules"))
    unchanged = opened(client, DIGEST, "Change times")
    assert unchanged.values["when"] == typed
    assert "Nothing was changed" in text(unchanged.send(client))
    lq.schedules.update("digest", min_gap=60)
    reset = opened(client, DIGEST, "Reset")
    assert "Back to 0 3 * * * · UTC Also undone min_gap" in reset.text
    assert "Reset digest to: 0 3 * * *" in text(reset.send(client))
    assert ALREADY in text(form.send(other, when=typed))
    assert (digest().rule, digest().overridden) == ("0 3 * * *", False)


def test_a_schedule_that_no_worker_has_stored_is_moved_to_another_zone(lq, client):
    lq.cron("0 3 * * *", tz="UTC", name="digest")(lambda: None)
    opened(client, DIGEST, "Change times").send(client, tz="Asia/Tokyo")
    assert lq.schedules.get("digest").next_at.astimezone(UTC).hour == 18


def test_bad_or_outdated_times_are_explained_and_kept(lq, client, digest):
    form = opened(client, DIGEST, "Change times")
    for typed, cause in [
        ({"when": "61 * * * *"}, "61"),
        ({"when": "0 0 30 2 *"}, "0 0 30 2"),
        ({"when": "soon"}, "not a duration"),
        ({"when": "0"}, "duration"),
        ({"when": ""}, "write never"),
        ({"tz": "Mars/Olympus"}, "Mars/Olympus"),
        ({"tz": ""}, "Zone is empty"),
    ]:
        again = Form(form.send(client, **typed))
        assert cause in words(re.search('role="alert">(.*)</p>', again.markup)[1])
        assert typed.items() <= again.values.items()
    assert not digest().overridden
    lq.schedules.update("digest", 60)
    reset = opened(client, DIGEST, "Reset")
    lq.schedules.update("digest", 120)
    assert OUTDATED in Form(form.send(client, when="1h")).text
    assert OUTDATED in Form(reset.send(client)).text
    assert digest().rule == timedelta(seconds=120)


def test_a_stale_schedule_and_the_condition_that_it_waits_for_are_shown(lq, client):
    def on_mains():
        return False

    lq.every(3600, name="backup", first="now", requires=on_mains, stale_after=0.001)(lambda: None)
    lq.start()
    until(lambda: "backup stale waits for on_mains" in text(client.get("/schedules")))
    home = client.get("/")
    assert "default waits for on_mains" in text(home)
    assert "held up" not in text(home)
    assert "It has had none yet" in text(client.get(link(home, "Schedule backup is stale")))
    assert "backup waits for on_mains" in text(client.get("/tasks"))
    for path in ("/task?task=backup", f"/jobs/{lq.jobs()[0].id}"):
        assert "The condition on_mains is not met." in text(client.get(path))


# The timeline, and the ways to retry.


@pytest.fixture
def trip(lq):
    """It is dead after a clean-up. It goes through once `full` is false."""

    def call(name):
        trip.calls.append(name)
        if name == "hotel" and trip.full:
            raise ValueError("<b>no room</b>")

    @lq.task(retries=0)
    def trip():
        job = current_job()
        job.step("visa", call, "visa")
        job.step(NASTY, call, "flight")
        job.checkpoint({"note": "<i>" + "x" * 400})
        try:
            job.step("hotel", call, "hotel")
        except ValueError:
            job.step("refund", call, "refund")
            raise

    trip.calls, trip.full, trip.job = [], True, trip.enqueue()
    lq.run_due(raise_errors=False)
    trip.calls.clear()
    trip.full, trip.path = False, f"/jobs/{trip.job.id}"
    return trip


def test_the_timeline_has_the_checkpoint_and_the_handled_error_in_their_places(client, trip):
    page = client.get(trip.path)
    pattern = r'Step visa .* Checkpoint {"note":"<i>x+… .* Step hotel failed .*<b>no room</b> The h'
    assert re.search(pattern, text(page))
    assert client.get(link(page, "See all of it")).json() == {"note": "<i>" + "x" * 400}
    assert list(buttons(page)) == [
        "Delete",
        "Restart from the first step",
        "Forget steps and retry",
    ]


def test_only_the_ticked_steps_are_called_again_and_only_once(lq, client, other, trip):
    form = opened(client, trip.path, "Forget steps and retry")
    assert list(form.ticks) == ["visa", SHOWN, "hotel", "refund"]
    assert "refund cleaned up" in form.text
    assert "Tick at least one" in Form(form.send(client)).text
    ticks = [form.ticks[SHOWN], form.ticks["refund"]]
    again = Form(form.send(client, tick=[*ticks, "abc"]))
    assert again.values["tick"] == ticks
    assert sorted(ALREADY in told for told in race(again, client, other)) == [False, True]
    lq.run_due()
    assert (trip.calls, states(trip.job)) == (["flight", "hotel"], ["succeeded"])


def test_a_restart_calls_every_step_again_and_outdates_a_form_to_forget(lq, client, trip):
    form = opened(client, trip.path, "Forget steps and retry")
    opened(client, trip.path, "Restart from the first step").send(client)
    assert "Checkpoint" not in text(client.get(trip.path))
    trip.full = True
    lq.run_due(raise_errors=False)
    assert trip.calls == ["visa", "flight", "hotel", "refund"]
    assert OUTDATED in Form(form.send(client, tick=[form.ticks["refund"]])).text
    assert states(trip.job) == ["dead"]


def test_forgetting_names_the_children_that_it_retries(lq, client):
    @lq.task(retries=0)
    def child():
        raise Abort("no")

    @lq.task(retries=0)
    def parent():
        job = current_job()
        job.spawn("one", child)
        try:
            job.step("risky", int, "x")
        except ValueError:
            job.step("undo", int)
            raise

    job = parent.enqueue()
    lq.run_due(raise_errors=False)
    form = opened(client, f"/jobs/{job.id}", "Forget steps and retry")
    assert "This also retries 1 other job" in form.text
    assert "also retried 1 other job" in text(form.send(client, tick=[form.ticks["undo"]]))


# Enqueueing.

MAIL = "/task?task=mail"


@pytest.fixture
def mail(lq):
    @lq.task(name="mail", queue="emails")
    def mail(
        to: str,
        copies: int,
        cc: str | None,
        on: date = date(2030, 1, 1),
        tone: Literal["warm", "cold"] = "warm",
        **more: int,
    ) -> list:
        return [to, copies, cc, on.year, tone, more]

    lq.start()
    return mail


def test_a_task_that_has_had_no_job_is_enqueued_without_its_code(lq, mail, other):
    form = opened(other, "/tasks", "Enqueue")
    assert "date, as plain text. Such as 2030-01-31." in form.text
    typed = NASTY + "é" * 2000
    told = text(form.send(other, to=f"{typed}\r\n1", copies="2", on="2031-02-03", more='{"a": 1}'))
    [job] = lq.jobs()
    assert f"Enqueued job {job.id}." in told
    assert (job.queue, job.priority) == ("emails", 0)
    assert lq.job(job.id).result(WAIT) == [f"{typed}\n1", 2, None, 2031, "warm", {"a": 1}]


def test_the_options_of_a_new_job_and_the_chosen_namespace_are_kept(lq, mail, other):
    form = opened(other, f"{MAIL}&namespace=acme", "Enqueue")
    typed = {"to": '""', "copies": "1", "queue": "bulk", "priority": "4", "delay": "1h", "key": "k"}
    form.send(other, **typed)
    assert ALREADY in text(form.send(other, **typed))
    assert (
        "'k'" in Form(opened(other, f"{MAIL}&namespace=acme", "Enqueue").send(other, **typed)).text
    )
    [job] = lq.jobs()
    assert (job.namespace, job.queue, job.priority, job.key) == ("acme", "bulk", 4, "k")
    assert job.arguments["to"] == ""
    assert job.due_at > datetime.now(UTC) + timedelta(minutes=59)


def test_arguments_that_go_by_position_or_have_no_hint_are_typed_as_json(lq, client):
    lq.task(lambda first, /, *rest, flag=False: [first, rest, flag], name="mail")
    opened(client, MAIL, "Enqueue").send(client, first='"5"', rest="[1, null]", flag="true")
    lq.run_due()
    assert lq.jobs()[0].result == ["5", [1, None], True]


def test_bad_arguments_are_explained_and_kept(lq, mail, other):
    form = opened(other, MAIL, "Enqueue")
    for typed, cause in [
        ({"to": ""}, "to needs a value"),
        ({"copies": "two"}, "copies is not JSON"),
        ({"copies": '"2"'}, "'copies' does not fit"),
        ({"copies": "[" * 5000}, "copies is not JSON"),
        ({"on": "Friday"}, "'on' does not fit"),
        ({"tone": "</textarea><b>"}, "'tone' does not fit"),
        ({"more": "[]"}, "must be a JSON object"),
        ({"more": '{"to": 1}'}, "a box of its own"),
        ({"delay": "soon"}, "not a duration"),
    ]:
        typed = {"to": f"\n{NASTY}", "copies": "1"} | typed
        again = Form(form.send(other, **typed))
        assert cause in again.text
        assert set(typed.values()) <= set(again.values.values())
    assert "The nearest: 'mail'" in text(other.post("/task/enqueue?task=mial"), 404)
    assert lq.jobs() == []


def test_two_dashboards_with_one_form_enqueue_one_job(lq, client, mail, other):
    for number in range(1, 6):
        told = race(opened(client, MAIL, "Enqueue"), client, other, to="ann", copies="1")
        assert sorted(ALREADY in each for each in told) == [False, True]
        assert lq.stats().total_enqueued == number


def test_a_form_for_parameters_that_a_deploy_has_changed_is_shown_again(lq, make_lq, mail, other):
    form = opened(other, MAIL, "Enqueue")
    lq.stop()
    deployed = make_lq()
    deployed.task(lambda to, subject: None, name="mail")
    deployed.start()
    again = Form(form.send(other, to="ann", copies="1"))
    assert OUTDATED in again.text
    assert (again.values["argument.to"], again.values["argument.subject"]) == ("ann", "")
    assert lq.jobs() == []


@pytest.mark.parametrize("once", ["", "1." + "0" * 24])
def test_a_form_too_old_to_be_remembered_is_refused(client, shop, once):
    form = form_on(client, f"/jobs/{shop.ready.id}", "Pause")
    assert "over a week old" in text(form.send(client, once=once))
    assert states(shop.ready) == ["ready"]


def test_read_only_shows_it_all_and_takes_no_form(lq, client, shop, digest, trip):
    lq.limit("send").set(concurrency=1)
    lq.schedules.update("digest", 60)
    waiting = f"/jobs/{shop.scheduled.id}"
    pages = ["/limits", DIGEST, "/tasks", "/task?task=send", "/jobs?state=scheduled"]
    with client_of(lq, read_only=True) as viewer:
        for path in [*pages, trip.path, waiting]:
            assert "Read-only" in text(page := viewer.get(path))
            assert "<button" not in page.text.partition("<main")[2]
            targets = buttons(client.get(path)).values()
            assert {viewer.post(each).status_code for each in targets} == {403}
