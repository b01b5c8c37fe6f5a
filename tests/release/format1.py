"""Made format1.sqlite, which has a job in every stage and a row in every table.

    python -m tests.release.format1 NEW_FILE

That file stands for users' databases, so once format 1 is released it is never made again.
"""

import os
import sqlite3
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

from litequeue import LiteQueue, Priority, current_job

WHEN = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
LARGE = "é" * 2000


def declare(lq, meanwhile=lambda: None, mended=True):
    """The application. `meanwhile` runs in the middle of the long job."""

    @lq.task(name="echo")
    def echo(text: str, at: datetime = WHEN, price: Decimal = Decimal(0)) -> str:
        return f"{text} {at.year} {price}"

    @lq.task(name="mourn")
    def mourn(job_id: int) -> int:
        return job_id

    @lq.task(name="flaky", retries=0, on_dead=mourn)
    def flaky(fails_again: bool = False) -> None:
        if fails_again or not mended:
            raise ValueError("broken")

    @lq.task(name="long", concurrency=1, rate_limit="100/d")
    def long() -> str:
        first = current_job().step("first", lambda: "new" if mended else "old")
        current_job().progress(1, 2, "half")
        meanwhile()
        return first

    @lq.cron("30 2 * * *", tz="Europe/Berlin", name="nightly")
    def nightly() -> None: ...

    return SimpleNamespace(**locals())


def fill(path):
    lq = LiteQueue(path)
    app = declare(lq, threading.Event().wait, mended=False)
    app.echo.using(unique_for=timedelta(days=36_000)).enqueue("done", WHEN, Decimal("1.50"))  # 1
    app.flaky.enqueue()  # 2
    app.echo.enqueue("unwanted").cancel()  # 3
    running = app.long.using(limit_key="k").enqueue()  # 4
    app.long.using(limit_key="k").enqueue()  # 5
    app.echo.using(after=running).enqueue("after")  # 6
    app.echo.using(delay=3600, key="later", retries=1, timeout=60).enqueue("later")  # 7
    lq.queue("paused", namespace="other").pause()
    paused = {"queue": "paused", "namespace": "other"}
    app.echo.using(priority=Priority.HIGH, **paused).enqueue(LARGE)  # 8
    app.flaky.using(**paused).enqueue(fails_again=True)  # 9
    app.echo.using(expires=600, **paused).enqueue("stale")  # 10
    lq.schedules.add("stored", app.echo, timedelta(hours=6), ["tick"])
    lq.start()
    while lq.stats().succeeded < 2 or not running.info().progress:
        time.sleep(0.01)
    os._exit(0)  # A crash, with job 4 running.


if __name__ == "__main__":
    if os.fork() == 0:
        fill(sys.argv[1])
    os.wait()
    with closing(sqlite3.connect(sys.argv[1])) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
