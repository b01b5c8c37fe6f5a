"""Mail, `ON_SUCCESS`, and how trouble comes to light."""

import email
import email.policy
import re
from datetime import timedelta

import pytest

from litequeue.crontab import alerts
from litequeue.crontab.command import MOST_MAILED, Output
from litequeue.model.crontabs import Command
from tests.cli import terminal
from tests.crontab.runners import HOLD, named
from tests.dashboard.helpers import client_of
from tests.support import until


def parsed(data):
    return email.message_from_bytes(data, policy=email.policy.default)


def mails(cron):
    found = [parsed(path.read_bytes()) for path in cron.folder.glob("*.eml")]
    return {each["X-Litequeue-Entry"]: each for each in found}


def trouble(cron):
    """What `status --check` prints if it fails, else None."""
    result = terminal.run("status", cron.database, "--check")
    assert result.exit_code in (0, 1)
    return result.stdout if result.exit_code else None


def metric(cron, name):
    """The sum of its series."""
    with client_of(cron.lq) as client:
        lines = client.get("/metrics").text.splitlines()
    found = [line for line in lines if re.match(rf"litequeue_{name}[ {{]", line)]
    assert found
    return sum(float(line.rpartition(" ")[2]) for line in found)


def skip_waits_until(cron, condition):
    """Moves the clock past each wait between retries."""

    def holds():
        if due := [job.due_at for job in cron.lq.jobs(state="scheduled") if job.history]:
            cron.set_clock((max(due) + timedelta(seconds=1)).isoformat())
        return condition()

    until(holds)


def test_output_is_mailed_if_the_file_asks_and_whatever_the_exit_status(cron):
    cron.write(
        named("unasked", "echo a")
        + "MAILTO=ann@example.com, bob\nMAILFROM=cron@example.com\n"
        + named("quiet", "exit 1")
        + named("good", "seq 30000")
        + named("bad", "echo café >&2; exit 3")
        + 'MAILTO=""\n'
        + named("muted", "echo b")
    )
    cron.start(env={"MAILTO": "nobody"})
    for name in ("unasked", "quiet", "muted", "good", "bad"):
        cron.run(name)
    until(lambda: cron.lq.stats().succeeded == 5)
    assert (len(cron.lq.jobs()), sorted(mails(cron))) == (7, ["bad", "good"])
    good, bad = mails(cron)["good"], mails(cron)["bad"]
    assert good.get_content().split() == [str(n) for n in range(1, 30001)]
    assert (bad["From"], bad["To"]) == ("cron@example.com", "ann@example.com, bob")
    assert bad["Subject"].startswith("Cron <") and bad["Subject"].endswith(
        "> echo café >&2; exit 3"
    )
    assert bad.get_content() == "café\n"
    assert cron.lines("mail-arguments") == ["-i", "-t", "-f", "cron@example.com"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\r\nBcc: eve\n\nb", "a\\r\\nBcc: eve\\n\\nb"),
        ("=?utf-8?q?=0ABcc=3A_eve?=", "=?utf-8?q?=0ABcc=3A_eve?="),
        ("é\u2028Bcc: eve\x85", "é\\u2028Bcc: eve\\x85"),
        ("x" * 5000, "x" * 200 + "..."),
    ],
    ids=["breaks", "encoded-word", "unicode-breaks", "long"],
)
def test_names_commands_and_output_stay_text_in_a_mail(text, shown):
    run = Command(text, text, None, None, {"MAILTO": "ann\x0bBcc: eve"})
    output = f"Bcc: eve\n\n.\n\0\x1b[2J\r.\r{'y' * 2000}\n"
    data = alerts.addressed(alerts.mail_of("sendmail", run, output.encode())).stdin.encode()
    message = parsed(data)
    assert (message["X-Litequeue-Entry"], message["Bcc"], len(message)) == (shown, None, 9)
    assert message.get_content() == f"Bcc: eve\n\n.\n\\x00\\x1b[2J\\r.\\r{'y' * 2000}\n"
    assert max(map(len, data.splitlines())) <= 998
    assert max(map(len, data.partition(b"\n\n")[2].splitlines())) == 76


def test_with_cronies_n_only_a_failure_is_mailed(cron):
    cron.write("MAILTO=root\n" + named("good", "-n echo a") + named("bad", "-n echo b; false"))
    cron.start()
    assert (cron.run("good").result, cron.run("bad").state) == ("a\n", "dead")
    cron.ended(3)
    assert (len(cron.lq.jobs()), mails(cron)["bad"].get_content()) == (3, "b\n")


