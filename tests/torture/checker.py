"""The properties. Each takes the evidence, and yields a line for each time that it was broken."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import pairwise

from tests.torture import workload
from tests.torture.evidence import DEAD, NEVER, SUCCEEDED
from tests.torture.ledger import TICKET_SIZE, Kind

_FATAL_CRASHES = 5
_TOTAL_FAILED, _TOTAL_DEAD, _TOTAL_SUCCEEDED = 101, 105, 106
_WITHOUT_TICKET = {"keyed", "tenant", "mourn", *workload.SCHEDULES}


def no_accepted_job_is_lost(seen):
    for job, argument in seen.accepted:
        if job not in seen.rows:
            yield f"job {job} was accepted, and has no row"
        elif job in seen.runs and seen.runs[job][0].value != argument:
            yield f"job {job} was accepted, and its id went to another job"


def every_job_finishes(seen):
    for job, row in seen.rows.items():
        expected = DEAD if row.task in ("doomed", "poison") else SUCCEEDED
        if row.stage != expected or row.holder is not None:
            yield f"{row.task} job {job} was left in stage {row.stage}, held by {row.holder}"


def a_batch_is_whole_or_absent(seen):
    firsts = (runs[0] for runs in seen.runs.values())
    tickets = Counter(run.value for run in firsts if run.task not in _WITHOUT_TICKET)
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
    for job, _, _, attempt, _ in seen.noted[Kind.REFUSED]:
        completed = job in seen.rows and seen.rows[job].task == "transfer"
        if seen.outcome(job, attempt) != "crashed" and not completed:
            yield f"the outcome of job {job}, attempt {attempt} was refused to its owner"


def a_job_runs_again_only_after_a_failure_or_a_crash(seen):
    for job, runs in seen.runs.items():
        row = seen.rows.get(job)
        if row is None:
            yield f"{runs[0]} has no row"
            continue
        if row.attempt == 1 == len(runs) == runs[0].attempt:
            continue
        if len({run.attempt for run in runs}) < len(runs) or runs[-1].attempt > row.attempt:
            yield f"job {job} of {row.attempt} attempts ran as {[run.attempt for run in runs]}"
        ran = {run.attempt: run for run in runs}
        for attempt in range(1, row.attempt + (row.stage == DEAD)):
            run, outcome = ran.get(attempt), seen.outcome(job, attempt)
            again = min((each.start for each in runs if each.attempt > attempt), default=NEVER)
            if outcome == "failed":
                real = run and run.end < again and not run.returned
            elif outcome == "crashed":
                # A job that was claimed and never started left no trace of its worker.
                real = not run or _lost_at(seen, run) < again
            else:
                real = False
            if not real:
                yield f"{run or f'job {job}, attempt {attempt}'} is recorded as {outcome}"


def _lost_at(seen, run):
    return min(seen.deaths.get(run.process, NEVER), seen.ousted_at(run))


def crowding(seen, runs):
    """Yields each run with how many of `runs` were going as it started, itself included."""
    ends = []
    for run in sorted(runs, key=lambda run: run.start):
        if (end := seen.over_at(run)) > run.start:
            ends = [each for each in ends if each > run.start] + [end]
            yield run, len(ends)


def _over(seen, runs, limit, what):
    for run, count in crowding(seen, runs):
        if count > limit:
            yield f"{run} made {count} at once {what}"


def no_job_overlaps_itself(seen):
    for runs in seen.runs.values():
        if len(runs) > 1:
            yield from _over(seen, runs, 1, "of that job")


def _by_value(runs):
    groups = defaultdict(list)
    for run in runs:
        groups[run.value].append(run)
    return groups.values()


def concurrency_limits_hold(seen):
    yield from _over(seen, seen.by_task["capped"], workload.CONCURRENCY, "of that task")
    for runs in _by_value(seen.by_task["tenant"]):
        yield from _over(seen, runs, workload.KEY_CONCURRENCY, "of that limit_key")


def rate_windows(seen):
    """Yields (run, seconds) for each start and the time in which it and RATE before it fell.

    A rate is of the wall clock, so none is measured across a jump. Nor can the product help a
    start that a freeze held up after its claim.
    """
    runs = [
        run
        for run in sorted(seen.by_task["metered"], key=lambda run: run.start)
        if run.job in seen.rows
        and not any(a < run.start < b + 1 for a, b in seen.freezes.get(run.process, ()))
    ]
    earliest, jumps = [seen.earliest_start(run) for run in runs], seen.jumps[1:]
    for last in range(workload.RATE, len(runs)):
        since, until = min(earliest[last - workload.RATE : last + 1]), runs[last].start
        if bisect_left(jumps, since - 1) == bisect_left(jumps, until + 0.1):
            yield runs[last], until - since


def the_rate_limit_holds(seen):
    for run, seconds in rate_windows(seen):
        if seconds < 1:
            yield f"{run} made {workload.RATE + 1} starts in {seconds:.3f} s"


def a_key_has_one_unfinished_job(seen):
    revived = {entry[0] for entry in seen.noted[Kind.REVIVED]}
    for runs in _by_value(seen.by_task["keyed"]):
        yield from _over(seen, runs, 1, "of that key")
        jobs = sorted({run.job for run in runs} - revived)
        # A twin would show as an enqueue that returned before its elder's last attempt ended.
        for elder, younger in pairwise(jobs):
            if seen.runs[elder][-1].end > seen.accepted_at.get(younger, NEVER):
                yield f"job {younger} was accepted while job {elder} had its key"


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


def each_slot_fires_once(seen):
    jobs = Counter(row.task for row in seen.rows.values())
    for name, span, missed, skipped in seen.schedules:
        for runs in _by_value(seen.by_task[name]):
            if len(twins := {run.job for run in runs}) > 1:
                yield f"one slot of {name} made jobs {sorted(twins)}"
        slots = span // (workload.SCHEDULES[name] * 1_000_000)
        if slots != jobs[name] + missed + skipped:
            yield f"{name} had {slots} slots: {jobs[name]} ran, {missed} missed, {skipped} skipped"
    yield from _over(seen, seen.by_task["lone_tick"], 1, "of that schedule")


def a_job_dies_only_of_its_retries_or_of_a_crash_while_alone(seen):
    deaths = [(job, attempt) for job, _, _, attempt, _ in seen.noted[Kind.REVIVED]]
    deaths += [(job, row.attempt) for job, row in seen.rows.items() if row.stage == DEAD]
    last_runs = []
    for job, attempt in deaths:
        outcomes = Counter(seen.outcome(job, number) for number in range(1, attempt + 1))
        if seen.outcome(job, attempt) == "crashed":
            fair = outcomes["crashed"] == _FATAL_CRASHES
            last_runs += [run for run in seen.runs.get(job, ()) if run.attempt == attempt]
        else:
            doomed = seen.rows[job].task == "doomed"
            fair = doomed and outcomes["failed"] == workload.DOOMED_RETRIES + 1
        if not fair:
            yield f"{seen.rows[job].task} job {job} died of {dict(outcomes)}"
    yield from _company(seen, last_runs)
    mourned = Counter(runs[0].value for runs in seen.runs.values() if runs[0].task == "mourn")
    for job, row in seen.rows.items():
        if row.task == "doomed" and mourned[job] != (row.stage == DEAD):
            yield f"job {job} in stage {row.stage} had {mourned[job]} on_dead jobs"


def _company(seen, lone_runs):
    by_process = defaultdict(list)
    for lone in lone_runs:
        by_process[lone.process].append(lone)
    for runs in seen.by_task.values():
        for run in runs:
            for lone in by_process.get(run.process, ()):
                if run is not lone and run.start < seen.over_at(lone) and run.end > lone.start:
                    yield f"{lone} died with {run} beside it"


def the_counters_equal_the_rows(seen):
    counts = Counter((row.task, row.stage) for row in seen.rows.values())
    for task in workload.TASKS:
        counts[task, _TOTAL_SUCCEEDED] = counts[task, SUCCEEDED]
        counts[task, _TOTAL_DEAD] = counts[task, DEAD]
    for job, *_ in seen.noted[Kind.REVIVED]:
        counts[seen.rows[job].task, _TOTAL_DEAD] += 1
    for job, attempts in seen.history.items():
        failures = sum(outcome == "failed" for outcome, _ in attempts.values())
        counts[seen.rows[job].task, _TOTAL_FAILED] += failures
    for key in counts.keys() | seen.counters.keys():
        if counts[key] != seen.counters.get(key, 0):
            yield f"counter {key} is {seen.counters.get(key, 0)} for {counts[key]} rows"


def the_file_passes_integrity_check(seen):
    yield from (line for line in seen.integrity or () if line != "ok")


def no_process_meets_an_unexpected_error(seen):
    for process, code, *_ in seen.noted[Kind.FELL]:
        yield f"process {process} ended with code {code}"
    for path in seen.settings.folder.glob("*.errors"):
        yield f"process {path.stem}: {path.read_text()[-3000:]}"


PROPERTIES = [
    no_accepted_job_is_lost,
    every_job_finishes,
    a_batch_is_whole_or_absent,
    only_the_current_owner_records_an_outcome,
    a_job_runs_again_only_after_a_failure_or_a_crash,
    no_job_overlaps_itself,
    concurrency_limits_hold,
    the_rate_limit_holds,
    a_key_has_one_unfinished_job,
    a_job_waits_for_those_it_is_after,
    a_stored_step_is_not_run_again,
    an_effect_with_complete_happens_once,
    each_slot_fires_once,
    a_job_dies_only_of_its_retries_or_of_a_crash_while_alone,
    the_counters_equal_the_rows,
    the_file_passes_integrity_check,
    no_process_meets_an_unexpected_error,
]
