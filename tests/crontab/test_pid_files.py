"""After kill -9 of the runner, a command is never running twice at once."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from litequeue.model.crontabs import digest
from litequeue.system import sessions
from litequeue.system.sessions import PidFiles, identity
from tests.crontab.runners import HOLD
from tests.support import WAIT, until

# Notes any earlier copy of itself that is still alive. It ignores SIGTERM, to be slow to end.
WATCHFUL = (
    "trap '' TERM; for p in $(cat pids); do ps -o stat= -p $p | grep -v Z >> twice; done; " + HOLD
)


@pytest.mark.parametrize(
    "instant",
    [
        "sessions.PidFile.write = die",
        "sessions.Program.pump = die",
        "pump = sessions.Program.pump; sessions.Program.pump = lambda self: (pump(self), die())",
    ],
    ids=["before the record", "before the gate opens", "as the gate opens"],
)
def test_a_kill_while_a_command_starts_leaves_one_copy(cron, instant):
    cron.write(f"@reboot {WATCHFUL}\n")
    patch = f"die = lambda *_: os.kill(os.getpid(), 9)\n{instant}"
    assert cron.spawn(patch=patch).wait(WAIT) == -signal.SIGKILL
    copies = 2 if "pump(self)" in instant else 1
    if copies == 2:
        cron.pid()
    runner = cron.start()
    until(lambda: cron.lq.job(1).info().attempt == 2)
    cron.pid(copies)
    cron.release()
    assert [each.outcome for each in cron.ended(1).history] == ["crashed"]
    assert (len(cron.lines("pids")), cron.lines("twice")) == (copies, [])
    assert ("Ending session" in runner.log()) == (copies == 2)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_surviving_runner_ends_the_command_before_its_rerun_or_the_next_run(cron, cancelled):
    cron.write(f"LITEQUEUE_NAME=it\n@yearly {WATCHFUL}\n")
    first = cron.start()
    job = cron.lq.schedules.run_now("it")
    orphan = cron.pid()
    cron.start()
    until(lambda: len(cron.lq.health().workers) == 2)
    if cancelled:
        first.send_signal(signal.SIGSTOP)
        job.cancel()
        job = cron.lq.schedules.run_now("it")
    cron.crash(first)
    cron.pid(2)
    assert not identity(orphan)
    assert cron.lines("twice") == []
    cron.release()
    assert cron.ended(job.id).state == "succeeded"


def test_the_children_of_a_shell_that_died_with_the_runner_are_ended(cron):
    chatter = "until [ -e go ]; do echo; sleep 0.05; done"
    cron.write(f"@reboot sh -c '{HOLD}' & echo $$ > shell; {chatter}\n")
    runner = cron.start()
    child, shell = cron.pid(), int(until(lambda: cron.lines("shell"))[0])
    cron.crash(runner)
    until(lambda: not identity(shell))
    assert identity(child)
    cron.start()
    cron.pid(2)
    assert not identity(child)


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("recorded", ["another process", "another boot"])
def test_a_process_that_only_has_the_same_pid_is_left_alone(
    tmp_path, sleeper, monkeypatch, recorded
):
    with monkeypatch.context() as patch:
        if recorded == "another boot":
            patch.setattr(sessions, "boot", lambda: "an earlier boot")
        known = identity(sleeper.pid if recorded == "another boot" else os.getpid())
    (tmp_path / "entry.1.1.dead").write_text(f"{sleeper.pid} {known}")
    PidFiles(tmp_path).end_leftovers()
    assert sleeper.poll() is None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_process_is_named_by_the_kernels_ticks_as_earlier_runners_named_it(sleeper):
    stat = Path(f"/proc/{sleeper.pid}/stat").read_text().rpartition(")")[2].split()
    assert sessions.identity(sleeper.pid) == digest(sessions.boot(), str(sleeper.pid), stat[19])


def test_a_live_runners_command_is_ended_only_for_its_own_job(tmp_path, sleeper):
    pid_files = PidFiles(tmp_path)
    with pid_files.create("entry", 7) as pid_file:
        pid_file.write(sleeper.pid)
        pid_files.end_leftovers()
        pid_files.end_leftovers("entry", 8)
        assert sleeper.poll() is None
        pid_files.end_leftovers("entry", 7)
        assert sleeper.poll() == -signal.SIGTERM
