"""Validated data: the policy's tables, the tools' arguments, and stored values.

`pydantic_core` does all the validating. This module only tells it what our annotations mean, because importing
`pydantic` for that takes a quarter of the start. The names are pydantic's, and the tests hold the results equal to its.
"""

import inspect
from collections.abc import Callable, Container, Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, dataclass_transform, get_args, get_origin

from pydantic_core import CoreConfig, CoreSchema, SchemaValidator, core_schema

_SCALARS: dict[Any, Callable[..., CoreSchema]] = {
    str: core_schema.str_schema,
    int: core_schema.int_schema,
    float: core_schema.float_schema,
    bool: core_schema.bool_schema,
    Any: core_schema.any_schema,
}
_VALIDATORS: dict[type, SchemaValidator] = {}


class FieldInfo:
    annotation: Any

    def __init__(self, *, description: str | None = None, alias: str | None = None, **given: Any) -> None:
        self.description, self.alias = description, alias
        self.default = {key: given.pop(key) for key in list(given) if key in ("default", "default_factory")}
        """Empty if the field is required."""
        self.bounds = given
        """Such as `ge`, `max_length` and `pattern`."""


def Field(**given: Any) -> Any:
    return FieldInfo(**given)


class Validator:
    """In `Annotated`, a function that runs before the type's own check, or after it."""

    def __init__(self, mode: Literal["before", "after"], function: Callable[[Any], Any]) -> None:
        self.mode, self.function = mode, function

    def around(self, schema: CoreSchema) -> CoreSchema:
        if self.mode == "before":
            return core_schema.no_info_before_validator_function(self.function, schema)
        return core_schema.no_info_after_validator_function(self.function, schema)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(Field,))
class Model:
    """Frozen, and an unknown key is an error."""

    __slots__ = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")
    model_config: ClassVar[CoreConfig] = {}
    model_fields: ClassVar[dict[str, FieldInfo]] = {}

    def __init_subclass__(cls) -> None:
        cls.model_fields = dict(cls.model_fields)
        for name, annotation in inspect.get_annotations(cls).items():
            given = vars(cls).get(name, Field())
            field = given if isinstance(given, FieldInfo) else Field(default=given)
            field.annotation, cls.model_fields[name] = annotation, field

    def __init__(self, **values: Any) -> None:
        validator_of(type(self)).validate_python(values, self_instance=self)

    @classmethod
    def model_validate(cls, values: object) -> Self:
        model: Self = validator_of(cls).validate_python(values)
        return model

    def model_check(self) -> Self:
        """Raises a ValueError if valid fields don't go together."""
        return self

    @property
    def model_fields_set(self) -> set[str]:
        """Those that were given."""
        names: set[str] = self.__pydantic_fields_set__  # type: ignore[attr-defined]
        return names

    def model_copy(self, *, update: dict[str, Any]) -> Self:
        """The new values are not validated."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **update)
        object.__setattr__(copy, "__pydantic_fields_set__", self.model_fields_set | update.keys())
        return copy

    def model_dump(self, *, exclude: Container[str] = ()) -> dict[str, Any]:
        return {name: as_data(value) for name, value in self if name not in exclude}

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(vars(self).items())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self)})"

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"`{type(self).__name__}` is frozen")


def validator_of(kind: type) -> SchemaValidator:
    if kind not in _VALIDATORS:
        _VALIDATORS[kind] = SchemaValidator(schema_of(kind))
    return _VALIDATORS[kind]


def schema_of(kind: Any, **bounds: Any) -> CoreSchema:
    """Raises a TypeError for a type or a bound that it doesn't know, so none is ever passed over."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _annotated(parts[0], parts[1:], bounds)
    if origin in (Union, UnionType) and parts[1:] == (NoneType,):
        return core_schema.nullable_schema(schema_of(parts[0], **bounds))
    if origin is Literal:
        return core_schema.literal_schema(list(parts), **bounds)
    if origin is list:
        return core_schema.list_schema(schema_of(parts[0]), **bounds)
    if origin is dict:
        return core_schema.dict_schema(schema_of(parts[0]), schema_of(parts[1]), **bounds)
    if origin is tuple:
        items, repeated = [schema_of(part) for part in parts if part is not ...], 0 if ... in parts else None
        return core_schema.tuple_schema(items, variadic_item_index=repeated, **bounds)
    if kind in _SCALARS:
        return _SCALARS[kind](**bounds)
    if issubclass(kind, Enum):
        return core_schema.enum_schema(kind, list(kind), **bounds)
    return _model(kind, **bounds) if issubclass(kind, Model) else _stored(kind, **bounds)


def _annotated(kind: Any, notes: tuple[FieldInfo | Validator, ...], bounds: dict[str, Any]) -> CoreSchema:
    """The bounds hold for the type itself, and each validator goes around those before it."""
    own = {key: bound for note in notes if isinstance(note, FieldInfo) for key, bound in note.bounds.items()}
    schema = schema_of(kind, **own, **bounds)
    for note in notes:
        schema = schema if isinstance(note, FieldInfo) else note.around(schema)
    return schema


def _model(model: type[Model]) -> CoreSchema:
    fields = {}
    for name, field in model.model_fields.items():
        schema = schema_of(field.annotation, **field.bounds)
        schema = core_schema.with_default_schema(schema, **field.default) if field.default else schema
        fields[name] = core_schema.model_field(schema, validation_alias=field.alias)
    table = core_schema.model_fields_schema(fields, model_name=model.__name__, extra_behavior="forbid")
    whole = core_schema.model_schema(model, table, config=model.model_config)
    return core_schema.no_info_after_validator_function(model.model_check, whole)


def _stored(kind: Any) -> CoreSchema:
    """A named tuple, from what `as_data` made of it. A key that only a later release knows is left out."""
    if not hasattr(kind, "_fields"):
        raise TypeError(f"no schema for {kind}")
    fields = {
        name: core_schema.typed_dict_field(schema_of(annotation), required=name not in kind._field_defaults)
        for name, annotation in inspect.get_annotations(kind).items()
    }
    table = core_schema.typed_dict_schema(fields)
    return core_schema.no_info_after_validator_function(lambda values: kind(**values), table)


def as_data(value: Any) -> Any:
    """With each model and named tuple as a dict."""
    if isinstance(value, Model):
        return as_data(vars(value))
    if isinstance(value, dict):
        return {key: as_data(part) for key, part in value.items()}
    if hasattr(value, "_asdict"):
        return as_data(value._asdict())
    return list(map(as_data, value)) if isinstance(value, list | tuple) else value
