"""Finds a field in stored JSON that the hinted class lacks, and that decoding would drop."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain, repeat
from typing import Any, get_args, get_origin

from msgspec import inspect as shapes

from litequeue.model.codec import hints

_RECORDS = (shapes.DataclassType, shapes.StructType, shapes.TypedDictType)
_LEAVES = (str, int, float, bool, type(None))

#: Takes what `UnknownFields.find` takes, and gives what it gives.
_Finder = Callable[[Any, Any], str | None]


class UnknownFields:
    """For one hint, as msgspec needs it."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self._custom: dict[type, _Finder] = {}

    @cached_property
    def _shape(self) -> shapes.Type:
        return hints.shape_of(self._hint)

    def find(self, stored: Any, kept: Any) -> str | None:
        """The name of a field that is unknown, if there is one. Both values are plain JSON.

        `kept` is `stored` after it was decoded and encoded again, or None if that failed. A name in
        it is never unknown, as a serializer may write names that no field has.
        """
        return self._find(self._shape, stored, kept)

    def _find(self, shape: shapes.Type, stored: Any, kept: Any) -> str | None:
        if type(stored) in _LEAVES:
            return None
        if isinstance(shape, shapes.Metadata):
            return self._find(shape.type, stored, kept)
        if isinstance(shape, shapes.UnionType):
            return _first(self._find(member, stored, kept) for member in shape.types)
        if isinstance(shape, shapes.CustomType):
            if shape.cls not in self._custom:
                self._custom[shape.cls] = self._finder_for(shape.cls)
            return self._custom[shape.cls](stored, kept)
        if isinstance(stored, dict):
            return self._in_object(shape, stored, kept)
        return self._in_array(shape, stored, kept if isinstance(kept, list) else [])

    def _in_object(self, shape: shapes.Type, stored: dict[str, Any], kept: Any) -> str | None:
        if isinstance(shape, shapes.DictType):
            return self._among(dict.fromkeys(stored, shape.value_type), stored, kept)
        if not isinstance(shape, _RECORDS) or getattr(shape, "array_like", False):
            return None
        fields = {field.encode_name: field.type for field in shape.fields}
        if isinstance(shape, shapes.StructType) and shape.tag_field:
            if stored.get(shape.tag_field) != shape.tag:
                return None  # It is another member of a union.
            fields[shape.tag_field] = shapes.AnyType()
        return self._among(fields, stored, kept)

    def _among(self, fields: dict[str, shapes.Type], stored: Any, kept: Any) -> str | None:
        if not isinstance(stored, dict):
            return None
        kept = kept if isinstance(kept, dict) else {}
        return _first(
            self._find(fields[name], part, kept.get(name)) if name in fields else name
            for name, part in stored.items()
            if name in fields or name not in kept
        )

    def _in_array(self, shape: shapes.Type, stored: list[Any], kept: list[Any]) -> str | None:
        items: Iterable[shapes.Type]
        if isinstance(shape, shapes.CollectionType):
            items = repeat(shape.item_type)
        elif isinstance(shape, shapes.TupleType):
            items = shape.item_types
        elif isinstance(shape, shapes.NamedTupleType) or (
            isinstance(shape, shapes.StructType) and shape.array_like
        ):
            tag = [shape.tag] if isinstance(shape, shapes.StructType) and shape.tag_field else []
            if stored[: len(tag)] != tag:
                return None
            if len(stored) > len(tag) + len(shape.fields):
                return f"{shape.cls.__name__}[{len(shape.fields)}]"
            items = [*(shapes.AnyType() for _ in tag), *(field.type for field in shape.fields)]
        else:
            return None
        return _first(map(self._find, items, stored, chain(kept, repeat(None))))

    def _finder_for(self, kind: type) -> _Finder:
        if isinstance(kind, hints.Recursion):
            shape = hints.shape_of(kind.hint)
            return lambda stored, kept: self._find(shape, stored, kept)
        if isinstance(kind, hints.ModelUnion):
            return self._finder_for_union(kind.members)
        if hints.is_model(kind):
            return self._finder_for_model(kind)
        return lambda stored, kept: None

    def _finder_for_union(self, members: Iterable[Any]) -> _Finder:
        every = [_shape_in_model(member) for member in members]
        objects = (*_RECORDS, shapes.CustomType, shapes.DictType, shapes.AnyType)

        def find(stored: Any, kept: Any) -> str | None:
            if isinstance(stored, list):
                possible = [each for each in every if isinstance(each, shapes.CollectionType)]
            else:
                possible = [each for each in every if isinstance(each, objects)]  # type: ignore[misc]
            found = [self._find(shape, stored, kept) for shape in possible]
            if all(found):
                return _first(found)
            # Another member has the field, which is of no use if the value became this one.
            became = (kept and not self._find(shape, kept, None) for shape in possible)
            return _first(name for name, fits in zip(found, became, strict=True) if fits)

        return find

    def _finder_for_model(self, model: Any) -> _Finder:
        fields: dict[str, shapes.Type] = {}
        for name, field in model.model_fields.items():
            shape = _shape_in_model(field.annotation)
            for alias in (name, field.serialization_alias, field.validation_alias):
                for choice in getattr(alias, "choices", [alias]):
                    path = getattr(choice, "path", [choice])
                    fields[path[0]] = shape if len(path) == 1 else shapes.AnyType()
        if model.__pydantic_root_model__:
            return lambda stored, kept: self._find(fields["root"], stored, kept)
        if model.model_config.get("extra") == "allow":
            return lambda stored, kept: self._among(fields, stored, kept or stored)
        return lambda stored, kept: self._among(fields, stored, kept)


def _shape_in_model(hint: Any) -> shapes.Type:
    """Pydantic also takes unions that msgspec refuses, such as one of two dataclasses."""
    shape, origin, args = hints.shape_of(hint), get_origin(hint), get_args(hint)
    if not (args and isinstance(shape, shapes.AnyType)):
        return shape
    if origin in hints.UNIONS:
        return shapes.CustomType(hints.ModelUnion("ModelUnion", (), {"members": args}))
    if origin is dict:
        return shapes.DictType(shape, _shape_in_model(args[1]))
    is_uniform = len(args) == 1 or args[-1] is ...
    return shapes.ListType(_shape_in_model(args[0])) if is_uniform else shape


def _first(found: Iterable[str | None]) -> str | None:
    return next((name for name in found if name is not None), None)
