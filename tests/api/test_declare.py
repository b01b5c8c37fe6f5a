import functools
import subprocess
import sys

import pytest

from litequeue import Backoff, Closed, DuplicateJob, InvalidArguments, LiteQueue, Priority
from tests import warm
from tests.api.helpers import refused


def double(x: int) -> int:
    """Twice x."""
    return 2 * x


def test_a_task_is_named_after_its_function_and_calls_it():
    task = LiteQueue().task(double)
    assert task.name == f"{__name__}.double"
    assert repr(task) == f"<Task {task.name}>"
    assert (task(4), task.__name__, task.__doc__) == (8, "double", "Twice x.")


def test_declaring_a_function_again_returns_its_task():
    lq = LiteQueue()
    task = lq.task(name="d", retries=1)(double)
    assert lq.task(double) is lq.task(task) is lq.task(double, name="d", retries=1) is task


def test_a_task_can_be_declared_again_under_another_name_or_queue_object():
    lq = LiteQueue()
    task = lq.task(double)
    assert lq.task(task, name="other").name == "other"
    assert LiteQueue().task(task) is not task


def test_a_name_cannot_be_taken_twice():
    lq = LiteQueue()
    lq.task(double, name="d", aliases=["old"])
    for options in ({"name": "d"}, {"name": "old"}, {"name": "new", "aliases": ["d"]}):
        with refused(ValueError, "taken by another function"):
            lq.task(abs, **options)
    with refused(ValueError, "this function with other options"):
        lq.task(double, name="d", retries=1)
    assert lq.task(abs, name="new").name == "new"


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "kind", "match"),
    [
        ("a name", TypeError, "options as keywords"),
        (generator, TypeError, "generator"),
        (lambda: None, ValueError, "name="),
        (functools.partial(double, 1), ValueError, "name="),
    ],
)
def test_what_cannot_be_a_task_is_refused(function, kind, match):
    with refused(kind, match):
        LiteQueue().task(function)


@pytest.mark.parametrize(
    ("option", "wrong_types", "wrong_values"),
    [
        ("name", [1], ["", "x" * 201]),
        ("aliases", ["old", [1], None], [[""]]),
        ("injected", ["session", [1], None], [[""]]),
        ("queue", [None], [""]),
        ("priority", ["high", 1.0], [2**31]),
        ("retries", [None, True], [-1]),
        ("backoff", [5], []),
        ("timeout", ["5"], [0, float("inf")]),
        ("expires", ["5"], [0, float("nan")]),
        ("rate_limit", [10], ["10", "0/s", "-1/s", "1.5/s", "10/w", "10/s/s", ""]),
        ("concurrency", [1.5, True], [0, -1]),
        ("on_dead", [double], []),
    ],
)
def test_a_bad_task_option_is_refused_before_there_is_a_function(option, wrong_types, wrong_values):
    lq = LiteQueue()
    for declare in (lq.task, functools.partial(lq.every, 5)):
        for kind, values in ((TypeError, wrong_types), (ValueError, wrong_values)):
            for value in values:
                with refused(kind, option):
                    declare(**{option: value})


@pytest.mark.parametrize(
    ("option", "value", "kind"),
    [
        ("namespace", "", ValueError),
        ("durability", "off", ValueError),
        ("retention", -1, ValueError),
        ("stall_timeout", 0.1, ValueError),
        ("max_payload", 1.5, TypeError),
        ("retries", -1, ValueError),
        ("backoff", None, TypeError),
        ("timeout", 0, ValueError),
    ],
)
def test_a_bad_setting_is_refused_before_a_file_is_made(tmp_path, option, value, kind):
    with refused(kind, option):
        LiteQueue(tmp_path / "jobs.db", **{option: value})
    assert not list(tmp_path.iterdir())


def test_an_unknown_option_is_pythons_own_type_error():
    lq = LiteQueue()
    for call in (lq.task, lq.task(double).using, functools.partial(lq.cron, "@daily", tz="UTC")):
        with pytest.raises(TypeError, match="unexpected keyword argument 'retry'") as caught:
            call(retry=1)
        assert caught.type is TypeError


def test_on_dead_must_be_a_task_of_this_queue_that_takes_an_id():
    lq = LiteQueue()
    good = lq.task(double)
    for task, kind, match in [
        (LiteQueue().task(double), ValueError, "another LiteQueue"),
        (lq.task(lambda: None, name="none"), TypeError, "dead job's id"),
        (lq.task(lambda *ids: None, name="star"), TypeError, "named parameter"),
        (good.using(key="k"), ValueError, "cannot use key"),
        (good.using(namespace="ops"), ValueError, "dead job's namespace"),
    ]:
        with refused(kind, match):
            lq.task(on_dead=task)


def test_tasks_and_subscribers_are_declared_first_and_survive_reopening(database):
    lq, kinds = LiteQueue(), []
    task = lq.task(double)
    lq.subscribe(lambda event: kinds.append(event.kind))
    assert repr(lq) == "<LiteQueue (closed)>"
    for _ in range(2):
        with pytest.raises(Closed):
            task.enqueue(1)
        with lq.open(database):
            job = task.enqueue(2)
            assert (lq.run_due(), job.result()) == (1, 4)
    assert kinds == ["started", "succeeded"] * 2


def test_the_queues_defaults_apply_to_tasks_that_set_none(make_lq):
    lq = make_lq(retries=2, backoff=Backoff(first=0))
    inherits = lq.task(lambda: 1 / 0, name="inherits").enqueue()
    own = lq.task(lambda: 1 / 0, name="own", retries=0).enqueue()
    lq.run_due(raise_errors=False)
    assert (inherits.info().attempt, own.info().attempt) == (3, 1)


