"""`run_command`, with real programs, in thread, process and async handlers."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from litequeue import current_job
from litequeue.system.sessions import identity
from tests.support import WAIT, until
from tests.worker.helpers import kill, outcomes, reaches

pytestmark = pytest.mark.only("sqlite")
in_each_place = pytest.mark.parametrize("place", ["thread", "process", "coroutine"])
run_command = current_job().run_command

# It starts a process in a group of its own, as `timeout` does, and both then wait.
FAMILY = """
import os, subprocess, sys, time
group = {} if sys.platform == "win32" else {"process_group": 0}
other = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)"], **group)
print(os.getpid(), other.pid, flush=True)
time.sleep(600)
"""
TASKS = """
    from litequeue.system.sessions import identity

    lq = LiteQueue(DATABASE, retries=1, backoff=lambda failures: 0)

    def note_line(line):
        note("line", line)

    def earlier_ones_alive():
        return [pid for pid in (HERE / "ledger").read_text().split()[1:3] if identity(int(pid))]

    def work(code: str):
        if current_job().attempt > 1:
            return earlier_ones_alive()
        return current_job().run_command([sys.executable, "-Sc", code], on_line=note_line)

    @lq.task(name="process", process=True)
    def process(code: str):
        return work(code)

    @lq.task(name="coroutine")
    async def coroutine(code: str):
        if current_job().attempt > 1:
            return earlier_ones_alive()
        return await current_job().arun_command([sys.executable, "-Sc", code], on_line=note_line)

    thread = lq.task(work, name="thread")
