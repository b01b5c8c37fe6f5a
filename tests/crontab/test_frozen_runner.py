"""A runner that is stopped, and not dead, still owns its commands."""

import signal
from datetime import UTC, datetime

from tests.crontab.runners import HOLD, named
from tests.worker.helpers import freeze


def test_a_frozen_runner_keeps_its_command_beside_a_second_runner(cron):
    cron.set_clock(datetime.now(UTC).isoformat())  # The test judges their beats by its own.
    cron.write(named("hold", HOLD) + named("tick", "sleep 2"))
    patch = "from litequeue.worker.dispatch import heartbeat; heartbeat.FROZEN_AFTER = 500_000"
    first = cron.start(patch=patch)
    job = cron.lq.schedules.run_now("hold")
    cron.pid()
    freeze(cron.lq, first)
    try:
        cron.start(patch=patch)
        assert cron.run("tick").state == "succeeded"
        assert [each.job_ids for each in cron.lq.health().workers if each.frozen] == [(job.id,)]
        cron.release()
    finally:
        first.send_signal(signal.SIGCONT)
    assert (cron.ended(job.id).state, job.info().attempt) == ("succeeded", 1)
    assert len(cron.lines("pids")) == 1
