"""A runner that can become other users takes commands from nobody else, and leaks nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from litequeue import LiteQueue
from litequeue.api.inspector import Inspector
from litequeue.crontab import places, trust
from litequeue.crontab.sources import Sources
from litequeue.model.errors import InvalidValue
from tests.cli import terminal
from tests.crontab.runners import named
from tests.machine import program
from tests.support import WAIT, until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
OTHER = 65534


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda script: subprocess.run(["sh", "-ec", script], check=True)


@pytest.mark.parametrize("system", [True, False])
@pytest.mark.parametrize(
    ("change", "path", "culprit"),
    [
        ("chmod 666 a/d/tab", "a/d/tab", "a/d/tab"),
        ("chmod 664 a/d/tab", "a/d", "a/d/tab"),
        (f"chown {OTHER} a/d/tab", "a/d", "a/d/tab"),
        ("chmod 775 a/d", "a/d/tab", "a/d"),
        ("chmod 1777 a/d", "a/d", "a/d"),
        ("chmod 777 a", "a/d", "a"),
        (f"chown {OTHER} a", "a/d/tab", "a"),
        ("chmod 777 a; ln -s a/d/tab link", "link", "a"),
        ("mkdir -m 777 b; ln -s ../a/d/tab b/link; ln -s $PWD/b/link link", "link", "b"),
        (f"mkdir -m 1777 b; ln -s ../a/d b/link; chown -h {OTHER} b/link", "b/link/tab", "b/link"),
        ("chmod 666 a/d/tab; touch tab; mkdir a/d/e; ln -s a/d/e link", "link/../tab", "a/d/tab"),
    ],
)
def test_a_crontab_that_others_can_change_is_refused(shell, system, change, path, culprit):
    shell(f"mkdir -p a/d; echo '@daily root true' > a/d/tab; {change}")
    reading = Sources([path], system, None).read()
    [error] = reading.errors.values()
    assert reading.files == []
    assert str(Path(culprit).absolute()) in error.replace(";", " ").split()


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("chmod 1777 d", "d/tab"),
        (f"chgrp {OTHER} d d/tab", "d"),
        ("ln -s d/../d link", "link/tab"),
        (":", os.devnull),
    ],
)
def test_a_crontab_that_only_root_can_change_is_read(shell, change, path):
    shell(f"mkdir d; echo '@daily root true' > d/tab; {change}")
    reading = Sources([path], True, None).read()
    assert (len(reading.files), reading.errors, reading.warnings) == (1, {}, [])


def test_a_pipe_is_read_and_a_loop_of_links_is_not(shell):
    out, into = os.pipe()
    with open(out), open(into, "w") as writer:
        writer.write("@daily true\n")
        writer.close()
        shell("ln -s loop loop")
        reading = Sources([f"/dev/fd/{out}", "loop"], False, None).read()
    assert len(reading.files[0].entries) == 1
    assert "loop of links" in reading.errors["loop"]


def test_a_folder_on_a_read_only_mount_may_have_any_mode_as_in_kubernetes(shell, monkeypatch):
    shell("mkdir -m 777 d; touch d/good d/bad; chmod 666 d/bad")
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=os.ST_RDONLY))
    reading = Sources(["d"], False, None).read()
    assert ([file.path for file in reading.files], list(reading.errors)) == (["d/good"], ["d/bad"])


def test_a_file_that_appears_in_a_shared_folder_after_the_check_is_not_read(shell, monkeypatch):
    def check_and_lose_the_race(path, check=trust.find_flaw):
        try:
            return check(path)
        finally:
            shell(f"echo '@reboot true' > d/tab; chown {OTHER} d/tab")

    shell("mkdir -m 1777 d")
    monkeypatch.setattr(trust, "find_flaw", check_and_lose_the_race)
    assert Sources(["d/tab"], False, None).read().files == []


def test_check_warns_of_what_the_runner_would_refuse(shell):
    shell("echo '@daily root true' > tab; chmod 666 tab")
    result = terminal.run("cron", "tab", "--check", "--system")
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 2)
    assert "tab: a runner that is root would refuse it: others can write" in result.stderr


def test_a_runner_with_no_privilege_takes_any_file(shell, monkeypatch):
    shell("chmod 777 .; touch tab cron.db; chmod 666 tab cron.db")
    monkeypatch.setattr(trust, "is_privileged", lambda: False)
    assert Sources(["tab"], False, None).read().errors == {}
    with places.open_queue(["tab"], "cron.db", 60) as lq:
        places.check_state(Inspector(lq), Path("."))


def test_an_edit_is_loaded_only_once_nobody_else_can_have_made_it(cron):
    cron.write(named("a", "echo old"), "top/d/a")
    runner = cron.start("--watch", file="top/d")
    (cron.folder / "top").chmod(0o777)
    cron.write(named("a", "echo new"), "top/d/a")
    runner.send_signal(signal.SIGHUP)
    until(lambda: "top/d was not reloaded" in runner.log())
    assert cron.run("a").result == "old\n"
    (cron.folder / "top").chmod(0o755)
    until(lambda: runner.log().count("Loaded") == 2)
    assert cron.run("a").result == "new\n"


@pytest.mark.parametrize("prefix", ["", "sqlite:///"])
@pytest.mark.parametrize(
    ("change", "path", "culprit"),
    [
        ("chmod 666 a/d/db", "a/d/db", "a/d/db"),
        (f"chown {OTHER} a/d/db", "a/d/db", "a/d/db"),
        *(
            (f"touch a/d/db-{each}; chmod 660 a/d/db-{each}", "a/d/db", f"a/d/db-{each}")
            for each in ("wal", "shm", "journal")
        ),
        ("mkdir -m 777 a/d/db-workers", "a/d/db", "a/d/db-workers"),
        ("chmod 1777 a/d", "a/d/new", "a/d"),
        ("chmod 1777 a/d; ln -s a/d/db link", "link", "a/d"),
        ("chmod 777 a", "a/new/db", "a"),
        ("mkdir -m 777 b; ln -s ../a/d/new b/link", "b/link", "b"),
    ],
)
def test_a_database_that_others_can_change_is_refused_untouched(
    shell, tmp_path, prefix, change, path, culprit
):
    shell(f"mkdir -p a/d; touch a/d/db; {change}")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InvalidValue, match="The database is refused") as refusal:
        places.open_queue(["tab"], prefix + path, 60)
    assert str(tmp_path / culprit) in str(refusal.value).replace(";", " ").split()
    assert set(tmp_path.rglob("*")) == before
    assert (tmp_path / "a/d/db").read_bytes() == b""


def test_the_default_database_is_refused_in_another_users_home(cron):
    cron.database = None
    cron.write("@reboot true")
    (home := cron.folder / "home").mkdir()
    os.chown(home, OTHER, OTHER)
    runner = cron.spawn(env={"HOME": str(home), "XDG_STATE_HOME": ""})
    assert runner.wait(WAIT) == 1
    assert f"{home} belongs to user {OTHER}" in runner.log()
    assert list(home.iterdir()) == []


def test_no_command_starts_once_the_database_or_the_pid_folder_is_open_to_others(cron):
    cron.write(named("a", "echo >> runs"))
    runner = cron.start()
    cron.run("a")
    [pid_folder] = cron.folder.glob("cron.db-tab-*")
    for path in (Path(cron.database), pid_folder):
        path.chmod(0o777)
        assert f"others can write to {path};" in cron.run("a").error.message
        path.chmod(0o700)
    cron.stop(runner)
    pid_folder.chmod(0o777)
    assert cron.spawn().wait(WAIT) == 1
    assert len(cron.lines("runs")) == 1


@pytest.mark.parametrize(
    ("grant", "refused"),
    [
        ("GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}", False),
        ("GRANT ALL ON litequeue_jobs TO {group}", False),
        ("GRANT ALL ON litequeue_jobs TO {user}; ALTER ROLE {user} CREATEROLE", False),
        ("GRANT INSERT ON litequeue_jobs TO {user}", True),
        ("GRANT UPDATE (job) ON litequeue_schedules TO PUBLIC", True),
        ("GRANT UPDATE ON litequeue_payloads TO {group}; GRANT {group} TO {user}", True),
        ("ALTER SCHEMA public OWNER TO {user}", True),
    ],
)
def test_on_postgres_no_other_role_may_be_able_to_write(
    cron, postgres, postgres_url, grant, refused
):
    roles = {each: f"{each}_{os.getpid()}" for each in ("user", "group")}
    cron.database = postgres_url
    cron.write("@reboot true")
    LiteQueue(postgres_url).close()
    create = "CREATE ROLE {user} LOGIN NOINHERIT; CREATE ROLE {group}; "
    postgres.execute((create + grant).format(**roles), postgres_url)
    try:
        if refused:
            runner = cron.spawn()
            assert runner.wait(WAIT) == 1
            assert roles["user"] in runner.log().partition("other roles can write")[2]
            assert cron.lq.jobs() == []
        else:
            cron.start()
            assert cron.ended(1).state == "succeeded"
    finally:
        drop = "REASSIGN OWNED BY {user} TO postgres; DROP OWNED BY {user}, {group}; "
        postgres.execute((drop + "DROP ROLE {user}, {group}").format(**roles), postgres_url)


def test_another_users_commands_and_alerts_get_none_of_the_runners_environment(cron):
    cron.write(
        "OWN=1\nLITEQUEUE_ON_SUCCESS=env\nLITEQUEUE_ON_DEAD=env\n"
        + named("bad", "nobody false")
        + "MAILTO=root\n"
        + named("good", "nobody env")
        + "MAILTO=\nLITEQUEUE_ON_SUCCESS=\n"
        + named("same", "root echo $SECRET")
    )
    # The user cannot reach the test's folder, and so nor its sendmail.
    patch = "alerts.Mailer.find_sendmail = lambda _: 'env'; alerts.shlex.join = lambda _: 'env'"
    cron.start("--system", env={"SECRET": "hunter2"}, patch=patch)
    cron.run("bad"), cron.run("good")
    until(lambda: cron.lq.stats().succeeded == 4)
    for job in cron.lq.jobs(state="succeeded"):
        env = dict(line.split("=", 1) for line in job.result.splitlines())
        assert (env["OWN"], env["USER"]) == ("1", "nobody")
        assert str(cron.folder) not in job.result and "SECRET" not in env
    assert cron.run("same").result == "hunter2\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Capabilities are Linux's.")
def test_a_runner_with_capabilities_is_privileged_and_its_commands_are_not():
    code = """if True:
        import subprocess
        from litequeue.crontab import command, trust
        print(trust.is_privileged(), flush=True)
        command.keep_capabilities_from_commands()
        options = command.surroundings("daemon", {})
        subprocess.run("id -un; grep CapEff /proc/self/status", shell=True, **options)
    """
    rights = "+setuid,+setgid,+dac_read_search"  # The last, to read this Python wherever it is.
    become = [f"--reuid={OTHER}", f"--inh-caps={rights}", f"--ambient-caps={rights}"]
    command = [program("setpriv", "util-linux"), *become, sys.executable, "-c", code]
    printed = subprocess.check_output(command, text=True)
    assert printed.split() == ["True", "daemon", "CapEff:", "0" * 16]
