"""The fixtures of the API's tests, and a short way to declare a workflow."""

import itertools

import pytest

from litequeue import current_job
from tests.api.conftest import echo, fail, frozen, latch, ran  # noqa: F401


@pytest.fixture
def flow(lq):
    """`flow(body)` enqueues a job that calls `body(current_job())`. `using` are its options."""
    numbers = itertools.count()

    def enqueue(body, **using):
        task = lq.task(lambda: body(current_job()), name=f"flow{next(numbers)}")
        return task.using(**using).enqueue()

    return enqueue


@pytest.fixture
def run(lq):
    """`lq.run_due`, which leaves errors in their jobs."""
    return lambda: lq.run_due(raise_errors=False)


@pytest.fixture
def finish(lq, frozen):  # noqa: F811
    """Runs a job through its waits and retries, and gives its snapshot."""

    def finish(job):
        for _ in range(40):
            lq.run_due(raise_errors=False)
            if (info := job.info()).finished_at:
                return info
            frozen.tick(400)
        raise AssertionError("It never ends.")

    return finish