"""
SERVE = "lq.start(coroutines=2); wait_for('stop'); "


def python(code):
    return [sys.executable, "-Sc", code]


def start(app, place, code=FAMILY, then="time.sleep(600)", before="", **options):
    app.write(TASKS + f"    {before}")
    enqueue = f"{place}.using(**{options}).enqueue({code!r})"
    worker = app.spawn(f"{enqueue}\n{SERVE}{then}")
    return worker, until(lambda: app.ledger("line"))[0][1:], app.lq.job(1)


def alive(pids):
    return [pid for pid in pids if identity(int(pid))]


def result_of(job):
    return reaches(job, "succeeded").result


@in_each_place
def test_output_is_returned_logged_and_given_line_by_line(app, place):
    code = "import sys; print('one', flush=True); sys.stderr.write('two')"
    _, _, job = start(app, place, code)
    assert result_of(job) == "one\ntwo"
    assert [line.message for line in job.logs()] == ["one", "two"]
    assert app.ledger() == [["line", "one"], ["line", "two"]]


@in_each_place
def test_a_cancel_ends_the_whole_session_before_the_job(app, place):
    _, pids, job = start(app, place)
    assert alive(pids) == pids
    job.cancel()
    reaches(job, "cancelled")
    assert alive(pids) == []


@in_each_place
@pytest.mark.unix("On Windows, it is killed without a warning.")
def test_a_program_can_print_more_than_a_pipe_holds_as_it_cleans_up(app, place):
    code = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    print("begun", flush=True)
    time.sleep(600)
finally:
    print("x" * 200_000, "cleaned", sep="\\n")
"""
    _, _, job = start(app, place, code)
    job.cancel()
    reaches(job, "cancelled")
    assert app.ledger("line")[-1] == ["line", "cleaned"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_program_cleans_up_after_a_cancel_but_not_after_a_stop(lq, is_async, cancelled):
    lines = []
    work = python("import time; print('begun', flush=True); time.sleep(600)")
    clean_up = python("print('cleaned')")

    def plain():
        try:
            current_job().run_command(work, on_line=lines.append)
        finally:
            current_job().step("undo", current_job().run_command, clean_up, on_line=lines.append)

    async def coroutine():
        try:
            await current_job().arun_command(work, on_line=lines.append)
        finally:
            await current_job().arun_command(clean_up, on_line=lines.append)

    job = lq.task(coroutine if is_async else plain).enqueue()
    lq.start()
    until(lambda: lines)
    if cancelled:
        job.cancel()
        reaches(job, "cancelled")
    assert lq.stop(interrupt=True)
    assert lines == (["begun", "cleaned"] if cancelled else ["begun"])


@in_each_place
def test_a_timeout_ends_it_before_the_retry(app, place):
    _, _, job = start(app, place, timeout=2 if sys.platform == "win32" else 1)
    assert (result_of(job), outcomes(job)) == ([], ["timed_out"])


@in_each_place
def test_a_stop_ends_it_and_spends_no_retry(app, place):
    worker, pids, job = start(app, place, then="assert lq.stop(interrupt=True)")
    app.raise_flag("stop")
    assert worker.wait(WAIT) == 0
    assert (alive(pids), outcomes(job)) == ([], ["interrupted"])


@in_each_place
def test_it_dies_with_a_killed_worker_though_no_other_comes(app, place):
    worker, pids, _ = start(app, place)
    kill(worker)
    until(lambda: not alive(pids))


@in_each_place
def test_after_kill_9_it_is_gone_before_the_job_runs_again(app, place):
    # A watchdog that does nothing stands for one that is slower than the next worker.
    slow = "from litequeue.system import sessions; sessions._WATCHDOG = 'read a; read b'"
    worker, _, job = start(app, place, before=slow)
    kill(worker)
    app.spawn(SERVE)
    assert (result_of(job), outcomes(job)) == ([], ["crashed"])


def test_an_exit_of_the_application_ends_it(app):
    worker, pids, job = start(app, "thread", then="pass")
    app.raise_flag("stop")
    assert worker.wait(WAIT) == 0
    until(lambda: not alive(pids))
    assert outcomes(job) == ["interrupted"]


def test_a_failure_has_the_status_and_the_last_64_kib():
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_command(python("print('first' + 'x' * 70000, end='!'); raise SystemExit(3)"))
    assert (failure.value.returncode, failure.value.output) == (3, "x" * 65535 + "!")
    assert failure.value.__notes__[0].endswith("xx!")


def test_the_folder_the_variables_and_a_large_input_arrive(tmp_path):
    code = "import os, sys; print(len(sys.stdin.buffer.read()), os.environ['a.b'], *os.listdir())"
    (folder := tmp_path / "folder").mkdir()
    (folder / "here").touch()
    env = os.environ | {"a.b": "c"}
    assert run_command(python(code), cwd=folder, env=env, input="é" * 400_000) == "800000 c here\n"
    assert run_command(python("print('unread')"), input=b"x" * 800_000) == "unread\n"


def test_mistakes_are_named():
    with pytest.raises(FileNotFoundError):
        run_command(["no-such-program"])
    with pytest.raises(TypeError, match="a list"):
        run_command("ls -l")
    with pytest.raises(ValueError, match="empty"):
        run_command([])


def test_an_error_in_on_line_ends_the_program():
    pids = []

    def refuse(line):
        pids.extend(line.split())
        raise KeyError

    with pytest.raises(KeyError):
        run_command(python(FAMILY), on_line=refuse)
    assert (len(pids), alive(pids)) == (2, [])


def test_a_timeout_of_asyncios_ends_the_program():
    pids = []

    async def main():
        async with asyncio.timeout(WAIT) as limit:

            def time_out(line):
                pids.extend(line.split())
                limit.reschedule(0)

            await current_job().arun_command(python(FAMILY), on_line=time_out)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert (len(pids), alive(pids)) == (2, [])


@pytest.mark.unix("On Windows, each user has a temporary folder.")
def test_a_folder_that_others_can_write_to_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run_command(["true"])
    [folder] = tmp_path.glob("litequeue-commands-*")
    assert list(folder.iterdir()) == []
    folder.chmod(0o777)
    with pytest.raises(ValueError, match="others can write"):
        run_command(["true"])


@pytest.mark.windows("Only Windows has pythonw.")
def test_under_pythonw_a_process_job_can_start_programs(app):
    app.write(f"""
        import subprocess

        lq = LiteQueue(DATABASE, retries=0)

        @lq.task(process=True)
        def work():
            args = {python("import sys; print(len(sys.stdin.read()))")}
            return subprocess.check_output(args, text=True), current_job().run_command(args)
    """)
    # The second job finds the streams as the child process has restored them after the first.
    code = "from app import *; work.enqueue(); work.enqueue(); lq.start(processes=1)\n"
    code += "lq.wait_idle(60); lq.close()"
    pythonw = Path(sys.executable).with_name("pythonw.exe")
    subprocess.run([pythonw, "-c", code], cwd=app.folder, check=True, timeout=90)
    assert [(job.error, job.result) for job in app.lq.jobs()] == [(None, ["0\n", "0\n"])] * 2
