"""Cancels, pauses and timeouts, in threads, on the event loop and in child processes."""

from itertools import pairwise

from tests.torture.evidence import CANCELLED, NEVER, SUCCEEDED
from tests.torture.ledger import Kind
from tests.torture.workload import plan


def a_job_is_cancelled_only_on_request(seen):
    asked = {entry[0] for entry in seen.noted[Kind.CANCELLING]}
    for job, row in seen.rows.items():
        if row.stage == CANCELLED and job not in asked and row.parent not in asked:
            yield f"{row.task} job {job} was cancelled"


def a_cancelled_job_stops_and_is_not_run_again(seen):
    for job, *_, at in seen.noted[Kind.CANCELLED]:
        # One run may have been claimed by then, and the job succeeds if that returns.
        later = [run for run in seen.runs.get(job, ()) if seen.over_at(run) > max(at, run.start)]
        if len(later) > 1:
            yield f"{later[-1]} began after the cancel"
    for task in ("quitter", "quitter_async"):
        yield from _uninterrupted(seen, task)


def a_cancel_takes_the_descendants_along(seen):
    for job, row in seen.rows.items():
        if row.task in ("abandoned", "forlorn") and row.stage != CANCELLED:
            yield f"{row.task} job {job} was left in stage {row.stage}"


def a_paused_job_starts_no_run_until_its_resume(seen):
    resumed, idle = _first_times(seen, Kind.RESUMING), _first_times(seen, Kind.UPDATED)
    paused = _first_times(seen, Kind.PAUSED)
    for job, row in seen.rows.items():
        if (root := job if job in paused else row.parent) not in paused:
            continue
        until = resumed.get(root, NEVER)
        runs = [run for run in seen.runs.get(job, ()) if seen.over_at(run) > run.start]
        during = [run for run in runs if paused[root] < run.start < until]
        # One run may have been claimed by then, unless an update has since found that none was.
        if len(during) > 1 or (during and during[0].start > idle.get(job, NEVER)):
            yield f"{during[-1]} began while it was paused"


def a_pause_interrupts_the_handler(seen):
    for task in plan.PAUSERS:
        for run in seen.by_task[task]:
            if run.attempt == 1 and run.returned:
                yield f"{run} was left to run to its end"


def a_resume_frees_the_job_and_its_descendants(seen):
    resumed = _first_times(seen, Kind.RESUMED)
    for job, *_, at in seen.noted[Kind.LEFT_PAUSED]:
        row = seen.rows[job]
        # One that resumes itself can be listed just before it does.
        if row.task not in plan.PAUSERS and at > resumed.get(row.parent or job, NEVER):
            yield f"{row.task} job {job} was still paused after its resume"


def an_update_reaches_the_next_run(seen):
    read = {(job, attempt): mark for job, mark, _, attempt, _ in seen.noted[Kind.READ_META]}
    for job, mark, *_ in seen.noted[Kind.UPDATED]:
        if read.get((job, seen.rows[job].attempt)) != mark:
            yield f"the last run of job {job} did not see its update"


def _first_times(seen, kind):
    return {job: at for job, *_, at in sorted(seen.noted[kind], key=lambda entry: -entry[-1])}


def a_timeout_ends_the_attempt(seen):
    yield from _uninterrupted(seen, "overdue")
    for job, row in seen.rows.items():
        if row.task in plan.OVERDUE and row.stage == SUCCEEDED:
            yield f"{row.task} job {job} succeeded, though it had seen its timeout"


def a_late_return_is_a_success(seen):
    """Only the loss of its worker, before that could record the return, excuses another run."""
    for runs in seen.runs.values():
        for run, again in pairwise(runs) if runs[0].task == "latecomer" else ():
            if run.returned and again.start < seen.lost_at(run):
                yield f"{run} returned, and the job ran again"


def an_async_handler_is_really_cancelled(seen):
    yield from _uninterrupted(seen, "overdue_async")


def a_child_is_signalled_or_killed(seen):
    for task in ("quitter_child", "deaf_child"):
        yield from _uninterrupted(seen, task)


def a_childs_death_is_a_failed_attempt(seen):
    for run in seen.by_task["dying_child"]:
        outcome = seen.outcome(run.job, run.attempt)
        if outcome != "failed" and not (outcome == "crashed" and seen.lost_at(run) < NEVER):
            yield f"{run} is recorded as {outcome}"


def _uninterrupted(seen, task):
    return (f"{run} was left to run to its end" for run in seen.by_task[task] if run.returned)
