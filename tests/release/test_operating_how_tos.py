"""Follows the how-tos for running a queue in production, as the tutorial's test follows that."""

import re
import subprocess
from pathlib import Path

import pytest

from litequeue import LiteQueue
from tests.release.test_tutorial import Reader, shows
from tests.support import until

HOW_TOS = Path(__file__).parents[2] / "docs/how-to"

pytestmark = pytest.mark.unix("The pages' commands are for a Unix shell.")


class Operator(Reader):
    def type(self, command, shown):
        if command.startswith(("mv ", "python traced.py")):
            self.stop()  # The page says to stop the worker first.
        if command.startswith(("mkdir ", "mv ", "touch ")):
            subprocess.run(command, shell=True, cwd=self.folder, check=True)
        elif command.startswith("litequeue cron") and "--check" not in command:
            with self.log.open("w") as log:
                self.server = self.start(command, log)
            until(lambda: shows(self.log.read_text(), shown))
        elif command.startswith(("litequeue errors", "litequeue logs")):
            until(lambda: shows(self.run(command), shown))
        else:
            super().type(command, shown)


def text_of(name):
    return (HOW_TOS / f"{name}.md").read_text("utf-8")


def follow(page, folder):
    """Saves each block that begins with a file's name, and types each command."""
    operator = Operator(folder)
    try:
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M):
            if language == "console":
                for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                    command, *shown = entry.splitlines()
                    operator.type(command, shown)
            elif re.match(r"# \w+\.\w+\n", text):
                operator.save(text)
    finally:
        operator.stop()
    return operator


def test_dead_jobs_are_found_and_repaired(tmp_path):
    follow(text_of("repair"), tmp_path)
    with LiteQueue(tmp_path / "jobs.db") as lq:
        assert (lq.stats().succeeded, lq.stats().total_dead) == (3, 3)


def test_a_queue_is_backed_up_restored_and_purged(tmp_path):
    operator = follow(text_of("backups"), tmp_path)
    [nightly] = (tmp_path / "backups").glob("*.db")
    with LiteQueue(nightly) as lq:
        assert [job.task for job in lq.jobs()] == ["app.back_up"]
    with LiteQueue(tmp_path / "jobs.db") as lq:
        assert (lq.stats().succeeded, lq.stats().total_succeeded) == (0, 1)
    operator.run("python shop.py")


def test_a_crontab_is_checked_and_run_and_the_other_crontabs_are_good(tmp_path):
    page = text_of("replace-cron")
    operator = follow(page, tmp_path)
    for crontab in re.findall(r"^```crontab\n(LITEQUEUE.*?)^```", page, re.S | re.M):
        (tmp_path / "other").write_text(crontab)
        assert "restic backup" in operator.run("litequeue cron other --check")


def test_a_waiting_job_moves_to_postgresql_and_runs_there(tmp_path, postgres_url):
    with LiteQueue(tmp_path / "jobs.db") as lq:

        @lq.task(name="app.add")
        def add(a: int, b: int) -> int: ...

        job = add.enqueue(2, 3)
    page = text_of("move-to-postgresql")
    follow(page.replace("postgresql://app@db.example.com/app", postgres_url), tmp_path)
    with LiteQueue(postgres_url) as lq:
        assert lq.job(job.id).info().result == 5


FAILING_JOB = """
import errors, logs, logging, sentry_sdk
from shop import lq

def show(event, hint):
    print("Reported", event["exception"]["values"][-1]["type"], "of job", event["extra"]["job_id"])

sentry_sdk.get_global_scope().add_event_processor(show)

@lq.task(retries=0)
def fail():
    logging.info("About to fail")
    1 / 0

job = fail.enqueue()
lq.start()
lq.wait_idle(timeout=30)
lq.stop()
print("Stored", job.logs()[0].message)
"""


def test_a_job_is_logged_traced_and_reported(tmp_path, monkeypatch):
    monkeypatch.delenv("SENTRY_DSN", raising=False)  # Without one, nothing is sent anywhere.
    operator = follow(text_of("logs"), tmp_path)
    (tmp_path / "failing.py").write_text(FAILING_JOB)
    output = operator.run("python failing.py")
    assert "Reported ZeroDivisionError of job 3" in output
    assert "Stored About to fail" in output
