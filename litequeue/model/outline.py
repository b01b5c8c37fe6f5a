"""What it takes to enqueue a task without its code. Workers store one outline for each task.

It has no parameter's default value, which is the worker's to fill in, and may be a secret.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import Struct

from litequeue.model.codec import hints, messages, signature
from litequeue.model.codec.calls import Codec
from litequeue.model.codec.equality import digest
from litequeue.model.codec.signature import Signature
from litequeue.model.codec.typed_json import Misfit, TooLarge
from litequeue.model.errors import InvalidArguments, InvalidType, InvalidValue
from litequeue.model.options import Options

Kind = Literal[
    "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL", "KEYWORD_ONLY", "VAR_KEYWORD"
]

_JSON_HINTS = (Any, NoneType, bool, int, float, str, list, dict, *hints.UNIONS)
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Parameter(Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind = "POSITIONAL_OR_KEYWORD"
    has_default: bool = False
    #: Whether that default is None, which it then takes whatever its hint says.
    takes_none: bool = False
    #: A JSON Schema that takes all that its hint does. None if that could be anything.
    schema: str | None = None
    #: Whether the handler gets the JSON value as it is, and not rebuilt as another type.
    is_json: bool = False
    #: For `unique_for`, to which a default that was passed is the same as one that was left out.
    default_digest: str | None = None

    def __str__(self) -> str:
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(self.kind, "")
        hint = f": {messages.type_name(self.schema)}" if self.schema and not stars else ""
        return f"{stars}{self.name}{hint}{' = ...' * self.has_default}"


class TaskOutline(Struct, frozen=True, omit_defaults=True):
    #: The task's name, and the defaults of its jobs.
    options: Options
    parameters: tuple[Parameter, ...]
    has_limit: bool = False
    #: Whether a decorator gets the call first, and can tell which arguments were keywords.
    is_wrapped: bool = False
    #: Whether a call is stored as `args` and `kwargs`, as that of a Django task is.
    packs_call: bool = False

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        injected: Collection[str],
        options: Options,
        limited: bool,
    ) -> "TaskOutline":
        source, every = signature.source_of(function), signature.signature_of(function).parameters
        parameters = (
            _parameter(source, each) for each in every.values() if each.name not in injected
        )
        return cls(options, tuple(parameters), limited, not signature.is_bare(function))

    @property
    def name(self) -> str:
        return self.options.task

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    def call_from(self, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The call for an object of arguments by name, in which `*args` is a list."""
        args, kwargs = list[Any](), dict(named)
        ahead = [
            each for each in self.parameters if each.kind not in ("KEYWORD_ONLY", "VAR_KEYWORD")
        ]
        while ahead and (ahead[-1].kind == "POSITIONAL_OR_KEYWORD" or ahead[-1].name not in named):
            ahead.pop()
        for each in ahead:
            if each.name not in named:
                raise InvalidArguments(
                    f"The arguments do not fit {self.name!r}: {ahead[-1].name!r} goes by position, "
                    f"so give {each.name!r} too."
                )
            value = kwargs.pop(each.name)
            if each.kind == "VAR_POSITIONAL" and not isinstance(value, list):
                raise InvalidArguments(
                    f"The arguments do not fit {self.name!r}: give {each.name!r} as a list."
                )
            args += value if each.kind == "VAR_POSITIONAL" else [value]
        return args, kwargs

    def stand_in(self) -> Callable[..., Any]:
        """A function with these parameters and no hints, which refuses to be called."""

        def function(*args: Any, **kwargs: Any) -> None:
            raise InvalidType(
                f"Task {self.name!r} came from lq.named, which has no code to call. Enqueue it."
            )

        function.__name__ = function.__qualname__ = self.name
        function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(
                    each.name,
                    getattr(inspect.Parameter, each.kind),
                    default=... if each.has_default else inspect.Parameter.empty,
                )
                for each in self.parameters
            ],
        )
        return function


def _parameter(source: Any, given: inspect.Parameter) -> Parameter:
    schema, is_json, default_digest = None, False, None
    has_default = given.default is not given.empty
    # To resolve a hint is to run it. One that fails is reported when a job needs it.
    with suppress(Exception):
        hint = signature.parameter_hint(source, given)
        schema = messages.MessageType(hint, None).json_schema()
        is_json = _is_json(get_args(hint)[0] if given.kind is given.VAR_POSITIONAL else hint)
        if is_json and has_default:
            default_digest = digest(given.default)
    kind: Any = given.kind.name
    takes_none = given.default is None
    return Parameter(given.name, kind, has_default, takes_none, schema, is_json, default_digest)


def _is_json(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    if kind is dict and get_args(hint)[:1] not in ((), (str,)):
        return False
    return kind is Literal or (kind in _JSON_HINTS and all(map(_is_json, get_args(hint))))


class OutlineCodec(Codec):
    """Stores JSON values as they are, for the worker to rebuild by its hints."""

    def __init__(self, outline: TaskOutline, max_payload: int) -> None:
        super().__init__(outline.stand_in(), outline.name, max_payload)
        self._outline = outline
        self._parameters = {each.name: each for each in outline.parameters}
        self._packed = Codec(lambda args, kwargs: None, outline.name, max_payload)

    def _inspect(self) -> Signature:
        found = Signature(self._function)
        found.is_wrapped = self._outline.is_wrapped
        self._signature = found
        return found

    def encode_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[str, str | None]:
        self._check_call(args, kwargs)
        if self._outline.packs_call:
            return self._packed.encode_arguments((list(args), kwargs), {})
        text, note = super().encode_arguments(args, kwargs)
        for name, data in _split_object(text).items():
            parameter, value = self._parameters[name], bytes(data).decode()
            if parameter.schema is None or (parameter.takes_none and value == "null"):
                continue
            if misfit := messages.misfit_for_schema(parameter.schema, value):
                raise InvalidArguments(
                    f"The argument {name!r} does not fit {self._outline}: {misfit}."
                )
        return text, note

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Its errors show the parameters, and give no advice about code that is elsewhere."""
        found = self._signature or self._inspect()
        try:
            named = found.bind(args, kwargs)
        except Misfit as misfit:
            raise InvalidArguments(f"The arguments do not fit {self._outline}: {misfit}.") from None
        for name, value in named.items():
            try:
                found.types[name].encode(value, self._most_to_encode)
            except Misfit as misfit:
                raise InvalidArguments(
                    f"Cannot store the argument {name!r} of {self._name!r}: {misfit}. Without a "
                    "task's code, pass JSON's own types, such as ISO text for a datetime and a "
                    "dict for a dataclass."
                ) from None
            except TooLarge:
                raise self._refusals.too_large("arguments", None) from None

    def fingerprint(self, text: str, note: str | None = None) -> str:
        """The same as the task's own code gives."""
        if self._outline.packs_call:
            return self._packed.fingerprint(text, note)
        digests = {}
        for name, value in self._decode_named(self._inspect(), text, None).items():
            if not (parameter := self._parameters[name]).is_json:
                raise InvalidValue(
                    f"unique_for compares {name!r} by its type, which only the code of "
                    f"{self._name!r} knows. Give a key as well, to say what a duplicate is."
                )
            if (found := digest(value)) != parameter.default_digest:
                digests[name] = found
        return digest(digests)
