"""Made the samples format2_workflows.*, which have a workflow in each condition that one can be in.

python -m tests.release.format2_workflows NEW_FILE
"""

import socket
import sys
from datetime import datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from freezegun import freeze_time

from litequeue import JobFailed, LiteQueue, current_job
from tests.release import samples

HOUR, CENTURY = timedelta(hours=1), timedelta(days=36_000)
BERLIN = datetime(2026, 3, 28, 12, tzinfo=ZoneInfo("Europe/Berlin"))
LONG = "é" * 5000


def declare(lq, mended=True):
    """The application. `called` lists the steps that were really called, and the children run."""
    called = []

    def step(name, value=None):
        return current_job().step(name, lambda: called.append(name) or value)

    @lq.task(name="double", retries=0)
    def double(n: int) -> int:
        called.append(f"double {n}")
        if n < 0:
            raise ValueError("negative")
        return 2 * n

    held = double.using(queue="held")

    @lq.task(name="sleeper")
    def sleeper() -> str:
        step("yawn")
        current_job().suspend("blink", 0)
        step("lie down")
        current_job().suspend("night: long", HOUR)
        return step("get up", "rested")

    @lq.task(name="listener")
    def listener(count: int, timeout: timedelta | None = None) -> list[str]:
        words = []
        for number in range(count):
            step(f"ask {number}")
            try:
                words.append(current_job().receive("word", str, timeout=timeout))
            except TimeoutError:
                words.append("silence")
        return words

    @lq.task(name="gatherer")
    def gatherer(timeout: timedelta | None = None) -> list[int] | None:
        job = current_job()
        first = job.spawn("first", double, 1)
        twice = [job.gather(first), job.gather(first)]
        job.spawn_all("none", double, [])
        rest = job.spawn_all("rest", held if timeout is None else held.using(delay=CENTURY), [2, 3])
        try:
            return twice + job.gather(rest, timeout=timeout)
        except TimeoutError:
            return None

    @lq.task(name="forgiver")
    def forgiver() -> str:
        job = current_job()
        try:
            return str(job.gather(job.spawn("doomed", double, -1)))
        except JobFailed as error:
            step("forgive")
            return f"{error.info.error.message} {job.receive('word', str)}"

    @lq.task(name="fragile", retries=0)
    def fragile() -> int:
        job = current_job()
        step("prepare")
        number = job.gather(job.spawn("child", double, 4))
        if not mended:
            raise ValueError("broken")
        return number

    @lq.task(name="borrower")
    def borrower() -> int:
        job = current_job()
        return job.gather(job.spawn("shared", held.using(key="shared", on_duplicate="keep"), 5))

    @lq.task(name="hoarder")
    def hoarder() -> list[object]:
        job = current_job()
        kept = [step("lookalike", {"spawned": [1, 2]}), step("long", LONG)]
        kept += [step("empty", {"spawned": []}), step("more", {"spawned": [1], "by": "hand"})]
        return [*kept, job.receive("word", str), job.receive("word", str)]

    @lq.task(name="zoned", queue="held")
    def zoned(at: datetime, padding: str = "") -> str:
        return str(at.tzinfo)

    return SimpleNamespace(**locals())


def fill(database):
    """Each job that a test looks at has a key."""
    with LiteQueue(database, retention=CENTURY) as lq:
        app = declare(lq, mended=False)

        def enqueue(key, task, *arguments, words=()):
            job = task.using(key=key).enqueue(*arguments)
            for word in words:
                job.send("word", word)
            return job

        lq.queue("held").pause()
        app.double.enqueue(0)  # Job 1, which a step's result names, like job 2.
        enqueue("shared", app.held, 5)
        enqueue("suspend", app.sleeper)
        enqueue("receive", app.listener, 1).send("other", "untaken")
        enqueue("receive in time", app.listener, 1, HOUR)
        enqueue("receive too late", app.listener, 1, HOUR)
        enqueue("receive again", app.listener, 3, words=["one", "two"])
        enqueue("timed out", app.listener, 2, timedelta(minutes=5))
        enqueue("succeeded", app.listener, 1, words=["done"])
        enqueue("gather", app.gatherer)
        enqueue("gather too late", app.gatherer, HOUR)
        enqueue("handled", app.forgiver)
        enqueue("dead", app.fragile)
        enqueue("borrowed", app.borrower)
        enqueue("values", app.hoarder, words=[LONG])
        woken, cancelled = enqueue("woken", app.listener, 1), enqueue("cancelled", app.gatherer)
        enqueue("note", app.zoned, BERLIN)
        for key, padding in (("checksum", ""), ("checksum of a payload", LONG)):
            app.zoned.using(key=key, on_duplicate="replace").enqueue(BERLIN, padding=padding)
        lq.run_due(raise_errors=False)
        with freeze_time(woken.info().enqueued_at + timedelta(minutes=6)):
            lq.run_due(raise_errors=False)
        woken.send("word", "early")
        cancelled.cancel()
        app.double.enqueue(0).delete()  # So the highest id that was ever given is no job's.


if __name__ == "__main__":
    socket.gethostname = lambda: "sample"
    with samples.making(sys.argv[1]) as new:
        fill(new)
