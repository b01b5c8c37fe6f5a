"""What the crontab runner needs beyond the public API."""

from collections.abc import Sequence
from typing import ParamSpec, TypeVar

import msgspec

from litequeue.api.lite_queue import LiteQueue
from litequeue.api.task import Task
from litequeue.model.crontabs import Command
from litequeue.store import crontabs
from litequeue.worker.context import current_attempt
from litequeue.worker.running.outcomes import NeedsNewerCode

P = ParamSpec("P")
R = TypeVar("R")


def location(lq: LiteQueue) -> str:
    """The database's path, or its URL without any password."""
    return lq._shared.db.location


def other_writers(lq: LiteQueue) -> list[str]:
    """On PostgreSQL, the roles that can change jobs, but for ours and the administrators."""
    return lq._shared.db.read(crontabs.other_writers)


def whole_command(lq: LiteQueue, job_id: int) -> Command:
    """That of a run, with the values of its variables, which its `JobInfo` hides."""
    arguments = lq._shared.db.read(lambda tx: crontabs.whole_arguments(tx, job_id))
    return msgspec.json.decode(arguments, type=dict[str, Command])["command"]


def declare_only_commands(lq: LiteQueue) -> None:
    """Says that every handler of `lq` only waits on a command, which has its own session."""
    lq._shared.registry.only_runs_commands = True


def without_on_dead(task: Task[P, R]) -> Task[P, R]:
    bare = task.using()
    bare._options = msgspec.structs.replace(bare._options, on_dead=None)
    return bare


def add_to_job_log(level: str, message: str) -> None:
    """For the job that the caller runs in, if any."""
    if attempt := current_attempt.get():
        attempt.log(level, message)


def leave_if_newer(reason: str) -> None:
    """Hands the caller's job back for another worker, if it was enqueued since ours started."""
    if (attempt := current_attempt.get()) and attempt.claim.may_be_newer:
        raise NeedsNewerCode(reason)


def report_bad_crontabs(lq: LiteQueue, messages: Sequence[str]) -> None:
    """Has `status` show these, for as long as this worker lives or until the next call."""
    lq._shared.registry.bad_crontabs = tuple(messages)
