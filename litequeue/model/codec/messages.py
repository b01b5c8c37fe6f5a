"""A message or a checkpoint as text. Its writer has no hint for it, and its reader gives one.

The reader's hint is stored as a JSON Schema, by which a sender that lacks the hint can tell what
cannot fit it. A schema must take all that its hint takes. Those that msgspec and Pydantic write do
not: they refuse a number for a `Decimal`, a repeated member of a set, a missing tag, and whatever a
validator would have converted. So ours say only what is sure, in the few keywords that `_misfit`
knows.
"""

import enum
import functools
import json
import operator
from datetime import date, datetime, time, timedelta
from pathlib import PurePath
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

import msgspec
from msgspec import inspect as shapes

from litequeue.model.codec import hints, hooks
from litequeue.model.codec.details import Finder, join, split
from litequeue.model.codec.hooks import JobHandle, MakeHandle
from litequeue.model.codec.typed_json import (
    MAX_DEPTH,
    BadHint,
    Misfit,
    TooLarge,
    TypedJson,
    measure,
)
from litequeue.model.errors import InvalidArguments, InvalidType
from litequeue.model.text import excerpt, some

# Any of these may matter under the reader's hint.
_FINDER = Finder(containers=True, models=True, kinds=True)


def encode(what: str, value: object, most_bytes: int, make_handle: MakeHandle | None) -> str:
    """Raises `InvalidArguments` for a value that is too large, or that JSON cannot hold.

    `what` begins the error's message, as in "The checkpoint".
    """
    try:
        if isinstance(value, list | tuple | set | frozenset | dict):
            # Only the receiver knows what its items are to be.
            if measure(value, most_bytes, MAX_DEPTH) >= MAX_DEPTH:
                raise Misfit(f"it contains itself, or is nested {MAX_DEPTH} levels deep")
            if b"null" in (data := hooks.to_json(value)):
                _refuse_nan(value)
        else:
            typed = TypedJson(lambda: type(value), {}, make_handle=make_handle, notes_kinds=True)
            data, _, _ = typed.encode(value, most_bytes)
        if len(data) > most_bytes:
            raise TooLarge
        return join(data, _FINDER.find(value, hints.ANYTHING))
    except TooLarge:
        raise InvalidArguments(
            f"{what} is over max_payload, {most_bytes:,} bytes. Keep the data elsewhere, and give "
            "its id or path."
        ) from None
    except (Misfit, TypeError, ValueError) as error:
        if advice := hooks.orm_advice(value, "Pass"):
            raise InvalidArguments(f"{what} cannot be stored: {advice}") from None
        raise InvalidArguments(
            f"{what} cannot be stored: {excerpt(str(error))}. Give a value of a type that a task "
            "could take as an argument."
        ) from None


def _refuse_nan(value: object) -> None:
    """msgspec writes NaN and infinity as `null`, where the standard library can raise."""
    plain = msgspec.to_builtins(value, enc_hook=lambda v: float(v) if isinstance(v, float) else "")
    json.dumps(plain, allow_nan=False)


class MessageType:
    """The type that `call` asks for. Refuses one that no stored value could have."""

    def __init__(self, hint: object, make_handle: MakeHandle | None, call: str = "receive") -> None:
        self._hint = hint
        self._typed = TypedJson(lambda: hint, {}, make_handle=make_handle)
        try:
            if isinstance(hint, str | int | float):
                timeout = ", and a timeout by name" if call.endswith("receive") else ""
                raise BadHint(f"it is a value. Give a type such as bool{timeout}")
            self._typed.prepare()
        except BadHint as error:
            raise InvalidType(f"{call} cannot take this type: {error}.") from None

    def decode(self, text: str) -> Any:
        return self._typed.decode(*split(text))

    def misfit(self, text: str) -> str | None:
        """Why a message is not of this type, if it is not."""
        try:
            self.decode(text)
        except Misfit as misfit:
            return str(misfit)
        return None

    def json_schema(self) -> str | None:
        """A schema that takes all that this type takes, or None if that could be anything."""
        try:
            return _schema_of(self._hint)
        except TypeError:  # The hint cannot be hashed.
            return _schema_of.__wrapped__(self._hint)


@functools.lru_cache(maxsize=256)
def _schema_of(hint: Any) -> str | None:
    schema = _of_hint(hint)
    return msgspec.json.encode(schema).decode() if schema else None


def misfit_for_schema(schema: str, text: str) -> str | None:
    """Why a message cannot be of the type with this `json_schema`. None if it may be."""
    try:
        return _misfit(msgspec.json.decode(schema), msgspec.json.decode(split(text)[0]))
    except (msgspec.DecodeError, RecursionError) as error:
        return excerpt(str(error))


