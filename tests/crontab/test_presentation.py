"""How `jobs`, `show` and the dashboard present a real runner's jobs."""

from tests.cli import terminal
from tests.crontab.runners import NEVER
from tests.dashboard.helpers import client_of, link, text
from tests.support import until

CRONTAB = f"""
    WHO=<b>me
    @reboot printf 'a "b"\\nc\\033[2J\\n'
    LITEQUEUE_NAME=flood
    {NEVER} seq 20000
    LITEQUEUE_NAME=held
    {NEVER} echo before; touch began; sleep 60
    LITEQUEUE_ON_DEAD=echo told; exit 7
    LITEQUEUE_NAME=backup
    {NEVER} echo no disk; exit 3
    LITEQUEUE_ON_DEAD=
    LITEQUEUE_TIMEOUT=0.2
    LITEQUEUE_NAME=slow
    {NEVER} echo so far; sleep 60
"""


def test_a_run_shows_its_entry_command_exit_status_and_output(cron):
    cron.write(CRONTAB)
    cron.start()
    cron.ended(1), cron.run("flood"), cron.run("backup"), cron.ended(4), cron.run("slow")
    held = cron.lq.schedules.run_now("held")
    until((cron.folder / "began").exists)
    held.cancel()
    cron.ended(held.id)

    listed = {
        int(r[0]): (r[2], r[5]) for r in terminal.rows(terminal.ok("jobs", cron.database))[1:]
    }
    assert listed[1][0].startswith("printf-")
    assert listed[2] == ("flood", "exit 0: seq 20000")
    assert listed[3] == ("backup", "exit 3: echo no disk; exit 3")
    assert listed[4] == ("on_dead of job 3", "exit 7")
    assert listed[5] == ("slow", "The attempt ran past its timeout of 0.2 s: echo so far; sleep 60")

    expected = {
        1: ["exited with status 0.", 'a "b" c\\x1b[2J', "WHO=***"],
        2: ["flood", "Command seq 20000", "Only the last 64 KiB", "19999 20000"],
        3: ["backup", "Command echo no disk; exit 3", "exited with status 3."],
        4: ["on_dead of job 3", "exited with status 7.", "told"],
        6: ["held", "cancelled"],
    }
    with client_of(cron.lq) as client:
        assert "backup exit 3: echo no disk; exit 3" in text(client.get("/jobs"))
        for job_id, phrases in expected.items():
            shown = " ".join(terminal.ok("show", cron.database, job_id).split())
            for page in (shown, text(client.get(f"/jobs/{job_id}"))):
                assert [phrase for phrase in phrases if phrase not in page] == []
                assert "Traceback" not in page and '"text"' not in page
                assert ("Only the last" in page) == (job_id == 2)
    assert ["Output", "before"] in terminal.rows(terminal.ok("show", cron.database, held.id))
    error = terminal.as_json("show", cron.database, 3)["error"]
    assert list(error) == ["type", "message", "traceback", "module"]


def test_no_view_has_a_variables_value_and_no_name_an_argument(cron, database):
    cron.database = database
    cron.write(f"""
        PGPASSWORD=hidden-password
        MAILTO=hidden-to@example.com
        MAILFROM=hidden-from@example.com
        LITEQUEUE_ON_SUCCESS=echo hidden-ping >> told
        LITEQUEUE_ON_DEAD=echo hidden-alarm $PGPASSWORD >> told
        {NEVER} test hunter2 && echo fine
        LONG={"x" * 1000}
        {NEVER} false hunter2
    """)
    runner = cron.start()
    names = list(cron.schedules())
    for name in names:
        cron.run(name)
    until(lambda: cron.lq.stats().succeeded == 4)
    cron.stop(runner)
    assert sorted(cron.lines("told")) == ["hidden-alarm hidden-password", "hidden-ping"]

    ids = [job.id for job in cron.lq.jobs()]
    commands = [["jobs"], ["schedules"], ["status"], ["errors"]]
    commands += [[command, job_id] for command in ("show", "logs") for job_id in ids]
    printed = "".join(
        terminal.ok(command, database, *rest, *form)
        for command, *rest in commands
        for form in ([], ["--json"])
    )
    paths = ["/", "/jobs", "/schedules", *(f"/schedule?namespace=default&name={n}" for n in names)]
    paths += [f"/jobs/{job_id}{view}" for job_id in ids for view in ("", "/text?part=arguments")]
    with client_of(cron.lq) as client:
        pages = "".join(client.get(path).raise_for_status().text for path in paths)
        metrics = client.get("/metrics").text
    for shown in (printed, pages):
        assert "hidden-" not in shown
        assert "PGPASSWORD=***" in shown and "false hunter2" in shown
    for shown in (metrics, runner.log()):
        assert "hidden-" not in shown and "hunter2" not in shown
        assert all(name in shown for name in names)
    assert cron.lq.jobs(search="hidden-") == []
    assert len(cron.lq.jobs(search="hunter2")) == 4  # Both runs, the mail and the report.


def test_output_that_a_runs_result_lacks_is_shown_from_its_log(cron):
    cron.write(f"""
        LITEQUEUE_NAME=long
        {NEVER} seq -f "line \\%g of a rather long report" 3000
        LITEQUEUE_NAME=killed
        {NEVER} echo half done; sleep 60
    """)
    runner = cron.start()
    long, killed = cron.run("long"), cron.lq.schedules.run_now("killed")
    until(killed.logs)
    cron.crash(runner)
    with client_of(cron.lq) as client:
        page = client.get(f"/jobs/{long.id}")
        assert "line 1 of" in client.get(link(page, "All 3,000 lines")).text
        until(lambda: not cron.lq.health().workers)
        for path in ("/schedules", "/schedule?name=killed"):
            assert "waits for a worker" in text(client.get(path))
            assert "running" not in text(client.get(path))
        killed.cancel()
        cron.start()
        cron.ended(killed.id)
        page = text(client.get(f"/jobs/{killed.id}"))
        assert "INFO half done" in page
        assert "No output." not in page + text(client.get("/schedule?name=killed"))


def test_a_run_that_is_slow_to_exit_after_its_timeout_shows_its_output(cron):
    cron.write(f"""
        LITEQUEUE_TIMEOUT=1
        LITEQUEUE_NAME=slow
        {NEVER} trap '' TERM; echo so far; until test -e go; do sleep 0.05; done
    """)
    cron.start()
    job = cron.lq.schedules.run_now("slow")
    until(lambda: job.info().state == "dead")
    (cron.folder / "go").touch()
    with client_of(cron.lq) as client:
        page = text(client.get(f"/jobs/{job.id}"))
    assert ("INFO so far" in page, "No output." in page) == (True, False)


def test_unnamed_entries_are_listed_with_their_commands_and_a_bad_file_with_its_runner(cron):
    cron.write(f"{NEVER} echo one\n{NEVER} echo two\n")
    runner = cron.start()
    cron.reload(runner, "61 * * * * true\n", answer="not reloaded")
    with client_of(cron.lq) as client:
        listed = text(client.get("/schedules"))
        assert ("echo one" in listed, "echo two" in listed) == (True, True)
        until(lambda: "1 of 1 worker in trouble" in text(client.get("/")))
        page = text(client.get(link(client.get("/"), "A crontab could not be loaded")))
    assert "tab was not reloaded" in page and "line 1" in page
    assert ("bad crontab" in page, "alive" in page) == (True, False)
