import pytest

from litequeue.model.jobs import Claim, Ending, Outcome, Stage, decide
from litequeue.model.options import Lane

DUE, FINISHED, NOW = 10, 90, 100


def outcome(ending, delay=None, crashes=0, finished_at=FINISHED):
    fields = dict.fromkeys(Claim.__struct_fields__) | {"lane": Lane("n", "q", "t")}
    fields |= {"due_at": DUE, "attempt": 3, "failures": 1, "crashes": crashes}
    return Outcome(Claim(**fields), ending, 50, finished_at, delay=delay)


@pytest.mark.parametrize(
    ("ending", "delay", "expected"),
    [
        (Ending.SUCCEEDED, None, (Stage.SUCCEEDED, DUE, 3, 1, 0)),
        (Ending.FAILED, 50, (Stage.SCHEDULED, 140, 3, 2, 0)),
        (Ending.FAILED, 0, (Stage.READY, FINISHED, 3, 2, 0)),
        (Ending.FAILED, None, (Stage.DEAD, DUE, 3, 2, 0)),
        (Ending.TIMED_OUT, 50, (Stage.SCHEDULED, 140, 3, 2, 0)),
        (Ending.TIMED_OUT, None, (Stage.DEAD, DUE, 3, 2, 0)),
        (Ending.SNOOZED, 50, (Stage.SCHEDULED, 140, 3, 1, 0)),
        (Ending.INTERRUPTED, None, (Stage.READY, DUE, 3, 1, 0)),
        (Ending.CRASHED, None, (Stage.READY, DUE, 3, 1, 1)),
        (Ending.UNSTARTED, None, (Stage.READY, DUE, 2, 1, 0)),
    ],
)
def test_where_each_ending_leads(ending, delay, expected):
    new = decide(outcome(ending, delay), False, NOW)
    assert (new.stage, new.due_at, new.attempt, new.failures, new.crashes) == expected


@pytest.mark.parametrize("ending", Ending)
def test_a_request_to_cancel_outranks_all_but_success(ending):
    stage = decide(outcome(ending, delay=5), True, NOW).stage
    assert stage is (Stage.SUCCEEDED if ending is Ending.SUCCEEDED else Stage.CANCELLED)


def test_only_the_fifth_crash_is_fatal():
    stages = [decide(outcome(Ending.CRASHED, crashes=n), False, NOW).stage for n in range(5)]
    assert stages == [Stage.READY] * 4 + [Stage.DEAD]


def test_a_clock_set_back_does_not_lengthen_a_backoff():
    assert decide(outcome(Ending.FAILED, 5, finished_at=10**9), False, NOW).due_at == NOW + 5


def test_users_see_waiting_stages_as_scheduled_or_ready():
    waiting = (Stage.SCHEDULED, Stage.BLOCKED, Stage.PARKED)
    assert [stage.state(due=False) for stage in waiting] == ["scheduled", "scheduled", "ready"]
    assert [stage.state(due=True) for stage in waiting] == ["ready", "scheduled", "ready"]
