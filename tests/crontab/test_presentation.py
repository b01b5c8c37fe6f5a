"""How `jobs`, `show` and the dashboard present a real runner's jobs."""

from tests.cli import terminal
from tests.crontab.runners import NEVER
from tests.dashboard.helpers import client_of, text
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
