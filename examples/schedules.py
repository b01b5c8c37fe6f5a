"""Delayed and recurring jobs, and a laptop's daily backup. It runs for about three seconds.

It copies the folder `documents` to the folder `backup`. If that one is a mount from another
machine, set NAS=host:port, and the backup waits until that machine answers.
"""

import os
import shutil
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from litequeue import Cron, LiteQueue, current_job
from litequeue.conditions import on_mains, reachable

DOCUMENTS, BACKUP = Path("documents"), Path("backup")
needs: list[Callable[[], bool]] = [on_mains]
if nas := os.environ.get("NAS"):
    host, _, port = nas.rpartition(":")
    needs.append(reachable(host, int(port)))

lq = LiteQueue("jobs.db")
ticks = threading.Semaphore(0)


@lq.every(1, missed="skip")
def tick() -> None:
    print(f"Tick for the slot at {current_job().scheduled_for:%H:%M:%S}")
    ticks.release()


@lq.task
def warn(schedule: str) -> None:
    print(f"Warning: {schedule} has had no success for three days")


# Once a day, whenever the laptop is on, plugged in and at home.
@lq.every(
    timedelta(days=1),
    name="backup",
    first="now",
    since="finish",
    requires=needs,
    stale_after=timedelta(days=3),
    on_stale=warn,
    retries=3,
)
def backup() -> datetime:
    # Read before the copying, so that the next run takes what changes meanwhile. Some file systems
    # round a file's time down by two seconds.
    done_until = datetime.now(UTC) - timedelta(seconds=2)
    copied = copy_changes(after=current_job().last_result(datetime))
    print(f"Backed up: {', '.join(copied) or 'nothing new'}")
    return done_until


def copy_changes(after: datetime | None) -> list[str]:
    copied = []
    for path in sorted(filter(Path.is_file, DOCUMENTS.rglob("*"))):
        name = path.relative_to(DOCUMENTS)
        # A file that was moved here keeps its old time.
        if (
            after is None
            or path.stat().st_mtime > after.timestamp()
            or not (BACKUP / name).exists()
        ):
            (BACKUP / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, BACKUP / name)
            copied.append(name.as_posix())
    return copied


@lq.task
def remind(text: str) -> None:
    print(f"Reminder: {text}")


if __name__ == "__main__":
    with lq:
        delayed = remind.using(delay=0.5).enqueue("half a second has passed")
        timed = remind.using(at=datetime.now(UTC) + timedelta(seconds=1.5)).enqueue("it is time")

        # A schedule made at run time, such as a user's setting. It stays until it is removed.
        lq.schedules.add("stand-up", remind, "0 9 * * 1-5", ["stand-up"], tz="America/New_York")
        extra = lq.schedules.run_now("stand-up")

        lq.start()
        for job in (extra, delayed, timed):
            job.result(timeout=30)
        for _ in range(3):
            ticks.acquire()

        # "Back up now". The next run of its own is then a day after this one.
        DOCUMENTS.mkdir(exist_ok=True)
        with (DOCUMENTS / "example.log").open("a") as log:
            print("The example ran at", datetime.now(UTC), file=log)
        by_hand = lq.schedules.run_now("backup")
        lq.wait_idle(timeout=30)
        if wait := by_hand.info().waiting_for:
            print(f"The backup waits for {wait.name}")
        lq.stop()

        # A user's edit of a schedule. It wins over the `add` above at each later start.
        lq.schedules.update("stand-up", "30 9 * * 1-5")

        for schedule in lq.schedules.list():
            print(f"{schedule.name}: {schedule.when}, next at {schedule.next_at:%F %T} UTC")
        leap_day = Cron("0 0 29 2 *", "UTC").next_after(datetime.now(UTC))
        print(f"The next leap day is {leap_day:%F}")
