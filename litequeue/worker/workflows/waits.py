"""Finds a wait's answer: in the record of an earlier run, or else in the database as it is now.

Each function returns the answer, or the `Suspension` at which the run must stop.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from litequeue.model.codec import calls
from litequeue.model.codec.messages import MessageType
from litequeue.model.codec.typed_json import Misfit
from litequeue.model.errors import InvalidArguments, JobFailed, WaitTimeout, job_failed
from litequeue.model.jobs.suspension import Kind, Suspension
from litequeue.store.engine.sql import to_json
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.workflows import answers, gather, messages, needs
from litequeue.store.workflows.answers import Answer, Status
from litequeue.worker.reporting.log import log
from litequeue.worker.workflows.run import Run

Write = Callable[[Transaction], object]


class _Wait:
    """One call of `suspend`, `gather` or `receive`."""

    def __init__(self, run: Run, kind: Kind, name: str) -> None:
        self._run, job = run, run.claim.id
        self.suspension = Suspension(kind, name, run.repeats[kind, name])
        self.key = self.suspension.key
        run.repeats[kind, name] += 1
        if run.answers is None:
            run.answers = run.read(lambda tx: answers.load(tx, job))
        self.answer = run.answers.get(self.key)
        self.is_new = self.answer is None

    @property
    def is_over(self) -> bool:
        return self.answer is not None and self.answer.status != Status.OPEN

    def decide(
        self,
        now: int,
        deadline: int | None,
        found: tuple[str, int] | None,
        *,
        on_answer: Write | None = None,
        on_first_reach: Write | None = None,
    ) -> None:
        """Records whether the wait is answered, timed out or still open.

        `found` is the answer that the database had at `now`, with the time at which it came.
        `deadline` counts only when the wait is first reached. The callbacks commit with the record.
        """
        if self.answer is not None:
            deadline = self.answer.deadline
        # An answer that came in time counts, even if no worker was up until after the deadline.
        if found and (self.is_new or deadline is None or found[1] <= deadline):
            answer = Answer(deadline, Status.ANSWERED, found[0])
        elif deadline is not None and (found or deadline <= now):
            answer = Answer(deadline, Status.TIMED_OUT)
        else:
            answer = Answer(deadline, Status.OPEN)

        def write(tx: Transaction) -> None:
            answers.save(tx, claim, self.key, answer, self.is_new, next_step)
            if on_answer and answer.status == Status.ANSWERED:
                on_answer(tx)
            if on_first_reach and self.is_new:
                on_first_reach(tx)

        claim, next_step = self._run.claim, self._run.next_position()
        if answer != self.answer:
            self._run.db.write(write, Access.APPEND)
        if self.is_new:
            claim.failures = claim.crashes = 0  # As in its row.
        self.answer = answer

    def stop(self, ids: Sequence[int] = ()) -> Suspension:
        assert self.answer is not None
        return replace(self.suspension, deadline=self.answer.deadline, ids=tuple(ids))

    def value(self, timeout_message: str) -> str:
        assert self.answer is not None
        job = self._run.claim.id
        if self.answer.status == Status.TIMED_OUT:
            raise self.tag(WaitTimeout(timeout_message))
        value = self.answer.value
        return value or self._run.read(lambda tx: answers.value_of(tx, job, self.key)) or "null"

    def tag(self, error: JobFailed | WaitTimeout) -> JobFailed | WaitTimeout:
        """Marks an error as this wait's, in case it escapes the handler."""
        error._wait = self._run.claim.id, self.key
        return error


def _after(now: int, duration: int | None) -> int | None:
    return None if duration is None else now + duration


def suspend(run: Run, name: str, duration: int | None, instant: int | None) -> Suspension | None:
    run.use_name(name)
    wait = _Wait(run, "time", name)
    if not wait.is_over:
        now = run.db.now()
        wait.decide(now, instant if duration is None else now + duration, found=None)
    return None if wait.is_over else wait.stop()


def receive(run: Run, name: str, kind: object, timeout: int | None) -> Any:
    typed = MessageType(kind, run.registry.job_handle)
    wait, job = _Wait(run, "message", name), run.claim.id
    skipped: list[int] = []
    while not wait.is_over:
        now, message = run.read(lambda tx: (tx.now, messages.oldest_but(tx, job, name, skipped)))
        if message is None:
            wait.decide(now, _after(now, timeout), found=None)
            if not wait.is_over:
                return wait.stop(skipped)
        elif misfit := typed.misfit(message.value):
            skipped.append(message.id)
            log.warning("Job %d skips a message %r that does not fit: %s.", job, name, misfit)
        else:
            found = message.value, message.sent_at
            take = partial(messages.take, job=job, name=name, message=message)
            wait.decide(now, _after(now, timeout), found, on_answer=take)
    try:
        return typed.decode(wait.value(f"No message {name!r} came within the timeout."))
    except Misfit as misfit:
        raise InvalidArguments(
            f"The message {name!r} that an earlier run took no longer fits: {misfit}. Restore the "
            "type that it was received as."
        ) from None


def gather_jobs(
    run: Run,
    ids: Sequence[int],
    return_errors: bool,
    timeout: int | None,
    on_all_finished: Callable[[int], object],
) -> Suspension | list[Any]:
    """`on_all_finished` is told the count if there is nothing to wait for the first time."""
    distinct, job = sorted(set(ids)), run.claim.id
    wait = _Wait(run, "jobs", hashlib.sha256(to_json(distinct).encode()).hexdigest()[:32])

    def look(tx: Transaction) -> tuple[int, list[int], tuple[str, int] | None]:
        others = gather.check(tx, job, distinct) if wait.is_new else []
        return tx.now, others, gather.look(tx, distinct)

    if not wait.is_over:
        now, others, found = run.read(look)
        keep_results = partial(needs.add, job=job, needed=others)
        wait.decide(now, _after(now, timeout), found, on_first_reach=keep_results)
        if not wait.is_over:
            return wait.stop(distinct)
        if wait.is_new and found and distinct:
            on_all_finished(len(distinct))
    failures = gather.failures_in(
        wait.value("The gathered jobs did not finish within the timeout.")
    )
    if failures and not return_errors:
        first = next(each for each in ids if each in failures)
        failures = {first: failures[first]}
    infos = run.read(lambda tx: gather.as_they_were(tx, failures)) if failures else {}
    errors = {each: wait.tag(job_failed(info)) for each, info in infos.items()}
    if errors and not return_errors:
        raise errors.popitem()[1]
    stored = run.read(lambda tx: gather.results(tx, distinct))
    return [errors[each] if each in errors else _result(run, each, stored) for each in ids]


def _result(run: Run, job: int, stored: dict[int, tuple[str, str | None]]) -> Any:
    if job not in stored:
        run.give_up(
            f"Job {job} was deleted after it was gathered, and this run needs its result. Retry "
            "this job with restart=True to do its work again."
        )
    task, result = stored[job]
    handler = run.registry.handlers.get(task)
    return (handler.codec.decode_result if handler else calls.plain)(result or "null")
