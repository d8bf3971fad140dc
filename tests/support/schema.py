"""The policy's JSON Schema, made from its models. `make schema` writes it to policies/schema.json."""

import json
import operator
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Union, get_args, get_origin

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from pinfold.guard.decision import Effect
from pinfold.guard.models import FieldInfo, Model
from pinfold.guard.policy.schema import PROFILES, Base, Level, PolicyFile

_LEVELS = [spelling for effect in Effect for spelling in (effect.name, effect.name.lower())]
_SPELLINGS = [
    (Level, {"type": "string", "enum": _LEVELS}),
    (Base, {"type": "string", "anyOf": [{"enum": list(PROFILES)}, {"pattern": r"\.toml$"}]}),
]
_VALIDATORS = {"before": pydantic.BeforeValidator, "after": pydantic.AfterValidator}


def as_pydantic(kind):
    """The same declaration in pydantic's own terms."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        notes = [_field(it) if isinstance(it, FieldInfo) else _VALIDATORS[it.mode](it.function) for it in parts[1:]]
        notes += [pydantic.WithJsonSchema(spelling) for known, spelling in _SPELLINGS if known == kind]
        return Annotated[as_pydantic(parts[0]), *notes]
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(as_pydantic, parts))
    if origin in (list, dict):
        return origin[*map(as_pydantic, parts)]
    return _model(kind) if isinstance(kind, type) and issubclass(kind, Model) else kind


@cache
def _model(model):
    return pydantic.create_model(
        model.__name__,
        __doc__=model.__doc__,
        __config__={"extra": "forbid", **model.model_config},
        __validators__={"check": pydantic.model_validator(mode="after")(lambda self: model.model_check(self))},
        **{name: (as_pydantic(field.annotation), _field(field)) for name, field in model.model_fields.items()},
    )


def _field(field):
    given = {"description": field.description, "alias": field.alias}
    default = {key: as_pydantic(it) if key == "default_factory" else it for key, it in field.default.items()}
    return pydantic.Field(**{key: it for key, it in given.items() if it}, **default, **field.bounds)


class ForToml(GenerateJsonSchema):
    """TOML has no null, and spells a level by its name."""

    def nullable_schema(self, schema):
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema):
        default = schema.get("default")
        inner = self.generate_inner(schema["schema"])
        if default is None:
            return inner
        return {**inner, "default": default.name if isinstance(default, Effect) else default}

    def field_title_should_be_set(self, schema):
        return False


def policy_schema():
    return {"$schema": ForToml.schema_dialect, **as_pydantic(PolicyFile).model_json_schema(schema_generator=ForToml)}


if __name__ == "__main__":
    print(json.dumps(policy_schema(), indent=2))
