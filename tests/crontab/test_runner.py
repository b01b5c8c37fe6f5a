import os
import pwd
import re
import signal
import stat
from pathlib import Path

import pytest

from litequeue.crontab.processes import identity
from tests.crontab.rig import HOLD, NEVER
from tests.support import WAIT, until

linux = pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="reads /proc")


def named(name, command, when=NEVER):
    return f"LITEQUEUE_NAME={name}\n{when} {command}\n"


def status(runner, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{runner.pid}/status").read_text())[1])


def test_a_run_is_stored_and_logged_on_any_database(rig, database):
    rig.database = database
    rig.write("MAILTO=root\n" + named("hello", "echo out; echo err >&2"))
    runner = rig.start()
    assert rig.run("hello").result == "out\nerr\n"
    rig.stop(runner)
    assert "job 1 hello | out\n" in runner.log()
    assert runner.log().count("MAILTO is not honoured") == 1


def test_a_slot_fires_in_its_zone_and_missed_ones_follow_their_policy(rig):
    rig.write(
        "TZ=Asia/Tokyo\nCRON_TZ=Europe/Berlin\n"
        + "".join(
            f"LITEQUEUE_MISSED={policy}\n" + named(policy, f"echo $TZ >> {policy}", "0 8 * * *")
            for policy in ("once", "all", "skip")
        )
    )
    rig.stop(rig.start())
    rig.set_clock("2030-01-05 09:00")
    rig.start()
    until(lambda: rig.lq.stats().succeeded == 5)
    assert [len(rig.lines(policy)) for policy in ("once", "all", "skip")] == [1, 4, 0]
    assert rig.lines("once") == ["Asia/Tokyo"]
    assert {f"{each.next_at:%d %H:%M}" for each in rig.schedules().values()} == {"06 07:00"}


def test_entries_due_together_start_together_and_do_not_overlap_themselves(rig):
    rig.write(f"@hourly {HOLD.replace('0.02', '0.5')}\n" * 20)
    rig.start()
    rig.set_clock("2030-01-01 13:00")
    rig.pid(20)
    rig.set_clock("2030-01-01 14:00")
    until(lambda: all(each.skipped_count == 1 for each in rig.schedules().values()))
    assert len(rig.lines("pids")) == 20


def test_two_runners_on_one_file_give_one_run_per_slot_and_boot(rig):
    rig.write("@hourly echo >> runs\n@reboot echo >> boots\n")
    runners = [rig.spawn(), rig.spawn()]
    until(lambda: len(rig.lq.health().workers) == 2)
    for count, hour in enumerate((13, 14, 15), start=2):
        rig.set_clock(f"2030-01-01 {hour}:00")
        until(lambda count=count: rig.lq.stats().succeeded >= count)
    for runner in runners:
        rig.stop(runner)
    assert (len(rig.lines("runs")), len(rig.lines("boots"))) == (3, 1)


@linux
def test_a_background_child_outlives_its_run_and_the_runner_and_costs_nothing(rig):
    child = "until [ -e go ]; do sleep 0.05; done; echo late; echo alive >> children"
    rig.write(f"@hourly ({child}) & echo $! >> pids; echo started\n")
    runner, held = rig.start(), []
    for count, hour in enumerate((13, 14, 15), start=1):
        rig.set_clock(f"2030-01-01 {hour}:00")
        assert rig.ended(count).result == "started\n"
        files = [os.readlink(fd) for fd in Path(f"/proc/{runner.pid}/fd").iterdir() if fd.exists()]
        held.append((status(runner, "Threads"), sum(f.startswith("pipe:") for f in files)))
    assert held[0] == held[-1]
    rig.stop(runner)
    rig.release()
    until(lambda: rig.lines("children") == ["alive"] * 3)


@linux
def test_fifty_megabytes_without_a_newline_pass_in_flat_memory(rig):
    flood = "printf '\\377'; head -c 50000000 /dev/zero | tr '\\0' x; printf '\\377end'"
    rig.write(named("small", "echo") + named("flood", flood))
    runner = rig.start()
    rig.run("small")
    before = status(runner, "VmHWM")
    assert rig.run("flood").result == "x" * (65536 - 4) + "\ufffdend"
    assert status(runner, "VmHWM") - before < 10_000  # In KiB.
    assert "the rest is not logged" in runner.log()
    assert len(runner.log()) < 12_000_000


def test_a_failure_is_retried_and_then_told_to_the_on_dead_command(rig):
    rig.write(
        named("quiet", "exit 1")
        + "LITEQUEUE_RETRIES=1\nLITEQUEUE_ON_DEAD=cat > told\n"
        + named("loud", "echo no disk; exit 3")
    )
    rig.start()
    assert rig.run("quiet").error.message == "The command exited with status 1."
    loud = rig.lq.schedules.run_now("loud")
    until(lambda: loud.info().history)
    rig.set_clock("2030-01-01 12:40")
    assert rig.ended(3).state == "succeeded"
    assert rig.lines("told") == [
        *("Entry: loud", "Command: echo no disk; exit 3", "Job: 2", "Attempts: 2", ""),
        *("The command exited with status 3.", "no disk"),
    ]
    assert len(rig.lq.jobs()) == 3


def test_a_timeout_and_a_cancel_end_the_whole_group_even_if_it_ignores_sigterm(rig):
    stubborn = f"sh -c 'trap \"\" TERM; {HOLD}' & wait"
    rig.write(
        named("cancelled", stubborn)
        + "LITEQUEUE_TIMEOUT=1\nLITEQUEUE_ON_DEAD=cat > told\n"
        + named("slow", stubborn)
    )
    rig.start()
    job = rig.lq.schedules.run_now("cancelled")
    child = rig.pid()
    job.cancel()
    assert rig.ended(job.id).state == "cancelled"
    assert not identity(child)
    assert rig.run("slow").history[0].outcome == "timed_out"
    until(lambda: not identity(rig.pid(2)))
    rig.ended(3)
    assert "The attempt ran past its timeout of 1 s." in rig.lines("told")


def test_a_run_that_cannot_start_in_time_expires(rig):
    rig.write("LITEQUEUE_EXPIRES=5m\n@hourly touch ran\n")
    rig.start()
    rig.set_clock("2030-01-01 13:10")
    assert rig.ended(1).state == "cancelled"
    assert not (rig.folder / "ran").exists()


def test_a_second_signal_ends_the_commands_which_run_again_at_the_next_start(rig):
    rig.write(f"@reboot trap '' TERM; {HOLD}\n")
    runner = rig.start()
    shell = rig.pid()
    runner.terminate()
    until(lambda: "Signal again" in runner.log())
    assert identity(shell)
    runner.send_signal(signal.SIGINT)
    assert runner.wait(WAIT) == 0
    assert not identity(shell)
    rig.release()
    rig.start()
    job = rig.ended(1)
    assert (job.state, [each.outcome for each in job.history]) == ("succeeded", ["interrupted"])


def test_sighup_reloads_and_a_bad_edit_keeps_the_old_entries(rig):
    rig.write("A=old\n" + named("kept", "echo $A") + named("gone", HOLD))
    runner = rig.start()
    rig.lq.schedules.pause("kept")
    running, waiting = (rig.lq.schedules.run_now("gone") for _ in range(2))
    rig.pid()
    rig.reload(runner, "61 * * * * true\n", answer="not reloaded")
    assert "tab, line 1: minute field '61'" in runner.log()
    assert rig.run("kept").result == "old\n"
    rig.reload(runner, "A=new\n" + named("kept", "echo $A") + named("new", "true") + "@reboot :")
    assert {s.name: s.paused for s in rig.schedules().values()} == {"kept": True, "new": False}
    assert rig.run("kept").result == "new\n"
    rig.release()
    assert [rig.ended(job.id).state for job in (running, waiting)] == ["succeeded", "cancelled"]
    assert len(rig.lq.jobs()) == 4


def test_an_entry_removed_while_the_runner_was_down_never_fires(rig):
    rig.write("@hourly echo >> gone\n@hourly echo >> kept\n")
    rig.crash(rig.start())
    rig.write("# A new first line.\n\n@hourly echo >> kept\n")
    rig.set_clock("2030-01-01 13:00")
    runner = rig.start()
    rig.ended(1)
    rig.stop(runner)
    assert (len(rig.lq.jobs()), len(rig.lines("kept")), len(rig.schedules())) == (1, 1, 1)


def test_two_crontabs_and_an_application_share_a_database_and_a_name(rig):
    rig.lq.schedules.add("backup", rig.lq.task(name="app")(lambda: None), NEVER, tz="UTC")
    for file in ("tab", "other"):
        rig.write(f"WHO={file}\n@hourly echo $WHO >> runs\n" + named("backup", "echo $WHO"), file)
    runner, other = rig.spawn(), rig.spawn(file="other")
    until(lambda: "Loaded" in runner.log() and "Loaded" in other.log())
    spares = [name for name in rig.schedules() if name.startswith("backup@")]
    assert sorted(rig.run(name).result for name in spares) == ["other\n", "tab\n"]
    rig.set_clock("2030-01-01 13:00")
    until(lambda: sorted(rig.lines("runs")) == ["other", "tab"])
    rig.reload(runner, "")
    assert len(rig.schedules()) == 3
    assert rig.schedules()["backup"].task == "app"
    kept = set(rig.schedules()) - {"backup"}
    rig.lq.schedules.remove("backup")
    other.send_signal(signal.SIGHUP)
    until(lambda: other.log().count("Loaded") == 2)
    assert set(rig.schedules()) == kept


def test_reboot_runs_once_a_boot_and_an_unfinished_run_of_the_last_boot_is_dropped(rig):
    rig.write(f"@reboot {HOLD}\n@reboot echo >> boots\n")
    runner = rig.start()
    rig.pid(), rig.ended(2)
    rig.crash(runner)
    rig.release()
    for _ in range(2):
        runner = rig.start(patch="processes.boot = lambda: 'the next boot'")
        rig.ended(1), rig.ended(3), rig.ended(4)
        rig.stop(runner)
    assert [job.state for job in rig.lq.jobs()] == [*["succeeded"] * 3, "cancelled"]
    assert (len(rig.lines("pids")), len(rig.lines("boots"))) == (2, 2)


def test_the_default_database_is_private_and_one_per_path(rig):
    rig.database = None
    for file in ("tab", "other"):
        rig.write("SECRET=1\n@reboot umask >> masks\n", file)
        rig.spawn(file=file, env={"XDG_STATE_HOME": ""}, patch="os.umask(0o022)")
    until(lambda: rig.lines("masks") == ["0022", "0022"])
    databases = list(rig.folder.rglob("*.db"))
    assert len(databases) == 2
    for path in (databases[0].parent, *databases, Path(f"{databases[0]}-wal")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_system_entry_runs_as_its_user_with_no_group_of_the_runner(rig):
    rig.write(named("who", "nobody id -u; id -G; echo $LOGNAME $USER $HOME; pwd -P"))
    rig.start("--system", patch="os.setgroups([0, 1])")
    account = pwd.getpwnam("nobody")
    assert rig.run("who").result.splitlines() == [
        str(account.pw_uid),
        " ".join(map(str, os.getgrouplist("nobody", account.pw_gid))),
        f"nobody nobody {account.pw_dir}",
        os.path.realpath(account.pw_dir) if os.path.isdir(account.pw_dir) else "/",
    ]


def test_users_that_the_runner_cannot_become_are_listed_and_nothing_starts(rig):
    rig.write("@reboot root true\n@daily no-such-user true\n@hourly root true\n")
    unprivileged = """
        import litequeue.cli.cron, litequeue.crontab.runner as runner
        check = runner.accounts.check_users
        def check_unprivileged(*arguments):
            os.setuid(os.getuid() or 65534)
            check(*arguments)
        runner.accounts.check_users = check_unprivileged
    """
    runner = rig.spawn("--system", patch=unprivileged)
    assert runner.wait(WAIT) == 1
    assert "tab, line 1: cannot become the user 'root'" in runner.log()
    assert "tab, line 2: there is no user 'no-such-user'" in runner.log()
    assert not os.path.exists(rig.database)


def test_the_example_crontab_runs(rig):
    runner = rig.start(file=str(Path(__file__).parents[2] / "examples" / "crontab"))
    assert re.fullmatch(r"Hello from litequeue, on \d{4}-\d\d-\d\d\n", rig.ended(1).result)
    assert [rig.run(name).state for name in rig.schedules()] == ["succeeded"] * 2
    assert "WARNING" not in runner.log()


def test_a_command_that_has_been_through_crashes_keeps_no_other_entry_waiting(rig):
    rig.write(f"@reboot {HOLD}\nLITEQUEUE_NAME=other\n{NEVER} true\n")
    for starts in range(1, 6):
        runner = rig.start()
        rig.pid(starts)
        if starts < 5:
            rig.crash(runner)
    assert rig.run("other").state == "succeeded"
