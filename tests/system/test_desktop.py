"""What a desktop needs of a worker. Each was once true everywhere but on Windows."""

import ctypes
import signal
import subprocess
import time

import pytest

from litequeue import LiteQueue
from litequeue.model import clock
from litequeue.system import doorbell, file_lock
from litequeue.system.file_lock import FileLock
from tests.cli.terminal import in_process
from tests.cold import resume
from tests.support import until
from tests.worker.helpers import db_of, freeze

pytestmark = pytest.mark.only("sqlite")


def test_a_lock_is_shared_and_looking_at_it_changes_nothing(tmp_path):
    path = tmp_path / "1.lock"
    first, second = (FileLock(path, tmp_path.stat()) for _ in range(2))
    first.close()
    assert file_lock.is_locked(path)
    second.close()
    assert not file_lock.is_locked(path)
    assert path.exists()


@pytest.mark.parametrize(
    "lacking",
    [
        None,
        pytest.param("inotify_init1", marks=pytest.mark.linux("It is about inotify.")),
        pytest.param("inotify_add_watch", marks=pytest.mark.linux("It is about inotify.")),
    ],
)
def test_an_enqueue_in_another_process_rings_a_workers_doorbell(app, monkeypatch, lacking):
    def listening():
        bell = doorbell.make(folder.file(7, doorbell.KIND), folder.make())
        bell.wait(0)
        return bell

    if lacking:
        monkeypatch.setattr(doorbell, "_libc", libc := ctypes.CDLL(None))
        setattr(libc, lacking, lambda *_: -1)
    app.write("lq = LiteQueue(DATABASE); work = lq.task(lambda: None, name='work')")
    folder = db_of(app.lq)._folder
    if (bell := listening()).deleted:
        bell.close()
        bell = listening()
    assert not bell.wait(0)
    app.run("work.enqueue()")
    assert bell.wait(0)
    assert not bell.wait(0)
    bell.close()


def test_the_clock_can_time_a_very_short_job():
    readings = [clock.awake() for _ in range(1000)]
    assert readings == sorted(readings)
    assert len(set(readings)) > 10


@pytest.mark.windows("Other systems have a clock that stops, which only a real sleep shows.")
def test_a_sleep_does_not_count_toward_a_timeout(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(timeout=2.5, retries=0)
        def work():
            note("started")
            wait_for("awake")
            current_job().raise_if_interrupted()
    """)
    worker = app.spawn("work.enqueue(); lq.run()")
    until(app.ledger)
    freeze(app.lq, worker)
    time.sleep(3)
    app.raise_flag("awake")
    resume(worker)
    assert app.lq.job(1).result(30) is None


@pytest.mark.parametrize(
    "call", ["lq.start(); lq.wait_idle()", "lq.start(); stop()", "lq.run_due()"]
)
def test_ctrl_c_ends_a_wait(app, call):
    app.write("""
        import signal, threading
        lq = LiteQueue(DATABASE)
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def main_thread_waits():
            frame = sys._current_frames()[threading.main_thread().ident]
            names = []
            while frame:
                frame, names = frame.f_back, [*names, frame.f_code.co_name]
            return names[0] == "wait" and {"wait_idle", "stop", "run_due"} & set(names)

        def tell():
            while not main_thread_waits():
                time.sleep(0.01)
            note("waiting")

        @lq.task
        def work():
            threading.Thread(target=tell).start()
            (HERE / "running").touch()
            current_job().sleep(600)

        def stop():
            wait_for("running")
            lq.stop(timeout=None)
    """)
    process = app.spawn(f"work.enqueue(); {call}", stderr=subprocess.PIPE)
    until(app.ledger)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_a_cron_expression_is_not_taken_for_a_pattern_of_file_names(tmp_path):
    (tmp_path / "a b c d e").touch()
    assert in_process(tmp_path, "next", "* * * * *").stdout.startswith("Every minute")


@pytest.mark.windows("Only it has such paths.")
def test_an_extended_path_opens_the_same_file(tmp_path):
    path = tmp_path / "50% caf\xe9 #1" / "jobs.db"
    with LiteQueue(rf"\\?\{path}") as extended, LiteQueue(path) as plain:
        job = extended.task(lambda: 7, name="work").enqueue()
        extended.start()
        assert plain.job(job.id).result(30) == 7


@pytest.mark.windows("Only it has such paths.")
@pytest.mark.parametrize("share", [r"\\localhost\c", "//localhost/c", r"\\?\UNC\localhost\c"])
def test_a_network_share_is_refused(share):
    with pytest.raises(ValueError, match=r"network share.*Use a local disk"):
        LiteQueue(rf"{share}\jobs.db")


@pytest.mark.parametrize("names", [("pkg.main.f", "main.f"), ("main.f", "a.pkg.main.f")])
def test_jobs_under_another_spelling_of_a_task_are_pointed_out(make_lq, caplog, names):
    stored, declared = names
    earlier, now = make_lq(), make_lq()
    for name in (stored, "other.f", "pkg.main.g"):
        earlier.task(lambda: None, name=name).enqueue()
    earlier.task(lambda: None, name="old.main.done").enqueue().cancel()
    for name in (declared, "f", "main.done"):
        now.task(lambda: None, name=name)
    now.start()
    assert now.wait_idle(30)
    [warning] = caplog.messages
    assert f"{stored!r} has 1 unfinished job" in warning
    assert f"name={declared!r} and aliases=[{stored!r}]" in warning
