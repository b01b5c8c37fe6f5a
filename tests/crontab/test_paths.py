"""Several files and folders under one runner, and edits to them."""

import json
import os
import shutil
import signal

import pytest

from litequeue import LiteQueue
from tests.crontab.runners import HOLD, named
from tests.support import until


def hangup(runner, answer="Loaded"):
    before = runner.log().count(answer)
    runner.send_signal(signal.SIGHUP)
    until(lambda: runner.log().count(answer) > before)


def test_a_folder_runs_the_names_that_cron_takes_and_a_bad_file_stops_no_other(cron):
    for name in ("a", "b_2-x", "c.dpkg-old", "c.cron", "c~", ".c", "deeper/c"):
        cron.write(named(name, "echo $A"), f"d/{name}")
    cron.write("A=1\n" + named("a", "echo $A"))
    cron.write("61 * * * * true", "d/bad")
    os.mkfifo(cron.folder / "d" / "pipe")
    runner = cron.start("d", "d/a", "missing")
    spare = next(name for name in cron.schedules() if name.startswith("a@"))
    assert set(cron.schedules()) == {"a", spare, "b_2-x"}
    assert [cron.run(name).result for name in ("a", spare)] == ["1\n", "\n"]
    for said in ("d/bad, line 1: minute", "d/bad was not loaded", "crontab missing: No such file"):
        assert said in runner.log()
    assert [line.split()[3] for line in runner.log().splitlines() if "skipped" in line] == [
        "d/c.cron"
    ]


def test_a_file_that_leaves_its_folder_takes_its_entries_along_even_while_no_runner_is_up(cron):
    for name in "abc":
        cron.write(named(name, "true"), f"d/{name}")
    runner = cron.start(file="d")
    (cron.folder / "d" / "a").unlink()
    hangup(runner)
    assert set(cron.schedules()) == {"b", "c"}
    cron.stop(runner)
    (cron.folder / "d" / "b").rename(cron.folder / "d" / "b.disabled")
    cron.start(file="d")
    assert set(cron.schedules()) == {"c"}


def test_an_entry_that_moves_between_files_keeps_its_name_position_and_waiting_run(cron, database):
    cron.database = database
    cron.write(named("moves", HOLD, "@daily") + named("same", "echo tab"))
    (cron.folder / "d").mkdir()
    runner = cron.start("d")
    runs = [cron.lq.schedules.run_now("moves")]
    cron.pid()
    runs.append(cron.lq.schedules.run_now("moves"))
    cron.write(named("same", "echo tab"))
    cron.write(named("same", "echo d") + named("moves", HOLD, "@daily"), "d/new")
    hangup(runner)
    assert cron.schedules()["moves"].last_job_id == runs[1].id
    cron.release()
    assert [cron.ended(run.id).state for run in runs] == ["succeeded"] * 2
    assert cron.run("same").result == "tab\n"


def test_a_file_that_was_split_while_its_runner_was_down_catches_up_under_the_same_names(cron):
    cron.write("@hourly echo >> a\n@hourly echo >> b\n")
    cron.stop(cron.start())
    names = set(cron.schedules())
    stranded = [cron.lq.schedules.run_now(name) for name in names]
    (cron.folder / "tab").unlink()
    for name in "ab":
        cron.write(f"@hourly echo >> {name}\n", f"d/{name}")
    cron.set_clock("2030-01-01 13:30")
    cron.start(file="d")
    until(lambda: cron.lines("a") and cron.lines("b"))
    assert set(cron.schedules()) == names
    assert [job.info().state for job in stranded] == ["cancelled"] * 2


def test_a_copy_takes_nothing_from_a_crontab_that_is_still_there(cron):
    for file in ("tab", "copy"):
        cron.write(named("backup", "true"), file)
        cron.stop(cron.start(file=file))
    assert len(cron.schedules()) == 2


def test_an_entry_that_is_taken_over_while_its_runner_starts_is_stored_again(cron):
    for file in ("tab", "other"):
        cron.write(f"WHO={file}\n" + named("backup", "echo $WHO"), file)
    late_worker = """
        from litequeue.crontab.runner import Crontabs
        def begin(self):
            while not os.path.exists("go"):
                time.sleep(0.01)
        Crontabs.begin = begin
    """
    cron.start(patch=late_worker)
    (cron.folder / "tab").unlink()  # As if it were in another container.
    cron.start(file="other")
    assert len(cron.schedules()) == 1
    cron.release()
    until(lambda: len(cron.schedules()) == 2)
    assert [cron.run(name).result for name in cron.schedules()] == ["other\n", "tab\n"]


