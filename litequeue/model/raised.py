"""An exception as plain data, from which a like one can be made for a log record.

Error trackers read the frames of a record's `exc_info`. The real exception cannot go there: it
would keep the handler's locals alive as long as the record, and may be in another process.

tblib does not serve. Its frames keep alive the locals of whoever rebuilt them, and print with
carets under the wrong words. It also needs the exception to survive pickling, as many do not.

`codec.errors` has the opposite task: it stores an error's attributes for a handler to act on, and
no frames. The two share only the ways to make an exception without running its class's code.
"""

import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, TracebackType
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Struct

from litequeue.model import origin, text

# The innermost frames of one exception, and the exceptions of one chain or group.
_MOST_FRAMES, _MOST_EXCEPTIONS = 200, 20
_MESSAGE_LENGTH = 4000

# A class that was defined inside a function cannot be looked up by its name.
_classes: WeakValueDictionary[tuple[str, str], type[BaseException]] = WeakValueDictionary()


class Frame(Struct, frozen=True):
    module: str
    file: str
    line: int
    function: str


class Raised(Struct, frozen=True):
    module: str
    qualname: str
    message: str
    #: What its class was called with, or else just the message, if that was not small and plain.
    args: tuple[Any, ...]
    notes: tuple[str, ...]
    frames: tuple[Frame, ...]
    cause: "Raised | None"
    context: "Raised | None"
    members: "tuple[Raised, ...]"


def capture(error: BaseException) -> Raised | None:
    """None if the exception's own attributes get in the way."""
    try:
        return _capture(error, set())
    except BaseException:
        return None


def _capture(error: BaseException | None, seen: set[int]) -> Raised | None:
    if error is None or id(error) in seen or len(seen) >= _MOST_EXCEPTIONS:
        return None
    seen.add(id(error))
    kind = type(error)
    _classes[str(kind.__module__), kind.__qualname__] = kind
    group = error if isinstance(error, BaseExceptionGroup) else None
    message = text.storable(group.message if group else text.message_of(error), _MESSAGE_LENGTH)
    frames = [
        Frame(
            str(frame.f_globals.get("__name__", "")),
            frame.f_code.co_filename,
            line or 0,
            frame.f_code.co_name,
        )
        for frame, line in traceback.walk_tb(text.own_frames(error))
    ]
    # Those of an OSError include the file's name.
    args = OSError.__reduce__(error)[1] if isinstance(error, OSError) else args_of(error)
    return Raised(
        str(kind.__module__),
        kind.__qualname__,
        message,
        tuple(args) if len(args) < 10 and all(map(_is_plain, args)) else (message,),
        tuple(text.storable(str(note), 1000) for note in getattr(error, "__notes__", ())[:10]),
        tuple(frames[-_MOST_FRAMES:]),
        _capture(error.__cause__, seen),
        None if error.__suppress_context__ else _capture(error.__context__, seen),
        tuple(filter(None, (_capture(each, seen) for each in group.exceptions))) if group else (),
    )


def as_timeout(raised: Raised, message: str) -> Raised:
    """A `TimeoutError` at the place where the handler was cut short."""
    return Raised(
        "builtins", "TimeoutError", message, (message,), (), raised.frames, None, None, ()
    )


def _is_plain(value: object) -> bool:
    short = type(value) is str and len(value) <= _MESSAGE_LENGTH
    return short or type(value) in (int, float, bool, type(None))


def rebuild(raised: Raised) -> BaseException:
    """It has the same class, message and frames, but no attributes and no locals."""
    error = _instance(raised)
    frames = None
    for frame in reversed(raised.frames):
        frames = TracebackType(frames, _empty_frame(frame), -1, frame.line)
    # Past any `__setattr__` of the class, such as that of a frozen dataclass.
    BaseException.__setattr__(error, "__context__", raised.context and rebuild(raised.context))
    if raised.cause:
        BaseException.__setattr__(error, "__cause__", rebuild(raised.cause))
    if raised.notes:
        vars(error)["__notes__"] = list(raised.notes)
    return BaseException.with_traceback(error, frames)


def _instance(raised: Raised) -> BaseException:
    """Calls no `__init__`, but may call a `__new__` and a `__str__` that are users' code."""
    names = raised.module, raised.qualname
    if raised.members:
        return BaseExceptionGroup(raised.message, [rebuild(each) for each in raised.members])
    if kind := _find_class(*names):
        with suppress(Exception):
            error = kind.__new__(kind, *raised.args)
            if str(error) == raised.message:
                return error
        # Its message comes from attributes, so a subclass of the same name has to say it.
        with suppress(Exception):
            return stand_in(kind, *names, raised.message)
    return stand_in(Exception, *names, raised.message)


def _find_class(module: str, qualname: str) -> type[BaseException] | None:
    named = origin.look_up(origin.SCRIPT[0] if module in origin.SCRIPT else module, qualname)
    found = _classes.get((module, qualname), named)
    return found if isinstance(found, type) and issubclass(found, BaseException) else None


def _never_started() -> Iterator[None]:
    yield


def _empty_frame(frame: Frame) -> Any:
    """That of a generator, as it has neither locals nor a caller."""
    names: dict[str, Any] = {"co_name": frame.function, "co_qualname": frame.function}
    code = _never_started.__code__.replace(
        co_filename=frame.file, co_firstlineno=frame.line, **names
    )
    return FunctionType(code, {"__name__": frame.module})().gi_frame


def args_of(error: BaseException) -> tuple[Any, ...]:
    """Past any property of its class, such as that by which a recorded error guards them."""
    return tuple(vars(BaseException)["args"].__get__(error))


def blank(kind: Any, *args: object) -> BaseException:
    """An instance, made without any `__new__` or `__init__` that is written in Python."""
    for base in kind.__mro__:
        if isinstance(new := vars(base).get("__new__"), BuiltinFunctionType):
            with suppress(TypeError):  # Of several bases in C, only one can lay it out.
                return new(kind, *args)  # type: ignore[no-any-return]
    raise TypeError("it cannot be made without its arguments")


def stand_in(base: Any, module: str, qualname: str, message: str) -> BaseException:
    """An instance of `base` that prints as the class of this name did, with this message."""
    error = blank(_class_with_message(base, module, qualname))
    vars(error)["_litequeue_message"] = message
    return error


@lru_cache(256)
def _class_with_message(base: Any, module: str, qualname: str) -> Any:
    def say(self: BaseException) -> Any:
        return vars(self)["_litequeue_message"]

    members = {"__module__": module, "__qualname__": qualname, "__str__": say, "__repr__": say}
    return stand_in_class(qualname.rpartition(".")[2], base, members)


def stand_in_class(name: str, base: Any, members: dict[str, Any]) -> Any:
    """A subclass that takes another class's name, marked so that no search takes it for that."""
    return type(base)(name, (base,), members | {"_litequeue_stand_in": True})


def is_stand_in(kind: type) -> bool:
    return "_litequeue_stand_in" in vars(kind)
