import random
from datetime import UTC, datetime, timedelta

import pytest

from litequeue.model.clock import DAY, HOUR, MINUTE, SECOND
from litequeue.model.durations import format_duration, parse_duration, relative, roughly
from litequeue.model.errors import InvalidValue


@pytest.mark.parametrize(
    ("text", "duration"),
    [
        ("0", 0),
        ("90", 90 * SECOND),
        ("0.25", SECOND // 4),
        ("90s", 90 * SECOND),
        (" 5M ", 5 * MINUTE),
        ("1.5h", 90 * MINUTE),
        ("1d", DAY),
        ("1h 30m", 90 * MINUTE),
    ],
)
def test_a_duration_is_seconds_or_numbers_with_units(text, duration):
    assert parse_duration(text) == duration


@pytest.mark.parametrize(
    "text", ["", "-5", "nan", "inf", "1e3", "5ms", "1h30", "m", "1,5h", "5s1h"]
)
def test_other_text_is_refused_with_examples(text):
    with pytest.raises(InvalidValue, match=r"is not a duration; .* 90s, 5m, 2h, 1d"):
        parse_duration(text)


def test_more_than_a_century_is_refused():
    with pytest.raises(InvalidValue, match="too long"):
        parse_duration("36501d")


def test_a_duration_is_written_briefly():
    durations = [0, 1, 10 * SECOND, 6 * HOUR, DAY + 90 * SECOND]
    assert list(map(format_duration, durations)) == ["0s", "0.000001s", "10s", "6h", "1d1m30s"]


def test_what_is_written_reads_back_exactly():
    rng = random.Random(1)
    for _ in range(500):
        duration = rng.randrange(10 ** rng.randint(1, 15))
        assert parse_duration(format_duration(duration)) == duration


def test_a_span_is_rounded_to_a_unit_that_reads_at_a_glance():
    spans = [0.0012, 0.34, 1.26, 119, 120, 7199, 7200, 200_000]
    texts = ["1.2 ms", "340 ms", "1.3 s", "119 s", "2 min", "119 min", "2 h", "2 d"]
    assert [roughly(span) for span in spans] == texts


def test_an_instant_is_told_relative_to_now():
    now = datetime(2026, 1, 1, tzinfo=UTC)
    texts = [relative(now + timedelta(seconds=ahead), now) for ahead in (0.5, 5.9, 12, -180)]
    assert texts == ["now", "in 5 s", "in 12 s", "3 min ago"]
