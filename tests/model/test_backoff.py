import random
from datetime import timedelta

import pytest

from litequeue import Backoff, LiteQueue, LiteQueueError


def test_waits_grow_to_the_cap_and_never_overflow():
    backoff = Backoff(first=5, factor=5, cap=timedelta(hours=1), jitter=0)
    assert [backoff(n) for n in range(1, 2001)] == [5, 25, 125, 625, 3125] + [3600] * 1995


@pytest.mark.parametrize(
    ("first", "longest"),
    [(0.1, 300), (2, 300), (10, 1500), (3600, 540_000), (3e9, 36_500 * 86_400)],
)
def test_without_a_cap_waits_grow_to_150_times_the_first_or_five_minutes(first, longest):
    backoff = Backoff(first=first, jitter=0)
    assert (backoff(1), backoff(2000)) == (first, longest)


def test_a_first_wait_of_zero_always_retries_at_once():
    assert {Backoff(first=0)(n) for n in (1, 2, 2000)} == {0}


@pytest.mark.parametrize(("failures", "least", "most"), [(1, 1.8, 2.2), (50, 270, 300)])
def test_jitter_spreads_waits_but_not_past_the_cap(failures, least, most):
    waits = {Backoff()(failures) for _ in range(200)}
    assert len(waits) > 100 and least <= min(waits) and max(waits) <= most


def test_jitter_leaves_the_hosts_random_sequence_alone():
    before = random.getstate()
    Backoff()(1)
    assert random.getstate() == before


@pytest.mark.parametrize(
    ("option", "value"),
    [("first", -1), ("cap", float("inf")), ("factor", 0.5), ("factor", "2"), ("jitter", 1.5)],
)
def test_a_bad_option_is_refused(option, value):
    with pytest.raises(LiteQueueError, match=option):
        Backoff(**{option: value})


def test_a_number_for_a_backoff_is_refused_with_the_way_to_a_fixed_wait():
    with pytest.raises(TypeError, match=r"Backoff\(first=10, factor=1\).*not int"):
        LiteQueue().task(backoff=10)
