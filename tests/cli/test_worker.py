import json
import signal
import sys
from datetime import datetime

import pytest

from tests import warm
from tests.cli.terminal import LITEQUEUE, in_process, refused, run
from tests.support import until

APP = """
lq = LiteQueue(DATABASE)

@lq.task(retries=0)
def greet(name: str) -> str:
    if not name.isalpha():
        raise ValueError(name)
    return f"Hello, {name}"

@lq.task
def hold():
    note("started")
    while not (HERE / "release").exists():
        current_job().sleep(0.01)

def make():
    return lq
"""


@pytest.fixture
def holding(app):
    """Starts a worker, and returns it and its log's reader once a job is running."""
    processes = []

    def start(*words):
        app.write(APP + "hold.enqueue()")
        with (log := app.folder / "log").open("w") as file:
            command = [LITEQUEUE, "worker", "app:lq", *words]
            processes.append(warm.Python(*command, cwd=app.folder, stderr=file))
        until(app.ledger)
        return processes[-1], log.read_text

    yield start
    for process in processes:
        process.kill()
        process.wait()


def burst(app, target="app:lq", *words):
    done = in_process(app.folder, "worker", target, "--burst", *words)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return done.stderr


def test_a_job_enqueued_by_the_script_is_run_by_the_worker(app):
    app.write(APP + "if __name__ == '__main__': greet.enqueue('Ann'); greet.enqueue('\\x1b[2J')")
    warm.output("app.py", cwd=app.folder)
    log = burst(app)
    assert app.lq.job(1).result(timeout=0) == "Hello, Ann"
    assert "with 2 tasks on 8 threads" in log
    assert "INFO job 1 app.greet attempt 1" in log
    assert "ERROR job 2 app.greet attempt 1" in log
    assert "\x1b" not in log


def test_the_options_win_over_a_start_in_the_application(app):
    app.write(
        APP + "lq.start(queues=['idle'])\nfor q in 'abc': greet.using(queue=q).enqueue(q)\n"
        "lq.task(lambda: note(lq.health().workers[-1].threads), name='t', queue='a').enqueue()"
    )
    burst(app, "app:make", "--queue", "a", "--queue", "c", "--threads", "3")
    assert [job.queue for job in app.lq.jobs(state="ready")] == ["b"]
    assert app.ledger() == [["3"]]


def test_burst_recovers_the_job_of_a_dead_worker(app, holding):
    process, _ = holding()
    process.kill()
    process.wait()
    app.write(APP)
    app.raise_flag("release")
    burst(app)
    job = app.lq.job(1).info()
    assert (job.state, [each.outcome for each in job.history]) == ("succeeded", ["crashed"])


def test_no_schedules_fires_none_and_status_says_that_no_worker_will(app, holding):
    app.lq.schedules.add("often", app.lq.task(lambda: None, name="app.hold"), 0.001)
    holding("--no-schedules")
    assert [job.schedule for job in app.lq.jobs()] == [None]
    assert "--no-schedules" in run("status", app.lq._shared.db.location).stdout


def test_a_json_log_has_the_fields_of_every_record(app):
    app.write(
        APP + "import logging; logging.basicConfig(); greet.enqueue('Ann')\n"
        "lq.subscribe(lambda event: 1 / 0)"
    )
    lines = [json.loads(line) for line in burst(app, "app:lq", "--log-format=json").splitlines()]
    [attempt] = [line for line in lines if "job_id" in line]
    times = [datetime.fromisoformat(attempt.pop(key)) for key in ("due_at", "started_at", "time")]
    assert times == sorted(times)
    assert attempt.pop("duration") >= 0
    assert attempt.pop("message").startswith("job 1 ")
    assert attempt == {
        "level": "INFO",
        "logger": "litequeue",
        "job_id": 1,
        "task": "app.greet",
        "queue": "default",
        "namespace": "default",
        "attempt": 1,
        "outcome": "succeeded",
    }
    assert any("ZeroDivisionError" in line.get("traceback", "") for line in lines)


def test_the_applications_own_logging_stays_and_having_no_tasks_is_a_warning(app):
    app.write(
        "import logging; logging.basicConfig(format='> %(message)s')\nq = LiteQueue(DATABASE)"
    )
    log = burst(app, "app:q")
    assert "> app:q has no tasks." in log
    assert all(line.startswith("> ") for line in log.splitlines())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_a_signal_lets_the_running_job_finish(app, holding, number):
    process, log = holding()
    process.send_signal(number)
    until(lambda: "Stopping" in log())
    app.raise_flag("release")
    assert process.wait(30) == 0
    assert app.lq.job(1).info().state == "succeeded"


@pytest.mark.parametrize(("timeout", "again"), [("1h", True), ("0.05", False)])
def test_a_second_signal_or_the_timeout_leaves_the_job_for_later(app, holding, timeout, again):
    process, log = holding("--stop-timeout", timeout)
    process.terminate()
    until(lambda: "Stopping" in log())
    if again:
        process.terminate()
    assert process.wait(20) == 0
    job = app.lq.job(1).info()
    assert (job.state, [each.outcome for each in job.history]) == ("ready", ["interrupted"])


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The file of the module `shop`, for targets that never get as far as a worker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path / "shop.py"
    sys.modules.pop("shop", None)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        *((each, "is not MODULE:ATTR") for each in ("shop", "shop:", ".shop:lq", "shop.py:lq")),
        ("shopp:lq", "There is no module 'shopp'"),
        ("shop.jobs:lq", "There is no module 'shop.jobs'"),
        ("shop:queue", "Did you mean shop:lq?"),
        ("json:lq", "Name a LiteQueue in it"),
        ("shop:number", "of type int"),
        ("shop:nothing", "of type NoneType"),
        ("shop:needy", "of type function"),
        ("shop:wipe", "of type Task"),
    ],
)
def test_a_bad_target_is_wrong_use(module, target, cause):
    module.write_text(
        "import litequeue\nlq = litequeue.LiteQueue()\nnumber = 5\n"
        "def nothing(): ...\ndef needy(config): ...\n@lq.task\ndef wipe(): raise SystemExit(9)"
    )
    assert cause in refused("worker", target, code=2)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("def lq(:", "SyntaxError"),
        ("def lq(): return {}['KEY']", "KeyError: 'KEY'"),
    ],
)
def test_a_fault_in_the_application_shows_its_own_frames_only(module, source, error):
    module.write_text(source)
    result = run("worker", "shop:lq")
    assert result.exit_code == 1
    assert error in result.stderr
    assert result.stderr.count('File "') == result.stderr.count('shop.py", line 1') == 1


def test_an_error_of_ours_in_the_application_is_one_line(module):
    module.write_text("import litequeue\nlq = litequeue.LiteQueue(':memory:')")
    assert "cannot be in memory" in refused("worker", "shop:lq")


def test_a_queue_that_was_never_opened_is_one_line(module):
    module.write_text("import litequeue\nlq = litequeue.LiteQueue()")
    done = in_process(module.parent, "worker", "shop:lq")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "lq.open(database)" in line
