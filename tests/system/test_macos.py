"""Where macOS answers otherwise than Linux, its answers are given here, on any Unix."""

import os
import socket
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from litequeue.system import machine, processes, sessions
from litequeue.worker.child.process import ProcessTree
from tests.support import until
from tests.worker.helpers import db_of

pytestmark = pytest.mark.unix("They stand in for another Unix.")


@pytest.fixture
def macos(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(sessions, "_BOOT_ID", tmp_path / "no proc")
    sessions.boot.cache_clear()
    yield
    sessions.boot.cache_clear()


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


def refuse(*_):
    raise PermissionError


def test_without_affinities_every_core_counts(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    assert machine.usable_cores() == 12


def test_a_user_with_too_many_groups_gets_as_many_as_a_process_may_have(monkeypatch):
    from litequeue.crontab.command import surroundings

    monkeypatch.setattr(os, "geteuid", lambda: 501)
    monkeypatch.setattr(os, "getgrouplist", lambda user, own: [own, *range(100, 130)])
    monkeypatch.setattr(os, "sysconf", {"SC_NGROUPS_MAX": 16}.get)
    assert surroundings("root", {})["extra_groups"] == [0, *range(100, 115)]


def test_a_crashs_commands_are_looked_for_in_one_place_on_any_network(monkeypatch):
    from litequeue.crontab import places

    def folder(hardware, host_name):
        def gethostuuid(into, wait):
            into.raw = hardware * 16
            return 0

        monkeypatch.setattr(
            machine.ctypes, "CDLL", lambda _: SimpleNamespace(gethostuuid=gethostuuid)
        )
        monkeypatch.setattr(socket, "gethostname", lambda: host_name)
        return places.pid_folder("/tab", "postgresql:///cron")

    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(machine, "lasting_id", machine.lasting_id.__wrapped__)
    assert folder(b"a", "mac.local") == folder(b"a", "dhcp-7.office") != folder(b"b", "mac.local")


def test_without_proc_a_process_has_a_name_of_its_own_until_it_is_a_zombie(macos, sleeper):
    assert sessions.identity(sleeper.pid) not in (None, sessions.identity(os.getpid()))
    sleeper.kill()
    until(lambda: sessions.identity(sleeper.pid) is None)


def test_without_proc_a_boot_is_known_by_the_start_of_its_first_process(macos, monkeypatch):
    this_boot = sessions.boot()
    sessions.boot.cache_clear()
    monkeypatch.setattr(processes, "started", lambda pid: "later")
    assert sessions.boot() != this_boot


def test_a_runner_that_saw_the_clock_set_agrees_with_a_new_one_on_a_start(
    macos, sleeper, monkeypatch
):
    code = "import sys; from litequeue.system import processes; sys.platform = 'darwin'\n"
    code += f"print(processes.started({sleeper.pid}))"
    seen_by_a_new_one = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    moved = psutil.Process(sleeper.pid).create_time() + 3600
    real = psutil.Process.create_time
    # Older versions of psutil, which move nothing, call this while they make a `Process`.
    monkeypatch.setattr(
        psutil.Process,
        "create_time",
        lambda self: moved if getattr(self, "_ident", (0, None))[1] else real(self),
    )
    assert processes.started(sleeper.pid) == seen_by_a_new_one


def test_a_group_of_zombies_has_ended_though_signals_to_it_are_refused(sleeper, monkeypatch):
    sleeper.kill()
    monkeypatch.setattr(os, "killpg", refuse)
    sessions.sleep_through(sessions._naps_until_gone([sleeper.pid]))
    assert psutil.Process(sleeper.pid).status() == "zombie"


def test_a_tree_is_closed_though_signals_to_its_group_are_refused(monkeypatch):
    tree = ProcessTree()
    with tree.spawn(["sleep", "600"]) as child:
        monkeypatch.setattr(os, "killpg", refuse)
        tree.close()
    assert child.returncode == -9


@pytest.mark.only("sqlite")
def test_a_connection_asks_for_the_sync_that_empties_the_drives_cache(lq):
    with closing(db_of(lq)._connect()) as connection:
        assert connection.execute("PRAGMA fullfsync").fetchone() == (1,)
