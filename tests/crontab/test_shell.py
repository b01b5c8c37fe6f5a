import logging
import os
import pwd
import shutil

import pytest

from litequeue.crontab.command import Command, Output, run_command
from litequeue.model.errors import CommandFailed
from litequeue.system.sessions import LONGEST_LINE, PidFiles
from litequeue.worker.reporting.log import log


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(text, stdin=None, user=None, **env):
        with PidFiles(tmp_path / "pids").create("entry", 1) as pid_file:
            return run_command(Command("entry", text, stdin, user, env), pid_file, Output("entry"))

    return run


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "litequeue")
    return lambda: [message.partition(" | ")[2] for message in caplog.messages]


def test_a_command_has_the_runners_environment_under_the_files(run, monkeypatch):
    monkeypatch.setenv("A", "runner")
    monkeypatch.setenv("B", "runner")
    assert run("echo $A $B", B="$A") == "runner $A\n"


def test_a_command_runs_at_home_in_a_group_of_its_own(run, tmp_path):
    folder, pid, group = run("pwd -P; echo $$; ps -o pgid= -p $$").split()
    assert (folder, pid) == (str(tmp_path.resolve()), group)
    assert run("pwd", HOME="/usr") == "/usr\n"
    assert run("pwd", HOME=str(tmp_path / "missing")) == "/\n"


def test_a_system_entry_of_the_runners_own_user_needs_no_privilege(run):
    me = pwd.getpwuid(os.geteuid())
    assert run("echo $USER $HOME", user=me.pw_name) == f"{me.pw_name} {me.pw_dir}\n"


def test_a_bare_environment_gets_the_variables_that_cron_sets(run, monkeypatch):
    for name in ("LOGNAME", "USER", "PATH"):
        monkeypatch.delenv(name, raising=False)
    me = pwd.getpwuid(os.geteuid()).pw_name
    logname, user, path = run("printenv LOGNAME USER PATH").split()
    assert (logname, user) == (me, me)
    assert "/usr/bin" in path.split(":")


def test_the_shell_is_the_files_and_never_the_login_shell(run, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/false")
    assert run("echo $0 $SHELL") == "/bin/sh /bin/sh\n"
    assert run("echo $0", SHELL=shutil.which("bash")) == shutil.which("bash") + "\n"
    with pytest.raises(CommandFailed, match="/no/shell"):
        run("true", SHELL="/no/shell")


def test_input_of_any_size_arrives_whole_and_need_not_be_read(run):
    large = "é" * 400_000
    assert run("cat") == ""
    assert run("cat", "one\ntwo\n") == "one\ntwo\n"
    assert run("head -c 200000 /dev/zero; wc -c", large).split("\0")[-1].strip() == "800000"
    assert run("exec <&-; sleep 0.1; echo done", large) == "done\n"
    assert run("exec >count 2>&1; sleep 0.1; wc -c", large) == ""
    assert run("cat count").strip() == "800000"


def test_a_command_that_closes_its_output_is_still_waited_for(run):
    with pytest.raises(CommandFailed, match="status 4"):
        run("exec >&- 2>&-; sleep 0.1; exit 4")


def test_a_failure_tells_the_status_or_signal_and_the_end_of_the_output(run):
    with pytest.raises(CommandFailed) as failure:
        run("echo first; head -c 70000 /dev/zero | tr '\\0' x; exit 2")
    assert str(failure.value) == "The command exited with status 2.\n" + "x" * 65536
    assert failure.value.exit_status == 2
    with pytest.raises(CommandFailed, match="killed by signal 9") as failure:
        run("kill -9 $$")
    assert failure.value.exit_status is None


def test_logged_output_is_escaped_and_stored_output_is_not(run, logged):
    assert run(r"printf 'a\033[2J\rb\n\n\377%%s'") == "a\x1b[2J\rb\n\n\ufffd%s"
    assert logged() == ["a\\x1b[2J\\rb", "", "\ufffd%s"]


def test_a_blocked_log_holds_a_command_up_only_once(run, monkeypatch):
    waits = []
    monkeypatch.setattr(log, "flush", lambda: waits.append(1) or False)
    assert run("seq 1000").split()[-1] == "1000"
    assert len(waits) == 1


def test_lines_and_characters_survive_being_split_between_reads(logged):
    output = Output("entry")
    for data in (
        b"caf\xc3",
        b"\xa9\n" + b"x" * LONGEST_LINE,
        b"\n" + b"y" * (LONGEST_LINE + 1),
        b"z",
    ):
        output.add(data)
    output.finish()
    assert logged() == ["café", "x" * LONGEST_LINE, "y" * LONGEST_LINE, "yz"]