def test_the_addresses_are_expanded_and_sendmail_gets_the_senders_alone(cron):
    cron.write(
        "SITE=example.com\nMAILTO=${USER}$UNSET@$SITE\nCONTENT_TYPE=text/html\n"
        'MAILFROM="Tâches <cron-$USER@$SITE>"\n' + named("page", "echo '<b>hi</b>'")
    )
    cron.start(env={"USER": "ann"})
    cron.run("page"), cron.ended(2)
    mail = mails(cron)["page"]
    assert (mail["From"], mail["To"]) == ("Tâches <cron-ann@example.com>", "ann@example.com")
    assert (mail.get_content_type(), mail.get_content()) == ("text/html", "<b>hi</b>\n")
    assert cron.lines("mail-arguments") == ["-i", "-t", "-f", "cron-ann@example.com"]
    assert "text/html" not in repr(cron.lq.jobs())


@pytest.mark.parametrize(
    ("kind", "encoding", "output", "content"),
    [
        ("text/plain; charset=iso-8859-1", "8bit", b"caf\xe9\n", "café\n"),
        ("text/html; charset=utf-8", "", "é".encode() * 600, "é" * 600 + "\n"),
        ("", "base64", b"aGkK\n", "hi\n"),
        ("", "8bit", "é\n".encode(), "é\n"),
    ],
    ids=["latin-1", "long", "encoded", "8bit"],
)
def test_a_mail_is_read_as_its_variables_say(kind, encoding, output, content):
    env = {"MAILTO": "ann", "CONTENT_TYPE": kind, "CONTENT_TRANSFER_ENCODING": encoding}
    mail = alerts.addressed(alerts.mail_of("sendmail", Command("a", "a", None, None, env), output))
    message = parsed(mail.stdin.encode())
    assert (message.get_content(), len(message)) == (content, 9)


def test_an_on_dead_command_that_hangs_is_ended_and_tried_again(cron):
    cron.write("LITEQUEUE_ON_DEAD=mkdir hung && sleep 600; touch told\n" + named("bad", "false"))
    cron.start(patch="from litequeue.crontab import tasks; tasks.ALERT_TIMEOUT = 1")
    cron.run("bad")
    skip_waits_until(cron, lambda: cron.lq.stats().succeeded)
    assert cron.ended(2).history[0].outcome == "timed_out"
    assert (cron.folder / "told").exists()


def test_a_mail_says_how_much_of_a_flood_it_leaves_out():
    output = Output("entry", mailed=True)
    for data in (b"first", b"x" * MOST_MAILED, b"last"):
        output.add(data)
    start, note, end = output.for_mail().decode().split("\n")
    assert (start[:6], note, end[-5:]) == ("firstx", "[9 bytes are left out here.]", "xlast")
    assert len(start + end) == MOST_MAILED


def test_a_missing_sendmail_is_mentioned_once_and_used_once_it_is_installed(cron):
    cron.write("MAILTO=root\nPATH=/usr/bin:/bin\n" + named("a", "echo a"))
    runner = cron.start(env={"PATH": str(cron.folder / "empty")})
    assert "no mail is sent" in runner.log()
    assert [cron.run("a").id for _ in range(2)] == [1, 2]
    cron.sendmail.parent.rename(cron.folder / "sbin")
    cron.run("a")
    until(lambda: mails(cron))
    assert runner.log().count("no mail is sent") == 1


def test_on_success_is_told_of_each_success_and_of_no_failure(cron):
    cron.write("LITEQUEUE_ON_SUCCESS=cat >> told\n" + named("bad", "false") + named("ok", "echo a"))
    cron.start()
    cron.run("bad"), cron.run("ok"), cron.ended(3)
    assert cron.lines("told") == [
        *("Entry: ok", "Command: echo a", "Job: 2", "Attempts: 1", ""),
        *("The command exited with status 0.", "a"),
    ]


def test_an_alert_waits_for_a_database_that_is_unavailable(cron):
    cron.write("LITEQUEUE_ON_SUCCESS=touch told\n" + named("ok", "true"))
    down_once = """
        from litequeue import DatabaseUnavailable, Task
        def enqueue(*arguments, enqueue=Task.enqueue):
            Task.enqueue = enqueue
            raise DatabaseUnavailable("It is restarting.")
        Task.enqueue = enqueue
    """
    cron.start(patch=down_once)
    assert cron.run("ok").state == "succeeded"
    until((cron.folder / "told").exists)


