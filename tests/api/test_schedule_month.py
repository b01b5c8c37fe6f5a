"""A daily schedule through a random month on a laptop, checked against plain date arithmetic."""

import random
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from litequeue import current_job

SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)
ZONES = [*map(ZoneInfo, ["Europe/Berlin", "America/Los_Angeles", "Asia/Kolkata", "Asia/Tokyo"])]
IN_THE_CODE = time(8)
STALE_AFTER = 2 * DAY


def now():
    return datetime.now(UTC)


class Laptop:
    def __init__(self, make_lq, clock, seed):
        self.make_lq, self.clock, self.random = make_lq, clock, random.Random(seed)
        self.min_gap = (12 * HOUR, HOUR / 6)[seed % 2]
        self.zone, self.time, self.edited_at = ZONES[0], IN_THE_CODE, now()
        self.online, self.broken, self.manual_jobs = True, False, set()
        # What the test has seen.
        self.success_start, self.fresh_since, self.warnings = None, now(), 0
        self.slots_run, self.days_run = [], set()
        # What it expects.
        self.owed, self.last_day, self.warned_of = None, None, None
        self.lq = None
        self.restart()
        self.work()

    # The application.

    def restart(self):
        if self.lq:
            self.lq.close()
        self.lq = lq = self.make_lq(durability="normal")
        lq.cron(
            f"{IN_THE_CODE.minute} {IN_THE_CODE.hour} * * *",
            name="backup",
            tz=self.zone,
            min_gap=self.min_gap,
            stale_after=STALE_AFTER,
            on_stale=lq.task(lambda name: self.warn(), name="warn"),
            requires=[lambda: self.online],
        )(lambda: self.back_up())

    def warn(self):
        self.warnings += 1

    def back_up(self):
        job, start = current_job(), now()
        if job.id not in self.manual_jobs:
            self.check_slot(job.scheduled_for)
        self.owed = None
        # It ends before anything else is due, which the worker might see before or after that end.
        longest = self.next_moment() - now()
        self.let_pass(min(self.random.randrange(1, 600) * SECOND, longest / 2))
        if self.broken:
            raise OSError("The disk is full.")
        self.success_start, self.fresh_since = start, now()

    # Time, and the slots that it brings.

    def slot_on(self, day):
        return datetime.combine(day, self.time, self.zone)

    def next_slot(self):
        today = now().astimezone(self.zone).date()
        return min(slot for day in (today, today + DAY) if (slot := self.slot_on(day)) > now())

    def next_moment(self):
        moments = self.next_slot(), self.fresh_since + STALE_AFTER, now() + 9 * HOUR
        return min(each for each in moments if each > now())

    def let_pass(self, span):
        end = now() + span
        while (slot := self.next_slot()) <= end:
            self.clock.move_to(slot)
            self.reach(slot)
        self.clock.move_to(end)

    def reach(self, slot):
        if self.last_day is None or slot.date() > self.last_day:
            self.owed, self.last_day = slot, slot.date()

    # The properties.

    def check_slot(self, slot):
        self.slots_run.append(slot)
        self.faults += [f"{slot} ran too soon"] * self.is_covered(slot)
        if slot > self.edited_at:
            [day] = [at.date() for at in map(slot.astimezone, ZONES) if at.time() == self.time]
            self.faults += [f"{day} ran twice"] * (day in self.days_run)
            self.days_run.add(day)

    def is_covered(self, slot):
        return self.success_start is not None and slot - self.success_start < self.min_gap

    def is_stale(self):
        return now() - self.fresh_since >= STALE_AFTER

    def work(self):
        """Lets the worker do all that it can, and checks the properties."""
        self.faults = []  # An assertion inside the handler would only fail its job.
        warnings, spell = self.warnings, self.fresh_since if self.is_stale() else None
        is_new_spell = spell not in (None, self.warned_of)
        self.lq.run_due(raise_errors=False)
        assert self.faults == []
        assert self.lq.schedules.get("backup").stale == self.is_stale()
        assert self.warnings - warnings == is_new_spell
        if is_new_spell:
            self.warned_of = spell
        if self.owed and self.is_covered(self.owed):
            self.owed = None
        assert not (self.owed and self.online), "A run is owed, and could have run."
        assert self.lq.stats().ready + self.lq.stats().scheduled <= 1
        assert self.lq.schedules.get("backup").skipped_count == 0

    # What happens to it.

    def stay_awake(self):
        """Works until just before, and at, the next moment at which something may be due."""
        moment = self.next_moment()
        for stop in (moment - SECOND, moment):
            self.let_pass(max(stop - now(), timedelta()))
            self.work()

    def sleep(self):
        self.let_pass(self.random.choice([3, 10, 10, 60]) * self.random.random() * HOUR)

    def wake_just_before_a_slot(self):
        self.let_pass(max(self.next_slot() - now() - HOUR / 12, timedelta()))
        self.work()

    def travel(self):
        wall = now().astimezone(self.zone).replace(tzinfo=None)
        self.zone = self.random.choice(ZONES)
        has_begun = self.last_day or self.owed or self.lq.jobs(schedule="backup")
        for slot in self.slot_on(wall.date()), self.slot_on(wall.date() + DAY):
            if has_begun and slot.replace(tzinfo=None) > wall and slot <= now():
                self.reach(slot)  # The clock has leapt over it.
        self.restart()
        self.work()

    def change_the_network(self):
        self.online = not self.online or self.random.random() < 0.3

    def change_the_disk(self):
        self.broken = not self.broken and self.random.random() < 0.7

    def edit(self):
        if self.time == IN_THE_CODE:
            self.time = time(self.random.randrange(24), self.random.randrange(1, 30))
            self.lq.schedules.update("backup", f"{self.time.minute} {self.time.hour} * * *")
        else:
            self.time = IN_THE_CODE
            self.lq.schedules.reset("backup")
        self.edited_at, self.last_day, self.days_run = now(), None, set()

    def run_by_hand(self):
        self.manual_jobs.add(self.lq.schedules.run_now("backup").id)
        self.work()


EVENTS = {
    Laptop.stay_awake: 8,
    Laptop.sleep: 4,
    Laptop.wake_just_before_a_slot: 1,
    Laptop.restart: 1,
    Laptop.travel: 3,
    Laptop.change_the_network: 2,
    Laptop.change_the_disk: 1,
    Laptop.edit: 1,
    Laptop.run_by_hand: 1,
}


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("seed", range(4))
def test_a_daily_schedule_through_a_random_month(frozen, make_lq, seed):
    live_a_month(Laptop(make_lq, frozen, seed))


@pytest.mark.only("postgres")
def test_so_on_postgres(frozen, make_lq):
    live_a_month(Laptop(make_lq, frozen, seed=5))


def live_a_month(laptop):
    end = now() + 30 * DAY
    while now() < end:
        [event] = laptop.random.choices(list(EVENTS), list(EVENTS.values()))
        print(f"{now():%d %b %T} at {laptop.time} in {laptop.zone}: {event.__name__}")
        event(laptop)
    assert len(laptop.slots_run) > 5
