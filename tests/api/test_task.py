import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from litequeue import (
    Closed,
    InvalidArguments,
    JobInfo,
    JobNotFound,
    LiteQueue,
    Priority,
    State,
    Wait,
)
from tests.api.helpers import START, at, refused, states


def test_a_new_job_shows_all_that_it_was_given(frozen, echo):
    job = echo.using(queue="q", namespace="n", priority=7, key="k", delay=5).enqueue([1])
    assert job.info() == JobInfo(
        *(job.id, "echo", "q", "n", State.SCHEDULED, 7, "k", None, {"value": [1]}, 0),
        *(START, at(5), None, None, None, (), None, None, ()),
        waiting_for=Wait("time"),
    )


def test_using_returns_a_new_task_and_later_options_win(frozen, echo):
    later = echo.using(delay=timedelta(minutes=1), priority=Priority.LOW)
    jobs = echo.enqueue(), later.enqueue(), later.using(at=at(9)).enqueue()
    found = [(job.info().due_at, job.info().priority) for job in jobs]
    assert found == [(START, 0), (at(60), -50), (at(9), -50)]


@pytest.mark.parametrize(
    ("option", "wrong_types", "wrong_values"),
    [
        ("priority", [None, "1", 1.0, True], [2**31, -(2**31) - 1, 10**5000]),
        ("delay", ["5", True, START], [-1, float("nan"), float("inf"), timedelta.max]),
        ("at", [5, START.date()], [datetime(2026, 1, 1)]),
        ("expires", ["5"], [0, -1]),
        ("queue", [None, b"q"], ["", "a\0", "\ud800"]),
        ("namespace", [None, 1], [""]),
        ("retries", [1.0], [-1]),
        ("timeout", ["1"], [0, float("nan")]),
        ("key", [1], ["", "k" * 501]),
        ("unique_for", [True], [0]),
        ("on_duplicate", [None], ["ignore", "keep", "replace"]),
        ("limit_key", [], ["no limit to count"]),
        ("after", [1, "1", [1]], []),
        ("connection", ["jobs.db", object()], []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_job_option_is_refused_where_it_is_given(option, wrong_types, wrong_values):
    task = LiteQueue().task(abs)
    for kind, values in ((TypeError, wrong_types), (ValueError, wrong_values)):
        for value in values:
            with refused(kind, option):
                task.using(**{option: value})


def test_jobs_run_by_priority_then_due_time_then_order_across_queues(frozen, lq, echo, ran):
    echo.using(priority=-(2**31)).enqueue("last")
    echo.using(queue="b").enqueue("third")
    echo.using(queue="a").enqueue("fourth")
    echo.using(at=at(-1)).enqueue("second")
    echo.using(priority=2**31 - 1, queue="c").enqueue("first")
    assert lq.run_due() == 5
    assert ran == ["first", "second", "third", "fourth", "last"]


def test_a_job_never_runs_early_and_is_ready_when_due_with_no_worker_up(frozen, lq, echo):
    job = echo.using(delay=10).enqueue()
    frozen.tick(9.999999)
    assert (lq.run_due(), states(job)) == (0, ["scheduled"])
    frozen.move_to(at(13))
    assert (states(job), lq.stats().ready, lq.stats().oldest_ready_age) == (["ready"], 1, 3)
    assert lq.run_due() == 1


def test_the_ends_of_the_calendar_are_valid_due_times(lq, echo):
    first, last = (each.replace(tzinfo=START.tzinfo) for each in (datetime.min, datetime.max))
    jobs = echo.using(at=first).enqueue(), echo.using(at=last, expires=5).enqueue()
    assert lq.run_due() == 1
    assert [job.info().due_at for job in jobs] == [first, last]


def test_a_function_receives_parameters_that_are_named_like_options(lq):
    task = lq.task(lambda self, timeout, priority, task: [self, timeout, priority, task], name="t")
    arguments = {"self": 1, "timeout": 2, "priority": 3, "task": 4}
    with lq.batch() as batch:
        batch.add(task, **arguments)
    jobs = [task.enqueue(**arguments), *batch.jobs]
    lq.run_due()
    assert [job.result() for job in jobs] == [task(**arguments)] * 2 == [[1, 2, 3, 4]] * 2


@dataclass
class Photo:
    path: Path
    tags: set[str]


def test_arguments_and_results_are_rebuilt_from_hints(lq, make_lq):
    @lq.task
    def tag(photo: Photo, label: str) -> Photo:
        return Photo(photo.path / "x", photo.tags | {label})

    job = tag.enqueue(Photo(Path("a"), set()), "b" * 900)
    lq.run_due()
    assert job.result() == Photo(Path("a/x"), {"b" * 900})
    assert make_lq().job(job.id).result() == {"path": str(Path("a/x")), "tags": ["b" * 900]}


def test_arguments_that_do_not_fit_write_nothing(make_lq):
    lq = make_lq(max_payload=100)
    task = lq.task(lambda value: None, name="t")
    for args, match in [((), "value"), ((object(),), "value"), (("é" * 50,), "max_payload")]:
        with pytest.raises(InvalidArguments, match=match):
            task.enqueue(*args)
    assert lq.stats().total_enqueued == 0


def test_a_job_whose_arguments_no_longer_fit_dies_with_them_intact(lq, echo, make_lq):
    job, new = echo.enqueue(5), make_lq()
    new.task(lambda other: None, name="echo")
    with pytest.raises(InvalidArguments):
        new.run_due()
    info = job.info()
    assert (info.state, info.attempt, info.arguments) == ("dead", 1, {"value": 5})
    assert "'value'" in info.error.message


@pytest.mark.parametrize("result", [object(), "x" * 200], ids=["unstorable", "too large"])
def test_a_result_that_cannot_be_stored_is_noted_and_the_job_succeeds(make_lq, result):
    lq = make_lq(max_payload=100)
    job = lq.task(lambda: result, name="t").enqueue()
    assert lq.run_due() == 1
    assert (job.info().state, job.info().error.type) == ("succeeded", "ResultNotStored")
    with refused(Exception, "its result was not stored"):
        job.result()


def test_a_batch_mixes_tasks_and_options_and_keeps_their_order(lq, echo, fail):
    with lq.batch() as batch:
        for n in range(300):
            batch.add(echo, "x" * 600 if n == 7 else n)
        batch.add(fail.using(delay=60), message="m")
        assert lq.jobs() == []
    found = [lq.job(batch.jobs[n].id).info().arguments for n in (0, 7, 299, 300)]
    assert found == [{"value": 0}, {"value": "x" * 600}, {"value": 299}, {"message": "m"}]
    assert (lq.stats().ready, lq.stats().scheduled) == (300, 1)


def test_a_batch_goes_on_after_a_refused_job_and_can_be_used_again(lq, echo, fail):
    batch = lq.batch()
    for first in (1, 4):
        with batch:
            batch.add(echo.using(priority=1), first)
            with pytest.raises(InvalidArguments):
                batch.add(fail, 1, 2)
            batch.add(echo.using(priority=1), first + 1)
            batch.add(echo.using(unique_for=60, on_duplicate="keep"), first + 2)
            batch.add(echo.using(unique_for=60, on_duplicate="keep"), first + 2)
        assert [job.id for job in batch.jobs] == [first, first + 1, first + 2, first + 2]
    assert [(job.arguments["value"], job.priority) for job in lq.jobs()][::-1] == [
        (n, int(n % 3 > 0)) for n in range(1, 7)
    ]


def test_a_batch_that_raises_enqueues_nothing(lq, echo):
    with pytest.raises(InvalidArguments), lq.batch() as batch:
        batch.add(echo, 1)
        batch.add(echo, 1, 2)
    assert lq.jobs() == []
    with refused(ValueError, "no jobs until"):
        _ = batch.jobs


def test_a_batch_takes_only_its_own_queues_tasks_and_only_while_open(lq, echo):
    with lq.batch() as batch:
        with refused(TypeError, "@lq.task"):
            batch.add(print)
        with refused(ValueError, "another LiteQueue"):
            batch.add(LiteQueue().task(abs), 1)
    assert batch.jobs == []
    with refused(ValueError, "not open"):
        batch.add(echo)
    with refused(TypeError, "connection"):
        lq.batch("jobs.db")


def test_a_job_is_not_mistaken_for_one_of_another_database(lq, echo, tmp_path):
    old = echo.enqueue()
    lq.close()
    lq.open(tmp_path / "other.db")
    assert echo.enqueue() != old
    with pytest.raises(Closed):
        old.cancel()
    with refused(ValueError, "another database"):
        echo.using(after=old)


POOL = """
import copy, multiprocessing, pickle
from litequeue import LiteQueue, Wait
lq = LiteQueue()
@lq.task
def double(x): return 2 * x
def triple(x): return 3 * x
tasks = double, double.using(queue="q"), lq.task(double, name="twice"), lq.task(triple)
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*(pool.map(task, [1, 2]) for task in tasks))
    assert pickle.loads(pickle.dumps(double)) is double
    assert copy.copy(tasks[3]).enqueue and copy.deepcopy(tasks[3]).enqueue
    lq.open("jobs.db")
    print(pickle.loads(pickle.dumps(tasks[1])).enqueue(1).info().queue)
"""


def test_a_process_pool_can_call_a_task(tmp_path):
    (tmp_path / "app.py").write_text(POOL)
    output = subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, text=True)
    assert output == "[2, 4] [2, 4] [2, 4] [3, 6]\nq\n"


LATE = """
import asyncio, threading
from litequeue import LiteQueue, Wait
lq = LiteQueue("jobs.db")
double = lq.task(lambda x: 2 * x, name="double")
async def serve():
    job = await double.aenqueue(4)
    lq.run_due()
    print(await job.aresult())
def after_main():
    threading.main_thread().join()
    asyncio.run(serve())
threading.Thread(target=after_main).start()
"""


def test_aenqueue_and_aresult_work_after_the_main_thread_has_ended(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", LATE], cwd=tmp_path, text=True) == "8\n"


def test_a_kept_job_that_was_deleted_says_why_no_new_one_was_made(lq, echo):
    once = echo.using(unique_for=600, on_duplicate="keep")
    once.enqueue(1).delete()
    with lq.batch() as batch:
        batch.add(echo, 1)
        batch.add(once, 1)
    for job in once.enqueue(1), batch.jobs[1]:
        for call in job.info, job.result, job.cancel, job.retry, job.delete:
            with pytest.raises(JobNotFound, match="unique_for, whose window outlasts it"):
                call()
    batch.jobs[0].delete()
    with pytest.raises(JobNotFound, match=r"deleted or pruned\.$"):
        batch.jobs[0].info()


def test_a_call_that_needs_a_name_says_how_to_get_it_from_a_task(lq, echo):
    for call in (lq.schedules.get, lq.limit, lambda task: lq.stats(task=task)):
        with pytest.raises(TypeError, match=r"not Task .* Pass its \.name\."):
            call(echo)
