"""A job's journal: all that its runs have seen, so that each later run sees the same.

A handler runs from the top after every wait, failure or crash. Each call that it makes of
`current_job()` first looks for its entry here, and does its work only if there is none.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from litequeue.model import text

WaitKind = Literal["suspend", "gather", "receive"]
#: What an entry is of. It is stored as it is spelled. Its `name` and `value` are:
#:
#:   step        the step's name; its result, or its error
#:   spawn       the spawn's name; a `Spawned`, or its error
#:   suspend     the suspend's name; nothing
#:   gather      a digest of the jobs' ids; how those that did not succeed had ended
#:   receive     the message's name; the message that it took
#:   checkpoint  none; the last checkpoint
#:   enqueue     a digest of a plain enqueue's task and arguments; the new job's id
#:   send        a digest of a plain send's target, name and value; the target's id
#:   receipt     a random number, which commits with an enqueue or a send in the handler's own
#:               transaction, and so shows that it was not rolled back; nothing
#:   follow_up   none; the id of the job that this one enqueued under its own key
Kind = Literal["step", "spawn", WaitKind, "checkpoint", "enqueue", "send", "receipt", "follow_up"]
#: Only a wait is `open`. A step that has `failed`, or `timed_out` as its handler cancelled it, has
#: its error as its value. One that is `not_stored` has the reason why its result is missing.
Status = Literal["done", "open", "timed_out", "failed", "not_stored"]


class Key(NamedTuple):
    """What a later run knows an entry by."""

    kind: Kind
    name: str = ""
    #: How many calls of this kind and name came before it in the run.
    repeat: int = 0


class Entry(Struct, frozen=True, gc=False):
    """The fields are the table's columns."""

    kind: Kind
    name: str = ""
    repeat: int = 0
    #: Its place in the order in which the job's entries were made.
    position: int = 0
    status: Status = "done"
    value: str | None = None
    #: When a wait ends by itself.
    deadline: int | None = None
    #: For a step or spawn with a digit in its name, digests of its arguments and of its code.
    arguments: str | None = None
    code: str | None = None
    #: 1 for a step or spawn that began in an `except`, a `finally` or an `__exit__` for an error.
    cleans_up: int = 0
    #: For an open `receive`, the JSON Schema of its type.
    accepts: str | None = None

    @property
    def key(self) -> Key:
        return Key(self.kind, self.name, self.repeat)


class Spawned(Struct, omit_defaults=True):
    """The value of a spawn. Its fields are a stored format."""

    spawned: list[int]
    #: For `spawn_all`, a digest of each child's item.
    items: list[str] = []


class Suspension(Struct, frozen=True):
    """The wait at which a run has stopped."""

    kind: WaitKind
    name: str
    deadline: int | None = None
    #: The jobs of a `gather`.
    job_ids: tuple[int, ...] = ()
    #: How many messages a `receive` has stepped over, as they did not fit.
    skipped: int = 0


class Unsaved(Struct, frozen=True, gc=False):
    """An entry that is written with its run's outcome, if its `receipt` is there or it has none."""

    entry: Entry
    receipt: int = 0


class RetryBlock(Struct, frozen=True):
    """Why a job cannot simply run again. Its fields are a stored format."""

    #: The steps and spawns that may have undone earlier ones, which a new run would skip.
    clean_ups: tuple[str, ...] = ()
    #: The entries whose recorded errors escaped the handler, and would do so again.
    escaped: tuple[Key, ...] = ()

    @property
    def names(self) -> list[str]:
        """Of all the steps and spawns in the way."""
        failed = [key.name for key in self.escaped if key.kind in ("step", "spawn")]
        return [*failed, *self.clean_ups]

    @property
    def cause(self) -> str:
        if self.clean_ups:
            return (
                f"It ran {_quoted(list(self.clean_ups))} to clean up, and a new run would skip the "
                "steps that this may have undone."
            )
        return f"It went on after {_quoted(self.names)} had failed, so every run gets that error."

    def explain(self) -> str:
        return (
            f"{self.cause} Retry it with restart=True (--restart) to do all its work again, or "
            "with forget=[names] (--forget) to name the steps that are to be called again."
        )


def _quoted(names: list[str]) -> str:
    return text.some([repr(name) for name in names])
