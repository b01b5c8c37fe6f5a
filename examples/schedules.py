"""Delayed and recurring jobs. It runs for about three seconds."""

import threading
from datetime import UTC, datetime, timedelta

from litequeue import Cron, LiteQueue, current_job

lq = LiteQueue("jobs.db")
ticks = threading.Semaphore(0)


@lq.every(1, missed="skip")
def tick() -> None:
    print(f"Tick for the slot at {current_job().scheduled_for:%H:%M:%S}")
    ticks.release()


# If the program is not running at 02:30, this runs once when it next starts.
@lq.cron("30 2 * * *", tz="Europe/Berlin", retries=3)
def backup() -> None:
    print("Backing up")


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
        lq.stop()

        for schedule in lq.schedules.list():
            print(f"{schedule.name}: {schedule.when}, next at {schedule.next_at:%F %T} UTC")
        leap_day = Cron("0 0 29 2 *", "UTC").next_after(datetime.now(UTC))
        print(f"The next leap day is {leap_day:%F}")
