"""Gathers what the ledgers and the database's rows say, without litequeue's help."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict

from msgspec import Struct

from litequeue.store.schema.tables import Work
from tests.torture import archive, ledger, outside
from tests.torture.ledger import Kind
from tests.torture.workload.plan import TASKS

NEVER = float("inf")
DEAD, SUCCEEDED, CANCELLED = 5, 6, 7
_SIDE_TABLES = ("attempts", "journal", "dependencies", "messages", "kept_results")


class Run(Struct, gc=False):
    """One call of a handler."""

    job: int
    attempt: int
    task: str
    value: int
    process: int
    start: float
    end: float = NEVER
    returned: bool = False
    suspended: bool = False
    #: The last sign of life from its child process, if it ran in one.
    pulse: float | None = None
    #: Whether its job was given other arguments afterwards, and lost its history with that.
    replaced: bool = False

    def __str__(self):
        return f"{self.task} job {self.job}, attempt {self.attempt} (process {self.process})"


class Row(Struct, gc=False):
    task: str
    stage: int
    attempt: int
    result: str | None
    started_at: int | None
    holder: int | None
    arguments: str
    enqueued_at: int
    finished_at: int | None
    parent: int | None
    key: str | None
    sequence: str | None
    #: In the ledgers' time.
    pruned_at: float | None = None

    @property
    def value(self):
        return json.loads(self.arguments)["value"]


class Evidence:
    def __init__(self, settings):
        self.settings = settings
        #: Each job's runs in order, since it was last replaced.
        self.runs = defaultdict(list)
        #: (job, argument) for each time that `enqueue` returned.
        self.accepted = []
        #: When it first did, for the jobs whose argument is a key and not a ticket.
        self.accepted_at = {}
        #: The other entries by kind, each (subject, value, task, attempt, time).
        self.noted = defaultdict(list)
        for process, entries in ledger.read(settings.folder):
            self._read_ledger(process, entries)
        self._read_faults()
        with outside.connect(settings.database) as connection:
            self._read_rows(connection.execute)
        self.by_task = defaultdict(list)
        for runs in self.runs.values():
            if len(runs) > 1:
                runs.sort(key=lambda run: (run.attempt, run.start))
            self.by_task[runs[0].task] += runs
        self._set_replaced_runs_aside()
        self.runs.default_factory = None

    def _set_replaced_runs_aside(self):
        for run in self.by_task["debounced"]:
            if run.job in self.rows and run.value != self.rows[run.job].value:
                run.replaced = True
                self.runs[run.job].remove(run)
                if not self.runs[run.job]:
                    del self.runs[run.job]

    def _read_ledger(self, process, entries):
        accepted, started, returned = map(int, (Kind.ACCEPTED, Kind.STARTED, Kind.RETURNED))
        raised, suspended = int(Kind.RAISED), int(Kind.SUSPENDED)
        running = {}
        for kind, task, attempt, subject, value, at in entries:
            if kind == accepted:
                self.accepted.append((subject, value))
                if value <= ledger.TICKET_SIZE:
                    self.accepted_at[subject] = min(at, self.accepted_at.get(subject, NEVER))
            elif kind == started:
                run = Run(subject, attempt, TASKS[task], value, process, at)
                running[subject, attempt, value] = latest = run
                self.runs[subject].append(run)
            elif kind in (returned, raised, suspended):
                if run := running.pop((subject, attempt, value), None):
                    run.end, run.returned, run.suspended = at, kind == returned, kind == suspended
            elif kind == Kind.PULSE:
                latest.pulse = at  # A child runs one job at a time.
            else:
                self.noted[kind].append((subject, value, task, attempt, at))

    def _read_faults(self):
        self.deaths = {}
        for process, *_, at in self.noted[Kind.KILLED] + self.noted[Kind.POISONED]:
            self.deaths[process] = min(at, self.deaths.get(process, NEVER))
        #: Each process's (from, until).
        self.freezes = defaultdict(list)
        for frozen, thawed in zip(self.noted[Kind.FROZEN], self.noted[Kind.THAWED], strict=False):
            self.freezes[frozen[0]].append((frozen[-1], thawed[-1]))
        self.jumps = [entry[-1] for entry in self.noted[Kind.JUMPED]]

    def _read_rows(self, query):
        tasks = dict(query("SELECT id, task FROM litequeue_lanes").fetchall())
        self.rows = {
            job: Row(tasks[lane], *rest)
            for job, lane, *rest in query(f"SELECT {archive.JOB} FROM litequeue_jobs")
        }
        real_lead = self.noted[Kind.JUMPED][0][1] / 1e6
        for job, lane, *rest, at in query("SELECT * FROM torture_jobs"):
            self.rows[job] = Row(tasks[lane], *rest, at - real_lead)
        #: (table, job) for the rows that a pruned job has left, and that no sweep is due to take.
        self.orphans = [
            (table, job)
            for table in _SIDE_TABLES
            for (job,) in query(
                f"SELECT job FROM litequeue_{table} EXCEPT SELECT id FROM litequeue_jobs "
                f"EXCEPT SELECT job FROM litequeue_bookmarks WHERE work = {Work.LEFTOVERS:d}"
            )
        ]
        #: For each job, the (outcome, start) of each attempt that did not succeed.
        self.history = defaultdict(dict)
        for job, number, *rest in query(
            f"SELECT {archive.ATTEMPT} FROM litequeue_attempts "
            "UNION ALL SELECT * FROM torture_attempts"
        ):
            self.history[job][number] = rest
        #: (job, outcome) for the attempts that a job had made before it was replaced.
        self.replaced_history = query("SELECT job, outcome FROM torture_replaced").fetchall()
        self.counters = Counter()
        for lane, counter, n in query(
            "SELECT lane, counter, n FROM litequeue_counters WHERE lane > 0"
        ):
            self.counters[tasks[lane], counter] += n
        self.schedules = query(
            "SELECT name, position - anchor, missed_count, skipped_count FROM litequeue_schedules"
        ).fetchall()
        self.effects = query("SELECT job, attempt FROM torture_effects").fetchall()
        self.integrity = None
        if outside.is_sqlite(self.settings.database):
            self.integrity = [line for (line,) in query("PRAGMA integrity_check")]

    def outcome(self, job, attempt):
        return self.history.get(job, {}).get(attempt, [None])[0]

    def last_run(self, job):
        """The last run of the attempt that the job's row names."""
        attempt = self.rows[job].attempt
        return next((run for run in self.runs.get(job, [])[::-1] if run.attempt == attempt), None)

    def ousted_at(self, run):
        """When a run that was taken from its worker had been frozen for the stall limit, if ever.

        One that ignores its timeout is recorded as timed out, and can be taken after that. Without
        a `stall_timeout`, no freeze excuses anything.
        """
        if not self.settings.take_over:
            return NEVER
        stall = self.settings.stall
        if run.replaced or self.outcome(run.job, run.attempt) in ("crashed", "timed_out"):
            for since, until in self.freezes.get(run.process, ()):
                # A job that was claimed before the freeze may start just after it.
                if until - since >= stall and run.start < until + stall:
                    return since + stall
        return NEVER

    def stopped_at(self, run):
        """When a run ended or died. A child must show that itself, whatever its worker did."""
        if run.pulse is not None:
            return run.pulse if run.end == NEVER else run.end
        return min(run.end, self.deaths.get(run.process, NEVER))

    def lost_at(self, run):
        """When its worker died, or had been frozen for too long."""
        return min(self.deaths.get(run.process, NEVER), self.ousted_at(run))

    def jumped(self, since, until):
        return bisect_right(self.jumps, since, 1) != bisect_right(self.jumps, until, 1)

    def over_at(self, run):
        """When a run ended, died or, by the exception to "never twice at once", ceased to count."""
        return min(self.stopped_at(run), self.ousted_at(run))

    def earliest_start(self, run):
        """A handler's first line can run well after its start. The row says how much earlier."""
        row = self.rows[run.job]
        stored = self.history.get(run.job, {}).get(run.attempt, [None, row.started_at])[1]
        lead = self.noted[Kind.JUMPED][bisect_right(self.jumps, run.start) - 1][1]
        start = (stored - lead) / 1e6
        return start if 0 <= run.start - start < 10 else run.start
