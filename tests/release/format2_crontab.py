"""Made the sample format2_crontab.sqlite, by running `litequeue cron` on a file in /srv/sample.

python -m tests.release.format2_crontab NEW_FILE
"""

import subprocess
import sys
from pathlib import Path

from litequeue import LiteQueue
from tests.release import samples
from tests.support import until

FILE = "/srv/sample/crontab"
CRONTAB = """\
CRON_TZ=Europe/Berlin
API_TOKEN=secret-in-a-variable
0 3 1 1 * echo fetched --password=secret-in-an-argument
0 3 1 1 * echo fetched --password=secret-in-an-argument
0 4 1 1 * /bin/sh -c 'echo no luck; exit 3' secret-in-an-argument
0 5 1 1 * cat%secret-in-the-input
@reboot echo booted --password=secret-in-an-argument
LITEQUEUE_ON_DEAD=cat
LITEQUEUE_ON_SUCCESS=cat
LITEQUEUE_NAME=backup
0 6 1 1 * test -e /srv/sample/disk
0 7 1 1 * echo reported --password=secret-in-an-argument
"""
RUNNER = "import socket, litequeue.cli as cli; socket.gethostname = lambda: 'sample'; cli.main()"


def fill(database):
    """Each entry runs twice. `backup` fails and then succeeds. Then one more run of each waits."""
    Path(FILE).write_text(CRONTAB, "utf-8")
    command = [sys.executable, "-c", RUNNER, "cron", FILE, "--db", database]
    with LiteQueue(database) as lq:

        def run_all():
            return [lq.schedules.run_now(each.name) for each in lq.schedules.list()]

        with subprocess.Popen(command) as runner:
            until(lq.schedules.list)
            for _ in range(2):
                run_all()
                until(lambda: not any(lq.jobs(state=each) for each in ("ready", "running")))
                Path(FILE).with_name("disk").touch()
            runner.terminate()
        run_all()


if __name__ == "__main__":
    with samples.making(sys.argv[1]) as new:
        fill(new)
