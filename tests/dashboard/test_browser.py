"""The dashboard in a real browser. Any console error or policy violation fails a test."""

import logging
import re
import threading
from datetime import timedelta

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect
from starlette.concurrency import run_in_threadpool

from litequeue import JobLogHandler, current_job
from litequeue.dashboard import asgi_app
from tests.dashboard.helpers import NASTY, PAGES, SHOWN, TOKEN, button, serving
from tests.support import WAIT, until

sqlite_only = pytest.mark.only("sqlite")


def expected(page, status):
    """Chromium logs each response that has an error's status."""
    page.errors[:] = [each for each in page.errors if status not in each]


def repair(page, lq, shop):
    """Fails a job, reads its traceback, retries it and sees it succeed without a reload."""
    lq.start()
    job = shop.charge.enqueue(1250)
    page.get_by_role("link", name="Dead letters").click()
    page.locator(f"#job-{job.id}").get_by_role("link", name="charge").click()
    traceback = page.locator("#attempt-1 pre")
    expect(traceback).to_be_visible()
    expect(traceback).to_contain_text('raise ConnectionError("the bank is down")')
    shop.broken = False
    lq.queue("payments").pause()
    button(page, "Retry").click()
    expect(page.locator("#state")).to_have_text("ready")
    lq.queue("payments").resume()
    expect(page.locator("#state")).to_have_text("succeeded")
    expect(page.locator("#result pre")).to_have_text("1250")
    lq.stop()


@sqlite_only
def test_a_failed_job_is_repaired_in_the_standalone_dashboard(lq, shop, database, command, page):
    page.goto(command(database).url)
    repair(page, lq, shop)


@sqlite_only
def test_the_printed_address_signs_in_and_signing_out_ends_a_copy_of_the_cookie(
    lq, database, command, browser, page
):
    address, _, token = (printed := command(database).url).partition("?token=")
    page.goto(printed)
    expect(page.locator("h1")).to_have_text("Overview")
    assert page.url == address
    assert token not in page.content()
    with browser.new_context(storage_state=page.context.storage_state()) as thief:
        stolen = thief.new_page()
        stolen.goto(address)
        expect(stolen.locator("h1")).to_have_text("Overview")
        button(page, "Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        expect(stolen.locator("h1")).to_have_text("Sign in")  # By its own refresh.
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Overview")
    page.close()
    expected(page, "401")


def test_a_failed_job_is_repaired_under_a_prefix_after_signing_in(lq, shop, page):
    site = FastAPI()
    site.mount("/ops/queue", asgi_app(lq, token=TOKEN))
    with serving(site) as url:
        page.goto(f"{url}/ops/queue")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        repair(page, lq, shop)
        page.close()
    expected(page, "401")


@sqlite_only
def test_a_queue_of_any_name_is_filtered_and_purged_only_once_confirmed(lq, shop, url, page):
    shop.send.using(queue=NASTY).enqueue(NASTY)
    page.goto(f"{url}/jobs")
    page.get_by_text("Queue Any").click()
    page.get_by_role("link", name=SHOWN).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="send").click()
    page.get_by_role("link", name=SHOWN).click()
    button(page, "Purge").click()
    expect(page.get_by_role("link", name="Back")).to_be_focused()
    behind = page.locator("main button", has_text="Pause").bounding_box()
    page.mouse.click(behind["x"] + 5, behind["y"] + 5)
    expect(button(page, "Delete it")).to_be_visible()
    page.keyboard.press("Escape")
    expect(button(page, "Purge")).to_be_focused()
    assert (lq.queue(NASTY).stats().ready, lq.queue(NASTY).paused) == (1, False)
    button(page, "Purge").click()
    button(page, "Delete it").click()
    expect(page.locator(".flash")).to_have_text("Deleted 1 waiting job.")
    assert lq.queue(NASTY).stats().ready == 0


@sqlite_only
def test_a_refresh_keeps_the_focus_and_stops_while_hidden_or_paused(lq, shop, url, page):
    page.clock.install()
    page.add_init_script("""{
        const real = fetch;
        window.fetches = 0;
        window.fetch = (...given) => (fetches++, real(...given));
    }""")
    page.goto(url)

    def hide(hidden):
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    def fetches_in_a_minute():
        before = page.evaluate("fetches")
        page.clock.run_for(60_000)
        return page.evaluate("fetches") - before

    pause = button(page.locator("#queues tr", has_text="payments"), "Pause")
    ready = page.locator("#counts .ready strong")
    page.mouse.click(0, 0)
    # As after a click: the button has the focus, and nothing keeps its row in place.
    pause.evaluate("button => button.focus({focusVisible: false})")
    hide(True)
    shop.ready.cancel()  # A note goes from above the focused button, and the rows change places.
    assert fetches_in_a_minute() == 0
    hide(False)
    expect(ready).to_have_text("0")
    expect(page.locator("#holdups")).not_to_contain_text("waiting")
    expect(pause).to_be_focused()
    button(page, "Live").click()
    shop.ready.retry()
    assert fetches_in_a_minute() == 0
    button(page, "Paused").click()
    expect(ready).to_have_text("1")
    expect(page.locator("#holdups")).to_contain_text("waiting")


