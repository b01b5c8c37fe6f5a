import json
import os
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from litequeue import LiteQueue
from litequeue.store.engine import database as databases
from tests.cli.terminal import as_json, ok, on_terminal, refused, run, task_of
from tests.cold import WINDOWS


@pytest.fixture
def file(tmp_path):
    """A closed database with some pages of jobs."""
    with LiteQueue(path := tmp_path / "jobs.db") as lq, lq.batch() as batch:
        task = task_of(lq)
        for n in range(300):
            batch.add(task, f"{n:0100}")
    return path


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def verdict(path, check):
    """A check's level and words, having made sure of the exit code and of the advice."""
    result = run("doctor", path, "--json")
    findings = json.loads(result.stdout)
    assert result.exit_code == any(each["level"] == "problem" for each in findings)
    assert all(bool(each["advice"]) == (each["level"] != "ok") for each in findings)
    [found] = [each for each in findings if each["check"] == check]
    return f"{found['level']}: {found['message']} {found['advice'] or ''}"


@pytest.mark.only("sqlite")
def test_a_backup_has_the_jobs_that_are_still_in_the_wal(lq, database, tmp_path):
    task_of(lq).enqueue()
    copy = tmp_path / "backups" / "copy.db"
    assert ok("backup", database, copy) == f"Backed up to {copy}.\n"
    assert as_json("jobs", copy) == as_json("jobs", database) != []


def test_a_backup_replaces_nothing_and_needs_a_usable_path(file):
    assert "exists already" in refused("backup", file, file)
    assert "exists already" in refused("backup", file, file.anchor)
    file.with_name("old.db-wal").touch()
    assert "old.db-wal exists already" in refused("backup", file, file.with_name("old.db"))
    assert "Cannot write" in refused("backup", file, file / "copy.db")
    too_long = "Cannot write" if WINDOWS else "too long"
    assert too_long in refused("backup", file, file.with_name("x" * 300))
    assert "litequeue copy" in refused("backup", file, "sqlite:///copy.db", code=2)


def test_a_healthy_database_has_no_problem(lq, database):
    assert verdict(database, "Format").startswith("ok: Format 3.")
    text = on_terminal("doctor", database)
    assert "problem" not in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.only("postgres")
def test_a_server_is_judged_by_its_settings(lq, database):
    assert verdict(database, "Server").startswith("ok: PostgreSQL ")
    assert verdict(database, "Transactions").startswith("ok: The oldest")
    assert verdict(database, "Durability").startswith("warning: fsync is off")  # In tests.


def test_a_url_or_a_home_folder_names_the_same_file(file, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(file.parent))
    for target in (f"sqlite:///{file}", "~/jobs.db"):
        assert verdict(target, "Integrity").startswith("ok")


