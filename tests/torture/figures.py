"""Counts what really happened in a run, since a property that was never tried proves nothing."""

from collections import Counter
from itertools import pairwise
from statistics import median

from tests.torture.evidence import CANCELLED, DEAD, NEVER, SUCCEEDED
from tests.torture.ledger import Kind
from tests.torture.properties.limits import dialled_starts, rate_windows
from tests.torture.properties.overlaps import crowding
from tests.torture.workload.plan import DIAL, GATHERERS, IN_CHILDREN, SCHEDULES, WORKFLOWS


def required(seen):
    """The figures that no run with kills leaves at zero."""
    noted, stall = seen.noted, seen.settings.stall
    freezes = [until - since for each in seen.freezes.values() for since, until in each]
    jumps = [b[1] - a[1] for a, b in pairwise(noted[Kind.JUMPED])]
    outcomes = Counter(each[0] for job in seen.history.values() for each in job.values())
    ended = Counter((row.task, row.stage) for row in seen.rows.values())
    coroutines = {process: count for process, count, *_ in noted[Kind.SEATED]}
    async_runs = [run for task in [*seen.by_task] if "async" in task for run in seen.by_task[task]]
    on_own_slots = sum(bool(coroutines[run.process]) for run in async_runs)
    calls = Counter(job for job, _ in seen.accepted if job in seen.rows)
    repeats = Counter()
    for job, count in calls.items():
        repeats[seen.rows[job].task] += count - 1
    in_children = {
        "handler calls in children": sum(len(seen.by_task[task]) for task in IN_CHILDREN),
        "jobs whose child was killed at its timeout": ended["deaf_child", DEAD],
        "jobs whose child died": ended["dying_child", DEAD],
    }
    return {
        "jobs accepted": len({job for job, _ in seen.accepted}),
        "handler calls": sum(map(len, seen.by_task.values())),
        "kills": len(noted[Kind.KILLED]),
        "freezes under the stall limit": sum(seconds < stall for seconds in freezes),
        "freezes past the stall limit": sum(seconds >= stall for seconds in freezes),
        **_of_long_freezes(seen),
        "outside write locks": len(noted[Kind.LOCKED]),
        "clock jumps forward": sum(jump > 0 for jump in jumps),
        "clock jumps back": sum(jump < 0 for jump in jumps),
        "attempts recorded as crashed": outcomes["crashed"],
        "attempts recorded as failed": outcomes["failed"],
        "jobs with a key": ended["keyed", SUCCEEDED],
        "jobs under concurrency": ended["capped", SUCCEEDED],
        "jobs under a limit_key": ended["tenant", SUCCEEDED],
        "starts under a lowered limit": sum(limit < DIAL for *_, limit in dialled_starts(seen)),
        "jobs under a rate limit": ended["metered", SUCCEEDED],
        "jobs after others": ended["child", SUCCEEDED],
        "steps stored": len({(entry[0], entry[2]) for entry in noted[Kind.STEP_GAVE]}),
        "effects with complete": len(seen.effects),
        "slots run": sum(ended[name, SUCCEEDED] for name in SCHEDULES),
        "jobs dead of their retries": ended["doomed", DEAD],
        "jobs dead of killing their worker": ended["poison", DEAD],
        "cancels": len(noted[Kind.CANCELLED]),
        "pauses": len(noted[Kind.PAUSED]),
        "attempts interrupted by a pause": outcomes["interrupted"],
        "updates": len(noted[Kind.UPDATED]),
        "jobs cancelled with their parent": ended["forlorn", CANCELLED],
        "attempts recorded as timed out": outcomes["timed_out"],
        "jobs that ignored their timeout": ended["stuck", DEAD],
        "jobs that succeeded after their timeout": ended["latecomer", SUCCEEDED],
        "jobs replaced": repeats["debounced"],
        "enqueues inside a unique_for window": repeats["once"],
        "jobs pruned": sum(bool(row.pruned_at) for row in seen.rows.values()),
        "async handler calls in threads": len(async_runs) - on_own_slots,
        "async handler calls as coroutines": on_own_slots,
        "workflows that gathered": sum(ended[task, SUCCEEDED] for task in GATHERERS),
        "messages received": len({entry[:2] for entry in noted[Kind.RECEIVED] if entry[1]}),
        "jobs in sequences": sum(bool(row.sequence) for row in seen.rows.values()),
    } | (in_children if seen.settings.parents else {})


def _of_long_freezes(seen):
    if seen.settings.take_over:
        return {"late outcomes refused": len(seen.noted[Kind.REFUSED])}
    # A `stall_timeout` of that length would have lost them their jobs.
    long = seen.settings.stall * 4 / 3
    kept = sum(
        until - since > long and run.start < since and until < seen.stopped_at(run)
        for runs in seen.runs.values()
        for run in runs
        for since, until in seen.freezes.get(run.process, ())
    )
    return {"jobs kept through such a freeze": kept}


def incidental(seen):
    """The figures that chance decides."""
    repeated = [runs for runs in seen.runs.values() if len(runs) > 1]
    pairs = [pair for runs in repeated for pair in pairwise(runs)]
    resumed = [
        again.start - seen.deaths[run.process]
        for run, again in pairs
        if run.end == NEVER and seen.deaths.get(run.process, NEVER) < again.start
    ]
    windows = [seconds for _, seconds in rate_windows(seen)]
    crowds = [count for _, count in crowding(seen, seen.by_task["capped"])]
    gave = seen.noted[Kind.STEP_GAVE]
    return {
        "jobs that ran more than once": len(repeated),
        "handlers cut short by a death": len(resumed),
        "median seconds from death to rerun": round(median(resumed), 2) if resumed else None,
        "children cut short by their worker's death": sum(
            run.end == NEVER for run in seen.by_task["busy_child"]
        ),
        "workflow attempts that crashed": sum(
            outcome == "crashed"
            for job, attempts in seen.history.items()
            if seen.rows[job].task in WORKFLOWS
            for outcome, _ in attempts.values()
        ),
        "overlaps with a frozen owner": sum(
            again.start < min(run.end, seen.deaths.get(run.process, NEVER))
            and seen.ousted_at(run) < again.start
            for run, again in pairs
        ),
        "innocent jobs dead of five crashes": len(seen.noted[Kind.REVIVED]),
        "duplicates refused": len(seen.noted[Kind.DUPLICATE]),
        "steps answered from the store": sum(entry[1] != entry[3] for entry in gave),
        "most at once under concurrency": max(crowds, default=0),
        "rate windows measured": len(windows),
        "seconds in the tightest of them": round(min(windows), 3) if windows else None,
    }
