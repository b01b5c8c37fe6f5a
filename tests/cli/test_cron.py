import json
import os

import pytest
from click.testing import CliRunner
from freezegun import freeze_time

from litequeue.cli import main


@pytest.fixture
def litequeue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for name in ("cron", "next"):
        main.get_command(None, name)  # Imported before the clock is frozen.

    def invoke(*words, crontab=None):
        if crontab is not None:
            (tmp_path / "tab").write_text(crontab)
        with freeze_time("2026-03-28 12:00"):
            return CliRunner().invoke(main, words, catch_exceptions=False)

    return invoke


def test_check_lists_each_entry_in_english_with_its_next_run_and_creates_nothing(
    litequeue, tmp_path
):
    crontab = "CRON_TZ=Europe/Berlin\n30 2 * * * www echo [bold]\x1b\n@reboot root up\n"
    result = litequeue("cron", "tab", "--check", "--system", crontab=crontab)
    header, nightly, boot = (" ".join(line.split()) for line in result.stdout.splitlines())
    assert header == "Line Name When Next run User Command"
    assert nightly.endswith("At 02:30 every day Sun 2026-03-29 03:00 CEST www echo [bold]\\x1b")
    assert boot.endswith("Once after each boot - root up")
    assert [path.name for path in tmp_path.iterdir()] == ["tab"]


def test_check_prints_json_and_keeps_warnings_apart(litequeue):
    crontab = "A=1\nLITEQUEUE_NAME=mail\n0  9 * * * cat%hi\n@reboot up\n"
    result = litequeue("cron", "tab", "--check", "--json", "--tz", "Asia/Tokyo", crontab=crontab)
    mail, boot = json.loads(result.stdout)
    assert mail == {
        "line": 3,
        "name": "mail",
        "schedule": "0 9 * * *",
        "command": "cat",
        "stdin": "hi\n",
        "user": None,
        "env": {"A": "***", "LITEQUEUE_NAME": "***"},
        "next": "2026-03-29T00:00:00+00:00",
    }
    assert (boot["schedule"], boot["next"]) == ("@reboot", None)
    assert result.exit_code == 0
    assert "tab, line 3: an unescaped %" in result.stderr


@pytest.mark.unix("It looks up its accounts.")
def test_check_warns_once_of_a_user_whom_this_machine_lacks(litequeue):
    crontab = "@daily root a\n@daily no-such-user b\n@daily no-such-user c\n"
    result = litequeue("cron", "tab", "--check", "--system", crontab=crontab)
    assert (result.exit_code, result.stderr.count("has no user")) == (0, 1)
    assert "tab, line 2: this machine has no user 'no-such-user'" in result.stderr


def test_an_empty_crontab_is_said_to_be_empty(litequeue):
    assert litequeue("cron", "tab", "--check", crontab="").stdout == "tab has no entries.\n"


def test_every_bad_line_is_listed(litequeue):
    result = litequeue("cron", "tab", "--check", crontab="61 * * * * a\n@daily b\n0 0 32 2 * c\n")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "tab, line 1: minute field" in result.stderr
    assert "tab, line 3: " in result.stderr


def test_check_lists_the_good_files_of_a_folder_and_fails_for_the_bad(litequeue, tmp_path):
    (tmp_path / "d").mkdir()
    for name, text in {"off": "0 0 31 2 * a", "bad": "nonsense", "x.cron": "", "x~": ""}.items():
        (tmp_path / "d" / name).write_text(text)
    words = "cron", "tab", "d", "./tab", "--check"
    result = litequeue(*words, "--json", crontab="@daily b")
    off, bad, skipped = (os.path.join("d", name) for name in ("off", "bad", "x.cron"))
    listed = [(each["file"], bool(each["next"])) for each in json.loads(result.stdout)]
    assert (result.exit_code, listed) == (1, [("tab", True), (off, False)])
    assert f"{bad}, line 1: " in result.stderr
    assert f"{skipped} is skipped" in result.stderr
    assert "x~" not in result.stderr
    row = litequeue(*words).stdout.splitlines()[2].split()
    assert row[:2] + row[3:] == [off, "1", "Never", "-", "a"]


def test_next_explains_an_expression_and_lists_its_runs_through_a_clock_change(litequeue):
    words = ("next", "30 2 * * *", "--tz", "Europe/Berlin", "--count", "2")
    assert litequeue(*words).stdout.splitlines() == [
        "At 02:30 every day",
        "2026-03-29T03:00:00+02:00  Sun  in 13 h",
        "2026-03-30T02:30:00+02:00  Mon  in 36 h",
    ]
    assert json.loads(litequeue(*words, "--json").stdout) == [
        "2026-03-29T01:00:00+00:00",
        "2026-03-30T00:30:00+00:00",
    ]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["cron", "missing", "--check"], 1, "cannot read the crontab missing"),
        (["cron", "tab", "--json"], 2, "--json goes with --check"),
        (["next", "0 0 30 2 *"], 1, "never"),
        (["next", "@daily", "--tz", "Mars/Olympus"], 1, "unknown time zone"),
        (["next", "@daily", "--count", "0"], 2, "--count"),
    ],
)
def test_bad_input_is_refused_by_name(litequeue, words, code, message):
    result = litequeue(*words)
    assert result.exit_code == code
    assert message in result.stderr
