"""The loop runs each due chore, guards each alone, and naps until the first is due."""

from litequeue.model import clock
from litequeue.worker.chore import NEVER, NOW
from litequeue.worker.loop import Control, Failures, Loop, Phase


class Chore:
    def __init__(self, at, error=None):
        self.at, self.error, self.runs = at, error, 0

    def next_at(self):
        return self.at

    def run(self):
        self.runs += 1
        if self.error:
            raise self.error


def loop_of(*chores, control=None, last=Phase.ABANDONING):
    failures = Failures()
    return Loop([(each, last) for each in chores], control or Control(), failures), failures


def test_a_round_runs_only_what_is_due_and_the_nap_ends_with_the_first_chore():
    soon = clock.awake() + 100
    chores = Chore(NEVER), Chore(soon + 1), Chore(soon), Chore(NOW)
    loop, _ = loop_of(*chores)

    loop.round()
    chores[-1].at = NEVER

    assert [each.runs for each in chores] == [0, 0, 0, 1]
    assert loop.next_at() == soon


def test_a_failing_chore_keeps_no_other_from_running_and_is_tried_again_after_a_gap(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(clock, "awake", lambda: now[0])
    broken, healthy = Chore(NOW, ValueError("broken")), Chore(NOW)
    loop, failures = loop_of(broken, healthy)

    loop.round()
    loop.round()
    assert (broken.runs, healthy.runs, failures.first()) == (1, 2, "broken")

    broken.at = healthy.at = NEVER
    broken.error = None
    assert now[0] < loop.next_at() < now[0] + 1
    now[0] = loop.next_at()
    loop.round()
    assert (broken.runs, failures.first(), loop.next_at()) == (2, None, NEVER)


def test_a_chore_neither_runs_nor_shortens_the_nap_after_its_last_phase():
    control, chore = Control(), Chore(NOW)
    loop, _ = loop_of(chore, control=control, last=Phase.RUNNING)

    control.advance(Phase.STOPPING)
    control.advance(Phase.RUNNING)
    loop.round()

    assert (control.phase, chore.runs, loop.next_at()) == (Phase.STOPPING, 0, NEVER)
