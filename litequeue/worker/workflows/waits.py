"""Finds a wait's answer: in the record of an earlier run, or else in the database as it is now.

Each function returns the answer, or the `Suspension` at which the run must stop.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from litequeue.model import clock
from litequeue.model.codec import calls
from litequeue.model.codec.messages import MessageType
from litequeue.model.codec.typed_json import Misfit
from litequeue.model.errors import InvalidArguments, LiteQueueError, WaitTimeout
from litequeue.model.journal import Entry, Key, Suspension, WaitKind
from litequeue.store import journal, messages
from litequeue.store.engine.sql import to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import gather
from litequeue.worker.attempts.handler_run import HandlerRun
from litequeue.worker.reporting.log import log

Write = Callable[[Transaction], object]
E = TypeVar("E", bound=LiteQueueError)


class _Record:
    """The journal's entry for one call of `suspend`, `gather` or `receive`."""

    def __init__(self, run: HandlerRun, kind: WaitKind, name: str) -> None:
        run.flush()
        self._run, self._kind = run, kind
        key = Key(kind, name, run.repeats[kind, name])
        run.repeats[kind, name] += 1
        recorded = run.entries.get(key)
        self.is_new = recorded is None
        self._entry = recorded or Entry(*key, run.next_position(), "open")

    @property
    def is_over(self) -> bool:
        return self._entry.status != "open"

    def decide(
        self,
        now: int,
        deadline: int | None,
        found: tuple[str, int] | None,
        *,
        accepts: Callable[[], str | None] = lambda: None,
        on_answer: Write | None = None,
        on_first_reach: Write | None = None,
    ) -> None:
        """Records whether the wait is answered, timed out or still open.

        `found` is the answer that the database had at `now`, with the time at which it came.
        `deadline` counts only when the wait is first reached. The callbacks commit with the record.
        """
        if not self.is_new:
            deadline = self._entry.deadline
        entry, claim = replace(self._entry, deadline=deadline, accepts=None), self._run.claim
        # An answer that came in time counts, even if no worker was up until after the deadline.
        if found and (self.is_new or deadline is None or found[1] <= deadline):
            entry = replace(entry, status="done", value=found[0])
        elif deadline is not None and (found or deadline <= now):
            entry = replace(entry, status="done" if self._kind == "suspend" else "timed_out")
        else:
            entry = replace(entry, accepts=accepts())

        def write(tx: Transaction) -> None:
            journal.lock_workflow(tx, claim)
            journal.save(tx, claim, entry)
            if on_answer and entry.status == "done":
                on_answer(tx)
            if on_first_reach and self.is_new:
                on_first_reach(tx)

        if self.is_new:
            self._run.write_new_wait(write, entry)
        elif entry != self._entry:
            self._run.write(write, entry)
        self._entry = entry

    def stop(self, **details: Any) -> Suspension:
        return Suspension(self._kind, self._entry.name, self._entry.deadline, **details)

    def value(self, timeout_message: str) -> str:
        if self._entry.status == "timed_out":
            raise self.tag(WaitTimeout(timeout_message))
        return self._run.value_of(self._entry)

    def tag(self, error: E) -> E:
        """Marks an error as this wait's, in case it escapes the handler."""
        error._wait = self._run.claim.id, self._entry.key
        return error


def _after(now: int, *timeouts: int | None) -> int | None:
    return min((now + each for each in timeouts if each is not None), default=None)


def suspend(
    run: HandlerRun, name: str, duration: int | None, instant: int | None, outer_timeout: int | None
) -> Suspension | None:
    run.use_name(name)
    wait = _Record(run, "suspend", name)
    if not wait.is_over:
        now = run.db.now()
        until = instant or 0 if duration is None else now + duration
        if wait.is_new and outer_timeout is not None and now + outer_timeout < until:
            run.give_up(
                f"asuspend({name!r}) is inside an asyncio.timeout that ends before it, in "
                f"{outer_timeout / clock.SECOND:.1f} s. Move it out of that block."
            )
        wait.decide(now, until, found=None)
    return None if wait.is_over else wait.stop()


@dataclass(slots=True)
class _Skipped:
    """The messages that a run has stepped over. Its next such `receive` goes on behind them."""

    count: int = 0
    last: messages.Message | None = None


