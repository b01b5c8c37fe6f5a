"""Every job is run to its end, by one owner at a time."""

from collections import Counter
from itertools import pairwise

from tests.torture.evidence import CANCELLED, DEAD, NEVER, SUCCEEDED
from tests.torture.ledger import TICKET_SIZE, Kind
from tests.torture.properties.overlaps import over_limit
from tests.torture.workload import plan


def no_accepted_job_is_lost(seen):
    for job, argument in seen.accepted:
        if job not in seen.rows:
            yield f"job {job} was accepted, and has no row"
        elif seen.rows[job].task == "debounced":
            continue  # It keeps its id when it is replaced.
        elif job in seen.runs and seen.runs[job][0].value != argument:
            yield f"job {job} was accepted, and its id went to another job"


def every_job_finishes(seen):
    for job, row in seen.rows.items():
        if row.task in plan.DOOMED or row.task == "poison":
            well = row.stage == DEAD
        elif row.task in plan.SCHEDULES and row.pruned_at:
            well = row.stage in (SUCCEEDED, DEAD)  # A dead one can go before it is revived.
        else:
            well = row.stage in (SUCCEEDED, CANCELLED)  # Cancels have properties of their own.
        if not well or row.holder is not None:
            yield f"{row.task} job {job} was left in stage {row.stage}, held by {row.holder}"


def a_batch_is_whole_or_absent(seen):
    firsts = (runs[0] for runs in seen.runs.values())
    tickets = Counter(run.value for run in firsts if run.task not in plan.WITHOUT_TICKET)
    for ticket, count in tickets.items():
        if count != ticket & TICKET_SIZE:
            yield f"{count} jobs ran of a batch of {ticket & TICKET_SIZE}"


def only_the_current_owner_records_an_outcome(seen):
    for job, row in seen.rows.items():
        if row.stage != SUCCEEDED:
            continue
        run = seen.last_run(job)
        if row.result != str(row.attempt):
            yield f"{row.task} job {job} took attempt {row.result}'s result during {row.attempt}"
        elif not (run and (run.returned or run.task == "transfer")):  # That one uses complete().
            yield f"{row.task} job {job} succeeded, but attempt {row.attempt} never returned"
    for job, process, _, attempt, _ in seen.noted[Kind.REFUSED]:
        task = job in seen.rows and seen.rows[job].task
        # No crash shows if the job had timed out before it was taken, or has been replaced since.
        unrecorded = task == "debounced" or seen.outcome(job, attempt) == "timed_out"
        taken = seen.outcome(job, attempt) == "crashed" or (unrecorded and process in seen.freezes)
        if not taken and task != "transfer":  # That one had completed.
            yield f"the outcome of job {job}, attempt {attempt} was refused to its owner"


def a_job_runs_again_only_after_a_failure_a_crash_or_a_wait(seen):
    """Or after a pause."""
    paused = {entry[0] for entry in seen.noted[Kind.PAUSING]}
    for job, runs in seen.runs.items():
        row = seen.rows.get(job)
        if row is None:
            yield f"{runs[0]} has no row"
            continue
        if row.attempt == 1 == len(runs) == runs[0].attempt and row.stage != DEAD:
            continue
        repeated = any(a.attempt == b.attempt and not a.suspended for a, b in pairwise(runs))
        # A job that waits gives its attempt's number back.
        if repeated or runs[-1].attempt > row.attempt + runs[-1].suspended:
            yield f"job {job} of {row.attempt} attempts ran as {[run.attempt for run in runs]}"
        ran = {run.attempt: run for run in runs}
        for attempt in range(1, row.attempt + (row.stage == DEAD)):
            run, outcome = ran.get(attempt), seen.outcome(job, attempt)
            again = min((each.start for each in runs if each.attempt > attempt), default=NEVER)
            if outcome == "failed":
                exited = run and run.task == "dying_child" and run.pulse
                real = exited or (run and run.end < again and not (run.returned or run.suspended))
            elif outcome == "crashed":
                # A job that was claimed and never started, or resumed, left no trace of its worker.
                real = not run or run.suspended or seen.lost_at(run) < again
            elif outcome == "interrupted":
                real = (job in paused or row.parent in paused) and not (run and run.returned)
            else:
                real = outcome == "timed_out" and row.task in (*plan.OVERDUE, "latecomer")
            if not real:
                yield f"{run or f'job {job}, attempt {attempt}'} is recorded as {outcome}"


def a_living_worker_keeps_its_jobs(seen):
    """However long it is frozen, unless it has a `stall_timeout` and is frozen past that."""
    for runs in seen.runs.values():
        for run, again in pairwise(runs):
            # The crash of a resumed workflow is recorded under the number of the run that waited.
            taken = seen.outcome(run.job, run.attempt) == "crashed" and not run.suspended
            if taken and again.start < seen.lost_at(run):
                yield f"{run} was taken from its living worker"
    if not seen.settings.take_over:
        for job, process, _, attempt, _ in seen.noted[Kind.REFUSED]:
            if seen.rows[job].task != "transfer":  # That one had completed.
                yield f"process {process} lived to report job {job}, attempt {attempt}, in vain"


def no_job_overlaps_itself(seen):
    for runs in seen.runs.values():
        if len(runs) > 1:
            yield from over_limit(seen, runs, 1, "of that job")


def a_job_waits_for_those_it_is_after(seen):
    for job, parent, *_ in seen.noted[Kind.AFTER]:
        last = seen.last_run(parent) if parent in seen.rows else None
        for run in seen.runs.get(job, ()):
            if not (last and last.returned and last.end < run.start):
                yield f"{run} started before job {parent} had succeeded"


def a_stored_step_is_not_run_again(seen):
    stored = {}
    for job, value, step, attempt, _ in seen.noted[Kind.STEP_GAVE]:
        if stored.setdefault((job, step), value) != value:
            yield f"step {step} of job {job} gave another result in attempt {attempt}"
    for job, _, step, attempt, _ in seen.noted[Kind.STEP_RAN]:
        if attempt > stored.get((job, step), NEVER):
            yield f"step {step} of job {job} ran again in attempt {attempt}"


def an_effect_with_complete_happens_once(seen):
    effects = Counter(seen.effects)
    for job, row in seen.rows.items():
        if row.task == "transfer" and row.stage == SUCCEEDED:
            effects[job, row.attempt] -= 1
    for (job, attempt), extra in effects.items():
        if extra:
            yield f"job {job}, attempt {attempt} has {extra:+} effects"
