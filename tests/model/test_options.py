from datetime import UTC, datetime

import msgspec
import pytest

from litequeue.model.errors import InvalidValue
from litequeue.model.options import Lane, NewJob, OnDead, Options

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PLAIN = Options("t")


def test_the_later_of_delay_and_at_wins_but_both_at_once_are_refused():
    assert PLAIN.using({"delay": 1}).using({"at": EPOCH}).due_at(7) == 0
    assert PLAIN.using({"at": EPOCH}).using({"delay": 1}).due_at(7) == 1_000_007
    with pytest.raises(InvalidValue, match="delay and at"):
        PLAIN.using({"delay": 0, "at": EPOCH})


def test_none_takes_an_option_back():
    given = {"delay": 1, "expires": 1, "key": "k", "unique_for": 1, "limit_key": "k"}
    assert PLAIN.using(given).using(dict.fromkeys(given)) == PLAIN


def test_jobs_with_a_limit_key_share_a_lane_of_their_own():
    lanes = [PLAIN.using({"limit_key": key}).lane for key in (None, "a", "b")]
    assert lanes == [Lane("default", "default", "t", keyed) for keyed in (0, 1, 1)]


def test_stored_options_come_back_equal():
    options = Options("t", on_dead=OnDead(PLAIN, "id")).using({"after": [2, 1], "timeout": None})
    job = NewJob(options, "{}")
    assert msgspec.json.decode(msgspec.json.encode(job), type=NewJob) == job
