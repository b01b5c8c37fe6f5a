"""What a schedule says of its runs, and of the workers that would fire it."""

from tests.api.helpers import at
from tests.support import until


def test_a_schedule_tells_its_last_run_from_its_last_success(lq, frozen):
    results = [OSError(), None]

    @lq.every(60)
    def report():
        if error := results.pop():
            raise error

    def seen():
        [each] = lq.schedules.list()
        return each.last_state, each.last_started_at, each.last_success_at

    lq.run_due()
    assert seen() == (None, None, None)
    frozen.tick(65)
    lq.run_due()
    assert seen() == ("succeeded", at(65), at(65))
    frozen.tick(10)
    lq.schedules.run_now(lq.schedules.list()[0].name)
    assert seen() == ("ready", None, at(65))
    lq.run_due(raise_errors=False)
    assert seen() == ("dead", at(75), at(65))


def test_a_schedule_is_served_only_by_a_live_worker_that_would_fire_it(make_lq):
    def served():
        return {each.name: each.served for each in old.schedules.list()}

    old, new = make_lq(), make_lq()
    task = old.every(3600, name="report")(lambda: None)
    old.schedules.add("extra", task, 3600)
    old.run_due()
    assert served() == {"extra": False, "report": False}
    new.task(lambda: None, name="report")  # The new code has the task, and no longer its schedule.
    new.start()
    until(lambda: served() == {"extra": True, "report": False})
    old.start()
    until(lambda: served() == {"extra": True, "report": True})


def test_a_worker_without_schedules_runs_jobs_and_is_not_said_to_fire_any(make_lq):
    plain, full = make_lq(), make_lq()
    task = plain.every(3600, name="report")(lambda: None)
    full.every(3600, name="report")(lambda: None)
    plain.schedules.add("extra", task, 3600)
    plain.start(schedules=False)
    task.enqueue().result(timeout=10)
    assert [(each.name, each.served) for each in make_lq().schedules.list()] == [
        ("extra", False),
        ("report", False),
    ]
    full.start()
    until(lambda: [each.served for each in plain.schedules.list()] == [True, True])


def test_a_slot_that_is_due_is_left_to_a_worker_with_schedules(lq, frozen):
    task = lq.every(60, name="report")(lambda: None)
    lq.schedules.add("extra", task, 60)
    lq.run_due(schedules=False)
    frozen.tick(65)
    lq.start(schedules=False)
    assert lq.wait_idle(10)
    lq.stop()
    assert (lq.run_due(schedules=False), lq.jobs()) == (0, [])
    assert lq.run_due() == 2
