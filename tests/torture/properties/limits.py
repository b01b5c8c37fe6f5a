"""Limits, schedules and a worker's slots hold however many processes compete."""

from collections import Counter

from tests.torture.evidence import NEVER
from tests.torture.ledger import Kind
from tests.torture.properties.overlaps import by_value, crowding, grouped, over_limit
from tests.torture.workload import plan


def concurrency_limits_hold(seen):
    yield from over_limit(seen, seen.by_task["capped"], plan.CONCURRENCY, "of that task")
    for runs in by_value(seen.by_task["tenant"]):
        yield from over_limit(seen, runs, plan.KEY_CONCURRENCY, "of that limit_key")


def dialled_starts(seen):
    """Yields (run, how many were going, the highest limit that it may have been claimed under).

    A value may hold from just before its `set`, until a second after a later one has returned.
    """
    changes = [(0, plan.DIAL), *((at, value) for _, value, *_, at in seen.noted[Kind.DIALLING])]
    returns = [entry[-1] for entry in seen.noted[Kind.DIALLED]]
    starts, spans = sorted(at for at, _ in changes), []
    for since, value in changes:
        following = next((at for at in starts if at > since), NEVER)
        until = min((at for at in returns if at > following), default=NEVER) + 1
        spans.append((since, until, value))
    for run, count in crowding(seen, seen.by_task["dialled"]):
        if run.job in seen.rows and not _just_thawed(seen, run):
            claimed = seen.earliest_start(run)
            yield run, count, max(n for a, b, n in spans if a < run.start and claimed < b)


def a_changed_limit_holds_within_a_second(seen):
    for run, count, limit in dialled_starts(seen):
        if count > limit:
            yield f"{run} made {count} at once under a limit of {limit}"


def _just_thawed(seen, run):
    return any(a < run.start < b + 1 for a, b in seen.freezes.get(run.process, ()))


def rate_windows(seen):
    """Yields (run, seconds) for each start and the time in which it and RATE before it fell.

    A rate is of the wall clock, so none is measured across a jump. Nor can the product help a
    start that a freeze held up after its claim.
    """
    runs = [
        run
        for run in sorted(seen.by_task["metered"], key=lambda run: run.start)
        if run.job in seen.rows and not _just_thawed(seen, run)
    ]
    earliest = [seen.earliest_start(run) for run in runs]
    for last in range(plan.RATE, len(runs)):
        since, until = min(earliest[last - plan.RATE : last + 1]), runs[last].start
        if not seen.jumped(since - 1, until + 0.1):
            yield runs[last], until - since


def the_rate_limit_holds(seen):
    for run, seconds in rate_windows(seen):
        if seconds < 1:
            yield f"{run} made {plan.RATE + 1} starts in {seconds:.3f} s"


def each_slot_fires_once(seen):
    jobs = Counter(row.task for row in seen.rows.values())
    for name, span, missed, skipped in seen.schedules:
        for runs in by_value(seen.by_task[name]):
            if len(twins := {run.job for run in runs}) > 1:
                yield f"one slot of {name} made jobs {sorted(twins)}"
        slots = span // (plan.SCHEDULES[name] * 1_000_000)
        if slots != jobs[name] + missed + skipped:
            yield f"{name} had {slots} slots: {jobs[name]} ran, {missed} missed, {skipped} skipped"
    yield from over_limit(seen, seen.by_task["lone_tick"], 1, "of that schedule")


def async_jobs_keep_to_their_slots(seen):
    coroutines = {process: count for process, count, *_ in seen.noted[Kind.SEATED]}
    for runs in grouped(seen.by_task["sleeper_async"], lambda run: run.process):
        slots = coroutines[runs[0].process] or plan.THREADS
        yield from over_limit(seen, runs, slots, f"in a worker with {slots} slots")
