"""A step's error as text, from which a later handler run gets the same error again.

What could not be stored is *lost*. A handler that read None in its place could take another path
than it did before, so to read it calls `on_lost`.
"""

import dataclasses
import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from types import FrameType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, Literal, NoReturn

import msgspec

from litequeue.model import raised, text
from litequeue.model.codec import details
from litequeue.model.codec.signature import imported_name
from litequeue.model.codec.typed_json import UNHINTED, Misfit, TooLarge
from litequeue.model.origin import SCRIPT, look_up

# Values and messages share `_ROOM`. If names alone take the text past `_MOST_BYTES`, as those of a
# group of many thousands do, only the error's class and message are kept.
_ROOM, _MOST_BYTES = 1 << 18, 1 << 20
_MOST_LEVELS, _SHORT = 30, 200
_NOTE = "This error was recorded in an earlier run of the job"
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
# Pydantic keeps all of a `ValidationError` out of reach, and reads it through these.
_PYDANTIC_METHODS = ("errors", "error_count", "json", "title")

OnLost = Callable[[str], NoReturn]


class _Class(msgspec.Struct, array_like=True):
    module: str
    qualname: str
    #: If so, `module` is the name that the script has when it is imported.
    in_script: bool


class _Value(msgspec.Struct, array_like=True, tag="value"):
    """Stored as a result without a hint is."""

    text: str


class _Items(msgspec.Struct, array_like=True, tag="items"):
    kind: Literal["list", "tuple", "set", "frozenset"]
    items: "list[_Part]"


class _Pairs(msgspec.Struct, array_like=True, tag="dict"):
    pairs: "list[tuple[_Part, _Part]]"


class _Member(msgspec.Struct, array_like=True, tag="enum"):
    kind: _Class
    value: "_Part"


class _Dataclass(msgspec.Struct, array_like=True, tag="dataclass"):
    kind: _Class
    attributes: "dict[str, _Part]"


class _Link(msgspec.Struct, array_like=True, tag="error"):
    """An error by its position, as errors may hold each other, and Django's hold themselves."""

    position: int


_Part = _Value | _Items | _Pairs | _Member | _Dataclass | _Link


class _Error(msgspec.Struct, omit_defaults=True):
    """A stored text is a list of these, and the step's own comes first. None stands for lost."""

    kind: _Class
    message: str
    shown: str = ""
    args: list[_Part | None] = []
    attributes: dict[str, _Part | None] = {}
    notes: list[str] = []
    #: The file and the line at which it was raised.
    place: str = ""
    cause: int | None = None
    members: list[int] = []
    #: What a Pydantic `ValidationError` is made from.
    validation: _Part | None = None
    is_whole: bool = True


_decode = msgspec.json.Decoder(list[_Error]).decode


def encode(error: BaseException) -> str:
    """Never raises. The text takes at most 1 MiB."""
    with suppress(BaseException):
        writer = _Writer()
        writer.add(error, _MOST_LEVELS)
        if len(data := msgspec.json.encode(writer.errors)) <= _MOST_BYTES:
            return data.decode()
    bare = _Error(_name(type(error)), _message(error, text.MESSAGE_LENGTH), is_whole=False)
    return msgspec.json.encode([bare]).decode()


def decode(stored: str, on_lost: OnLost) -> BaseException:
    """The error again. Raises `Misfit` if its class is gone, or it cannot be made.

    Its class is a subclass of the same name if something was lost, or its message would differ.
    """
    errors = _read(stored)
    if not errors[0].is_whole:
        raise Misfit("it was too large or too unusual to be recorded")
    error = _Reader(errors, on_lost).error(0)
    place = errors[0].place and f", where it was raised at {errors[0].place}"
    vars(error)["__notes__"] = [*errors[0].notes, f"{_NOTE}{place}."]
    return error


def summary(stored: str) -> str:
    """One line, such as "ValueError: declined"."""
    try:
        error = _read(stored)[0]
    except Misfit:
        return "an error whose record is damaged"
    name = error.kind.qualname.rpartition("<locals>.")[2]
    return text.excerpt(f"{name}: {error.message}" if error.message else name)


def _read(stored: str) -> list[_Error]:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if errors := _decode(stored):
            return errors
    raise Misfit("its record is damaged")


def _message(error: BaseException, longest: int) -> str:
    return text.storable(text.message_of(error), longest)


def _name(kind: type) -> _Class:
    module = str(kind.__module__)
    in_script = module in SCRIPT and module in sys.modules
    names = imported_name(module) if in_script else module, kind.__qualname__
    return _Class(text.storable(names[0], 1000), text.storable(names[1], 1000), in_script)


