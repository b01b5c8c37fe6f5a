"""A plain model of what the queue promises. It shares no code with it, and counts in seconds."""

from collections import Counter
from dataclasses import dataclass, field, replace

SNOOZE = 3


class Refused(Exception):
    """The name of the error that the call must raise, and for a duplicate, the job in the way."""


@dataclass(frozen=True)
class Request:
    task: str
    #: What each attempt does. Those past its end succeed.
    plan: tuple[str, ...] = ()
    queue: str = "a"
    priority: int = 0
    delay: int = 0
    retries: int = 1
    expires: int | None = None
    key: str | None = None
    unique_for: int | None = None
    on_duplicate: str | None = None
    after: tuple[int, ...] = ()
    #: If it has one, every attempt outstays it.
    timeout: float | None = None


@dataclass
class Job:
    number: int
    request: Request
    due: int
    deadline: int | None
    phase: str = "waiting"
    after: set[int] = field(default_factory=set)
    behind: int | None = None
    attempt: int = 0
    failures: int = 0
    history: int = 0
    paused: bool = False
    #: While it is paused, the seconds of its `expires` that it has left.
    left: int | None = None

    @property
    def unfinished(self):
        return self.phase in ("waiting", "running")


class Contract:
    """Jobs are numbered from 0, in the order of their enqueue."""

    def __init__(self):
        self.now = 0
        self.jobs = {}
        self.paused = set()
        self.windows = {}
        self.totals = Counter()

    def state(self, job):
        if job.phase != "waiting":
            return job.phase
        if job.paused:
            return "paused"
        free = not job.after and job.behind is None
        return "ready" if free and job.due <= self.now else "scheduled"

    def stats(self):
        states = Counter(map(self.state, self.jobs.values()))
        ages = [self.now - job.due for job in self.jobs.values() if self.state(job) == "ready"]
        ends = ("succeeded", "dead", "cancelled")
        return {
            "oldest_ready_age": max(ages, default=None),
            **{name: states[name] for name in ("scheduled", "ready", "running", "paused", *ends)},
            **{f"total_{name}": self.totals[name] for name in ("enqueued", "failed", *ends)},
        }

    def enqueue(self, request):
        window = request.task, request.key or request.plan
        if holders := self._holders(request.key):
            last = holders[-1]
            if last.request.task != request.task or request.on_duplicate == "error":
                raise Refused("DuplicateJob", last.number)
            if request.on_duplicate == "keep":
                return last.number
            if last.phase == "waiting":
                return self._put(last.number, request, last.behind)
        if request.unique_for and window in self.windows:
            number, until = self.windows[window]
            if self.now < until and request.on_duplicate == "keep":
                return number
            if self.now < until:
                raise Refused("DuplicateJob", number)
        number = self._put(self.totals["enqueued"], request, holders[0].number if holders else None)
        self.totals["enqueued"] += 1
        if request.unique_for:
            self.windows[window] = number, self.now + request.unique_for
        return number

    def _put(self, number, request, behind):
        after = {each.number for each in map(self._job, request.after) if each.phase != "succeeded"}
        if any(self._leads_to(each, number) for each in after):
            raise Refused("InvalidValue")
        due = self.now + request.delay
        deadline = request.expires and due + request.expires
        paused = number in self.jobs and self.jobs[number].paused
        self.jobs[number] = Job(number, request, due, deadline, after=after, behind=behind)
        if paused:
            self.pause(number)
        self._settle()
        return number

    def _leads_to(self, number, target):
        job = self.jobs[number]
        awaited = {*job.after, job.behind} - {None}
        return number == target or any(self._leads_to(each, target) for each in awaited)

    def _job(self, number):
        if number not in self.jobs:
            raise Refused("JobNotFound")
        return self.jobs[number]

    def _holders(self, key):
        return [
            job for job in self.jobs.values() if key and job.request.key == key and job.unfinished
        ]

    def _end(self, jobs, phase):
        for job in jobs:
            job.phase, job.deadline, job.paused = phase, None, False
            self.totals[phase] += 1
        self._settle()

    def _settle(self):
        """Passes the fate of jobs on to those that wait for them."""
        phases = {number: job.phase for number, job in self.jobs.items()}
        doomed = []
        for job in self.jobs.values():
            fates = {phases.get(number, "deleted") for number in job.after}
            if job.phase == "waiting" and fates & {"cancelled", "deleted"}:
                doomed.append(job)
            job.after = {n for n in job.after if phases.get(n, "succeeded") != "succeeded"}
            if phases.get(job.behind) not in ("waiting", "running"):
                job.behind = None
        if doomed:
            self._end(doomed, "cancelled")

    def run_due(self):
        """Returns the (job, attempt) pairs, in the order in which they run."""
        late = [j for j in self.jobs.values() if j.deadline and j.deadline <= self.now]
        self._end(late, "cancelled")
        runs = []
        while ready := [
            job
            for job in self.jobs.values()
            if self.state(job) == "ready" and job.request.queue not in self.paused
        ]:
            job = min(ready, key=lambda job: (-job.request.priority, job.due, job.number))
            self._attempt(job)
            runs.append((job.number, job.attempt))
        return runs

    def _attempt(self, job):
        request = job.request
        deed = request.plan[job.attempt] if job.attempt < len(request.plan) else "succeed"
        if request.timeout:  # Only a handler that returns without having looked can succeed.
            deed = deed.replace("look, succeed", "fail").replace("snooze", "fail")
        job.phase, job.deadline, job.attempt = "running", None, job.attempt + 1
        if "follow" in deed and request.key:
            self.enqueue(Request(request.task, key=request.key, on_duplicate="replace"))
        if "fail" in deed or "abort" in deed:
            job.failures += 1
            job.history += 1
            self.totals["failed"] += 1
        if "succeed" in deed:
            self._end([job], "succeeded")
        elif "cancel" in deed:
            self._end([job], "cancelled")
        elif "snooze" in deed:
            job.phase, job.due = "waiting", self.now + SNOOZE
        elif "abort" in deed or job.failures > request.retries:
            self._end([job], "dead")
        else:
            job.phase, job.due = "waiting", self.now + 2**job.failures

    def cancel(self, number):
        job = self._job(number)
        if unfinished := job.unfinished:
            self._end([job], "cancelled")
        return unfinished

    def pause(self, number):
        job = self._job(number)
        if pauses := job.unfinished and not job.paused:
            job.left = job.deadline and job.deadline - max(job.due, self.now)
            job.paused, job.deadline = True, None
        return pauses

    def resume(self, number):
        job = self._job(number)
        if resumes := job.paused:
            job.paused = False
            job.deadline = None if job.left is None else max(job.due, self.now) + job.left
        return resumes

    def update(self, number, delay=None, **changes):
        job = self._job(number)
        if job.unfinished:
            job.request = replace(job.request, **changes)
            if delay is not None:
                job.deadline = job.deadline and job.deadline + self.now + delay - job.due
                job.due = self.now + delay
        return job.unfinished

    def cancel_key(self, key):
        holders = self._holders(key)
        self._end(holders, "cancelled")
        return bool(holders)

    def retry(self, number):
        job = self._job(number)
        if self.state(job) in ("succeeded", "paused"):
            raise Refused("InvalidValue")
        if job.phase == "waiting":
            job.due = min(job.due, self.now)
            return
        if holders := self._holders(job.request.key):
            raise Refused("DuplicateJob", holders[0].number)
        if any(self.jobs[each].phase == "cancelled" for each in job.after):
            raise Refused("InvalidValue")
        job.phase, job.due, job.failures = "waiting", self.now, 0

    def retry_dead(self, queue, favoured):
        """Of dead jobs with one key, any may be the one to come back: `favoured` decides."""
        dead = [j for j in self.jobs.values() if (j.phase, j.request.queue) == ("dead", queue)]
        for job in sorted(dead, key=lambda job: job.number not in favoured):
            if not self._holders(job.request.key):
                self.retry(job.number)
        return sum(job.unfinished for job in dead)

    def delete(self, number):
        del self.jobs[self._job(number).number]
        self._settle()

    def purge(self, queue, state):
        states = [state] if state else ["scheduled", "ready"]
        gone = [
            j for j in self.jobs.values() if j.request.queue == queue and self.state(j) in states
        ]
        for job in gone:
            del self.jobs[job.number]
        self._settle()
        return len(gone)
