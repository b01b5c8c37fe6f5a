"""Restates type hints in forms that msgspec can decode, and tells what a hint reaches."""

import dataclasses
import functools
import sys
import typing
from collections import abc, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin

import msgspec

from litequeue.model.codec.equality import is_pydantic_model

UNIONS = (Union, UnionType)
#: Hints that a list satisfies, and that msgspec does not know.
ITERABLES = (abc.Iterable, abc.Reversible, abc.Container)
_ABSTRACT_COLLECTIONS = (*ITERABLES, abc.Sequence, abc.Collection)
#: They say something about a field or a value, and nothing about its type.
_QUALIFIERS = ("Annotated", "Final", "Required", "NotRequired", "ReadOnly")


class StandIn(type):
    """The kind of the classes that take the place of a hint, so that msgspec calls our hook."""

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what the hook returns.


class Recursion(StandIn):
    """Stands for an alias where it occurs in itself."""

    hint: Any


class ModelUnion(StandIn):
    """Stands for a union with a Pydantic model in it."""

    members: tuple[Any, ...]


def evaluate(annotation: Any, scope: dict[str, Any], local: dict[str, Any]) -> Any:
    # One at a time: on a whole function, one unknown name makes `get_type_hints` raise.
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return typing.get_type_hints(holder, scope, local, include_extras=True)["hint"]


class Restatement:
    """`hint` as msgspec needs it. `scope` holds the names that it may refer to."""

    def __init__(self, hint: Any, scope: dict[str, Any]) -> None:
        self._scope = scope
        self._recursions: list[tuple[Any, Recursion]] = []
        self.has_model_union = False
        self.hint = self._restate(hint, ())

    def _restate(self, hint: Any, within: tuple[Any, ...]) -> Any:
        """`within` are the aliases whose values enclose `hint`."""
        origin: Any = get_origin(hint)
        before = get_args(hint)
        # msgspec allows no class of ours in a union, so the whole union is stood in for.
        if any(part in within for part in (before if origin in UNIONS else (hint,))):
            return self._recursion(hint)
        if isinstance(hint, ForwardRef):  # Left by `get_type_hints` in an alias that names itself.
            return self._restate(evaluate(hint, self._scope, {}), (*within, hint))
        if _is_alias(origin or hint):
            return self._restate(_value_of(hint), (*within, hint))
        if origin is Literal:
            return hint
        after = tuple(self._restate(part, within) for part in before)
        if (origin or hint) in ITERABLES:
            return list[after] if after else list  # type: ignore[valid-type]
        if origin in UNIONS:
            members = tuple(member for part in after for member in _members(part))
            if sum(each is not NoneType for each in members) > 1 and any(map(is_model, members)):
                self.has_model_union = True
                return ModelUnion("ModelUnion", (), {"members": members})
        if all(old is new for old, new in zip(before, after, strict=True)):
            return real_class(hint)
        return (Union if origin in UNIONS else origin)[after]

    def _recursion(self, hint: Any) -> Recursion:
        for known, stand_in in self._recursions:
            if known == hint:
                return stand_in
        stand_in = Recursion("Recursion", (), {})
        self._recursions.append((hint, stand_in))
        stand_in.hint = self._restate(hint, ())
        return stand_in


def _members(hint: Any) -> Iterator[Any]:
    """The members of a union, and of those in it."""
    inner = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if is_model(inner):
        yield inner
    elif isinstance(inner, ModelUnion):
        yield from inner.members
    elif get_origin(hint) in UNIONS:
        for part in get_args(hint):
            yield from _members(part)
    else:
        yield hint


def is_model(hint: Any) -> bool:
    return isinstance(hint, type) and is_pydantic_model(hint)


def real_class(kind: Any) -> Any:
    """`datetime` for freezegun's `FakeDatetime`, and likewise for dates; else `kind` itself."""
    # While time is frozen, the name `datetime` means the fake in our modules too.
    if isinstance(kind, type) and kind.__module__ == "freezegun.api":
        return kind.__bases__[0]
    return kind


def _is_alias(hint: Any) -> bool:
    # By name, as `typing_extensions` has a class of its own.
    return type(hint).__name__ == "TypeAliasType"


def _value_of(hint: Any) -> Any:
    """What a `type` alias stands for, with its arguments filled in."""
    alias = get_origin(hint) or hint
    scope = getattr(sys.modules.get(alias.__module__), "__dict__", {})
    local = {each.__name__: each for each in (alias, *alias.__type_params__)}
    value = evaluate(alias.__value__, scope, local)
    given = dict(zip(alias.__type_params__, get_args(hint), strict=False))
    if isinstance(value, typing.TypeVar):
        return given.get(value, value)
    if given and (variables := getattr(value, "__parameters__", ())):
        return value[tuple(given.get(variable, variable) for variable in variables)]
    return value


def shape_of(hint: Any) -> msgspec.inspect.Type:
    try:
        return msgspec.inspect.type_info(Restatement(hint, {}).hint)
    except (TypeError, NameError, ValueError, msgspec.MsgspecError):
        # A field of a Pydantic model, with a hint that only it supports.
        return msgspec.inspect.AnyType()