@pytest.mark.parametrize("damage", ["page", "index", "schema", "definition", "truncated"])
def test_damage_is_found_and_the_other_checks_still_run(file, damage):
    data = bytearray(file.read_bytes())
    [(size,)] = sql(file, "PRAGMA page_size")
    if damage == "page":
        data[-size:] = b"\xff" * size
    elif damage == "index":
        [(page,)] = sql(file, "SELECT rootpage FROM sqlite_master WHERE name = 'litequeue_lanes'")
        start = data.index(b"send", (page - 1) * size)
        data[start : start + 4] = b"sent"
    elif damage == "schema":
        data[100:size] = b"\xff" * (size - 100)
    elif damage == "definition":
        data = data.replace(b"CREATE TABLE", b"CREATE \xffABLE")
    else:
        del data[len(data) // 2 :]
    file.write_bytes(data)
    assert verdict(file, "Integrity").startswith("problem: The file is damaged")
    assert verdict(file, "WAL size").startswith("ok")
    assert "Restore a backup" in run("doctor", file).stdout
    assert file.read_bytes() == data


@pytest.mark.parametrize(
    ("change", "check", "expected"),
    [
        ("UPDATE litequeue_meta SET value = 99", "Format", "problem: Format 99, and this release"),
        ("DELETE FROM litequeue_meta", "Format", "problem: It lacks a valid format number"),
        ("DROP TABLE litequeue_journal", "Format", "problem: It lacks litequeue_journal"),
        ("PRAGMA journal_mode = DELETE", "Journal mode", "warning: DELETE"),
    ],
)
def test_another_programs_change_is_found(file, change, check, expected):
    sql(file, change)
    assert verdict(file, check).startswith(expected)


def test_a_locked_file_is_not_called_damaged(file, monkeypatch):
    monkeypatch.setattr(databases, "CALL_TIMEOUT", 0.01)
    sql(file, "PRAGMA journal_mode = DELETE")
    with closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert "database is locked" in refused("doctor", file)


def test_a_large_wal_is_pointed_out(file):
    assert verdict(file, "WAL size").startswith("ok: 0.0 MB")
    with open(f"{file}-wal", "wb") as wal:
        wal.truncate(100 * 10**6)
    assert verdict(file, "WAL size").startswith("warning: 100.0 MB")


@pytest.mark.parametrize(
    ("free", "expected"),
    [(0, "problem: 0.0 MB"), (10**8, "warning: 100.0 MB"), (2 * 10**9, "ok: 2.0 GB")],
)
def test_free_space_is_judged(file, monkeypatch, free, expected):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert verdict(file, "Free space").startswith(expected)


def test_a_folder_that_this_user_cannot_write_to_is_pointed_out(file, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != file.parent)  # Root always can.
    assert f"warning: This user cannot write to {file.parent}." in verdict(file, "Permissions")


@pytest.mark.parametrize(
    ("kind", "level"),
    [("nfs4", "problem"), ("fuse.sshfs", "problem"), ("tmpfs", "warning"), ("xfs", "ok")],
)
def test_the_innermost_mount_decides_the_file_system(file, monkeypatch, kind, level):
    (share := file.parent / "my share").mkdir()
    assert "does not say" not in verdict(file, "File system")
    mounts = []
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert verdict(file, "File system").startswith("warning: This system does not say")
    for point, each in {share: kind, file.anchor: "ext4", file.parent / "my": "cifs"}.items():
        mounts.append(SimpleNamespace(mountpoint=str(point), fstype=each))
    assert verdict(file.rename(share / "jobs.db"), "File system").startswith(f"{level}: {kind}")


@pytest.mark.parametrize(
    ("folder", "sign", "service"),
    [
        ("Dropbox (Acme)", None, "Dropbox"),
        ("Work", "Work/.dropbox", "Dropbox"),
        ("OneDrive - Acme", None, "OneDrive"),
        ("Library/CloudStorage/OneDrive-Personal", None, "OneDrive"),
        ("Moved", None, "OneDrive"),
        ("Library/Mobile Documents", None, "iCloud"),
        ("iCloudDrive", None, "iCloud"),
        ("Documents", "Library/Mobile Documents/com~apple~CloudDocs/Documents", "iCloud"),
        ("Documents", None, None),
        ("ann", "ann/.dropbox/info.json", None),
        ("DropboxTools", None, None),
    ],
)
def test_a_folder_that_a_service_syncs_is_pointed_out(file, monkeypatch, folder, sign, service):
    home = file.parent
    monkeypatch.setenv("OneDrive", str(home / "Moved"))
    (home / folder / "app").mkdir(parents=True)
    if sign:
        (home / sign).parent.mkdir(parents=True, exist_ok=True)
        (home / sign).touch()
    found = verdict(file.rename(home / folder / "app/jobs.db"), "Syncing")
    assert found.startswith(
        f"warning: {service} seems to sync {home / folder}." if service else "ok"
    )


def test_compact_says_what_it_freed(file):
    ok("purge", file, "default", "--yes")
    before = file.stat().st_size
    assert ok("compact", file) == "Freed 0.1 MB.\n"
    assert file.stat().st_size < before - 50_000
    assert "does not exist" in refused("compact", file.with_name("other.db"))


@pytest.mark.parametrize(
    ("level", "versions"),
    [
        ("problem", ["3.34.1"]),
        ("warning", ["3.35.0", "3.44.5", "3.45.0", "3.50.6", "3.51.2"]),
        ("ok", ["3.44.6", "3.50.7", "3.51.3", "3.53.0"]),
    ],
)
def test_versions_with_the_wal_reset_bug_are_known(file, monkeypatch, level, versions):
    for version in versions:
        monkeypatch.setattr(sqlite3, "sqlite_version_info", tuple(map(int, version.split("."))))
        assert verdict(file, "SQLite").startswith(f"{level}: {version}")