def _fixed_fields(kind: type) -> dict[str, Any]:
    """The attributes that are not in `__dict__`: `__slots__`, and fields in C such as `errno`."""
    return {
        name: field
        for base in reversed(kind.__mro__)
        for name, field in vars(base).items()
        if isinstance(field, MemberDescriptorType | GetSetDescriptorType)
        and not name.startswith("__")
        and base not in (BaseException, BaseExceptionGroup)
    }


def _state(value: object) -> dict[str, Any]:
    """All of an object's own attributes. It runs none of its class's code."""
    state = {}
    for name, field in _fixed_fields(type(value)).items():
        with suppress(AttributeError):  # It was never set.
            state[name] = field.__get__(value)
    state |= getattr(value, "__dict__", {})
    return {name: part for name, part in state.items() if name != "__notes__"}


def _is_pydantic(kind: type) -> bool:
    return getattr(sys.modules.get("pydantic_core"), "ValidationError", None) in kind.__mro__


class _Writer:
    def __init__(self) -> None:
        self.errors: list[_Error] = []
        #: By id. Each entry holds its error, or another could take the id.
        self._positions: dict[int, tuple[int, BaseException]] = {}
        self._room = _ROOM

    def add(self, error: BaseException, levels: int) -> int:
        if id(error) in self._positions:
            return self._positions[id(error)][0]
        position = len(self.errors)
        self._positions[id(error)] = position, error
        longest = max(_SHORT, min(text.MESSAGE_LENGTH, self._room // 2))
        stored = _Error(_name(type(error)), _message(error, longest))
        self.errors.append(stored)
        with suppress(Exception):
            stored.shown = text.storable(repr(error), min(longest, 1000))
        self._room -= len(stored.message) + len(stored.shown)
        notes = map(str, vars(error).get("__notes__", ())[:10])
        stored.notes = [text.storable(note, 1000) for note in notes if not note.startswith(_NOTE)]
        for frame, line in [*traceback.walk_tb(error.__traceback__)][-1:] if not position else ():
            stored.place = text.storable(f"{frame.f_code.co_filename}:{line}", 1000)

        # An error that was itself decoded has still lost what it had lost.
        lost: dict[str, Any] = dict.fromkeys(getattr(type(error), "_litequeue_lost", ()))
        args, state = raised.args_of(error), _state(error)
        if isinstance(error, BaseExceptionGroup):
            stored.members = [self.add(each, levels - 1) for each in error.exceptions]
            stored.attributes["message"] = self._part(text.storable(error.message, longest), 1)
            args = ()
        elif _is_pydantic(type(error)) and not lost:
            stored.validation = self._try(_validation_of(error), levels)
            lost = {} if stored.validation else dict.fromkeys(_PYDANTIC_METHODS)
        stored.args = [self._try(each, levels) for each in args]
        stored.attributes |= {name: self._try(part, levels) for name, part in state.items()} | lost
        if error.__cause__ is not None and levels > 0:
            stored.cause = self.add(error.__cause__, levels - 1)
        return position

    def _try(self, value: object, levels: int) -> _Part | None:
        # One value gets half of the room, so that a long one leaves enough for short ones after it.
        kept = self._room // 2 if self._room > 0 else self._room - _SHORT
        self._room = room = self._room - kept
        count = len(self.errors)
        try:
            return self._part(value, levels)
        except Exception:
            self._room = room
            for key in [*self._positions][count:]:
                del self._positions[key]
            del self.errors[count:]
            return None
        finally:
            self._room += kept

    def _part(self, value: Any, levels: int) -> _Part:
        kind: Any = type(value)
        self._room -= 12
        if self._room < 0 or levels <= 0:
            raise TooLarge
        levels -= 1
        if issubclass(kind, BaseException):
            return _Link(self.add(value, levels))
        if issubclass(kind, Enum):
            return _Member(self._class(kind), self._part(value.value, levels))
        if kind in _CONTAINERS.values():
            return _Items(kind.__name__, [self._part(each, levels) for each in value])
        if kind is dict:
            return _Pairs(
                [(self._part(k, levels), self._part(v, levels)) for k, v in value.items()]
            )
        if dataclasses.is_dataclass(kind):
            state = {name: self._part(part, levels) for name, part in _state(value).items()}
            return _Dataclass(self._class(kind), state)
        data, found, copy = UNHINTED.encode(value, self._room)
        if type(copy) is tuple:  # A named tuple would come back without its names.
            raise Misfit("it is a subclass of tuple")
        stored = details.join(data, found)
        self._room -= len(stored)
        if self._room < 0:
            raise TooLarge
        return _Value(stored)

    def _class(self, kind: Any) -> _Class:
        name = _name(kind)
        self._room -= len(name.module) + len(name.qualname)
        return name


def _validation_of(error: Any) -> tuple[Any, ...]:
    """Its title, its errors, whether its input was JSON, and whether that input is hidden."""
    return error.title, error.errors(), *error.__reduce__()[1][2:]


class _Gone:
    """Takes the place of a lost element of `args`, for code in C that reads them directly."""

    def __repr__(self) -> str:
        return "<not recorded>"


_GONE = _Gone()


class _Reader:
    def __init__(self, errors: list[_Error], on_lost: OnLost) -> None:
        self._errors, self._on_lost = errors, on_lost
        self._made: dict[int, BaseException] = {}

    def error(self, position: int) -> BaseException:
        if position in self._made:
            return self._made[position]
        stored = self._errors[position]
        kind = _find_class(stored.kind, BaseException)
        try:
            error, lost = self._make(position, kind)
            if lost or not _has_message(error, stored.message):
                error, _ = self._make(position, _subclass(kind, stored, lost, self._on_lost))
        except Exception as cause:
            self._made.pop(position, None)
            if isinstance(cause, Misfit):
                raise
            why = text.excerpt(f"{type(cause).__name__}: {text.message_of(cause)}", 150)
            raise Misfit(f"its class {stored.kind.qualname} cannot be rebuilt ({why})") from None
        return error

    def _make(self, position: int, kind: Any) -> tuple[BaseException, list[str]]:
        """The error, and the names of what it has lost."""
        stored = self._errors[position]
        attributes = dict(stored.attributes)
        lost: list[str] = []
        if issubclass(kind, BaseExceptionGroup):
            members = [self.error(each) for each in stored.members]
            error = raised.blank(kind, self._try(attributes.pop("message")), members)
        elif _is_pydantic(kind):
            validation = self._try(stored.validation)
            lost += _PYDANTIC_METHODS if validation is _GONE else ()
            error = _validation_error(kind, *(("", []) if lost else validation))
        else:
            error = raised.blank(kind)
        self._made[position] = error
        if stored.args:
            args = tuple(map(self._try, stored.args))
            vars(BaseException)["args"].__set__(error, args)
            lost += ["args"] if any(each is _GONE for each in args) else []
        for name, part in attributes.items():
            if (value := self._try(part)) is _GONE or not _set(error, name, value):
                lost.append(name)
        if stored.notes:
            vars(error)["__notes__"] = list(stored.notes)
        if stored.cause is not None:
            vars(BaseException)["__cause__"].__set__(error, self._cause(stored.cause))
        return error, lost

    def _cause(self, position: int) -> BaseException:
        try:
            return self.error(position)
        except Misfit:  # A cause is mostly there to be shown.
            stored = self._errors[position]
            kind = stored.kind
            return raised.stand_in(Exception, kind.module, kind.qualname, stored.message)

    def _try(self, part: _Part | None) -> Any:
        try:
            return _GONE if part is None else self._value(part)
        except Exception:  # A class that it needs is gone, or has changed.
            return _GONE

    def _value(self, part: _Part) -> Any:
        match part:
            case _Value():
                return UNHINTED.decode(*details.split(part.text))
            case _Items():
                return _CONTAINERS[part.kind](map(self._value, part.items))
            case _Pairs():
                return {self._value(key): self._value(value) for key, value in part.pairs}
            case _Member():
                return _find_class(part.kind, Enum)(self._value(part.value))
            case _Link():
                return self.error(part.position)
        kind = _find_class(part.kind, object)
        if not dataclasses.is_dataclass(kind):
            raise Misfit("it is no longer a dataclass")
        record = object.__new__(kind)  # type: ignore[arg-type]
        for name, each in part.attributes.items():
            object.__setattr__(record, name, self._value(each))
        return record


def _has_message(error: BaseException, message: str) -> bool:
    start, cut, _ = message.partition(" characters cut ...] ")
    whole = _message(error, sys.maxsize)
    return whole.startswith(start.rpartition(" [... ")[0]) if cut else whole == message


def _validation_error(kind: Any, title: str, errors: list[Any], *options: object) -> BaseException:
    custom = sys.modules["pydantic_core"].PydanticCustomError
    # Only the types that Pydantic knows have a URL. It cannot make the others from their names.
    lines = [
        e if "url" in e else e | {"type": custom(e["type"], e["msg"], e.get("ctx"))} for e in errors
    ]
    return kind.from_exception_data(title, lines, *options)  # type: ignore[no-any-return]


def _set(error: BaseException, name: str, value: object) -> bool:
    """Past any `__setattr__` or property. False if the attribute is read-only."""
    if (field := _fixed_fields(type(error)).get(name)) is None:
        vars(error)[name] = value
        return True
    with suppress(AttributeError):
        # An OSError's message tells a `filename` that was set to None from one that never was.
        if (present := field.__get__(error)) is value or (type(value) is str and present == value):
            return True
    try:
        field.__set__(error, value)
    except (AttributeError, TypeError):
        return False
    return True


def _subclass(kind: Any, stored: _Error, lost: list[str], on_lost: OnLost) -> Any:
    """A class of the same name, which prints as the original did, and guards what was lost."""

    def refuse(name: str, harmless: object = None) -> Any:
        # To print an error is no decision. `traceback` reads an AttributeError's `obj`, for one.
        callers = (str(frame.f_globals.get("__name__")) for frame in _stack())
        if any(each.partition(".")[0] in ("traceback", "logging") for each in callers):
            return harmless
        return on_lost(name)

    def guard(name: str) -> property:
        def read(error: BaseException) -> Any:
            if name in vars(error):  # The handler has set it since.
                return vars(error)[name]
            return _Args.of(raised.args_of(error), refuse) if name == "args" else refuse(name)

        return property(read, lambda error, value: vars(error).__setitem__(name, value))

    def look_further(error: BaseException, name: str) -> Any:
        try:
            return kind.__getattr__(error, name)
        except KeyError as missing:  # urllib's HTTPError looks for its file in `__dict__`.
            if name.startswith("_") or not any(each in lost for each in missing.args):
                raise AttributeError(name) from None
        return refuse(name)

    members: dict[str, Any] = {name: guard(name) for name in lost} | {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__str__": lambda error: stored.message,
        "__repr__": lambda error: stored.shown or stored.message,
        "_litequeue_lost": [name for name in lost if name != "args"],
    }
    if hasattr(kind, "__getattr__"):
        members["__getattr__"] = look_further
    if hasattr(kind, "__del__"):
        members["__del__"] = lambda error: None  # What it would close was lost.
    return raised.stand_in_class(kind.__name__, kind, members)


class _Args(tuple[Any, ...]):
    """The `args` of an error, of which some were lost. The others can be read."""

    _refuse: Callable[[str, object], Any]

    @classmethod
    def of(cls, args: tuple[Any, ...], refuse: Callable[[str, object], Any]) -> "_Args":
        guarded = cls(args)
        guarded._refuse = refuse
        return guarded

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[at] for at in range(len(self))[index])
        value = super().__getitem__(index)
        return self._refuse(f"args[{range(len(self))[index]}]", value) if value is _GONE else value

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return any(each == value for each in self)

    def __eq__(self, other: object) -> bool:
        return self[:] == other  # type: ignore[no-any-return]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self[:])


def _stack() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()))