def test_the_default_database_follows_as_paths_are_added_and_taken_away(cron):
    cron.database = None
    cron.write("@reboot true", "d/new")
    cron.write("@reboot true")
    used = set()
    for boots, first, *others in ([1, "tab"], [2, "d", "tab"], [2, "d"]):
        runner = cron.start(*others, file=first, env={"XDG_STATE_HOME": ""})
        used.add(runner.log().partition(" into ")[2].splitlines()[0])
        [database] = used
        with LiteQueue(database) as lq:
            until(lambda lq=lq: lq.health().workers)
            assert lq.stats().total_enqueued == boots
        cron.crash(runner)


def test_watch_follows_an_editor_and_keeps_the_entries_through_a_bad_edit(cron):
    cron.write(named("a", "echo 1"), "d/a")
    runner = cron.start("--watch", file="d")
    cron.lq.schedules.pause("a")
    for version in (2, 3):
        cron.write(named("a", f"echo {version}"), "d/.a.swp")
        (cron.folder / "d" / ".a.swp").rename(cron.folder / "d" / "a")
        until(lambda version=version: runner.log().count("Loaded") == version)
        assert cron.run("a").result == f"{version}\n"
    cron.write("nonsense", "d/a")
    cron.write(named("b", "true"), "d/b")
    until(lambda: "b" in cron.schedules() and "d/a was not reloaded" in runner.log())
    assert cron.run("a").result == "3\n"
    assert cron.schedules()["a"].paused


def test_watch_does_not_load_a_save_that_is_half_done(cron):
    cron.write(named("a", "echo old"), "d/a")
    # The file is away during the first reading after the edit, as when an editor moves it aside.
    saving = """
        from litequeue.crontab.sources import Sources
        read, calls = Sources.read, []
        def read_while_saving(*arguments):
            calls.append(None)
            if len(calls) != 2:
                return read(*arguments)
            os.rename("d/a", "d/a~")
            reading = read(*arguments)
            open("d/a", "w").write(open("d/a~").read())
            return reading
        Sources.read = read_while_saving
    """
    runner = cron.start("--watch", file="d", patch=saving)
    cron.lq.schedules.pause("a")
    cron.write(named("a", "echo new"), "new")
    (cron.folder / "new").rename(cron.folder / "d" / "a")
    until(lambda: runner.log().count("Loaded") > 1)
    assert cron.schedules()["a"].paused
    assert cron.run("a").result == "new\n"


@pytest.mark.parametrize("path", ["volume", "volume/tab"])
def test_watch_follows_a_link_that_is_swapped_as_kubernetes_does(cron, path):
    volume = cron.folder / "volume"

    def publish(version):
        cron.write(named("a", f"echo {version}"), f"volume/..{version}/tab")
        (volume / "..data_tmp").symlink_to(f"..{version}")
        (volume / "..data_tmp").rename(volume / "..data")
        shutil.rmtree(volume / f"..{version - 1}", ignore_errors=True)

    publish(1)
    (volume / "tab").symlink_to("..data/tab")
    runner = cron.start("--watch", file=path)
    for version in (2, 3):
        publish(version)
        until(lambda version=version: runner.log().count("Loaded") == version)
        assert cron.run("a").result == f"{version}\n"
    assert list(cron.schedules()) == ["a"]
    assert "WARNING" not in runner.log()


def test_the_log_can_be_json_and_retention_spares_the_latest_success(cron):
    cron.write(named("a", "echo hello") + named("off", "true", "0 0 31 2 *"))
    runner = cron.start("--log-format", "json", "--retention", "1h")
    runs = [cron.run(name).id for name in ("a", "a", "off")]
    cron.stop(runner)
    lines = [json.loads(line) for line in runner.log().splitlines()]
    assert {"entry": "a", "job_id": 1, "message": "job 1 a | hello"}.items() <= next(
        line for line in lines if "entry" in line
    ).items()
    assert (cron.schedules()["off"].when, cron.schedules()["off"].next_at) == ("never", None)
    cron.set_clock("2030-01-01 14:00")
    cron.start("--retention", "1h")
    until(lambda: sorted(job.id for job in cron.lq.jobs()) == runs[1:])
