import pytest

from litequeue import JobNotFound, current_job
from tests.api.helpers import count_rows, refused, states


def test_a_job_waits_until_all_of_after_have_succeeded(frozen, lq, echo, ran):
    first, second = echo.enqueue(1), echo.using(delay=10).enqueue(2)
    last = echo.using(after=(job for job in (first, second, first)), priority=100).enqueue(3)
    assert (lq.run_due(), states(last), lq.stats().scheduled) == (1, ["scheduled"], 2)
    frozen.tick(10)
    assert (lq.run_due(), ran, count_rows(lq, "litequeue_dependencies")) == (2, [1, 2, 3], 0)


def test_after_a_job_that_has_succeeded_or_none_is_no_wait(lq, echo):
    done = echo.enqueue()
    lq.run_due()
    jobs = [echo.using(after=after).enqueue() for after in (done, None, [])]
    assert states(*jobs) == ["ready"] * 3


def test_a_freed_job_still_waits_for_its_time_unless_retried(frozen, lq, echo):
    task = echo.using(after=echo.enqueue(), delay=60)
    patient, hurried = task.enqueue(), task.enqueue()
    hurried.retry()
    assert states(hurried) == ["scheduled"]
    lq.run_due()
    assert states(patient, hurried) == ["scheduled", "succeeded"]


def test_a_job_keeps_waiting_while_its_blocker_is_dead(lq, echo):
    blocker = lq.task(lambda: 1 / (current_job().attempt - 1), name="t", retries=0).enqueue()
    job = echo.using(after=blocker).enqueue()
    lq.run_due(raise_errors=False)
    late = echo.using(after=blocker).enqueue()
    assert states(blocker, job, late) == ["dead", "scheduled", "scheduled"]
    blocker.retry()
    assert lq.run_due() == 3


@pytest.mark.parametrize(("act", "word"), [("cancel", "cancelled"), ("delete", "deleted")])
def test_the_end_of_a_blocker_cancels_the_whole_chain(lq, echo, act, word):
    chain = [echo.enqueue()]
    for _ in range(3):
        chain.append(echo.using(after=chain[-2:]).enqueue())
    getattr(chain[0], act)()
    assert states(*chain[1:]) == ["cancelled"] * 3
    assert f"was {word}" in chain[1].info().error.message
    assert (lq.run_due(), lq.stats().scheduled) == (0, 0)


def test_a_cancelled_chain_is_retried_from_its_head(lq, echo, ran):
    head = echo.enqueue(1)
    head.cancel()
    tail = echo.using(after=head, priority=1).enqueue(2)
    with refused(ValueError, f"after job {head.id}, which is cancelled"):
        tail.retry()
    head.retry()
    tail.retry()
    assert (lq.run_due(), ran) == (2, [1, 2])


def test_a_cancelled_job_is_not_revived_by_its_blockers_fate(lq, echo):
    good, bad = echo.enqueue(), echo.enqueue()
    job = echo.using(after=[good, bad]).enqueue()
    job.cancel()
    bad.delete()
    assert (lq.run_due(), job.info().error.message) == (1, "On request.")


def test_after_a_missing_job_is_refused(lq, echo):
    gone = echo.enqueue()
    gone.delete()
    with pytest.raises(JobNotFound, match="after names job"):
        echo.using(after=gone).enqueue()
    assert lq.jobs() == []


def test_replace_takes_new_blockers_but_cannot_make_a_cycle(frozen, lq, echo):
    task = echo.using(key="k", on_duplicate="replace")
    job = task.using(after=echo.using(delay=60).enqueue()).enqueue()
    dependent = echo.using(after=job).enqueue()
    with refused(ValueError, "wait for itself"):
        task.using(after=dependent).enqueue()
    task.using(after=echo.enqueue()).enqueue()
    assert lq.run_due() == 3
