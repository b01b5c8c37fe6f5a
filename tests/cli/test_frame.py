"""What holds for every command: help, completion, bad databases, pipes and users' text."""

import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import pytest

from litequeue import LiteQueue, current_job
from litequeue.cli import main
from tests import warm
from tests.cli.terminal import (
    LITEQUEUE,
    TERMINAL,
    as_json,
    dead_job,
    ok,
    refused,
    rows,
    run,
    task_of,
)
from tests.cold import WINDOWS

LOOKING = [["status"], ["jobs"], ["show", "1"], ["schedules"], ["doctor"]]
CHANGING = [["retry", "1"], ["cancel", "1"], ["pause", "q"], ["resume", "q"], ["purge", "q"]]
ALL = [*LOOKING, *CHANGING, ["backup", "copy.db"]]
NAMES = ["worker", "enqueue", "wait", "limits", *(words[0] for words in ALL)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", NAMES)
def test_help_fits_the_screen_and_its_examples_parse(name):
    text = ok(name, "--help")
    assert max(map(len, text.splitlines())) <= 80
    examples = text.partition("Examples:\n")[2].splitlines()
    assert examples
    for example in examples:
        program, command, *words = shlex.split(example.partition(" | ")[0])
        assert (program, command) == ("litequeue", name)
        main.get_command(click.Context(main), name).make_context(name, words)


def test_the_main_help_says_how_to_complete_and_loads_no_database_code():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "litequeue", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "_LITEQUEUE_COMPLETE=bash_source litequeue" in done.stdout
    assert all(f"\n  {name} " in done.stdout for name in NAMES)
    assert "sqlalchemy" not in done.stderr


def test_an_unknown_command_is_wrong_use():
    assert "stauts" in refused("stauts", code=2)


@pytest.mark.only("sqlite")
@pytest.mark.unix("It runs bash.")
def test_bash_completes_commands_states_and_queues(lq, database, tmp_path):
    task_of(lq, queue="emails").enqueue()
    task_of(lq, "other", queue="uploads").enqueue()
    script = """
        eval "$(_LITEQUEUE_COMPLETE=bash_source litequeue)"
        tab() {
            COMP_WORDS=(litequeue "$@"); COMP_CWORD=$#; COMPREPLY=()
            _litequeue_completion litequeue; echo "${COMPREPLY[*]}"
        }
        tab re; tab jobs jobs.db --state s; tab pause jobs.db e; tab pause missing.db e
    """
    env = os.environ | {"PATH": f"{Path(LITEQUEUE).parent}:{os.environ['PATH']}"}
    lines = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=env, text=True)
    assert lines.splitlines() == ["retry resume", "scheduled succeeded", "emails", ""]


@pytest.mark.parametrize("words", ALL, ids=lambda words: words[0])
def test_what_is_no_queue_gets_one_line_and_stays_as_it_is(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE users (name)")
    Path("notes.txt").write_text("Not a database at all.\n" * 20)
    Path("empty.db").touch()
    before = contents(tmp_path)
    for target, cause in {
        "missing/jobs.db": "does not exist",
        "sqlite:///missing.db": "does not exist",
        "other.db": "no litequeue tables",
        "empty.db": "no litequeue tables",
        "notes.txt": "not an SQLite database",
        ".": "not an SQLite database",
        ":memory:": "cannot be in memory",
        "://": "not a valid URL",
        "mysql://ann:secret@/jobs": "does not support",
        "x" * 300: "does not exist" if WINDOWS else "too long",
    }.items():
        line = refused(words[0], target, *words[1:])
        assert cause in line
        assert "secret" not in line
    assert contents(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == len(before)


def test_looking_changes_no_file_not_even_those_of_a_crashed_process(tmp_path):
    code = "import os, litequeue; lq = litequeue.LiteQueue('jobs.db');"
    code += "lq.task(lambda: 0, name='t').enqueue(); os._exit(0)"
    warm.output("-c", code, cwd=tmp_path)
    for files in (["jobs.db", "jobs.db-wal"], ["jobs.db"]):
        before = contents(tmp_path)
        for command, *words in LOOKING:
            ok(command, tmp_path / "jobs.db", *words)
        after = contents(tmp_path)
        assert after.keys() == before.keys()
        assert all(after[name] == before[name] for name in files)
        LiteQueue(tmp_path / "jobs.db").close()  # Folds the WAL into the file.


def test_a_new_database_shows_zeros(lq, database):
    assert rows(ok("status", database))[1] == ["Total", *"000000", "-"]
    assert set(as_json("status", database)["totals"].values()) == {0, None}
    assert ok("jobs", database) == "0 jobs.\n"
    assert ok("schedules", database).startswith("0 schedules.")
    assert as_json("jobs", database) == as_json("schedules", database) == []
    assert ok("retry", database, "--dead") == "Retried 0 dead jobs.\n"
    assert ok("purge", database, "default") == "Deleted 0 waiting jobs from default.\n"


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("words", [["status", "--watch"], ["jobs", "--json"], ["pause", "default"]])
def test_a_closed_pipe_is_quiet(words, lq, database):
    task_of(lq).enqueue()
    read, write = os.pipe()
    os.close(read)
    done = warm.run(LITEQUEUE, words[0], database, *words[1:], stdout=write)
    os.close(write)
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.only("sqlite")
def test_text_that_the_terminal_cannot_encode_is_spelled_out(lq, database):
    dead_job(lq, "送信")
    env = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert rb"\u9001\u4fe1" in subprocess.check_output([LITEQUEUE, "jobs", database], env=env)


def test_markup_and_escapes_show_as_text_in_every_command(lq, database):
    odd = "<b>[red]x[/oops]:smile:\x1b]0;title\x07\x9b2J\r\u202e"

    @lq.task(name=odd, queue=odd, retries=0)
    def fail(text: str):
        current_job().step(odd, int)
        current_job().progress(1, 2, odd)
        raise ValueError(odd)

    fail.using(key=odd).enqueue(odd)
    lq.run_due(raise_errors=False)
    fail.enqueue(odd)
    lq.schedules.add(odd, fail, 3600, [odd])
    for command, *words in [
        ["pause", odd],
        ["schedules", "--pause", odd],
        ["status"],
        ["jobs"],
        ["show", 1],
        ["schedules"],
        ["resume", odd],
        ["purge", odd, "--task", odd],
        ["schedules", "--pause", f"no {odd}"],
        ["jobs", "--state", odd],
    ]:
        result = run(command, database, *words, env=TERMINAL | {"COLUMNS": "500"}, input="y\n")
        assert "<b>[red]x[/oops]:smile:\\x1b]0;title" in result.output
        assert not any(each in result.output for each in ("\x1b]", "\x07", "\x9b", "\r", "\u202e"))
    assert as_json("show", database, 1)["arguments"] == {"text": odd}
