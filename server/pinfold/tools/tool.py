"""What Pinfold's own tools share: arguments as a model, and a description in `prompts/tools/`."""

import difflib
import json
from typing import Any, TypeVar, get_args, get_origin

from pydantic_core import CoreConfig, ValidationError

from pinfold import data
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.models import Model, schema_of
from pinfold.guard.registry import Tool

ADDED_BY_CLIENTS = ("wait_for_previous",)
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}


class Arguments(Model):
    model_config = CoreConfig(allow_inf_nan=False)


Given = TypeVar("Given", bound=Arguments)


class BuiltinTool(Tool[Given]):
    schema: type[Given]

    def parse(self, arguments: dict[str, Any]) -> Given:
        given = _without_nulls(
            {key: self._decoded(key, value) for key, value in arguments.items() if key not in ADDED_BY_CLIENTS}
        )
        try:
            return self.schema.model_validate(given)
        except ValidationError as invalid:
            raise self._refusal(invalid) from None

    def description(self) -> str:
        return " ".join(data.prompt(f"tools/{self.name}").split())

    def input_schema(self) -> dict[str, Any]:
        return _portable(schema_of(self.schema))

    def _decoded(self, key: str, value: Any) -> Any:
        """Some clients send a list as JSON text."""
        if not (isinstance(value, str) and value.lstrip().startswith("[") and key in self.schema.model_fields):
            return value
        wanted = self.schema.model_fields[key].annotation
        if not {list, tuple} & set(map(get_origin, (wanted, *get_args(wanted)))):
            return value
        try:
            decoded = json.loads(value)
            _without_nulls(decoded)
        except (ValueError, RecursionError) as error:
            reason = f"`{key}` is text that is no JSON list: {error}"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="send a list") from None
        return decoded

    def _refusal(self, invalid: ValidationError) -> Refusal:
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
        known = [name + ("?" if field.default else "") for name, field in self.schema.model_fields.items()]
        hint = f"call {self.name}({', '.join(known)})"
        if error["type"] == "extra_forbidden":
            near = difflib.get_close_matches(key, list(self.schema.model_fields), n=1, cutoff=0.5)
            problem, hint = "is not a known argument", f"did you mean `{near[0]}`? {hint}" if near else hint
        elif error["type"] == "missing":
            problem = "is missing"
        else:
            message = error["msg"].removeprefix("Value error, ")
            shown = f" `{error['input']}`" if len(str(error["input"])) <= 60 else " this"
            problem = f"can't be{shown}: {message[0].lower()}{message[1:]}"
        return Refusal(Code.INVALID_ARGUMENTS, f"`{key}` {problem}", hint=hint)


def _without_nulls(value: Any) -> Any:
    """Models send null for what they mean to leave out."""
    if isinstance(value, dict):
        return {key: _without_nulls(part) for key, part in value.items() if part is not None}
    if isinstance(value, list):
        return [_without_nulls(part) for part in value]
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            reason = "an argument holds a lone surrogate, which is not text"
            hint = "send the whole character; if it stands for a byte of a file's name, use a wildcard in run_shell"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint=hint) from None
    return value


def _portable(schema: Any) -> dict[str, Any]:
    """A validator's schema as JSON Schema, in the subset that every client takes: no `$ref`, no `anyOf`, no bounds."""
    match schema["type"]:
        case "model":
            fields, parts = schema["cls"].model_fields, schema["schema"]["fields"]
            properties = {name: _portable(parts[name]) for name in fields}
            for name, field in fields.items():
                properties[name] |= {"description": field.description} if field.description else {}
            required = [name for name, field in fields.items() if not field.default]
            return {"type": "object", "properties": properties, **({"required": required} if required else {})}
        case "list":
            return {"type": "array", "items": _portable(schema["items_schema"])}
        case "literal":
            return {"type": "string", "enum": schema["expected"]}
        case kind:
            return {"type": _JSON_TYPES[kind]} if kind in _JSON_TYPES else _portable(schema["schema"])
