"""A job is dead only for a reason that the manual gives."""

from collections import Counter, defaultdict

from tests.torture.evidence import DEAD
from tests.torture.ledger import Kind
from tests.torture.workload import plan

_FATAL_CRASHES = 5


def a_job_dies_only_of_its_retries_or_of_a_crash_while_alone(seen):
    revivals = [(job, attempt) for job, _, _, attempt, _ in seen.noted[Kind.REVIVED]]
    deaths = revivals + [(job, row.attempt) for job, row in seen.rows.items() if row.stage == DEAD]
    last_runs = []
    for job, attempt in deaths:
        task = seen.rows[job].task
        revived = max((n for each, n in revivals if each == job and n < attempt), default=0)
        outcomes = Counter(seen.outcome(job, n) for n in range(revived + 1, attempt + 1))
        if seen.outcome(job, attempt) == "crashed":
            extra = outcomes["crashed"] - _FATAL_CRASHES
            fair = extra == 0 or (extra > 0 and task in plan.WORKFLOWS)  # A new wait resets it.
            last_runs += [run for run in seen.runs.get(job, ()) if run.attempt == attempt]
        else:
            failures = outcomes["failed"] + outcomes["timed_out"]
            fair = task in plan.DOOMED and failures == plan.DOOMED_RETRIES + 1
        if not fair:
            yield f"{task} job {job} died of {dict(outcomes)}"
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
                end = run.end if run.pulse is None else seen.stopped_at(run)
                if run is not lone and run.start < seen.over_at(lone) and end > lone.start:
                    yield f"{lone} died with {run} beside it"
