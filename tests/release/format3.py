"""Made the samples format3.*: the jobs of format2.py, and one of each thing that format 3 adds.

python -m tests.release.format3 NEW_FILE
"""

import sys
from datetime import timedelta
from types import SimpleNamespace

from litequeue import LiteQueue, Snooze, current_job
from tests.release import format2, samples

CENTURY = timedelta(days=36_000)


def declare(lq, first_time=False):
    """The application. `calls` notes the work that it does."""
    calls, site = [], lq.limit("site", concurrency=3)

    @lq.task(name="fetch", limit=site, retention=CENTURY)
    def fetch(url: str, size: tuple[int, int] = (1, 1)) -> tuple[str, int]:
        job = current_job()
        if first_time:
            job.checkpoint(40)
            job.progress(40, 100)
            raise Snooze(CENTURY, hold=True)
        return url, job.last_checkpoint(int) or 0

    def card() -> None:
        calls.append("card")
        raise ConnectionError("declined", 51)

    @lq.task(name="pay", retention=CENTURY)
    def pay() -> list:
        job = current_job()
        try:
            job.step("card", card)
        except ConnectionError as error:
            declined = list(error.args)
            job.step("wallet", calls.append, "wallet")
        receipt.enqueue("sent once")
        return [*declined, job.gather(job.spawn("sign", sign))]

    @lq.task(name="sign", retention=CENTURY)
    def sign() -> bool:
        return current_job().receive("signed", bool)

    @lq.task(name="receipt", retention=CENTURY)
    def receipt(text: str) -> None:
        calls.append(text)

    @lq.task(name="upload", requires=lambda: not first_time)
    def upload() -> str:
        return "uploaded"

    @lq.every(timedelta(days=1), name="count", first="now", since="finish", retention=CENTURY)
    def count() -> int:
        return (current_job().last_result(int) or 0) + 1

    return SimpleNamespace(**locals())


def fill(database):
    format2.fill(database)
    with LiteQueue(database, namespace="three") as lq:
        app = declare(lq, first_time=True)
        held = app.fetch.using(key="held", limit_key="a.example", meta={"user": 7}).enqueue("a")
        paying = app.pay.using(key="pay").enqueue()
        app.upload.using(key="upload").enqueue()
        later = {"delay": CENTURY / 2, "max_delay": CENTURY, "on_duplicate": "replace"}
        app.receipt.using(key="later", **later).enqueue("later")
        lq.run_due()
        paying.pause()
        held.update(priority=5, meta={"pinned": True})
        app.site.set(concurrency=1)
        lq.schedules.update("count", when=CENTURY, stale_after=CENTURY)


if __name__ == "__main__":
    with samples.making(sys.argv[1]) as new:
        fill(new)
