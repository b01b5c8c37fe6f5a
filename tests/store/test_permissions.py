"""Who may read a database, the files beside it, and its copies."""

import os
import sqlite3
import stat
import tempfile
from pathlib import Path

import pytest

from litequeue import LiteQueue
from tests.cli.terminal import ok
from tests.support import WAIT, until

pytestmark = pytest.mark.unix("It is about Unix's permissions.")
as_root = pytest.mark.skipif(
    "os.name == 'posix' and os.geteuid() != 0", reason="Only root can become another user."
)

OWNER, COLLEAGUE, TEAM = 60001, 60002, 60003


@pytest.fixture(autouse=True)
def lax_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_new_database_is_private_and_so_is_all_that_comes_with_it(tmp_path):
    with LiteQueue(tmp_path / "new" / "deeper" / "jobs.db") as lq:
        job = lq.task(lambda: None, name="work").enqueue()
        lq.start()
        job.result(WAIT)
        made = {path: mode(path) for path in tmp_path.rglob("*")}

        assert made == {path: 0o700 if path.is_dir() else 0o600 for path in made}
    assert {"jobs.db-wal", "jobs.db-shm", "jobs.db-workers"} < {path.name for path in made}


def test_a_file_and_a_folder_that_were_there_keep_their_modes(tmp_path):
    tmp_path.chmod(0o775)
    (path := tmp_path / "jobs.db").touch(0o660)

    with LiteQueue(path):
        assert [mode(each) for each in (tmp_path, path, f"{path}-wal")] == [0o775, 0o660, 0o660]


@pytest.mark.parametrize("command", ["backup", "copy"])
@pytest.mark.parametrize(("source", "folder"), [(0o600, 0o700), (0o640, 0o750), (0o666, 0o755)])
def test_a_copy_has_its_sources_mode_from_its_first_byte(
    tmp_path, monkeypatch, command, source, folder
):
    LiteQueue(path := tmp_path / "jobs.db").close()
    path.chmod(source)
    copies, connect, seen = tmp_path / "copies", sqlite3.connect, set()

    def look_and_connect(address, **options):
        if "/copies/" in str(address):
            seen.add(tuple({mode(each) for each in copies.iterdir()}))
        return connect(address, **options)

    monkeypatch.setattr(sqlite3, "connect", look_and_connect)
    ok(command, path, copies / "jobs.db")

    assert seen == {(source,)}
    assert (mode(copies), mode(copies / "jobs.db")) == (folder, source)


@pytest.mark.only("postgres")
def test_a_copy_from_a_server_is_private(lq, database, tmp_path):
    ok("copy", database, tmp_path / "jobs.db")
    assert mode(tmp_path / "jobs.db") == 0o600


@pytest.fixture
def shared(app):
    """A folder that all may write to. `become(user, groups)` opens a queue there as that user."""
    with tempfile.TemporaryDirectory() as name:  # Only its owner may enter `tmp_path`.
        os.chmod(name, 0o777)
        app.write(f"""
            SHARED = Path({name!r})

            def become(user, groups):
                with LiteQueue(DATABASE) as lq:  # Imports all it needs while it still may.
                    lq.task(lambda: None, name="work").enqueue()
                    lq.run_due()
                os.setgroups(groups), os.setgid(user), os.setuid(user)
                lq = LiteQueue(SHARED / "jobs.db")
                return lq, lq.task(os.getuid, name="work")
        """)
        yield Path(name)


@as_root
@pytest.mark.only("sqlite")
def test_a_database_that_is_opened_to_a_group_works_for_that_group(app, shared):
    app.run(f"lq, work = become({OWNER}, []); work.enqueue(); lq.run_due(); lq.close()")
    os.chown(shared / "jobs.db", -1, TEAM)
    os.chmod(shared / "jobs.db", 0o660)
    app.spawn(f"""
        lq, work = become({OWNER}, [{TEAM}])
        work.enqueue(), (SHARED / "enqueued").touch(), time.sleep({2 * WAIT})
    """)
    until((shared / "enqueued").exists)

    said = app.run(f"""
        lq, work = become({COLLEAGUE}, [{TEAM}])
        work.enqueue(), lq.run_due(), lq.backup(SHARED / "backup.db")
        print(*(job.result for job in lq.jobs()))
    """)

    assert [*map(int, said.split())] == [COLLEAGUE, COLLEAGUE, OWNER]
    assert ((shared / "backup.db").stat().st_gid, mode(shared / "backup.db")) == (TEAM, 0o660)


@as_root
@pytest.mark.only("sqlite")
def test_a_backup_that_cannot_have_its_sources_group_is_not_opened_to_another(app, shared):
    LiteQueue(path := shared / "jobs.db").close()
    os.chown(path, OWNER, TEAM)
    path.chmod(0o640)

    app.run(f"become({OWNER}, [])[0].backup(SHARED / 'backup.db')")

    assert mode(shared / "backup.db") == 0o600