class Place:
    """What a hint allows at one place in a value: any of `hints`. It leads to the places within."""

    def __init__(
        self, hints: list[Any], scope: dict[str, Any], known: "dict[Any, Place] | None" = None
    ) -> None:
        self._scope = scope
        #: Shared by the places of one hint, so that a recursive one has only a few.
        self._known = {} if known is None else known
        members = [member for hint in hints for member in _alternatives(hint, scope)]
        self._members = [(get_origin(each) or each, get_args(each)) for each in members]
        origins = [origin for origin, _ in self._members]
        #: Whether the hint says nothing here, so that JSON's own types are decoded.
        self.is_open = Any in origins or object in origins
        #: The hints that a tuple or a set may satisfy, though they are decoded as a list.
        self.abstract = tuple(each for each in origins if each in _ABSTRACT_COLLECTIONS)
        self.takes_none = self.is_open or NoneType in origins

    def item(self, position: int) -> "Place":
        by_position, others = self._items
        return by_position[position] if position < len(by_position) else others

    def value(self, key: Any) -> "Place":
        by_name, others = self._values
        return by_name.get(key, others) if by_name else others

    @functools.cached_property
    def key(self) -> "Place":
        return self._inner([args[0] for args in self._mappings()])

    @functools.cached_property
    def _values(self) -> "tuple[dict[str, Place], Place]":
        by_name: dict[str, Place] = {}
        for origin, _ in self._members:
            if hasattr(origin, "__total__"):  # A TypedDict.
                by_name |= places_of_fields(origin)
        return by_name, self._inner([args[-1] for args in self._mappings()])

    @functools.cached_property
    def _items(self) -> "tuple[list[Place], Place]":
        by_position, others = [], []
        for origin, args in self._members:
            if _is_subclass(origin, tuple) and hasattr(origin, "_fields"):
                by_position = [places_of_fields(origin)[name] for name in origin._fields]
            elif origin is tuple and args and args[-1] is not ...:
                by_position = [self._inner([each]) for each in args]
            elif origin in _ABSTRACT_COLLECTIONS or (
                _is_subclass(origin, (list, tuple, abc.Set)) or origin is abc.MutableSequence
            ):
                others.append(args[0] if args else Any)
        return by_position, self._inner(others)

    def _mappings(self) -> list[tuple[Any, ...]]:
        return [
            args or (Any, Any)
            for origin, args in self._members
            if _is_subclass(origin, abc.Mapping) and not hasattr(origin, "__total__")
        ]

    def _inner(self, hints: list[Any]) -> "Place":
        if self.is_open:
            return self
        place = Place(hints, self._scope, self._known)
        try:
            return self._known.setdefault(tuple(hints), place)
        except TypeError:  # `Annotated` may hold anything.
            return place


def _is_subclass(hint: Any, base: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, base)


def _alternatives(hint: Any, scope: dict[str, Any]) -> Iterator[Any]:
    """The classes and generics that a hint stands for, through its unions and aliases."""
    origin = get_origin(hint)
    inner: tuple[Any, ...]
    if origin in UNIONS:
        inner = get_args(hint)
    elif origin is Literal:
        inner = tuple(map(type, get_args(hint)))
    elif origin and getattr(origin, "__name__", None) in _QUALIFIERS:
        inner = get_args(hint)[:1]
    elif isinstance(hint, typing.TypeVar):
        inner = (hint.__bound__ or Any,)
    elif isinstance(hint, typing.NewType):
        inner = (hint.__supertype__,)
    elif isinstance(hint, ForwardRef | str) or _is_alias(origin or hint):
        try:
            inner = (_value_of(hint) if _is_alias(origin or hint) else evaluate(hint, scope, {}),)
        except NameError:
            inner = (Any,)
    else:
        yield NoneType if hint is None else hint
        return
    for each in inner:
        yield from _alternatives(each, scope)


#: The place of a value that has no hint.
ANYTHING = Place([Any], {})


@functools.lru_cache(maxsize=1024)
def places_of_fields(kind: Any) -> dict[str, Place]:
    """By name, for any class with fields."""
    hinted = {}
    if is_model(kind):
        hinted = {name: field.annotation for name, field in kind.model_fields.items()}
    else:
        with suppress(NameError, TypeError):
            hinted = typing.get_type_hints(kind)
    scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    return defaultdict(lambda: ANYTHING, {name: Place([h], scope) for name, h in hinted.items()})


def _reachable(hint: Any) -> list[Any]:
    """A hint, and all those in its arguments, its fields and theirs."""
    found = [hint]
    for each in found:
        found += [part for part in _parts(each) if part not in found]
    return found


def has_abstract_collection(hint: Any) -> bool:
    """Whether some part of a hint may be a tuple or a set, though it is decoded as a list."""
    return any(each in _ABSTRACT_COLLECTIONS for each in _reachable(hint))


def _parts(hint: Any) -> list[Any]:
    if origin := get_origin(hint):
        return [origin, *get_args(hint)]
    if is_model(hint):
        return [field.annotation for field in hint.model_fields.values()]
    with suppress(NameError):
        if _is_alias(hint):
            return [_value_of(hint)]
        marks = ("__attrs_attrs__", "__struct_fields__", "_fields", "__total__")
        if dataclasses.is_dataclass(hint) or any(hasattr(hint, mark) for mark in marks):
            return list(typing.get_type_hints(hint).values())
    return []
