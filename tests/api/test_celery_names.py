"""What a Celery user types first fails with the name to use here."""

import re

import pytest

from litequeue import InvalidArguments, LiteQueue
from tests.release.test_manual import run

lq = LiteQueue()


@lq.task
def add(a: int, b: int) -> int:
    return a + b


@pytest.mark.parametrize(
    ("mistake", "error", "ours"),
    [
        (lambda: add.delay(1, 2), AttributeError, "task.enqueue(...)"),
        (lambda: add.apply_async((1, 2), countdown=5), AttributeError, "task.using(delay="),
        (lambda: add.s(1, 2), AttributeError, "spawn and gather"),
        (lambda: add.using(countdown=5), TypeError, "using(delay=...)"),
        (lambda: add.enqueue(1, 2, countdown=5), InvalidArguments, "using(delay=...)"),
        (lambda: lq.task(autoretry_for=(OSError,)), TypeError, "retry_on="),
        (lambda: lq.task(bind=True), TypeError, "current_job()"),
    ],
)
def test_a_name_of_celerys_points_to_ours(mistake, error, ours):
    with pytest.raises(error, match=re.escape(ours)):
        mistake()


def test_a_task_still_lacks_those_attributes():
    assert not hasattr(add, "delay")
    with pytest.raises(AttributeError, match=r"no attribute 'colour'$"):
        add.colour  # noqa: B018


def test_the_manuals_chain_group_and_chord_give_what_it_says(tmp_path):
    run("docs/how-to/migrating.md", tmp_path)
    with LiteQueue(tmp_path / "jobs.db") as ran:
        assert ran.stats().succeeded == 3 + 2 + 3 + 4


def test_the_option_that_an_error_names_exists():
    assert lq.task(retry_on=OSError, retries=3)