def test_queue_and_priority_are_stored_but_retries_follow_the_running_code(make_lq):
    old, new = make_lq(), make_lq(backoff=Backoff(first=0))
    task = old.task(double, name="t", queue="q", priority=Priority.HIGH, retries=9)
    jobs = task.enqueue(1), task.using(retries=2).enqueue(1)
    new.task(lambda x: 1 / 0, name="t", retries=1)
    new.run_due(raise_errors=False)
    found = [(i.queue, i.priority, i.attempt) for i in (job.info() for job in jobs)]
    assert found == [("q", 50, 2), ("q", 50, 3)]


def test_jobs_of_a_renamed_task_wait_untouched_until_an_alias_names_it(make_lq):
    job = make_lq().task(double, name="old").enqueue(2)
    before = job.info()
    renamed = make_lq()
    renamed.task(double, name="new")
    assert renamed.run_due() == 0
    assert renamed.jobs(state="ready") == [before] == [job.info()]
    aliased = make_lq()
    aliased.task(double, name="new", aliases=["old"])
    assert (aliased.run_due(), aliased.job(job.id).result()) == (1, 4)


@pytest.mark.parametrize("unique", [{"key": "k"}, {"unique_for": 600}], ids=str)
def test_a_job_under_an_old_name_is_a_duplicate_of_the_same_task(make_lq, unique):
    job = make_lq().task(double, name="old").using(**unique).enqueue(2)
    task = make_lq().task(double, name="new", aliases=["old"]).using(**unique)
    with pytest.raises(DuplicateJob):
        task.enqueue(2)
    assert task.using(on_duplicate="keep").enqueue(2) == job


SCRIPT = """
from litequeue import LiteQueue
@LiteQueue().task
def work(): ...
print(work.name)
"""


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["app.py"], "app.work"),
        (["shop/app.py"], "shop.app.work"),
        (["-m", "shop.app"], "shop.app.work"),
        (["-c", SCRIPT], "__main__.work"),
    ],
    ids=["script", "script in a package", "module", "no file"],
)
def test_a_task_in_a_script_has_the_name_that_an_import_would_give_it(tmp_path, command, name):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    for path in ("app.py", "shop/app.py"):
        (tmp_path / path).write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, *command], cwd=tmp_path, text=True)
    assert output.strip() == name


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("the session", *args, **kwargs)

    return wrapper


def test_a_parameter_that_a_decorator_supplies_is_named_in_injected(lq, ran):
    @with_session
    def save(session, n: int) -> None:
        ran.append((session, n))

    with pytest.raises(InvalidArguments, match=r"missing 'n'.*injected="):
        lq.task(save, name="unaware").enqueue(1)
    with refused(ValueError, "injected names 'db'.*It has 'session', 'n'"):
        lq.task(save, injected=["db"])
    task = lq.task(save, injected=["session"])
    job = task.enqueue(7)
    doomed = lq.task(lambda: 1 / 0, name="doomed", retries=0, on_dead=task).enqueue()
    lq.run_due(raise_errors=False)
    assert ran == [("the session", 7), ("the session", doomed.id)]
    assert job.info().arguments == {"n": 7}


class Mailer:
    def send(self, to: str) -> str:
        return f"{type(self).__name__} to {to}"

    @classmethod
    def make(cls, to: str) -> str:
        return f"{cls.__name__} to {to}"

    @staticmethod
    def fixed(to: str) -> str:
        return f"Mailer to {to}"


def test_a_method_is_refused_where_it_is_declared():
    lq = LiteQueue()
    for function in Mailer.send, vars(Mailer)["make"], Mailer.make.__func__:
        with refused(TypeError, r"Mailer\.\w+ is a method.*bind it first"):
            lq.task(function)


def test_a_bound_or_static_method_is_a_task(lq):
    methods = Mailer().send, Mailer.make, vars(Mailer)["fixed"]
    jobs = [lq.task(method).enqueue("you") for method in methods]
    lq.run_due()
    assert [job.result() for job in jobs] == ["Mailer to you"] * 3


def test_on_dead_may_have_hints_that_are_defined_later(lq, ran):
    source = "def alert(job_id: JobId, to: Later = None) -> Later: ran.append(job_id)"
    if sys.version_info < (3, 14):
        source = f"from __future__ import annotations\n{source}"
    exec(source, scope := {"ran": ran, "__name__": "alerts"})
    job = lq.task(lambda: 1 / 0, name="t", retries=0, on_dead=lq.task(scope["alert"])).enqueue()
    scope["JobId"] = int
    lq.run_due(raise_errors=False)
    assert ran == [job.id]


IMPORTED_SCRIPT = """
from dataclasses import dataclass
from queues import lq
{early}
@dataclass
class Point:
    x: int
@lq.task(aliases=["old"], backoff=lambda failures: 1)
def work(point: Point) -> str:
    return f"{{__name__}} {{point.x}}"
@lq.every(60)
def tick(): ...
if __name__ == "__main__":
    import helper
    jobs = work.enqueue(Point(1)), helper.enqueue()
    lq.run_due()
    print(*(job.result() for job in jobs), len(lq.schedules.list()))
"""


@pytest.mark.parametrize("early", ["import helper", ""], ids=["at the top", "later"])
def test_a_script_that_its_helper_imports_declares_each_task_once(tmp_path, early):
    files = {
        "app.py": IMPORTED_SCRIPT.format(early=early),
        "queues.py": "import litequeue\nlq = litequeue.LiteQueue('jobs.db')",
        "helper.py": "import app\ndef enqueue(): return app.work.enqueue(app.Point(2))",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert warm.output("app.py", cwd=tmp_path) == "__main__ 1 __main__ 2 1\n"
