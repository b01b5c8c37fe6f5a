"""`make sabotage`: the checker catches each fault by itself. Too slow for `make test`."""

from types import SimpleNamespace

import pytest

from tests.torture.evidence import NEVER, Evidence
from tests.torture.ledger import Kind
from tests.torture.properties import attempts, pruning, workflows
from tests.torture.sabotage import SABOTAGES

pytestmark = [pytest.mark.only("sqlite"), pytest.mark.timeout(300)]
CALM = "--kills 0 --jobs 800 --stall 1 --linger 3"
# After these, some jobs never finish.
ENDLESS = ("recovery", "descendants", "stray-cancel")
# These show only when a job is taken from a worker that lives on.
TAKING_OVER = ("token",)


@pytest.mark.parametrize("part", SABOTAGES)
def test_the_checker_catches_a_broken_part(torture, part):
    parents, patience = int(part.startswith("child")), 2 if part in ENDLESS else 60
    options = f"--parents {parents} --patience {patience} {'--take-over' * (part in TAKING_OVER)}"
    code, broken = torture(f"{CALM} {options} --sabotage {part}")
    assert code == 1
    assert SABOTAGES[part].breaks in broken


def outlive_the_worker(seen):
    """The worker is killed, and its child goes on after the job has started again."""
    first, second = seen.runs[seen.by_task["deaf_child"][0].job]
    seen.deaths[first.process] = first.start
    second.process = max(seen.deaths) + 1  # The same worker may have had both runs.
    first.end, first.pulse = NEVER, second.start + 0.001


def prune_a_child_before_its_gather(seen):
    for row in seen.rows.values():
        if row.task == "part":
            row.pruned_at = seen.jumps[0]


def answer_differently(seen):
    job, message, *rest = seen.noted[Kind.RECEIVED][-1]
    seen.noted[Kind.RECEIVED].append((job, message + 1, *rest))


def test_the_checker_catches_what_no_quick_sabotage_brings_about(torture, database, tmp_path):
    assert torture(f"{CALM} --linger 40 --stall 3") == (0, set())
    for doctor, check in {
        outlive_the_worker: attempts.no_job_overlaps_itself,
        prune_a_child_before_its_gather: pruning.a_job_that_is_still_needed_is_not_pruned,
        answer_differently: workflows.a_finished_wait_gives_the_same_answer_again,
    }.items():
        place = {"folder": tmp_path, "database": str(database)}
        seen = Evidence(SimpleNamespace(**place, stall=3, take_over=False))
        assert not list(check(seen))
        doctor(seen)
        assert list(check(seen)), doctor.__name__
