"""A reload or a notebook's cell declares a function again."""

import importlib
import runpy
import sys
from contextlib import contextmanager

import pytest
from jupyter_client.manager import start_new_kernel

from tests.api.helpers import at
from tests.support import WAIT, until


@pytest.fixture
def load(lq, tmp_path, monkeypatch):
    """Writes a module that has `lq`, and imports or reloads it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited_base.py").write_text("import litequeue\nlq = litequeue.LiteQueue()")
    importlib.import_module("edited_base").lq = lq

    def load(source):
        (tmp_path / "edited.py").write_text(f"from edited_base import *\n{source}")
        importlib.invalidate_caches()
        module = sys.modules.get("edited")
        return importlib.reload(module) if module else importlib.import_module("edited")

    yield load
    for name in ("edited", "edited_base"):
        sys.modules.pop(name, None)


def test_old_task_objects_follow_the_new_code_signature_and_options(lq, load):
    old = load("@lq.task(queue='a', priority=1)\ndef f(): return 'old'").f
    urgent = old.using(priority=9)
    load("@lq.task(queue='b', priority=2)\ndef f(x: int): return f'new {x}'")
    jobs = [old.enqueue(1), urgent.enqueue(2)]
    lq.run_due()
    assert [(each.info().queue, each.info().priority, each.result(0)) for each in jobs] == [
        ("b", 2, "new 1"),
        ("b", 9, "new 2"),
    ]
    assert old(3) == "new 3"


def test_a_running_attempt_finishes_on_the_old_code_and_a_new_limit_holds(lq, load):
    module = load(
        "import threading\nbegun, go = threading.Event(), threading.Event()\n"
        "@lq.task\ndef f(): begun.set(); go.wait(30); return 'old'"
    )
    lq.start()
    first = module.f.enqueue()
    assert module.begun.wait(WAIT)
    second = load("@lq.task(concurrency=1)\nasync def f(): return 'new'").f.enqueue()
    lq.task(lambda: None, name="behind it").enqueue().result(WAIT)
    assert second.info().state == "ready"
    module.go.set()
    assert (first.result(WAIT), second.result(WAIT)) == ("old", "new")


def test_a_child_process_with_the_old_code_is_replaced(lq, load):
    lq.start(processes=1)
    for version in ("old", "newer"):
        task = load(f"@lq.task(process=True)\ndef f(): return {version!r}").f
        assert task.enqueue().result(WAIT) == version


def test_a_schedule_keeps_its_position_until_it_is_changed_or_dropped(lq, load, frozen):
    def next_at():
        assert lq.wait_idle(WAIT)
        return [(each.next_at, each.served) for each in lq.schedules.list()]

    load("@lq.every(60)\ndef f(): return 'old'")
    lq.start()
    assert next_at() == [(at(60), True)]
    frozen.tick(30)
    load("@lq.every(60)\ndef f(): return 'new'")
    assert next_at() == [(at(60), True)]
    frozen.tick(30)
    until(lambda: [job.result for job in lq.jobs()] == ["new"])
    load("@lq.every(10)\ndef f(): pass")
    until(lambda: next_at() == [(at(70), True)])
    load("@lq.task\ndef f(): pass")
    until(lambda: next_at() == [(at(70), False)])
    frozen.tick(20)
    assert lq.wait_idle(WAIT)
    assert len(lq.jobs()) == 1


def test_only_queues_on_the_same_database_follow_also_if_it_is_opened_later(
    lq, load, database, tmp_path
):
    old = load("@lq.task\ndef f(): return 'old'").f
    new = load("lq = litequeue.LiteQueue()\n@lq.task\ndef f(): return 'new'")
    with new.lq.open(tmp_path / "elsewhere.db"):
        assert old() == "old"
    with new.lq.open(database):
        job = old.enqueue()
    lq.run_due()
    assert job.result(0) == "new"


def test_two_queues_keep_their_own_options_for_one_function(lq, load, make_lq):
    sys.modules["edited_base"].second = make_lq()
    for version in (1, 2):
        module = load(
            f"def f(): return {version}\na, b = lq.task(f, queue='a'), second.task(f, queue='b')"
        )
    assert [task.enqueue().info().queue for task in (module.a, module.b)] == ["a", "b"]


@pytest.mark.parametrize(
    "source",
    [
        "@lq.task\ndef f(): pass\n@lq.task\ndef f(): pass",
        "@lq.task(name='edited.f')\ndef g(): pass",
        "@lq.task(aliases=['edited.f'])\ndef g(): pass",
        "def make():\n  def f(): pass\n  return f\nlq.task(make())",
        "class A:\n  def g(self): pass\nlq.task(A().g)\nlq.task(A().g)",
    ],
)
def test_two_different_functions_with_one_name_are_refused(load, source):
    load("@lq.task\ndef f(): pass")
    with pytest.raises(ValueError, match="already taken"):
        load(source)


def test_two_files_that_are_loaded_under_one_name_do_not_replace_each_other(lq, make_lq, tmp_path):
    def load_plugin(name, lq):
        (file := tmp_path / f"{name}.py").write_text(f"@lq.task\ndef run(): return {name!r}")
        return runpy.run_path(str(file), {"lq": lq}, "plugin")["run"]

    first, second = load_plugin("a", lq), load_plugin("b", make_lq())
    assert (first(), second()) == ("a", "b")
    with pytest.raises(ValueError, match="already taken"):
        load_plugin("c", lq)
    assert load_plugin("a", lq)() == "a"


@contextmanager
def notebook(folder):
    """Gives a function that runs a cell in a real kernel, and returns what it printed."""
    manager, client = start_new_kernel(startup_timeout=WAIT, cwd=folder)

    def run(cell):
        messages = []
        reply = client.execute_interactive(cell, timeout=WAIT, output_hook=messages.append)
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(each["content"].get("text", "") for each in messages).strip()

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebooks_cells_can_be_edited_and_run_again(database, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    opening = f"from litequeue import LiteQueue\nlq = LiteQueue({database!r})\n"
    task = "@lq.task\ndef version(): return {}\n".format
    ask = "print({job.result(20) for job in [version.enqueue() for _ in range(20)]})"
    with notebook(tmp_path) as run:
        assert run(f"{opening}{task(1)}lq.start()\n{ask}") == "{1}"
        assert run(task(2) + ask) == "{2}"
        assert run(task(2) + ask) == "{2}"
        assert run(f"{opening}{task(3)}lq.start()\n{ask}") == "{3}"
        # With no new worker, the jobs go to those of the queues that nothing refers to any more.
        assert run(f"{opening}import gc; gc.collect()\n{task(4)}{ask}") == "{4}"


OPENING = "from litequeue import LiteQueue\nlq = LiteQueue({!r})\nlq.start(threads={})\n"
TASK = "@lq.task\ndef f(): return 1\n"


@pytest.fixture
def cell(database):
    """Runs code in one set of variables, as a notebook does, and gives them."""
    variables, queues = {"__name__": "__main__"}, []

    def run(code):
        exec(code, variables)
        queues.extend([variables["lq"], *variables.get("kept", [])])
        return variables

    yield run
    for each in queues:
        each.close()


def threads_of_workers(lq):
    return sorted(each.threads for each in lq.health().workers)


def test_a_queue_that_is_made_again_takes_over_once_it_has_the_tasks(cell, database):
    cell(OPENING.format(database, 1) + TASK)
    cell(OPENING.format(database, 2))
    notebook = cell(OPENING.format(database, 3))
    until(lambda: threads_of_workers(notebook["lq"]) == [1, 3])
    assert notebook["f"].enqueue().result(WAIT) == 1
    cell(TASK)
    until(lambda: threads_of_workers(notebook["lq"]) == [3])
    assert notebook["f"].enqueue().result(WAIT) == 1


def test_a_job_that_runs_in_the_old_worker_is_not_interrupted(cell, database):
    task = "@lq.task\ndef f(): begun.set(); go.wait(30); return current_job().interrupted\n"
    notebook = cell(
        "from threading import Event\nfrom litequeue import current_job\n"
        f"begun, go = Event(), Event()\n{OPENING.format(database, 1)}{task}job = f.enqueue()"
    )
    assert notebook["begun"].wait(WAIT)
    cell(OPENING.format(database, 2) + task)
    notebook["go"].set()
    assert (notebook["job"].result(WAIT), notebook["job"].info().attempt) == (False, 1)


def test_stop_reaches_the_worker_of_a_queue_that_was_made_again(cell, database):
    cell(OPENING.format(database, 1) + TASK + "_1 = lq")
    lq = cell(OPENING.format(database, 2))["lq"]
    assert lq.stop()
    assert threads_of_workers(lq) == []


def test_a_queue_that_another_variable_keeps_goes_on(cell, database):
    cell(OPENING.format(database, 1) + "first = lq")
    lq = cell(OPENING.format(database, 2))["lq"]
    assert lq.stop()
    assert threads_of_workers(lq) == [1]


def test_queues_that_one_loop_makes_all_go_on(cell, database):
    lq = cell(
        "from litequeue import LiteQueue\nkept = []\nfor n in (1, 2):\n"
        f"    lq = LiteQueue({database!r}); lq.start(threads=n); kept.append(lq)"
    )["lq"]
    assert lq.stop()
    assert threads_of_workers(lq) == [1]


def test_a_queue_on_another_database_goes_on(cell, database, tmp_path):
    old = cell(OPENING.format(database, 1))["lq"]
    assert cell(OPENING.format(str(tmp_path / "other.db"), 2))["lq"].stop()
    assert old.health().running


def test_a_class_that_was_defined_again_is_named_as_the_cause(cell, database):
    record = "from dataclasses import dataclass\n@dataclass\nclass Point: x: int\n"
    task = "@lq.task\ndef f(point: Point) -> int: return point.x\n"
    cell(OPENING.format(database, 1) + record + task + "f.enqueue(Point(1))")
    with pytest.raises(ValueError, match=r"`Point` has been defined twice.*Declare the task again"):
        cell(record + "f.enqueue(Point(2))")
    assert cell(task + "job = f.enqueue(Point(2))")["job"].result(WAIT) == 2