def type_name(schema: str) -> str:
    """What to call the type with this `json_schema`, such as "bool" or "list[Approval]"."""
    return excerpt(_title(msgspec.json.decode(schema)), 100)


# From a hint to its schema.

Schema = dict[str, Any]

_SIMPLE: dict[type, Schema] = {
    shapes.NoneType: {"title": "None", "type": ["null"]},
    shapes.BoolType: {"title": "bool", "type": ["boolean"]},
    shapes.IntType: {"title": "int", "type": ["integer"]},
    shapes.FloatType: {"title": "float", "type": ["number"]},
    shapes.StrType: {"title": "str", "type": ["string"]},
    shapes.BytesType: {"title": "bytes", "type": ["string"]},
    shapes.DecimalType: {"title": "Decimal", "type": ["string", "number"]},
    shapes.DateTimeType: {"title": "datetime", "type": ["string"], "format": "date-time"},
    shapes.DateType: {"title": "date", "type": ["string"], "format": "date"},
    shapes.TimeType: {"title": "time", "type": ["string"], "format": "time"},
    shapes.TimeDeltaType: {"title": "timedelta", "type": ["string"], "format": "duration"},
    shapes.UUIDType: {"title": "UUID", "type": ["string"], "format": "uuid"},
}
_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_RECORDS = (shapes.DataclassType, shapes.TypedDictType, shapes.StructType, shapes.NamedTupleType)
_JSON_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


def _of_hint(hint: Any, within: tuple[Any, ...] = ()) -> Schema:
    """`within` are the classes that enclose this place. One that recurs is not described again."""
    return _of_shape(hints.shape_of(hint), within)


def _of_shape(shape: shapes.Type, within: tuple[Any, ...]) -> Schema:
    if simple := _SIMPLE.get(type(shape)):
        bounds = {word: getattr(shape, name, None) for name, word in _BOUNDS.items()}
        return simple | {word: bound for word, bound in bounds.items() if bound is not None}
    match shape:
        case shapes.Metadata():
            return _of_shape(shape.type, within)
        case shapes.UnionType():
            return _any_of([_of_shape(member, within) for member in shape.types])
        case shapes.LiteralType():
            return _one_of(list(shape.values))
        case shapes.EnumType():
            # One with a `_missing_` of its own, as every `Flag` has, takes other values too.
            owner = next(base for base in shape.cls.__mro__ if "_missing_" in vars(base))
            values = {"enum": [each.value for each in shape.cls]} if owner is enum.Enum else {}
            return {"title": shape.cls.__name__, **values}
        case shapes.CollectionType():
            item = _of_shape(shape.item_type, within)
            return {"title": f"list[{_title(item)}]", "type": ["array"], "items": item}
        case shapes.TupleType():
            items = [_of_shape(each, within) for each in shape.item_types]
            name = f"tuple[{', '.join(map(_title, items))}]"
            length = {"minItems": len(items), "maxItems": len(items)}
            return {"title": name, "type": ["array"], "prefixItems": items or [{}], **length}
        case shapes.DictType():
            part = _of_shape(shape.value_type, within)
            name = f"dict[{_title(_of_shape(shape.key_type, within))}, {_title(part)}]"
            return {"title": name, "type": ["object"], "additionalProperties": part}
        case shapes.CustomType():
            return _of_class(shape.cls, within)
    return _of_record(shape, within) if isinstance(shape, _RECORDS) else {}


def _any_of(members: list[Schema]) -> Schema:
    return {"title": " | ".join(map(_title, members)), "anyOf": members}


def _one_of(values: list[Any]) -> Schema:
    return {"title": " | ".join(map(_as_json, values)), "enum": values}


def _of_record(shape: Any, within: tuple[Any, ...]) -> Schema:
    name = (get_origin(shape.cls) or shape.cls).__name__
    if isinstance(shape, shapes.NamedTupleType) or getattr(shape, "array_like", False):
        return {"title": name, "type": ["array"]}
    schema: Schema = {"title": name, "type": ["object"]}
    if shape.cls not in within:
        within = (*within, shape.cls)
        schema["properties"] = {f.encode_name: _of_shape(f.type, within) for f in shape.fields}
        schema["required"] = [field.encode_name for field in shape.fields if field.required]
    return schema


