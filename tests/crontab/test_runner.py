import os
import pwd
import re
import signal
import stat
from pathlib import Path

import pytest

from litequeue.crontab.parse import parse_crontab
from litequeue.system.sessions import identity
from tests import cold
from tests.crontab.runners import HOLD, NEVER, named
from tests.support import WAIT, until

linux = pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="reads /proc")


def status(runner, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{runner.pid}/status").read_text())[1])


def test_a_run_is_stored_and_logged_on_any_database(cron, database):
    cron.database = database
    cron.write(named("hello", "echo out; echo err >&2"))
    runner = cron.start()
    assert cron.run("hello").result == "out\nerr\n"
    cron.stop(runner)
    assert "job 1 hello | out\n" in runner.log()
    assert [line.message for line in cron.lq.job(1).logs()] == ["out", "err"]


def test_a_slot_fires_in_its_zone_and_missed_ones_follow_their_policy(cron):
    cron.write(
        "TZ=Asia/Tokyo\nCRON_TZ=Europe/Berlin\n"
        + "".join(
            f"LITEQUEUE_MISSED={policy}\n" + named(policy, f"echo $TZ >> {policy}", "0 8 * * *")
            for policy in ("once", "all", "skip")
        )
    )
    cron.stop(cron.start())
    cron.set_clock("2030-01-05 09:00")
    cron.start()
    until(lambda: cron.lq.stats().succeeded == 5)
    assert [len(cron.lines(policy)) for policy in ("once", "all", "skip")] == [1, 4, 0]
    assert cron.lines("once") == ["Asia/Tokyo"]
    assert {f"{each.next_at:%d %H:%M}" for each in cron.schedules().values()} == {"06 07:00"}


def test_entries_due_together_start_together_and_do_not_overlap_themselves(cron):
    cron.write(f"@hourly {HOLD.replace('0.02', '0.5')}\n" * 20)
    cron.start()
    cron.set_clock("2030-01-01 13:00")
    cron.pid(20)
    cron.set_clock("2030-01-01 14:00")
    until(lambda: all(each.skipped_count == 1 for each in cron.schedules().values()))
    assert len(cron.lines("pids")) == 20


def test_two_runners_on_one_file_give_one_run_per_slot_and_boot(cron):
    cron.write("@hourly echo >> runs\n@reboot echo >> boots\n")
    runners = [cron.spawn(), cron.spawn()]
    until(lambda: len(cron.lq.health().workers) == 2)
    for count, hour in enumerate((13, 14, 15), start=2):
        cron.set_clock(f"2030-01-01 {hour}:00")
        until(lambda count=count: cron.lq.stats().succeeded >= count)
    for runner in runners:
        cron.stop(runner)
    assert (len(cron.lines("runs")), len(cron.lines("boots"))) == (3, 1)


@linux
def test_a_background_child_outlives_its_run_and_the_runner_and_costs_nothing(cron):
    child = "until [ -e go ]; do sleep 0.05; done; echo late; echo alive >> children"
    cron.write(f"@hourly ({child}) & echo $! >> pids; echo started\n")
    runner, held = cron.start(), []
    for count, hour in enumerate((13, 14, 15), start=1):
        cron.set_clock(f"2030-01-01 {hour}:00")
        assert cron.ended(count).result == "started\n"
        files = [os.readlink(fd) for fd in Path(f"/proc/{runner.pid}/fd").iterdir() if fd.exists()]
        held.append((status(runner, "Threads"), sum(f.startswith("pipe:") for f in files)))
    assert held[0] == held[-1]
    cron.stop(runner)
    cron.release()
    until(lambda: cron.lines("children") == ["alive"] * 3)


@linux
def test_fifty_megabytes_without_a_newline_pass_in_flat_memory(cron):
    flood = "printf '\\377'; head -c 50000000 /dev/zero | tr '\\0' x; printf '\\377end'"
    cron.write(named("small", "echo") + named("flood", flood))
    runner = cron.start()
    cron.run("small")
    before = status(runner, "VmHWM")
    assert cron.run("flood").result == "x" * (65536 - 4) + "\ufffdend"
    assert status(runner, "VmHWM") - before < 10_000  # In KiB.
    assert "the rest is not logged" in runner.log()
    assert len(runner.log()) < 12_000_000


def test_a_burst_of_short_lines_reaches_the_runners_log_whole(cron):
    cron.write(named("burst", "seq 60000"))
    runner = cron.start()
    cron.run("burst")
    until(lambda: "succeeded" in runner.log())
    assert runner.log().count(" burst | ") == 60000


def test_a_failure_is_retried_and_then_told_to_the_on_dead_command(cron):
    cron.write(
        named("quiet", "exit 1")
        + "LITEQUEUE_RETRIES=1\nLITEQUEUE_ON_DEAD=cat > told\n"
        + named("loud", "echo no disk; exit 3")
    )
    cron.start()
    assert cron.run("quiet").error.message == "The command exited with status 1."
    loud = cron.lq.schedules.run_now("loud")
    until(lambda: loud.info().history)
    cron.set_clock("2030-01-01 12:40")
    assert cron.ended(3).state == "succeeded"
    assert cron.lines("told") == [
        *("Entry: loud", "Command: echo no disk; exit 3", "Job: 2", "Attempts: 2", ""),
        *("The command exited with status 3.", "no disk"),
    ]
    assert len(cron.lq.jobs()) == 3


def test_a_timeout_and_a_cancel_end_the_whole_group_even_if_it_ignores_sigterm(cron):
    stubborn = f"sh -c 'trap \"\" TERM; {HOLD}' & wait"
    cron.write(
        named("cancelled", stubborn)
        + "LITEQUEUE_TIMEOUT=1\nLITEQUEUE_ON_DEAD=cat > told\n"
        + named("slow", stubborn)
    )
    cron.start()
    job = cron.lq.schedules.run_now("cancelled")
    child = cron.pid()
    job.cancel()
    assert cron.ended(job.id).state == "cancelled"
    assert not identity(child)
    assert cron.run("slow").history[0].outcome == "timed_out"
    until(lambda: not identity(cron.pid(2)))
    cron.ended(3)
    assert "The attempt ran past its timeout of 1 s." in cron.lines("told")


@pytest.mark.linux("It needs `timeout`.")
def test_a_timeout_ends_a_process_that_has_made_a_group_of_its_own(cron):
    cron.write("LITEQUEUE_TIMEOUT=1\n" + named("slow", f"timeout 600 sh -c '{HOLD}' && touch ran"))
    cron.start()
    assert cron.run("slow").history[0].outcome == "timed_out"
    until(lambda: not identity(cron.pid()))


def test_a_run_that_cannot_start_in_time_expires(cron):
    cron.write("LITEQUEUE_EXPIRES=5m\n@hourly touch ran\n")
    cron.start()
    cron.set_clock("2030-01-01 13:10")
    assert cron.ended(1).state == "cancelled"
    assert not (cron.folder / "ran").exists()


def test_a_second_signal_ends_the_commands_which_run_again_at_the_next_start(cron):
    cron.write(f"@reboot trap '' TERM; {HOLD}\n")
    runner = cron.start()
    shell = cron.pid()
    runner.terminate()
    until(lambda: "Signal again" in runner.log())
    assert identity(shell)
    runner.send_signal(signal.SIGINT)
    assert runner.wait(WAIT) == 0
    assert not identity(shell)
    cron.release()
    cron.start()
    job = cron.ended(1)
    assert (job.state, [each.outcome for each in job.history]) == ("succeeded", ["interrupted"])


def test_sighup_reloads_and_a_bad_edit_keeps_the_old_entries(cron):
    cron.write("A=old\n" + named("kept", "echo $A") + named("gone", HOLD))
    runner = cron.start()
    cron.lq.schedules.pause("kept")
    running = cron.lq.schedules.run_now("gone")
    cron.pid()
    waiting = cron.lq.schedules.run_now("gone")
    cron.reload(runner, "61 * * * * true\n", answer="not reloaded")
    assert "tab, line 1: minute field '61'" in runner.log()
    assert cron.run("kept").result == "old\n"
    cron.reload(runner, "A=new\n" + named("kept", "echo $A") + named("new", "true") + "@reboot :")
    assert {s.name: s.paused for s in cron.schedules().values()} == {"kept": True, "new": False}
    assert cron.run("kept").result == "new\n"
    cron.release()
    assert [cron.ended(job.id).state for job in (running, waiting)] == ["succeeded", "cancelled"]
    assert len(cron.lq.jobs()) == 4


def test_an_entry_removed_while_the_runner_was_down_never_fires(cron):
    cron.write("@hourly echo >> gone\n@hourly echo >> kept\n")
    cron.crash(cron.start())
    cron.write("# A new first line.\n\n@hourly echo >> kept\n")
    cron.set_clock("2030-01-01 13:00")
    runner = cron.start()
    cron.ended(1)
    cron.stop(runner)
    assert (len(cron.lq.jobs()), len(cron.lines("kept")), len(cron.schedules())) == (1, 1, 1)


def test_two_crontabs_and_an_application_share_a_database_and_a_name(cron):
    cron.lq.schedules.add("backup", cron.lq.task(name="app")(lambda: None), NEVER, tz="UTC")
    for file in ("tab", "other"):
        cron.write(f"WHO={file}\n@hourly echo $WHO >> runs\n" + named("backup", "echo $WHO"), file)
    runner, other = cron.spawn(), cron.spawn(file="other")
    until(lambda: "Loaded" in runner.log() and "Loaded" in other.log())
    spares = [name for name in cron.schedules() if name.startswith("backup@")]
    assert sorted(cron.run(name).result for name in spares) == ["other\n", "tab\n"]
    cron.set_clock("2030-01-01 13:00")
    until(lambda: sorted(cron.lines("runs")) == ["other", "tab"])
    cron.reload(runner, "")
    assert len(cron.schedules()) == 3
    assert cron.schedules()["backup"].task == "app"
    kept = set(cron.schedules()) - {"backup"}
    cron.lq.schedules.remove("backup")
    other.send_signal(signal.SIGHUP)
    until(lambda: other.log().count("Loaded") == 2)
    assert set(cron.schedules()) == kept


def test_reboot_runs_once_a_boot_and_an_unfinished_run_of_the_last_boot_is_dropped(cron):
    cron.write(f"@reboot {HOLD}\n@reboot echo >> boots\n")
    runner = cron.start()
    cron.pid(), cron.ended(2)
    cron.crash(runner)
    cron.release()
    for _ in range(2):
        runner = cron.start(patch="sessions.boot = lambda: 'the next boot'")
        cron.ended(1), cron.ended(3), cron.ended(4)
        cron.stop(runner)
    assert [job.state for job in cron.lq.jobs()] == [*["succeeded"] * 3, "cancelled"]
    assert (len(cron.lines("pids")), len(cron.lines("boots"))) == (2, 2)


def test_a_runner_leaves_the_reboot_runs_of_a_newer_container_to_that_one(cron):
    cron.write("@reboot echo $WHO >> boots\n")
    old = cron.start(env={"WHO": "old"})
    cron.ended(1)
    late_worker = """
        from litequeue.crontab.runner import Crontabs
        sessions.boot = lambda: "another container"
        def begin(self, begin=Crontabs.begin):
            begin(self)
            while not os.path.exists("go"):
                time.sleep(0.01)
        Crontabs.begin = begin
    """
    cron.start(env={"WHO": "new"}, patch=late_worker)
    until(lambda: "job 2 " in old.log())
    cron.release()
    assert cron.ended(2).state == "succeeded"
    assert cron.lines("boots") == ["old", "new"]


def test_more_commands_than_the_limit_on_open_files_run_and_each_has_that_limit(cron):
    cron.write(f"@reboot ulimit -n >> limits; {HOLD.replace('0.02', '0.5')}\n" * 60)
    low_limit = """
        import resource
        from litequeue.crontab import command
        command._OPEN_FILES, hard = 50, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (50, hard))
    """
    cron.start(patch=low_limit)
    cron.pid(60)
    assert set(cron.lines("limits")) == {"50"}


def test_the_default_database_is_private_and_one_per_path(cron):
    cron.database = None
    for file in ("tab", "other"):
        cron.write("SECRET=1\n@reboot umask >> masks\n", file)
        cron.spawn(file=file, env={"XDG_STATE_HOME": ""}, patch="os.umask(0o022)")
    until(lambda: cron.lines("masks") == ["0022", "0022"])
    databases = list(cron.folder.rglob("*.db"))
    assert len(databases) == 2
    for path in (databases[0].parent, *databases, Path(f"{databases[0]}-wal")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_system_entry_runs_as_its_user_with_no_group_of_the_runner(cron):
    cron.write(named("who", "nobody id -u; id -G; echo $LOGNAME $USER $HOME; pwd -P"))
    cron.start("--system", patch="os.setgroups([0, 1])")
    account = pwd.getpwnam("nobody")
    assert cron.run("who").result.splitlines() == [
        str(account.pw_uid),
        " ".join(map(str, os.getgrouplist("nobody", account.pw_gid))),
        f"nobody nobody {account.pw_dir}",
        os.path.realpath(account.pw_dir) if os.path.isdir(account.pw_dir) else "/",
    ]


def test_users_that_the_runner_cannot_become_are_listed_and_nothing_starts(cron):
    cron.write("@reboot root true\n@daily no-such-user true\n@hourly root true\n")
    unprivileged = """
        import litequeue.cli.commands.cron, litequeue.crontab.runner as runner
        check = runner.command.check_users
        def check_unprivileged(*arguments):
            os.setuid(os.getuid() or 65534)
            check(*arguments)
        runner.command.check_users = check_unprivileged
    """
    runner = cron.spawn("--system", patch=unprivileged)
    assert runner.wait(WAIT) == 1
    assert "tab, line 1: cannot become the user 'root'" in runner.log()
    assert "tab, line 2: there is no user 'no-such-user'" in runner.log()
    assert not os.path.exists(cron.database)


def test_a_crontab_is_utf_8_in_any_locale(cron):
    cron.write("WORD=naïve\n" + named("tâche", "echo café $WORD") + "@yearly echo café\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    cron.start(env=ascii_only, launch=cold.Python)
    assert cron.run("tâche").result == "café naïve\n"
    assert parse_crontab("@yearly echo café").entries[0].name in cron.schedules()


def test_the_example_crontab_runs(cron):
    # A copy, as a runner that is root would refuse the file in another user's clone.
    cron.write((Path(__file__).parents[2] / "examples" / "crontab").read_text())
    runner = cron.start()
    assert re.fullmatch(r"Hello from litequeue, on \d{4}-\d\d-\d\d\n", cron.ended(1).result)
    assert [cron.run(name).state for name in cron.schedules()] == ["succeeded"] * 2
    assert "WARNING" not in runner.log()


def test_commands_that_have_been_through_crashes_do_not_wait_for_each_other(cron):
    cron.write(f"@reboot {HOLD}\n" * 2)
    for starts in (1, 2):
        runner = cron.start()
        cron.pid(2 * starts)
        cron.crash(runner)
    cron.start()
    cron.pid(6)


@pytest.mark.parametrize("signals", [["KILL"] * 3, ["TERM"] * 3, ["TERM", "KILL", "TERM"]])
def test_an_entry_that_ends_its_own_runner_runs_three_times_and_is_then_dead(cron, signals):
    restart = f"kill -$SIGNAL $PPID; {HOLD}"
    cron.write(
        f"LITEQUEUE_RETRIES=5\nLITEQUEUE_ON_DEAD=cat > told\n@reboot echo >> runs; {restart}"
    )
    for name in signals:
        runner = cron.spawn(env={"SIGNAL": name})
        if name == "TERM":
            until(lambda runner=runner: "Signal again" in runner.log())
            runner.terminate()
        runner.wait(WAIT)
    cron.start(env={"SIGNAL": "0"})
    assert (cron.ended(1).state, cron.ended(2).state) == ("dead", "succeeded")
    assert len(cron.lines("runs")) == 3
    assert "cut short 3 times by a stop or a crash" in cron.lines("told")[-1]
    assert not any(identity(int(pid)) for pid in cron.lines("pids"))
    cron.release()
    cron.lq.job(1).retry()
    until(lambda: cron.lq.job(1).info().state == "succeeded")


def test_a_run_that_was_cancelled_three_times_can_still_be_retried(cron):
    (cron.folder / "clock").unlink()
    (cron.folder / "clock").symlink_to("0")  # The runner's clock is the one that `retry` reads.
    cron.write(named("it", HOLD))
    cron.start()
    job = cron.lq.schedules.run_now("it")
    for starts in (1, 2, 3):
        cron.pid(starts)
        job.cancel()
        cron.ended(job.id)
        job.retry()
    cron.release()
    assert cron.ended(job.id).state == "succeeded"


def test_a_run_that_is_paused_three_times_is_not_cut_short(cron):
    (cron.folder / "clock").unlink()
    (cron.folder / "clock").symlink_to("0")  # The runner's clock is the one that `resume` reads.
    cron.write(named("it", HOLD))
    cron.start()
    job = cron.lq.schedules.run_now("it")
    for starts in (1, 2, 3):
        pid = cron.pid(starts)
        job.pause()
        until(lambda: job.info().state == "paused")
        assert not identity(pid)
        job.resume()
    cron.release()
    assert cron.ended(job.id).state == "succeeded"
