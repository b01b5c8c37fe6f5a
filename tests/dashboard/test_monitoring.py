import re
import sqlite3
import threading
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from litequeue.store.engine import database as store
from tests.dashboard.helpers import MANUAL, NASTY
from tests.support import WAIT, until


def scrape(client):
    response = client.get("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    return {
        (sample.name.removeprefix("litequeue_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def test_a_new_database_has_no_workers_and_is_healthy(client):
    assert scrape(client) == {("workers",): 0, ("worker_threads",): 0}
    assert client.get("/healthz").status_code == 200


def test_metrics_give_each_queues_figures(lq, client, shop):
    lq.queue("payments").pause()
    shop.send.using(queue=NASTY).enqueue("di")
    lq.schedules.add(NASTY, shop.send, 3600, ["ed"])
    found = scrape(client)
    assert found["jobs", "default", "emails", "ready"] == 1
    assert found["jobs", "default", "payments", "dead"] == 1
    assert found["jobs", "default", NASTY, "ready"] == 1
    assert found["enqueued_total", "default", "emails"] == 3
    assert found["failed_total", "default", "payments"] == 1
    assert found["queue_paused", "default", "payments"] == 1
    assert found["jobs_held_up", "no_worker", "default", "emails"] == 1
    assert found["oldest_ready_age_seconds", "default", "emails"] > 0
    assert found["oldest_ready_age_seconds", "default", "payments"] == 0
    (minute,) = lq.activity(queue="emails")
    for name in ("mean_wait", "max_wait", "mean_run", "max_run"):
        assert found[f"{name}_seconds", "default", "emails"] == getattr(minute, name)
        assert (f"{name}_seconds", "default", NASTY) not in found
    assert found["schedule_last_success_timestamp_seconds", "default", NASTY] == 0
    assert found["task_jobs", "dead", "charge"] == found["task_failed_total", "charge"] == 1
    assert (
        found["task_enqueued_total", shop.send.name]
        == lq.stats(task=shop.send.name).total_enqueued
        > 3
    )
    documented = set(re.findall(r"`litequeue_(\w+)`", MANUAL))
    assert {key[0] for key in found} == documented - {"bad_crontabs"}  # That needs a runner.


def test_a_metric_says_which_schedules_are_stale(lq, client):
    task = lq.task(int, name="work")
    lq.schedules.add("late", task, None, stale_after=1e-6)
    lq.schedules.add("fine", task, None, stale_after=3600)
    page = client.get("/metrics").text
    for name, value in ("late", 1), ("fine", 0):
        assert f'litequeue_schedule_stale{{namespace="default",schedule="{name}"}} {value}' in page


@pytest.mark.only("sqlite")
def test_health_fails_while_this_processs_worker_cannot_write(lq, client, database):
    release = threading.Event()
    job = lq.task(lambda: release.wait(WAIT), name="slow").enqueue()
    lq.start(threads=3)
    until(lambda: job.info().state == "running")
    assert client.get("/healthz").status_code == 200
    assert scrape(client)["worker_threads",] == 3
    with closing(sqlite3.connect(database, timeout=WAIT)) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        release.set()
        until(lambda: client.get("/healthz").status_code == 503)
    until(lambda: client.get("/healthz").status_code == 200)


@pytest.mark.only("sqlite")
def test_a_write_that_once_failed_does_not_spoil_health(lq, client, database, monkeypatch):
    monkeypatch.setattr(store, "CALL_TIMEOUT", 0.05)
    with closing(sqlite3.connect(database)) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        assert client.post("/queue/pause?queue=emails").status_code == 503
    assert client.get("/healthz").status_code == 200


@pytest.mark.only("postgres")
def test_health_fails_while_the_database_is_away(client, postgres, monkeypatch):
    monkeypatch.setattr(store, "CALL_TIMEOUT", 0.05)
    postgres.stop()
    response = client.get("/healthz")
    assert (response.status_code, response.text) == (503, "The database does not answer.\n")
