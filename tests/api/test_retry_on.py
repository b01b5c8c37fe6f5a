import pytest

from litequeue import Snooze, current_job
from tests.api.helpers import refused, states, tidy

ERRORS = [
    ConnectionError(),
    KeyError("no"),
    ExceptionGroup("both", [OSError(), OSError()]),
    ExceptionGroup("mixed", [OSError(), KeyError()]),
    Snooze(5),
]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("retry_on", "dead"),
    [
        (OSError, ["KeyError", "ExceptionGroup"]),
        ([OSError, LookupError], []),
        (lambda error: "no" not in str(error), ["KeyError"]),
        (lambda error: 1 / 0, []),
    ],
)
def test_an_error_that_retry_on_leaves_out_is_dead_at_once(lq, retry_on, dead):
    @lq.task(retry_on=retry_on)
    def fail(n: int):
        raise ERRORS[n]

    infos = [fail.enqueue(n) for n in range(len(ERRORS))]
    lq.run_due(raise_errors=False)
    assert [i.error.type for i in (job.info() for job in infos) if i.state == "dead"] == dead


@pytest.mark.only("sqlite")
def test_a_timeout_is_always_retried_and_a_bad_retry_on_is_refused(lq):
    job = lq.task(lambda: current_job().sleep(5), name="slow", retry_on=(), timeout=0.01).enqueue()
    lq.run_due(raise_errors=False)
    assert states(job) == ["scheduled"]
    for bad in ("OSError", int, [OSError, 3], OSError()):
        with refused(TypeError, "retry_on must be exception classes"):
            lq.task(retry_on=bad)


@pytest.mark.parametrize(("rate", "window"), [("2/15m", 900), ("2/1.5s", 1.5), ("2/7d", 604_800)])
def test_a_rate_limit_takes_any_window_and_pruning_does_not_shorten_it(frozen, lq, rate, window):
    task = lq.task(lambda: None, name="limited", rate_limit=rate, retention=0)
    for _ in range(3):
        task.enqueue()
    assert lq.run_due() == 2
    frozen.tick(window - 0.1)
    tidy(lq)
    assert len(lq.jobs()) == 1
    assert lq.run_due() == 0
    frozen.tick(0.2)
    assert lq.run_due() == 1
