"""A file that cannot serve as a queue is refused clearly, and left as it was."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from litequeue import LiteQueue, LiteQueueError
from tests.cold import WINDOWS


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    "content",
    [b"x", b"a note\n", b"a long letter\n" * 1000, b"SQLite format 3\0" + b"\xff" * 4096],
    ids=["one byte", "short", "long", "only the header"],
)
def test_a_file_that_is_no_database_is_refused_and_unchanged(tmp_path, content):
    path = tmp_path / "jobs.db"
    path.write_bytes(content)

    with pytest.raises(LiteQueueError, match=r"jobs\.db is not an SQLite database"):
        LiteQueue(path)

    assert contents(tmp_path) == {"jobs.db": content}


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(LiteQueueError, match="is not an SQLite database"):
        LiteQueue(tmp_path)

    assert contents(tmp_path) == {}


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_newer_format_is_refused_and_unchanged(tmp_path, journal):
    path = tmp_path / "jobs.db"
    LiteQueue(path).close()
    execute(path, "UPDATE litequeue_meta SET value = value + 1 WHERE name = 'format'")
    execute(path, f"PRAGMA journal_mode = {journal}")
    before = contents(tmp_path)

    with pytest.raises(LiteQueueError, match=r"newer litequeue.*upgrade"):
        LiteQueue(path)

    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["file:a.db?mode=ro", "file:a.db?immutable=1", "file://far/a.db"])
def test_a_uri_that_cannot_be_written_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(LiteQueueError, match="read-only, or names a host"):
        LiteQueue(name)

    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    "name",
    [
        ":memory:",
        "sqlite://",
        "sqlite:///:memory:",
        "",
        "file::memory:?cache=shared",
        "file:memorydb?mode=memory",
        "file:memorydb_default?cache=shared&mode=memory",
        "file:/jobs?vfs=memdb",
        "sqlite:///file:memorydb?mode=memory",
        "sqlite:///file:memorydb?mode=memory&uri=true",
    ],
)
def test_a_database_in_memory_is_refused_with_a_pointer_to_a_temporary_file(
    tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(LiteQueueError, match="temporary file"):
        LiteQueue(name)

    assert contents(tmp_path) == {}


@pytest.mark.only("sqlite")
@pytest.mark.unix("It is about Unix's permissions.")
def test_a_read_only_folder_is_refused_and_unchanged(app):
    app.write("")
    with tempfile.TemporaryDirectory() as name:  # Only its owner may enter `tmp_path`.
        folder = Path(name)
        LiteQueue(folder / "old.db").close()
        folder.chmod(0o555)
        before = contents(folder)

        said = app.run(f"""
            LiteQueue(DATABASE).close()  # Imports all it needs while it still may.
            if os.getuid() == 0:  # Permissions do not bind root.
                os.setuid(65534)
            for name in ("old.db", "new.db", "deeper/new.db"):
                try:
                    LiteQueue(Path({name!r}, name))
                except LiteQueueError as error:
                    print(error)
        """).splitlines()

        assert contents(folder) == before
    assert len(said) == 3
    for line in said:
        assert os.path.basename(name) in line
        assert "writable" in line or "can write to" in line


def test_a_refused_open_leaves_the_queue_free_to_open_another_file(tmp_path):
    (tmp_path / "note").write_text("a note")
    lq = LiteQueue()
    with pytest.raises(LiteQueueError):
        lq.open(tmp_path / "note")

    with lq.open(tmp_path / "jobs.db"):
        assert lq.jobs() == []


def test_a_path_is_resolved_once_and_its_folders_are_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = "a b/c#%20/jobs.db" if WINDOWS else "a b/c?#%20/jobs.db"
    with LiteQueue(path) as lq:
        monkeypatch.chdir("/")
        lq.task(lambda: None, name="work").enqueue()
        assert lq.run_due() == 1

    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    with LiteQueue(f"~/{path}") as lq:
        assert lq.stats().succeeded == 1


def test_the_applications_own_database_keeps_its_tables_and_its_version(tmp_path):
    path = tmp_path / "app.db"
    execute(path, "CREATE TABLE jobs AS SELECT 'theirs' AS name")
    execute(path, "PRAGMA user_version = 7")

    LiteQueue(path).close()

    assert execute(path, "SELECT * FROM jobs") == [("theirs",)]
    assert execute(path, "PRAGMA user_version") == [(7,)]
    assert execute(path, "PRAGMA journal_mode") == [("wal",)]
    tables = execute(path, "SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'")
    assert [name for (name,) in tables if not name.startswith("litequeue_")] == ["jobs"]
