"""Jobs that refuse a plain retry, as `retry` and `show` tell of them."""

import pytest

from litequeue import current_job
from tests.cli.terminal import dead_job, ok, refused, run


@pytest.fixture
def calls():
    return []


@pytest.fixture
def order(lq, calls):
    """A job that has died after its clean-up, and whose charge works the second time."""

    def charge():
        calls.append("charge")
        if calls.count("charge") == 1:
            raise OSError("Declined.")

    @lq.task(name="order")
    def order():
        job = current_job()
        job.step("greet", calls.append, "greet")
        job.step("reserve", calls.append, "reserve")
        job.checkpoint({"row": 7})
        try:
            job.step("charge", charge)
        except OSError:
            job.step("release", calls.append, "release")
            raise

    job = order.enqueue()
    lq.run_due(raise_errors=False)
    return job


def test_show_says_that_it_refuses_and_lists_its_handled_errors_and_checkpoint(database, order):
    shown = " ".join(ok("show", database, order.id).split())
    assert "Handled charge: OSError: Declined." in shown
    assert 'Checkpoint {"row":7}' in shown
    assert "It cannot simply run again. It ran 'release' to clean up" in shown
    assert shown.endswith(f"{order.id} --restart")


def test_a_plain_retry_is_refused_by_id_and_among_many(lq, database, order):
    assert "--forget" in refused("retry", database, order.id)
    other = dead_job(lq)
    result = run("retry", database, "--dead")
    assert (result.exit_code, result.stdout) == (1, "Retried 1 dead job.\n")
    assert f"1 job cannot simply run again: {order.id}." in result.stderr
    assert "key" not in result.stderr
    assert (order.info().state, other.info().state) == ("dead", "ready")


@pytest.mark.parametrize("by_id", [True, False])
@pytest.mark.parametrize(
    ("options", "again"),
    [
        (["--restart"], ["greet", "reserve", "charge"]),
        (["--forget", "reserve", "--forget", "release"], ["reserve", "charge"]),
    ],
)
def test_restart_and_forget_are_the_ways_on(lq, database, order, calls, by_id, options, again):
    told = ok("retry", database, order.id if by_id else "--dead", *options)
    assert told == f"Job {order.id} is due now.\n"
    lq.run_due()
    assert calls == ["greet", "reserve", "charge", "release", *again]


def test_forget_refuses_an_unknown_name_and_a_restart_beside_it(database, order):
    assert "no step or spawn 'x'" in refused("retry", database, order.id, "--forget", "x")
    assert "either" in refused("retry", database, order.id, "--forget", "x", "--restart", code=2)
