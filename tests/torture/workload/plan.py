"""The names and numbers on which the workload and the properties agree."""

THREADS, COROUTINES, PROCESSES = 4, 6, 2
CONCURRENCY = 2
KEY_CONCURRENCY = 1
#: What the code says of the limit that is changed while its jobs run.
DIAL = 4
RATE = 40
DOOMED_RETRIES = 1
POISON_EXIT = 77
#: Seconds. The `unique_for` window is longer than the retention, so that it outlasts its job.
RETENTION, WINDOW, TIMEOUT, NAP = 1, 3, 0.05, 0.3
#: How many children a workflow gathers, and how many messages it waits for.
PARTS, LETTERS = 3, 3
#: The seconds between each schedule's slots.
SCHEDULES = {"tick": 1, "lone_tick": 1, "catch_up": 600}

#: They outstay their timeout, and see that or are killed. Only the stuck one ever returns.
OVERDUE = ("overdue", "overdue_async", "stuck", "deaf_child")
#: They cancel their own job, and wait to be interrupted.
QUITTERS = ("quitter", "quitter_async", "quitter_child")
#: Their first attempt pauses its own job, and resumes it while it is being interrupted.
PAUSERS = ("pauser", "pauser_async")
IN_CHILDREN = ("busy_child", "deaf_child", "dying_child", "quitter_child")
GATHERERS = ("flow", "flow_async")
WORKFLOWS = (*GATHERERS, "listener", "abandoned", "forlorn")
#: They fail until they have no retry left.
DOOMED = ("doomed", "dying_child", *OVERDUE)
#: Nothing but a cancel ends them.
ALWAYS_CANCELLED = (*QUITTERS, "abandoned", "forlorn")

TASKS = sorted(
    {
        *("tiny", "slow", "flaky", "child", "keyed", "capped", "tenant", "metered", "stepped"),
        *("transfer", "mourn", "poison", "hostage", "debounced", "once", "sleeper_async"),
        *("victim", "victim_async", "part", "courier", "canceller", "ordered", "ordered_async"),
        *("dialled", "latecomer", "pausable", "pausable_async", *PAUSERS),
        *(*SCHEDULES, *DOOMED, *QUITTERS, *IN_CHILDREN, *WORKFLOWS),
    }
)
#: Their arguments are keys, slots or jobs. Those of the others are tickets.
WITHOUT_TICKET = {
    *("keyed", "tenant", "mourn", "once", "part", "courier", "canceller", "forlorn", *SCHEDULES)
}
