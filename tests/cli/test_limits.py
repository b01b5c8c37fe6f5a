"""`litequeue limits`, and what `show` and `status` say of a job that a limit holds back."""

import pytest

from litequeue import Snooze, current_job
from tests.cli.terminal import as_json, ok, refused, rows, run, task_of
from tests.support import WAIT, until


def test_it_lists_changes_and_resets_a_limit(lq, database):
    task_of(lq, limit=lq.limit("api", concurrency=3))
    assert "0 limits" in ok("limits", database)
    lq.run_due()
    declared = ["api", "3", "-", "code", "0", "-"]
    assert rows(ok("limits", database))[1:] == [declared]
    ok("limits", database, "api", "--concurrency", "none", "--rate-limit", "5/m")
    assert as_json("limits", database, "api") == [
        {"name": "api", "concurrency": None, "rate_limit": "5/m", "overridden": True}
        | {"running": 0, "held_until": None}
    ]
    assert rows(ok("limits", database, "api", "--concurrency", "0"))[1][:4] == [
        "api",
        "0",
        "5/m",
        "set",
    ]
    assert rows(ok("limits", database, "api", "--reset"))[1:] == [declared]


def test_a_slip_is_refused_or_warned_of(lq, database):
    task_of(lq, limit=lq.limit("downloads", concurrency=3))
    lq.run_due()
    assert "The nearest: 'downloads'" in refused("limits", database, "download")
    assert "The nearest: 'downloads'" in run("limits", database, "download", "--reset").stderr
    assert "Change 'downloads'" in refused("limits", database, "send", "--concurrency", "1")
    for words in (
        ["--reset"],
        ["downloads", "--concurrency", "-1"],
        ["downloads", "--rate-limit", "10"],
        ["downloads", "--concurrency", "1", "--reset"],
    ):
        refused("limits", database, *words, code=2)


def says(database, job, words):
    assert words in ok("show", database, job.id)
    [holdup] = as_json("status", database)["holdups"]
    assert holdup["cause"] == "limit"
    return " ".join(ok("status", database).split())


@pytest.mark.parametrize("limit_key", [None, "k"])
def test_a_held_job_says_until_when_and_can_be_released(lq, database, limit_key):
    @lq.task(limit=lq.limit("api", concurrency=5))
    def fetch():
        if current_job().attempt == 1:
            raise Snooze(1800, hold=True)

    job = fetch.using(limit_key=limit_key).enqueue()
    lq.start()
    assert lq.wait_idle(WAIT)
    held = "A Snooze holds back jobs under the limit 'api'"
    status = says(database, job, held + (" on 'k'" if limit_key else "") + ", and ends in ")
    assert f"{held}, and ends in " in status
    assert rows(ok("limits", database))[1][-1].startswith("in ")
    ok("limits", database, "api", "--release")
    job.result(WAIT)


@pytest.mark.parametrize("limit_key", [None, "k"])
def test_a_job_behind_a_shared_or_zero_limit_names_it(lq, database, limit_key):
    api = lq.limit("api", concurrency=1)
    hog = lq.task(lambda: current_job().sleep(2 * WAIT), name="hog", limit=api)
    hog.using(limit_key=limit_key).enqueue()
    job = task_of(lq, limit=api).using(limit_key=limit_key).enqueue()
    lq.start()
    until(lambda: lq.stats().running)
    assert "shares the limit 'api'" in says(database, job, "limit 'api'")
    api.set(concurrency=0)
    zero = "No job starts while the limit 'api' has concurrency 0"
    assert zero in says(database, job, zero)


def test_a_worker_that_a_set_limit_keeps_idle_is_not_taken_for_frozen(make_lq, database):
    lq = make_lq(stall_timeout=0.5)
    lq.limit("send").set(concurrency=0)
    job = task_of(lq).enqueue()
    lq.start()
    assert lq.wait_idle(WAIT)
    db, idle_since = lq._shared.db, lq._shared.db.now()
    until(lambda: db.now() > idle_since + 600_000)
    assert "frozen" not in says(database, job, "the task's limit has concurrency 0")