def _of_class(kind: Any, within: tuple[Any, ...]) -> Schema:
    if isinstance(kind, hints.ModelUnion):
        return _any_of([_of_hint(member, within) for member in kind.members])
    kind = get_origin(kind) or kind
    if isinstance(kind, hints.Recursion) or kind is object:
        return {}
    schema: Schema = {"title": kind.__name__}
    if issubclass(kind, JobHandle):
        schema["type"] = ["integer"]
    elif issubclass(kind, PurePath):
        schema["type"] = ["string", "object"]
    elif hints.is_model(kind) and _is_read_by_fields(kind):
        schema |= _of_model(kind)
    return schema


def _is_read_by_fields(model: Any) -> bool:
    validators = model.__pydantic_decorators__
    own_bases = [base for base in model.__mro__ if base.__module__ != "pydantic.main"]
    return not (
        model.__pydantic_root_model__
        or model.__pydantic_custom_init__
        or validators.root_validators
        or any(each.info.mode != "after" for each in validators.model_validators.values())
        or any("__get_pydantic_core_schema__" in vars(base) for base in own_bases)
    )


def _of_model(model: Any) -> Schema:
    decorators = model.__pydantic_decorators__
    validators = (*decorators.field_validators.values(), *decorators.validators.values())
    converted = {name for each in validators for name in each.info.fields}
    fields = {name: f for name, f in model.model_fields.items() if f.validation_alias is None}
    properties = {
        name: _of_model_field(field.annotation, model.model_config)
        for name, field in fields.items()
        if not field.metadata and converted.isdisjoint((name, "*"))
    }
    required = [name for name, field in fields.items() if field.is_required()]
    return {"type": ["object"], "properties": properties, "required": required}


def _of_model_field(hint: Any, config: dict[str, Any]) -> Schema:
    if hint in (bool, int, float):  # Pydantic converts these into each other, and from text.
        return {"title": hint.__name__, "type": ["boolean", "number", "string"]}
    if hint is str and not config.get("coerce_numbers_to_str"):
        return _SIMPLE[shapes.StrType]
    if get_origin(hint) is Literal and all(type(each) is str for each in get_args(hint)):
        return _one_of(list(get_args(hint)))
    return {}


def _title(schema: Schema) -> str:
    return str(schema.get("title", "Any"))


# Checking a value against a schema.


def _misfit(schema: Schema, value: Any, path: str = "$") -> str | None:
    """Why plain JSON values cannot be of the hint that `schema` was made from, if they cannot."""
    if "anyOf" in schema:
        causes = [_misfit(member, value, path) for member in schema["anyOf"]]
        if not all(causes):
            return None
        # If just one member is of the right JSON type, its cause says the most.
        close = [c for m, c in zip(schema["anyOf"], causes, strict=True) if _has_type(m, value)]
        if len(close) == 1:
            return close[0]
    if cause := _own_misfit(schema, value):
        return cause if path == "$" else f"{cause} - at `{excerpt(path, 100)}`"
    parts: list[tuple[Schema, Any, str]] = []
    if isinstance(value, dict):
        known, other = schema.get("properties", {}), schema.get("additionalProperties", {})
        parts = [(known.get(name, other), part, f"{path}.{name}") for name, part in value.items()]
    elif isinstance(value, list):
        items = schema.get("prefixItems") or [schema.get("items", {})] * len(value)
        parts = [(items[at], part, f"{path}[{at}]") for at, part in enumerate(value)]
    return next(filter(None, (_misfit(*part) for part in parts if part[0])), None)


def _has_type(schema: Schema, value: Any) -> bool:
    return "type" not in schema or any(each in schema["type"] for each in _JSON_TYPES[type(value)])


def _own_misfit(schema: Schema, value: Any) -> str | None:
    expected = f"Expected `{excerpt(_title(schema), 100)}`"
    if "anyOf" in schema or not _has_type(schema, value):
        return f"{expected}, got `{'null' if value is None else type(value).__name__}`"
    if "enum" in schema and value not in schema["enum"]:
        return f"Expected one of {excerpt(some([*map(_as_json, schema['enum'])], 10))}"
    if missing := [name for name in schema.get("required", ()) if name not in value]:
        return f"{expected}, which needs the field `{missing[0]}`"
    if "maxItems" in schema and not schema["minItems"] <= len(value) <= schema["maxItems"]:
        return f"{expected}, got a list of {len(value):,}"
    for name, word in _BOUNDS.items():
        if word in schema and not getattr(operator, name)(value, schema[word]):
            return f"{expected} with the {word} {schema[word]}"
    if kind := _FORMATS.get(schema.get("format", "")):
        try:
            msgspec.convert(value, hints.real_class(kind))
        except msgspec.ValidationError as error:
            return str(error)
    return None


def _as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
