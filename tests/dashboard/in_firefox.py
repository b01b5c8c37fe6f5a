"""The dashboard's scripts in Firefox, for `make test-firefox`. Playwright cannot drive Debian's."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from litequeue import current_job
from tests.dashboard.helpers import PAGES
from tests.machine import program
from tests.support import until

pytestmark = pytest.mark.only("sqlite")


class Firefox(webdriver.Firefox):
    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def says(self, selector, words):
        script = "return document.querySelector(arguments[0])?.textContent"
        until(lambda: words in (self.execute_script(script, selector) or ""))

    def button(self, label):
        """Waits until it has settled."""
        path = f"//button[.='{label}' and not(@aria-disabled)]"
        return until(lambda: self.find_elements(By.XPATH, path))[0]


@pytest.fixture(scope="module")
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox-esr")
    options.add_argument("-headless")
    with Firefox(options, webdriver.FirefoxService(os.environ["GECKODRIVER"])) as firefox:
        yield firefox


def test_every_page_is_live_and_fits_its_window(shop, url, firefox):
    for path in PAGES:
        firefox.get(url + path)
        firefox.says("#live", "Live")
        assert firefox.execute_script("return document.body.scrollWidth <= innerWidth"), path


def test_a_slow_double_click_on_cancel_does_not_retry(shop, url, firefox):
    firefox.get(f"{url}/jobs/{shop.scheduled.id}")
    ActionChains(firefox).click(firefox.button("Cancel")).pause(0.3).click().perform()
    firefox.button("Retry")
    assert shop.scheduled.info().state == "cancelled"
    assert not firefox.one("dialog").is_displayed()


def test_ticked_rows_are_held_and_deleted_through_a_modal_question(lq, shop, url, firefox):
    firefox.get(f"{url}/jobs?state=dead")
    firefox.one("#tick-all").click()
    firefox.says("#live", "Held")
    firefox.button("Delete ticked").click()
    firefox.says("dialog:modal", "Delete 1 dead job?")
    later = shop.charge.enqueue(1)
    lq.run_due(raise_errors=False)
    firefox.button("Delete it").click()
    firefox.says(".flash", "Deleted 1 dead job.")
    assert [job.id for job in lq.jobs(state="dead")] == [later.id]


def test_a_chart_is_read_by_keyboard_through_a_refresh(shop, url, firefox):
    firefox.get(url)
    firefox.execute_script("document.querySelector('figure.failed svg').focus()")
    ActionChains(firefox).send_keys(Keys.END).perform()
    if "0 failed" in firefox.one("figure.failed output").text:  # The minute has turned.
        ActionChains(firefox).send_keys(Keys.LEFT).perform()
    shop.scheduled.cancel()
    firefox.says("#counts .cancelled strong", "1")
    firefox.says("figure.failed output", ": 1 failed")
    ActionChains(firefox).send_keys(Keys.ENTER).perform()
    firefox.says(f"#job-{shop.dead.id}", "the bank is down")


def test_a_workflow_gets_its_message(lq, url, firefox):
    job = lq.task(lambda: current_job().receive("verdict", str), name="approve").enqueue()
    lq.run_due()
    firefox.get(f"{url}/jobs/{job.id}")
    firefox.one("#value").send_keys('"café"', Keys.ENTER)
    firefox.says(".flash", "Sent verdict")
    lq.run_due()
    firefox.says("#result", "café")


def test_back_and_forward_show_ticks_and_filters_as_they_hold(shop, url, firefox):
    def boxes(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(box => box.value)"
        return firefox.execute_script(script, selector) or []  # None while a page is left.

    jobs = [shop.charge.enqueue(cents) for cents in range(3)]
    firefox.get(f"{url}/jobs?task=charge")
    for job in jobs[1:]:
        firefox.one(f"#job-{job.id} input").click()
    firefox.one(f"#job-{jobs[0].id} th a").click()
    firefox.says("#state", "ready")
    shop.charge.enqueue(9)
    firefox.back()
    firefox.says("h1", "Jobs")
    assert boxes(":checked") in ([], [str(jobs[2].id), str(jobs[1].id)])
    firefox.one(f"#job-{jobs[0].id} input").click()
    shop.charge.enqueue(10)
    firefox.refresh()
    assert boxes(":checked") == []
    firefox.one("[name=error]").send_keys("bank", Keys.ENTER)
    until(lambda: len(boxes("[name=id]")) == 1)
    firefox.back()
    until(lambda: (len(boxes("[name=id]")), boxes("[name=error]")) == (6, [""]))
    firefox.forward()
    until(lambda: (len(boxes("[name=id]")), boxes("[name=error]")) == (1, ["bank"]))


def test_a_form_keeps_a_mistake_and_enqueues_once_through_back_and_forward(lq, shop, url, firefox):
    firefox.get(f"{url}/task?task=charge")
    firefox.button("Enqueue").click()
    firefox.button("Enqueue it")
    firefox.one("textarea").send_keys("12x", Keys.ENTER)
    firefox.says("#problem", "cents is not JSON")
    firefox.button("Enqueue it")
    firefox.one("textarea").send_keys(Keys.END, Keys.BACKSPACE, Keys.ENTER)
    firefox.says(".flash", "Enqueued job")
    firefox.get(f"{url}/limits")
    for move in firefox.back, firefox.refresh, firefox.forward, firefox.back:
        move()
        assert not firefox.one("#dialog").is_displayed()
    assert [job.arguments["cents"] for job in lq.jobs(task="charge")] == [12, 995]