def _find_class(name: _Class, base: type) -> Any:
    for found in _candidates(name, base):
        if isinstance(found, type) and issubclass(found, base):
            return found
    raise Misfit(f"its class {text.excerpt(f'{name.module}.{name.qualname}', 150)} is gone")


def _candidates(name: _Class, base: type) -> Iterator[Any]:
    """What may be the class of this name, the likeliest first."""
    scripts = [each for each in SCRIPT if each in sys.modules]
    # A script's class may be read back where the script is imported, and the other way round.
    same = [each for each in scripts if imported_name(each) == name.module]
    modules = [*same, name.module, *scripts] if name.in_script else [name.module, *same]
    function, _, inner = name.qualname.rpartition(".<locals>.")
    # Each handler run defines its own classes anew, and several may be under way.
    for frame in _stack() if function else ():
        if frame.f_code.co_qualname == function and frame.f_globals.get("__name__") in modules:
            first, *rest = inner.split(".")
            found = frame.f_locals.get(first)
            for part in rest:
                found = getattr(found, part, None)
            yield found
    yield from _loaded(modules, name.qualname, base)
    if not name.in_script and name.module not in sys.modules:
        try:
            importlib.import_module(name.module)
        except Exception:
            return
        yield from _loaded([name.module], name.qualname, base)


def _loaded(modules: list[str], qualname: str, base: type) -> Iterator[Any]:
    yield from (look_up(module, qualname) for module in modules)
    # One that a function has made, as botocore makes its errors, is known only to its bases. They
    # list their subclasses by age, so the newest comes first here.
    unvisited, seen = [base], set()
    while unvisited:
        kind = unvisited.pop()
        if id(kind) not in seen and not raised.is_stand_in(kind):
            seen.add(id(kind))
            if kind.__qualname__ == qualname and kind.__module__ in modules:
                yield kind
            unvisited += type.__subclasses__(kind)
