"""Finds a field in stored JSON that the hinted class lacks, and that decoding would drop."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from msgspec import inspect as shapes

from litequeue.model.codec import hints

_RECORDS = (shapes.DataclassType, shapes.StructType, shapes.TypedDictType)
_LEAVES = (str, int, float, bool, type(None))

#: Takes plain JSON values, and gives the name of a field that is unknown, if there is one.
_Finder = Callable[[Any], str | None]


class UnknownFields:
    """For one hint, as msgspec needs it. In doubt, as with a custom serializer, it finds none."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self._custom: dict[type, _Finder] = {}

    @cached_property
    def _shape(self) -> shapes.Type:
        return hints.shape_of(self._hint)

    def find(self, stored: Any) -> str | None:
        return self._find(self._shape, stored)

    def _find(self, shape: shapes.Type, stored: Any) -> str | None:
        if type(stored) in _LEAVES:
            return None
        if isinstance(shape, shapes.Metadata):
            return self._find(shape.type, stored)
        if isinstance(shape, shapes.UnionType):
            return _first(self._find(member, stored) for member in shape.types)
        if isinstance(shape, shapes.CustomType):
            if shape.cls not in self._custom:
                self._custom[shape.cls] = self._finder_for(shape.cls)
            return self._custom[shape.cls](stored)
        if isinstance(stored, dict):
            return self._in_object(shape, stored)
        return self._in_array(shape, stored)

    def _in_object(self, shape: shapes.Type, stored: dict[str, Any]) -> str | None:
        if isinstance(shape, shapes.DictType):
            return _first(self._find(shape.value_type, part) for part in stored.values())
        if not isinstance(shape, _RECORDS) or getattr(shape, "array_like", False):
            return None
        fields = {field.encode_name: field.type for field in shape.fields}
        if isinstance(shape, shapes.StructType) and shape.tag_field:
            if stored.get(shape.tag_field) != shape.tag:
                return None  # It is another member of a union.
            fields[shape.tag_field] = shapes.AnyType()
        return self._among(fields, stored)

    def _among(self, fields: dict[str, shapes.Type], stored: dict[str, Any]) -> str | None:
        return _first(
            self._find(fields[name], part) if name in fields else name
            for name, part in stored.items()
        )

    def _in_array(self, shape: shapes.Type, stored: list[Any]) -> str | None:
        if isinstance(shape, shapes.CollectionType):
            return _first(self._find(shape.item_type, part) for part in stored)
        if isinstance(shape, shapes.TupleType):
            return _first(map(self._find, shape.item_types, stored))
        if isinstance(shape, shapes.StructType) and shape.array_like:
            if shape.tag_field and stored[:1] != [shape.tag]:
                return None
            stored = stored[bool(shape.tag_field) :]
        elif not isinstance(shape, shapes.NamedTupleType):
            return None
        if len(stored) > len(shape.fields):
            return f"{shape.cls.__name__}[{len(shape.fields)}]"
        return _first(map(self._find, (field.type for field in shape.fields), stored))

    def _finder_for(self, kind: type) -> _Finder:
        if isinstance(kind, hints.Recursion):
            shape = hints.shape_of(kind.hint)
            return lambda stored: self._find(shape, stored)
        if isinstance(kind, hints.ModelUnion):
            return self._finder_for_union(kind.members)
        if hints.is_model(kind) and not _has_own_shape(kind):
            return self._finder_for_model(kind)
        return lambda stored: None

    def _finder_for_union(self, members: Iterable[Any]) -> _Finder:
        containers = (*_RECORDS, shapes.CustomType, shapes.DictType, shapes.AnyType)
        possible = [
            shape for shape in map(hints.shape_of, members) if isinstance(shape, containers)
        ]

        def find(stored: Any) -> str | None:
            found = [self._find(shape, stored) for shape in possible]
            return found[0] if found and all(found) else None

        return find

    def _finder_for_model(self, model: Any) -> _Finder:
        serializers = model.__pydantic_decorators__.field_serializers.values()
        reshaped = {name for each in serializers for name in each.info.fields}
        fields: dict[str, shapes.Type] = {}
        for name, field in model.model_fields.items():
            hooked = any(hasattr(each, "func") for each in field.metadata)
            custom = hooked or not reshaped.isdisjoint((name, "*"))
            shape = shapes.AnyType() if custom else hints.shape_of(field.annotation)
            for alias in (name, field.serialization_alias, field.validation_alias):
                for choice in getattr(alias, "choices", [alias]):
                    path = getattr(choice, "path", [choice])
                    fields[path[0]] = shape if len(path) == 1 else shapes.AnyType()
        if model.__pydantic_root_model__:
            return lambda stored: self._find(fields["root"], stored)
        keeps_extras = model.model_config.get("extra") == "allow"

        def find(stored: Any) -> str | None:
            if not isinstance(stored, dict):
                return None
            kept = {k: v for k, v in stored.items() if k in fields} if keeps_extras else stored
            return self._among(fields, kept)

        return find


def _has_own_shape(model: Any) -> bool:
    decorators = model.__pydantic_decorators__
    return bool(decorators.model_serializers)


def _first(found: Iterable[str | None]) -> str | None:
    return next((name for name in found if name is not None), None)
