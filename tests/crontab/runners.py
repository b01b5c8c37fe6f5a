"""Real runners on a crontab in a test's folder, with a clock that the test can move."""

import os
import shlex
import signal
import textwrap
from datetime import UTC, datetime

from litequeue import LiteQueue
from litequeue.system.sessions import identity
from tests import warm
from tests.support import WAIT, until

NEVER = "0 0 29 2 *"
#: A command that notes its pid, and then waits for the file `go`.
HOLD = "echo $$ >> pids; until [ -e go ]; do sleep 0.02; done"

# First on every runner's PATH, so that no test sends real mail.
_SENDMAIL = """#!/bin/sh
cd {folder}
if [ -e refuse ]; then echo no relay; exit 75; fi
printf '%s\\n' "$@" > mail-arguments
cat > mail.$$ && mv mail.$$ $$.eml
"""

_LAUNCHER = """
import os, time
from litequeue.model import clock
from litequeue.crontab import alerts, runner
from litequeue.system import sessions
from litequeue.cli import main

clock.now = lambda: time.time_ns() // 1000 + int(os.readlink({clock!r}))
sessions.GRACE = 0.3
runner.WATCH_INTERVAL = 0.05
alerts.USUAL_FOLDER = {sbin!r}
{patch}
main()
"""


def named(name, command, when=NEVER):
    return f"LITEQUEUE_NAME={name}\n{when} {command}\n"


class Runners:
    def __init__(self, folder):
        self.folder, self.database = folder, str(folder / "cron.db")
        self._runners, self._lq = [], None
        self.set_clock("2030-01-01 12:30")
        self.sendmail = folder / "bin" / "sendmail"
        self.sendmail.parent.mkdir()
        self.sendmail.write_text(_SENDMAIL.format(folder=shlex.quote(str(folder))))
        self.sendmail.chmod(0o755)
        path = f"{self.sendmail.parent}:{os.environ['PATH']}"
        self.environment = os.environ | {"HOME": str(folder), "PATH": path}

    @property
    def lq(self):
        self._lq = self._lq or LiteQueue(self.database)
        return self._lq

    def set_clock(self, text):
        ahead = datetime.fromisoformat(text).replace(tzinfo=UTC) - datetime.now(UTC)
        (self.folder / "clock.new").symlink_to(str(int(ahead.total_seconds() * 1e6)))
        (self.folder / "clock.new").rename(self.folder / "clock")

    def write(self, text, file="tab"):
        (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / file).write_text(textwrap.dedent(text).lstrip("\n"))

    def spawn(self, *options, file="tab", patch="", env=None, launch=warm.Python):
        clock, sbin = str(self.folder / "clock"), str(self.folder / "sbin")
        code = _LAUNCHER.format(clock=clock, sbin=sbin, patch=textwrap.dedent(patch))
        log = self.folder / f"log{len(self._runners)}"
        database = ["--db", self.database] if self.database else []
        with log.open("w") as stderr:
            runner = launch(
                *("-c", code, "cron", file, "--tz", "UTC", *database, *options),
                cwd=self.folder,
                env=self.environment | (env or {}),
                stderr=stderr,
            )
        runner.log = log.read_text
        self._runners.append(runner)
        return runner

    def start(self, *options, **more):
        runner = self.spawn(*options, **more)
        until(lambda: "Loaded" in runner.log() or runner.poll() is not None)
        assert "Loaded" in runner.log(), runner.log()
        return runner

    def reload(self, runner, text, answer="Loaded"):
        before = runner.log().count(answer)
        self.write(text)
        runner.send_signal(signal.SIGHUP)
        until(lambda: runner.log().count(answer) > before)

    def stop(self, runner):
        until(lambda: runner.pid in [worker.pid for worker in self.lq.health().workers])
        runner.terminate()
        assert runner.wait(WAIT) == 0

    def crash(self, runner):
        runner.kill()
        runner.wait()

    def lines(self, file):
        path = self.folder / file
        return path.read_text().splitlines() if path.exists() else []

    def pid(self, number=1):
        return int(until(lambda: self.lines("pids")[number - 1 :])[0])

    def release(self):
        (self.folder / "go").touch()

    def schedules(self):
        return {each.name: each for each in self.lq.schedules.list()}

    def ended(self, job_id):
        def finished():
            return [j for j in self.lq.jobs() if j.id == job_id and j.finished_at]

        return until(finished)[0]

    def run(self, name):
        return self.ended(self.lq.schedules.run_now(name).id)

    def close(self):
        self.release()
        for runner in self._runners:
            runner.terminate()
        try:
            for runner in self._runners:
                runner.wait(WAIT)
        finally:
            for runner in self._runners:
                self.crash(runner)
        for pid in map(int, self.lines("pids")):
            until(lambda pid=pid: not identity(pid))
        if self._lq:
            self._lq.close()