def receive(
    run: HandlerRun, name: str, kind: object, timeout: int | None, outer_timeout: int | None
) -> Any:
    typed = MessageType(kind, run.registry.job_handle)
    wait, job = _Record(run, "receive", name), run.claim.id
    # Only one type at a time, as a `receive` of another may take what this one has stepped over.
    if (skipped := run.skipped_messages.get(name)) is None or skipped[0] != kind:
        skipped = run.skipped_messages[name] = kind, _Skipped()
    if not wait.is_over:
        now, message = _next_that_fits(run, name, typed, skipped[1])
        deadline = _after(now, timeout, outer_timeout)
        if message is None:
            wait.decide(now, deadline, found=None, accepts=typed.json_schema)
        else:
            take = partial(messages.take, job=job, name=name, message=message)
            wait.decide(now, deadline, (message.value, message.sent_at), on_answer=take)
        if not wait.is_over:
            return wait.stop(skipped=skipped[1].count)
    try:
        return typed.decode(wait.value(f"No message {name!r} came within the timeout."))
    except Misfit as misfit:
        run.end_by(
            InvalidArguments(
                f"The message {name!r} that an earlier run took no longer fits: {misfit}. Restore "
                "the type that it was received as."
            )
        )


def _next_that_fits(
    run: HandlerRun, name: str, typed: MessageType, skipped: _Skipped
) -> tuple[int, messages.Message | None]:
    """The oldest message that fits, and when the database was looked at."""
    job, count_before, first_misfit = run.claim.id, skipped.count, None
    while True:
        now, message = run.read(
            lambda tx: (tx.now, messages.next_after(tx, job, name, skipped.last))
        )
        if message is None or (misfit := typed.misfit(message.value)) is None:
            break
        first_misfit = first_misfit or misfit
        skipped.count, skipped.last = skipped.count + 1, message
    if first_misfit:
        more = skipped.count - count_before - 1
        log.warning(
            "Job %d skips a message %r that does not fit: %s.%s",
            *(job, name, first_misfit, f" It skips {more:,} more too." if more else ""),
        )
    return now, message


def gather_jobs(
    run: HandlerRun,
    ids: Sequence[int],
    return_errors: bool,
    timeout: int | None,
    outer_timeout: int | None,
    on_all_finished: Callable[[int], object],
) -> Suspension | list[Any]:
    """`on_all_finished` is told the count if there is nothing to wait for the first time."""
    distinct, job = sorted(set(ids)), run.claim.id
    wait = _Record(run, "gather", hashlib.sha256(to_json(distinct).encode()).hexdigest()[:32])

    def look(tx: Transaction) -> tuple[int, list[int], tuple[str, int] | None]:
        others = gather.check(tx, job, distinct) if wait.is_new else []
        return tx.now, others, gather.look(tx, distinct)

    if not wait.is_over:
        now, others, found = run.read(look)
        keep_results = partial(journal.keep_results, job=job, needed=others)
        wait.decide(now, _after(now, timeout, outer_timeout), found, on_first_reach=keep_results)
        if not wait.is_over:
            return wait.stop(job_ids=tuple(distinct))
        if wait.is_new and found and distinct:
            on_all_finished(len(distinct))
    failures = gather.failures_in(
        wait.value("The gathered jobs did not finish within the timeout.")
    )
    failed = [each for each in ids if each in failures][: None if return_errors else 1]
    errors = run.read(lambda tx: gather.errors(tx, failures, failed)) if failed else {}
    if errors and not return_errors:
        raise wait.tag(errors[failed[0]])
    stored = run.read(lambda tx: gather.results(tx, distinct))
    return [
        wait.tag(errors[each]) if each in errors else _result(run, each, stored) for each in ids
    ]


def _result(run: HandlerRun, job: int, stored: dict[int, tuple[str, str | None]]) -> Any:
    if job not in stored:
        run.give_up(
            f"Job {job} was deleted after it was gathered, and this run needs its result. Retry "
            "this job with restart=True to do its work again."
        )
    task, result = stored[job]
    handler = run.registry.handlers.get(task)
    try:
        return (handler.codec.decode_result if handler else calls.unhinted)(result or "null")
    except InvalidArguments as misfit:
        run.end_by(misfit)