def test_an_alert_that_fails_is_retried_as_promised_and_then_reported(cron):
    (cron.folder / "refuse").touch()
    cron.write(
        "LITEQUEUE_ON_SUCCESS=false\nLITEQUEUE_ON_DEAD=false\nMAILTO=root\n"
        + named("ok", "echo a")
        + named("bad", "false")
    )
    runner = cron.start()
    assert (cron.run("ok").state, cron.run("bad").state) == ("succeeded", "dead")
    skip_waits_until(cron, lambda: cron.lq.stats().dead == 4)
    alerts = [job for job in cron.lq.jobs(state="dead") if not job.schedule]
    attempts = {job.task.rpartition(".")[2]: job.attempt for job in alerts}
    assert attempts == {"mail": 4, "on_success": 4, "on_dead": 4}
    until(lambda: runner.log().count("and is dead") == 4)
    cron.lq.job(next(job.id for job in cron.lq.jobs(state="dead") if job.schedule)).delete()
    assert "3 dead jobs in crontab" in trouble(cron)
    assert metric(cron, "dead_total") == 4


def test_a_hung_run_that_costs_a_slot_is_reported_until_the_entry_runs_again(cron):
    cron.write(named("backup", HOLD, "@hourly"))
    runner = cron.start()
    cron.set_clock("2030-01-01 13:00")
    cron.pid()
    cron.set_clock("2030-01-01 14:00")
    until(
        lambda: "WARNING Schedule 'backup' skipped 1 slot, because its run, job 1" in runner.log()
    )
    assert "Job 1 has still not finished" in trouble(cron)
    assert metric(cron, "schedule_skipped_total") == metric(cron, "schedule_served") == 1
    cron.release()
    cron.ended(1)
    assert "--run-now backup" in trouble(cron)
    cron.set_clock("2030-01-01 15:00")
    success = cron.ended(2).finished_at.timestamp()
    assert trouble(cron) is None
    assert metric(cron, "schedule_last_success_timestamp_seconds") == pytest.approx(success, abs=1)


def test_a_runner_that_is_down_is_reported_with_the_command_that_starts_it(cron, database):
    cron.database = database
    cron.write(named("backup", "true", "@hourly"), "d/a")
    runner = cron.start(file="d")
    until(lambda: not trouble(cron))
    cron.crash(runner)
    said = until(lambda: trouble(cron))
    assert "No runner has 1 crontab entry: backup" in said
    assert f"$ litequeue cron {cron.folder / 'd'} --tz UTC --db " in said
    assert metric(cron, "schedule_served") == 0
    waiting = cron.lq.schedules.run_now("backup")
    assert "litequeue worker" not in trouble(cron)
    waiting.cancel()
    cron.set_clock("2030-01-01 15:30")
    runner = cron.start(file="d")
    until(lambda: "WARNING Schedule 'backup' missed 2 slots" in runner.log())
    cron.ended(2)
    assert metric(cron, "schedule_missed_total") == 2
    assert "missed slots in the last day: backup" in terminal.ok("status", database, "--check")


def test_a_bad_file_is_reported_until_it_loads(cron):
    cron.write("nonsense")
    cron.write("", "good")
    runner = cron.start("good")
    assert "tab was not loaded, so none of its entries runs. tab, line 1: " in until(
        lambda: trouble(cron)
    )
    assert metric(cron, "bad_crontabs") == 1
    cron.reload(runner, "")
    until(lambda: not trouble(cron))


def test_run_now_with_wait_shows_output_as_it_comes_and_exits_as_the_run_did(cron):
    cron.write(named("slow", f"echo early; {HOLD}; echo late") + named("bad", "echo no; exit 3"))
    cron.start()
    job = cron.lq.schedules.run_now("slow")
    until(lambda: [line.message for line in job.logs()] == ["early"])
    assert "early" in terminal.ok("logs", cron.database, job.id)
    cron.release()
    command = "schedules", cron.database, "--wait", "--run-now"
    assert terminal.ok(*command, "slow") == "early\nlate\n"
    failed = terminal.run(*command, "bad")
    assert (failed.exit_code, failed.stdout) == (1, "no\n")
    assert "is dead. The command exited with status 3." in failed.stderr


def test_jitter_delays_the_runs_of_a_slot_and_of_a_boot(cron):
    cron.write("RANDOM_DELAY=20\n" + "@hourly true\n" * 5 + "LITEQUEUE_JITTER=1000d\n@reboot true")
    cron.start()
    cron.set_clock("2030-01-01 13:00")
    *runs, boot = until(lambda: len(jobs := cron.lq.jobs()) == 6 and jobs)
    assert len({run.due_at for run in runs}) == 5
    assert all("13:00" <= f"{run.due_at:%H:%M}" <= "13:20" for run in runs)
    assert boot.due_at > boot.enqueued_at
