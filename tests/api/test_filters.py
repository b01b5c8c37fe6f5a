"""Several values for a filter, `meta`, and the orders and pages of a listing."""

import random

import pytest

from litequeue.store.queries import search
from tests.api.helpers import refused


def ids(lq, **filters):
    return [job.id for job in lq.jobs(**filters)]


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(search, "_SLICE", 7)
    monkeypatch.setattr(search, "_FIRST_SLICE", 3)


def test_state_queue_and_task_take_several_values(lq, echo, fail):
    dead = fail.using(queue="a").enqueue()
    lq.run_due(raise_errors=False)
    ready, later = echo.using(queue="b").enqueue(), echo.using(queue="c", delay=60).enqueue()
    assert ids(lq, state=["dead", "scheduled"]) == [later.id, dead.id]
    assert ids(lq, queue={"a", "b"}) == [ready.id, dead.id]
    assert ids(lq, task=(echo, "fail"), queue=["a", "c"]) == [later.id, dead.id]
    assert ids(lq, task=fail) == ids(lq, task=fail.name) == [dead.id]
    assert lq.select(task=[echo, fail], queue=["a", "b"]).cancel() == 1
    assert ids(lq, state="cancelled") == [ready.id]
    assert len(lq.select(state=["dead", "cancelled"]).errors()) == 2


def test_a_task_finds_the_jobs_of_its_earlier_names(lq, make_lq, echo):
    old, renamed = echo.enqueue(), make_lq().task(lambda: None, name="new", aliases=["echo"])
    assert ids(lq, task=renamed) == [old.id]


@pytest.mark.parametrize("name", ["state", "queue", "task"])
def test_an_empty_list_matches_nothing(lq, echo, name):
    job = echo.enqueue()
    for order in "newest", "oldest", "next":
        assert ids(lq, order=order, **{name: []}) == []
    assert lq.select(**{name: []}).delete() == 0
    with refused(TypeError, f"{name} must be"):
        lq.select(**{name: [None]})
    assert job.info().state == "ready"


# The values in a row are equal, and those in different rows are not.
VALUES = [
    [7, 7.0],
    [70],
    [7.5],
    ["7"],
    [1, 1.0],
    [True],
    [0, -0.0],
    [False],
    [None],
    [10**18, 1e18],
    [2**70 + 1],
    [2**70 + 2],
    ["Ann"],
    ["ann"],
    ['a"%_\\ é😀'],
    ["a\0b"],
    ["a\1b"],
    ["a"],
    [[]],
    ["[]"],
    [{}],
    [[1, 2], [1.0, 2]],
    [[2, 1]],
    [[1, 2, 3]],
    [{"a": 1, "b": [2]}, {"b": [2], "a": 1}],
    [{"a": 1}],
    [{"user": 7}],
]


@pytest.mark.parametrize("name", ["user", 'a."b[0]'])
def test_meta_compares_values_as_json(lq, echo, name):
    echo.enqueue()
    rows = [[echo.using(meta={"n": 1, name: each}).enqueue().id for each in row] for row in VALUES]
    for row, equal in zip(VALUES, rows, strict=True):
        for value in row:
            assert ids(lq, meta={name: value}, order="oldest") == equal, value


def test_every_item_of_meta_must_be_equal_and_actions_keep_to_it(lq, echo):
    many = dict.fromkeys("abcdefgh", 1)
    both, _, _ = (echo.using(meta=meta).enqueue() for meta in (many, many | {"h": 2}, {"a": 1}))
    assert lq.select(meta=many).cancel() == 1
    assert ids(lq, state="cancelled") == [both.id]


def test_an_empty_meta_lists_all_and_acts_on_none(lq, echo):
    job, chosen = echo.enqueue(), lq.select(meta={})
    assert ids(lq, meta={}) == [job.id]
    for action in chosen.retry, chosen.cancel, chosen.delete:
        with refused(ValueError, "meta is empty"):
            action()
    assert job.info().state == "ready"


def test_next_is_running_then_due_then_later_then_blocked_then_finished(lq, echo, latch):
    first, second = echo.enqueue(), echo.enqueue()
    lq.run_due()
    running = lq.task(lambda: latch.hold(), name="hold").enqueue()
    lq.start(threads=1, queues=["default"])
    latch.entered()
    idle = echo.using(queue="idle")
    blocked = idle.using(after=running, priority=9).enqueue()
    latest, later = idle.using(delay=900, priority=9).enqueue(), idle.using(delay=600).enqueue()
    plain, urgent = idle.enqueue(), idle.using(priority=1).enqueue()
    line = [running, urgent, plain, later, latest, blocked, second, first]
    assert ids(lq, order="next") == [job.id for job in line]
    assert ids(lq, order="next", offset=5, limit=2) == [blocked.id, second.id]


@pytest.mark.parametrize("filters", [{}, {"meta": {"user": 1}}, {"queue": ["a", "b"]}])
def test_pages_in_next_order_are_the_order_in_which_jobs_start(
    lq, frozen, echo, ran, small_slices, filters
):
    chance = random.Random(1)
    for n in range(60):
        echo.using(
            queue=chance.choice("abc"),
            priority=chance.randrange(3),
            delay=chance.choice([0, 0, 5, 9]),
            meta={"user": chance.randrange(2)},
        ).enqueue(n)
    frozen.tick(10)
    pages = [lq.jobs(order="next", offset=at, limit=8, **filters) for at in range(0, 64, 8)]
    matches = {job.arguments["value"] for job in lq.jobs(**filters)}
    lq.run_due()
    listed = [job.arguments["value"] for page in pages for job in page]
    assert listed == [n for n in ran if n in matches]
    assert len(listed) > 20


@pytest.mark.parametrize(
    "filters", [{}, {"meta": {"user": 1}}, {"state": "ready"}, {"queue": "rare"}, {"search": "1"}]
)
def test_offset_pages_through_the_oldest_and_the_newest(lq, echo, small_slices, filters):
    for n in range(40):
        queue = "rare" if n % 9 == 8 else "common"
        echo.using(queue=queue, priority=n % 3, delay=n % 2 * 60, meta={"user": n % 4}).enqueue()
    newest = ids(lq, **filters)
    assert len(newest) > 3
    for order, expected in ("newest", newest), ("oldest", newest[::-1]):
        pages = [ids(lq, order=order, offset=at, limit=3, **filters) for at in range(0, 42, 3)]
        assert [each for page in pages for each in page] == expected


def test_a_bad_order_or_offset_is_refused(lq):
    with refused(ValueError, "order must be one of 'newest', 'oldest', 'next'"):
        lq.jobs(order="latest")
    with refused(ValueError, "offset must be from 0"):
        lq.jobs(offset=-1)


@pytest.mark.parametrize("filters", [{}, {"meta": {"user": 7}}])
def test_a_paused_job_keeps_its_place_in_line(lq, echo, filters):
    ours = echo.using(meta={"user": 7})
    first = ours.enqueue()
    blocked = [ours.using(after=first).enqueue() for _ in range(3)]
    later = [ours.using(delay=60).enqueue() for _ in range(3)]
    line = [first, ours.enqueue(), ours.enqueue(), *later, *blocked]
    for job in line[1::3]:
        assert job.pause()
    assert ids(lq, order="next", **filters) == [job.id for job in line]
    assert ids(lq, order="next", limit=2, **filters) == [job.id for job in line[:2]]
    assert ids(lq, order="next", state="paused", **filters) == [job.id for job in line[1::3]]
