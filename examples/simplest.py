"""The simplest use: enqueue a job, run it in the background, and get its result."""

from litequeue import LiteQueue

lq = LiteQueue("jobs.db")


@lq.task
def add(a: int, b: int) -> int:
    return a + b


if __name__ == "__main__":
    job = add.enqueue(2, 3)  # On disk now. If the process dies here, the next run does it.
    lq.start()
    print(job.result(timeout=30))
    lq.close()
