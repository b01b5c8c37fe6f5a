"""What is stored with a job: its lane, its options and its `meta`, and how `using` changes them."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from litequeue.model import checks
from litequeue.model.codec.typed_json import TooLarge, measure
from litequeue.model.errors import InvalidValue
from litequeue.model.values import DEFAULT

OnDuplicate = Literal["error", "keep", "replace"]

_META_BYTES, _META_LEVELS = 8192, 32


class Lane(Struct, frozen=True, gc=False):
    """The jobs of one task in one queue, which a worker serves or steps over as a whole.

    Jobs with a `limit_key` have a lane of their own, so a full task-wide limit can close the
    other lane without hiding them.
    """

    namespace: str
    queue: str
    task: str
    keyed: int = 0


class Scope(Struct, frozen=True):
    """Picks lanes. None matches all."""

    namespace: str | None = None
    queue: str | None = None
    task: str | None = None


class Options(Struct, frozen=True, dict=True, omit_defaults=True):
    """All that a new job needs but its arguments.

    For `retries` and `timeout`, None follows the running code. A timeout of 0 is no timeout.
    """

    task: str
    queue: str = DEFAULT
    namespace: str = DEFAULT
    priority: int = 0
    delay: int | None = None
    at: int | None = None
    expires: int | None = None
    retries: int | None = None
    timeout: int | None = None
    key: str | None = None
    unique_for: int | None = None
    on_duplicate: OnDuplicate = "error"
    limit_key: str | None = None
    after: tuple[int, ...] = ()
    on_dead: "OnDead | None" = None
    schedule: str | None = None
    #: Earlier names of the task, whose jobs count as its own for uniqueness.
    aliases: tuple[str, ...] = ()
    #: What the arguments' JSON cannot say about the call. Only the codec reads it.
    call_note: str | None = None
    #: As `encode_meta` gives it.
    meta: str | None = None
    sequence: str | None = None
    parent: int | None = None
    max_delay: int | None = None

    @cached_property
    def lane(self) -> Lane:
        return Lane(self.namespace, self.queue, self.task, int(self.limit_key is not None))

    @cached_property
    def unique(self) -> bool:
        return self.key is not None or self.unique_for is not None

    @cached_property
    def plain(self) -> bool:
        """Whether its jobs are stored without regard to any other job."""
        return not (self.unique or self.after or self.sequence is not None)

    def due_at(self, now: int) -> int:
        due_at = now + (self.delay or 0) if self.at is None else self.at
        return due_at if self.max_delay is None else min(due_at, now + self.max_delay)

    def using(self, given: Mapping[str, Any]) -> "Options":
        """These options with the `given` ones checked and laid over them."""
        changes = {option: _CHECKS[option](option, value) for option, value in given.items()}
        if changes.get("delay") is not None and changes.get("at") is not None:
            raise InvalidValue("delay and at both say when the job is due. Give only one.")
        if "delay" in changes or "at" in changes:
            changes = {"delay": None, "at": None} | changes
        options = msgspec.structs.replace(self, **changes)
        if options.on_duplicate == "replace" and options.unique_for is not None:
            raise InvalidValue(
                'on_duplicate="replace" cannot go with unique_for, which also covers finished '
                "jobs. Use key alone to debounce."
            )
        if options.max_delay is not None and options.on_duplicate != "replace":
            raise InvalidValue(
                'max_delay bounds how long on_duplicate="replace" can put a job off. Give that '
                "and a key too, or use delay."
            )
        if options.on_duplicate != "error" and not options.unique:
            raise InvalidValue("on_duplicate needs key or unique_for to tell what a duplicate is.")
        return options


class NewJob(Struct, frozen=True, gc=False):
    """`fingerprint` stands for the argument values, when `unique_for` needs it."""

    options: Options
    arguments: str
    fingerprint: str | None = None

    def alone(self) -> "NewJobs":
        fingerprints = () if self.fingerprint is None else [self.fingerprint]
        return NewJobs(self.options, [self.arguments], fingerprints)


class NewJobs(Struct, frozen=True, gc=False):
    """What one enqueue, or a stretch of a batch, stores: a job for each of `arguments`."""

    options: Options
    arguments: Sequence[str]
    fingerprints: Sequence[str] = ()

    def singly(self) -> list[NewJob]:
        pairs = zip_longest(self.arguments, self.fingerprints)
        return [NewJob(self.options, *pair) for pair in pairs]


class Changes(Struct, frozen=True):
    """What `update` changes in a job. None keeps what is there."""

    priority: int | None
    at: int | None
    queue: str | None
    meta: str | None

    @classmethod
    def checked(cls, **given: object) -> "Changes":
        if all(value is None for value in given.values()):
            raise InvalidValue("update has nothing to change. Give priority, at, queue or meta.")
        return cls(**{name: _optional(_CHECKS[name])(name, given[name]) for name in given})

    @property
    def moves(self) -> bool:
        """Whether the job gets another due time or another queue."""
        return self.at is not None or self.queue is not None


class OnDead(Struct, frozen=True):
    """The job that a death enqueues. Stored whole, as the recorder may lack the code."""

    options: Options
    parameter: str

    def job_for(self, dead_id: int, namespace: str) -> NewJobs:
        arguments = msgspec.json.encode({self.parameter: dead_id}).decode()
        return NewJobs(msgspec.structs.replace(self.options, namespace=namespace), [arguments])


def encode_meta(option: str, value: object) -> str | None:
    """A small JSON object, or None for an empty one. Refuses what would not come back equal."""
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise checks.wrong_type(option, "a dict", value)
    value = dict(value)
    try:
        if measure(value, _META_BYTES, _META_LEVELS) >= _META_LEVELS:
            raise ValueError(f"it is nested {_META_LEVELS} levels deep")
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        if len(text.encode()) > _META_BYTES:
            raise TooLarge
        if json.loads(text) != value:
            raise ValueError("it has a tuple, or a key that is no string")
    except TooLarge:
        raise InvalidValue(
            f"{option} is over {_META_BYTES // 1024} KiB as JSON. Keep the data elsewhere, and "
            "put its id here."
        ) from None
    except (TypeError, ValueError) as error:
        raise InvalidValue(
            f"{option} is not plain JSON: {error}. Use strings, numbers, booleans, None, lists "
            "and dicts."
        ) from None
    return text if value else None


def decode_meta(text: str | None) -> dict[str, Any]:
    """A damaged value counts as empty, so that it cannot keep its job from running."""
    try:
        value = json.loads(text) if text else {}
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def merge_meta(under: str | None, over: str | None) -> str | None:
    """The names of both. Where they clash, `over` wins."""
    if under is None or over is None:
        return over or under
    return encode_meta("meta", decode_meta(under) | decode_meta(over))


def check_timeout(option: str, value: object) -> int:
    return 0 if value is None else checks.duration(option, value, zero=False)


def _optional(check: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda option, value: None if value is None else check(option, value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "queue": checks.name,
    "namespace": checks.name,
    "priority": partial(checks.integer, least=-checks.INT32 - 1),
    "delay": _optional(checks.duration),
    "max_delay": _optional(checks.duration),
    "at": _optional(checks.instant),
    "expires": _optional(partial(checks.duration, zero=False)),
    "retries": partial(checks.integer, least=0),
    "timeout": check_timeout,
    "key": _optional(checks.key),
    "unique_for": _optional(partial(checks.duration, zero=False)),
    "on_duplicate": partial(checks.choice, choices=get_args(OnDuplicate)),
    "limit_key": _optional(checks.key),
    "sequence": _optional(checks.key),
    "meta": encode_meta,
    "after": lambda _, ids: tuple(sorted(set(ids))),
}