@sqlite_only
def test_rows_stay_put_under_the_pointer(lq, shop, url, page):
    page.goto(f"{url}/jobs?state=dead")
    button(page, "Retry").hover()
    shop.charge.enqueue(1)
    lq.run_due(raise_errors=False)
    expect(page.locator("#sections .dead")).to_have_text("2")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("#live")).to_have_text("Held")
    page.mouse.move(0, 0)
    expect(page.locator("tbody tr")).to_have_count(2)


@sqlite_only
def test_a_queue_moves_up_the_list_only_once_its_button_is_left(shop, url, page):
    shop.ready.cancel()
    page.goto(f"{url}/queues")
    rows = page.locator("#queues tbody th")
    button(page, "Pause").last.focus()
    page.keyboard.press("Enter")
    expect(rows).to_have_text(["payments", "emails paused"])
    button(page, "Resume").blur()
    expect(rows).to_have_text(["emails paused", "payments"])


@sqlite_only
def test_the_keyboard_finds_a_job_and_the_theme_is_remembered(shop, url, page):
    page.emulate_media(color_scheme="dark")
    page.goto(url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    button(page, "Theme").press("Enter")
    page.keyboard.type(f"/{shop.dead.id}\n")
    expect(page.locator("#state")).to_have_text("dead")
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


@sqlite_only
def test_no_page_is_wider_than_a_phone(lq, shop, url, page):
    task = shop.send.using(queue="q" * 200, namespace="n" * 200)
    job = task.using(key="k" * 500).enqueue("x" * 2000)
    lq.schedules.add("s" * 200, task, 60, ["ann"])
    page.set_viewport_size({"width": 360, "height": 740})
    own = [f"/queue?queue={'q' * 200}", f"/schedule?name={'s' * 200}"]
    for path in [*PAGES, f"/jobs/{job.id}", *(f"{each}&namespace={'n' * 200}" for each in own)]:
        page.goto(url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.goto(f"{url}/jobs?state=dead")
    for part in (page.locator("tbody .id"), page.locator("tbody time"), button(page, "Retry")):
        expect(part).to_be_in_viewport(ratio=1)
    page.goto(f"{url}/schedules")
    expect(page.get_by_text("none yet")).to_be_in_viewport(ratio=1)


@sqlite_only
def test_a_page_says_when_the_server_cannot_answer_and_recovers(lq, database, url, page):
    page.goto(url)
    lq.close()
    expect(page.locator("#live")).to_have_text("Offline")
    lq.open(database)
    expect(page.locator("#live")).to_have_text("Live")
    expected(page, "503")


@sqlite_only
def test_it_works_without_javascript(shop, url, browser):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{url}/jobs?state=dead")
        button(page, "Retry all").click()
        button(page, "Retry it").click()
        expect(page.locator(".flash")).to_have_text("Retried 1 dead job.")


def double_click(page, name, then):
    """Its second half comes only once the page shows what the first has done."""
    button(page, name).first.click()
    expect(page.locator(".flash")).to_contain_text(then)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def count_posts(page):
    """Gives a function that says how many changes the page has asked for."""
    page.add_init_script("""{
        const real = fetch;
        window.posts = 0;
        window.fetch = (url, given) => (posts += given.method === "POST", real(url, given));
    }""")
    return lambda: page.evaluate("posts")


@sqlite_only
def test_a_double_click_or_a_double_enter_acts_once(lq, shop, url, page):
    lq.schedules.add("digest", shop.send, 3600, ["ann"])
    shop.charge.enqueue(1)
    lq.run_due(raise_errors=False)
    posts = count_posts(page)
    for path, name, then in [
        (f"/jobs/{shop.scheduled.id}", "Cancel", "Cancelled"),
        ("/queue?queue=emails", "Pause", "Paused"),
        ("/schedules", "Run now", "is the run of"),
        ("/jobs?state=dead", "Retry", "is due now"),
    ]:
        page.goto(url + path)
        double_click(page, name, then)
        assert posts() == 1, name
    assert shop.scheduled.info().state == "cancelled"
    assert (lq.queue("emails").paused, lq.stats().dead) == (True, 1)
    page.clock.install()
    page.goto(f"{url}/queue?queue=emails")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    button(page, "Resume").first.press("Enter")
    expect(button(page, "Pause")).to_be_focused()
    page.keyboard.press("Enter")
    assert (posts(), lq.queue("emails").paused) == (1, False)


@sqlite_only
def test_a_refresh_never_turns_a_focused_button_into_another(lq, shop, url, page):
    for namespace in ("acme", "zenith"):
        shop.send.using(namespace=namespace).enqueue("di")
        lq.queue("emails", namespace=namespace).pause()
    posts = count_posts(page)
    page.goto(url)
    page.mouse.click(0, 0)
    # As after a click: the button has the focus, and nothing holds its panel.
    resume = page.locator("#holdups form[action*=acme] button")
    resume.evaluate("button => button.focus({focusVisible: false})")
    lq.queue("emails", namespace="acme").resume()
    expect(resume).to_have_count(0)
    page.keyboard.press("Enter")
    assert posts() == 0
    assert lq.queue("emails", namespace="zenith").paused


def test_ticked_rows_are_deleted_and_the_scroll_and_the_filters_stay(lq, shop, url, page):
    jobs = [shop.charge.enqueue(cents) for cents in range(25)]
    lq.run_due(raise_errors=False)
    page.goto(f"{url}/jobs?state=dead")
    page.get_by_label("Error text").fill("bank")
    page.keyboard.press("Enter")
    expect(page).to_have_url(address := f"{url}/jobs?state=dead&error=bank")
    for job in jobs[10:12]:
        page.get_by_label(f"Tick job {job.id}", exact=True).check()
    scrolled = page.evaluate("scrollY")
    button(page, "Delete ticked").click()
    button(page, "Delete them").click()
    expect(page.locator("tbody tr")).to_have_count(24)
    assert (page.url, page.evaluate("scrollY") > scrolled / 2 > 0) == (address, True)
    button(page.locator(f"#job-{jobs[9].id}"), "Retry").click(trial=True)
    button(page.locator(f"#job-{jobs[9].id}"), "Retry").press("Enter")
    expect(page.locator(f"#job-{jobs[8].id}")).to_be_focused()


@sqlite_only
def test_a_page_is_not_live_while_the_server_hangs(lq, shop, page):
    release, dashboard = threading.Event(), asgi_app(lq, public=True)

    async def hanging(scope, receive, send):
        if (b"x-refresh", b"1") in scope.get("headers", ()) or scope.get("method") == "POST":
            await run_in_threadpool(release.wait, WAIT)
        await dashboard(scope, receive, send)

    with serving(hanging) as url:
        page.clock.install()
        page.goto(url)
        page.clock.run_for(12_000)
        expect(page.locator("#live")).to_have_text("No answer")
        expect(page.locator("#age")).to_have_text(re.compile(r"1\d s old"))
        button(page, "Pause").first.click()
        page.clock.run_for(1000)
        assert page.locator("#live").text_content() == "No answer"
        release.set()
        expect(page.locator("#live")).not_to_have_text("No answer")
        page.clock.fast_forward(21_000)
        expect(page.locator("#live")).to_have_text("Live")
        page.close()


@sqlite_only
def test_a_chart_is_read_by_keyboard_through_a_refresh_and_leads_to_its_jobs(lq, shop, url, page):
    page.goto(url)
    readout = page.locator("figure.failed output")
    page.locator("figure.failed svg").press("End")
    if "0 failed" in readout.text_content():  # The minute has turned.
        page.keyboard.press("ArrowLeft")
    shop.scheduled.cancel()
    expect(page.locator("#counts .cancelled strong")).to_have_text("1")
    expect(readout).to_contain_text(": 1 failed")
    page.keyboard.press("Enter")
    expect(page.locator("#jobs tbody tr")).to_have_id(f"job-{shop.dead.id}")


def test_a_workflow_gets_its_message_and_a_refusal_keeps_what_was_typed(lq, url, page):
    @lq.task
    def approve() -> str:
        return current_job().receive("verdict", str)

    job = approve.enqueue()
    lq.start()
    page.goto(f"{url}/jobs/{job.id}")
    page.get_by_label("Value of verdict").fill("café")
    button(page, "Send").click()
    expect(page.locator(".flash.refused")).to_contain_text("That is not JSON")
    expect(page.get_by_label("Value of verdict")).to_have_value("café")
    page.get_by_label("Value of verdict").fill('"café"')
    button(page, "Send").click()
    expect(page.locator("#result pre")).to_have_text('"café"')
    job.delete()
    expect(page.locator("main")).to_contain_text(f"Job {job.id} is not here")
    page.close()
    expected(page, "404")


@sqlite_only
def test_two_dashboards_on_one_host_keep_their_own_sessions(lq, page):
    one, two = f"{TOKEN}-1", f"{TOKEN}-2"
    with serving(asgi_app(lq, token=one)) as first, serving(asgi_app(lq, token=two)) as second:
        for url, token in ((first, one), (second, two)):
            page.goto(url)
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_have_text("Overview")
        page.goto(first)
        expect(page.locator("h1")).to_have_text("Overview")
        page.close()
    expected(page, "401")


@pytest.fixture
def mounted(lq):
    site = FastAPI()
    site.mount("/ops/queue", asgi_app(lq, public=True))
    with serving(site) as url:
        yield f"{url}/ops/queue"


def test_back_neither_moves_ticks_onto_other_jobs_nor_keeps_a_filters_text(shop, mounted, page):
    jobs = [shop.charge.enqueue(cents) for cents in range(3)]
    page.goto(f"{mounted}/jobs?task=charge")
    for job in jobs[1:]:
        page.get_by_label(f"Tick job {job.id}", exact=True).check()
    page.locator(f"#job-{jobs[0].id} th a").click()
    expect(page.locator("#state")).to_be_visible()
    newest = shop.charge.enqueue(9)
    page.go_back()
    expect(page.locator(f"#job-{newest.id}")).to_be_visible()
    expect(page.locator("input:checked")).to_have_count(0)
    box = page.get_by_label("Error text")
    box.fill("bank")
    box.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(5)
    expect(box).to_have_value("")
    page.go_forward()
    expect(box).to_have_value("bank")


@sqlite_only
def test_another_time_span_keeps_the_scroll_and_the_focus(shop, url, page):
    page.set_viewport_size({"width": 900, "height": 400})
    page.goto(url)
    page.evaluate("scrollTo(0, 300)")
    page.get_by_role("link", name="6h").press("Enter")
    expect(page.locator(".segments [aria-current]")).to_have_text("6h")
    expect(page.get_by_role("link", name="6h")).to_be_focused()
    assert page.evaluate("scrollY") == 300


@sqlite_only
def test_a_log_that_is_scrolled_up_stays_as_it_is(lq, url, page):
    log, go_on = logging.getLogger("scrolled"), threading.Event()
    log.addHandler(handler := JobLogHandler())

    @lq.task
    def export() -> None:
        for number in range(400):
            log.warning("row %d", number)
            if number == 199:
                go_on.wait(WAIT)
            elif number > 360:
                current_job().step(f"part {number}", int)

    job = export.enqueue()
    lq.start()
    until(lambda: len(job.logs()) == 200)
    page.clock.install()
    page.goto(f"{url}/jobs/{job.id}")
    box = page.locator(".log")
    box.evaluate("log => log.scrollTop = -1000")
    before = box.text_content(), box.bounding_box()
    go_on.set()
    job.result(WAIT)
    log.removeHandler(handler)
    page.clock.run_for(10_000)
    expect(page.locator("#live")).to_have_text("Held")
    assert (box.text_content(), box.bounding_box()) == before
    box.evaluate("log => log.scrollTop = 0")
    expect(page.locator("#timeline")).to_contain_text("part 399")
    expect(box).to_contain_text("row 399")
    expect(box).to_be_in_viewport(ratio=1)


@sqlite_only
def test_times_are_in_the_viewers_zone_with_utc_on_hover(shop, url, browser):
    with browser.new_context(timezone_id="Asia/Kolkata") as context:
        page = context.new_page()
        page.goto(f"{url}/jobs/{shop.scheduled.id}")
        shop.scheduled.cancel()
        for label, at in [("Due", "due_at"), ("Finished", "finished_at")]:  # One is by a refresh.
            utc = getattr(shop.scheduled.info(), at)
            shown = page.locator(f"dt:text-is('{label}') + dd small time")
            expect(shown).to_have_text(f"{utc + timedelta(hours=5.5):%b %d, %H:%M:%S}")
            expect(shown).to_have_attribute("title", f"{utc:%Y-%m-%d %H:%M:%S} UTC")
        page.goto(url)
        expect(page.locator("figure.failed .axis time").last).to_contain_text("GMT+5:30")
        expect(page.locator("figure.failed svg a[href]")).to_have_accessible_name(
            re.compile(r"\d\d:\d\d GMT\+5:30: 1 failed")
        )


@sqlite_only
def test_a_phone_shows_every_link_whole_and_a_tap_reads_a_bar(lq, shop, url, browser):
    with lq.batch() as batch:
        for cents in range(1000):
            batch.add(shop.charge.using(namespace="northern-warehouse", delay=60), cents)
    phone = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**phone) as context:
        page = context.new_page()
        page.goto(f"{url}/jobs?namespace=northern-warehouse")
        for each in page.locator("#sections a, .tabs a").all():
            expect(each).to_be_in_viewport(ratio=0.99)
        name = page.locator("aside .menu .clip")
        assert name.evaluate("name => name.scrollWidth <= name.clientWidth")
        page.goto(url)
        page.locator("figure.failed svg a[href] rect").tap()
        page.locator("figure.failed output").get_by_role("link", name="1 failed").tap()
        expect(page.locator("#jobs tbody tr")).to_have_id(f"job-{shop.dead.id}")


# Forms.


def test_a_form_under_a_prefix_outlasts_refreshes_and_a_mistake_and_enqueues_once(lq, page):
    @lq.task(name="mail")
    def mail(to: str, copies: int = 1) -> None: ...

    site = FastAPI()
    site.mount("/ops/queue", asgi_app(lq, public=True))
    with serving(site) as url:
        page.goto(f"{url}/ops/queue/task?task=mail")
        button(page, "Enqueue").click()
        expect(page.get_by_label("to", exact=True)).to_be_focused()
        page.keyboard.type("<b>a/b")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("é")
        page.get_by_label("copies").fill("two")
        mail.enqueue("another")
        expect(page.locator("#counts .ready strong")).to_have_text("1")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("copies is not JSON")
        expect(page.get_by_label("to", exact=True)).to_have_value("<b>a/b\né")
        page.get_by_label("copies").fill("2")
        button(page, "Enqueue it").dblclick()
        expect(page.locator(".flash")).to_contain_text("Enqueued job")
        page.reload()
        page.get_by_role("link", name="Limits").click()
        page.go_back()
        expect(page.locator("dialog")).to_be_hidden()
        page.close()
    typed = {"to": "<b>a/b\né", "copies": 2}
    assert [job.arguments for job in lq.jobs()] == [typed, {"to": "another"}]


@sqlite_only
def test_a_form_whose_answer_was_lost_stays_and_does_not_act_again(lq, shop, url, page):
    page.goto(f"{url}/task?task=send")
    button(page, "Enqueue").click()
    page.get_by_label("to", exact=True).fill("zoe")
    page.route("**/task/enqueue*", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Enqueue it").click()
    expect(page.get_by_role("alert")).to_contain_text("The server did not answer")
    expect(page.get_by_label("to", exact=True)).to_have_value("zoe")
    button(page, "Enqueue it").click()
    expect(page.locator(".flash")).to_contain_text("had been sent already")
    assert len(lq.jobs(search="zoe")) == 1
    expected(page, "ERR_FAILED")


@sqlite_only
def test_ticked_jobs_get_a_priority_and_one_is_paused_and_resumed_twice(shop, url, page):
    page.goto(f"{url}/jobs")
    page.get_by_label(f"Tick job {shop.ready.id}").check()
    button(page, "Set priority of ticked").click()
    page.get_by_label("Priority", exact=True).fill("8")
    button(page, "Set it").click()
    expect(page.locator(f"#job-{shop.ready.id}")).to_contain_text("priority 8")
    assert shop.scheduled.info().priority == 0
    page.goto(f"{url}/jobs/{shop.ready.id}")
    for label, state in [("Pause", "paused"), ("Resume", "ready")] * 2:
        button(page, label).click()
        expect(page.locator("#state")).to_have_text(state)


@sqlite_only
def test_without_scripts_a_form_keeps_a_mistake_and_a_second_sending_does_nothing(lq, url, browser):
    limit = lq.limit("mail", concurrency=2)
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{url}/limits")
        button(page, "Change").click()
        page.get_by_label("Concurrency").fill("5")
        page.get_by_label("Rate").fill("fast")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not 'fast'")
        page.get_by_label("Rate").fill("1/s")
        with page.expect_request("**/limit/set*") as sent:
            page.keyboard.press("Enter")
        expect(page.locator("#limits")).to_contain_text("5 at once, 1/s")
        limit.reset()
        again = context.request.post(sent.value.url, data=sent.value.post_data)
        assert "had been sent already" in again.text()
    assert lq.limits()[0].concurrency == 2
