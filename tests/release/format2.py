"""Made the samples format2.*: the first sample's jobs, and then two waiting workflows.

python -m tests.release.format2 NEW_FILE
"""

import logging
import sys
from datetime import timedelta
from types import SimpleNamespace

from litequeue import JobFailed, JobLogHandler, LiteQueue, current_job
from tests.release import samples

CENTURY = timedelta(days=36_000)


def declare(lq, mended=True):
    """The application."""

    @lq.task(name="page", retries=0, rate_limit="100/7d")
    def page(number: int) -> str:
        logging.getLogger("sample").warning("Reading page %d.", number)
        if number == 2 and not mended:
            raise ValueError("torn")
        return f"page {number}"

    @lq.task(name="book")
    def book(blocker: int) -> list[str]:
        job = current_job()
        try:
            said = job.gather(job.spawn_all("pages", page, [1, 2]))
        except JobFailed as error:
            said = [error.info.error.message]
        said.append(job.receive("word", str))
        return [*said, job.gather(lq.job(blocker), timeout=CENTURY), job.receive("word", str)]

    @lq.task(name="nap")
    def nap() -> str:
        current_job().suspend("rest", 3600)
        return current_job().receive("word", str)

    return SimpleNamespace(**locals())


def fill(database):
    samples.restore("format1", database)
    logging.getLogger("sample").addHandler(JobLogHandler())
    with LiteQueue(database, namespace="books") as lq:
        app = declare(lq, mended=False)
        app.page.using(sequence="s").enqueue(2)  # 12
        behind = app.page.using(sequence="s").enqueue(3)  # 13
        book = app.book.using(meta={"tenant": "é"}).enqueue(behind.id)  # 14
        app.nap.enqueue()  # 15
        for word in ("taken", "kept"):
            book.send("word", word)
        lq.run_due(raise_errors=False)


if __name__ == "__main__":
    with samples.making(sys.argv[1]) as new:
        fill(new)
