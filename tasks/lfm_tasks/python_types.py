"""Turn Python types, such as pydantic models and TypedDicts, into schemas, and parse answers into instances."""

import functools
import json
import operator
import types
import typing
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import pydantic
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import PydanticCustomError, core_schema

from .errors import ParseError, RequestError, UnsupportedGrammar, first_line

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"(([a-z0-9]+[.-])*[a-z][a-z0-9]*|{_OCTET}(\.{_OCTET}){{3}})"
_URL_REST = rf"://{_HOST}(:[1-5]?[0-9]{{1,4}})?([/?#][!#-;=?-Z_a-z~]*)?$"
_NAIVE_DATETIME = r"^[12][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])T([01][0-9]|2[0-3])(:[0-5][0-9]){2}$"
_ZONE = "(Z|[+-][0-9]{2}:[0-9]{2})$"  # The format date-time alone leaves the zone optional.


class SettingsError(RequestError, pydantic.ValidationError):
    """A wrong argument of one of our pydantic models. It reads as one sentence, and is still pydantic's error."""

    @classmethod
    def of(cls, error: pydantic.ValidationError, message: str) -> Exception:
        first = error.errors()[0]
        kind = PydanticCustomError(first["type"], "{message}", {"message": message})
        return cls.from_exception_data(error.title, [{"type": kind, "loc": first["loc"], "input": first["input"]}])

    def __str__(self) -> str:
        return self.errors()[0]["msg"]

    def __repr__(self) -> str:
        return f"SettingsError({str(self)!r})"


class PythonType:
    """A Python type's JSON Schema, with a parser that turns JSON into an instance."""

    def __init__(self, kind: Any) -> None:
        if isinstance(kind, str | bytes | int | float | list):
            raise UnsupportedGrammar(
                f"A schema is a dict, a Python type or a grammar object, not a {type(kind).__name__}. "
                "Parse JSON text with json.loads, or wrap a pattern in Regex."
            )
        if hasattr(kind, "parse_raw") and not hasattr(kind, "model_validate_json"):  # pydantic.v1
            self.schema: dict[str, Any] = kind.schema()
            self._validate = kind.parse_raw
            return
        try:
            adapter = pydantic.TypeAdapter(_for_pydantic(kind, {}))
            self.schema = adapter.json_schema(schema_generator=_StrictSchema)
        except (pydantic.PydanticUserError, NameError, TypeError) as error:
            raise UnsupportedGrammar(f"Cannot make a JSON Schema from {kind!r}: {first_line(error)}") from error
        self._validate = adapter.validate_json

    def parse(self, raw: str) -> Any:
        try:
            return self._validate(raw)
        except ValueError as error:
            problems = error.errors() if hasattr(error, "errors") else [{"loc": (), "msg": first_line(error)}]
            causes = "; ".join(f"{'.'.join(map(str, item['loc'])) or 'answer'}: {item['msg']}" for item in problems[:3])
            raise ParseError(f"The answer does not fit its type ({causes}).", raw) from error


class _StrictSchema(GenerateJsonSchema):
    """Pydantic's schemas allow values that its own validation then rejects. These stricter ones allow fewer."""

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value  # Keep the keys in the order of their declaration.

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        keywords = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
        keywords["multiple_of"] = "multipleOf"
        given: dict[str, Any] = {name: value for name, value in schema.items() if value is not None}
        number = {"type": "number"} | {keywords[name]: float(given[name]) for name in keywords if name in given}
        places, digits = schema.get("decimal_places"), schema.get("max_digits")
        if places is None and digits is None:
            return number
        forms = []  # There is one for each allowed number of digits after the point.
        for after_point in range(min(digits or 0, 6) + 1) if places is None else [places]:
            top = None if digits is None else 10 ** (digits - after_point)
            bounds = {} if top is None else {"exclusiveMinimum": -top, "exclusiveMaximum": top}
            forms.append({"multipleOf": json.loads(f"1e-{after_point}")} | bounds)
        can_merge = len(forms) == 1 and not number.keys() & forms[0].keys()
        return number | (forms[0] if can_merge else {"anyOf": forms})

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": _NAIVE_DATETIME}
        return super().datetime_schema(schema) | ({"pattern": _ZONE} if schema.get("tz_constraint") else {})

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        schemes = "|".join(name.replace("+", r"\+") for name in schema.get("allowed_schemes") or ["[a-z]{2,10}"])
        return {"type": "string", "pattern": f"^({schemes}){_URL_REST}"}

    def uuid_schema(self, schema: core_schema.UuidSchema) -> JsonSchemaValue:
        if "version" not in schema:
            return super().uuid_schema(schema)
        pattern = f"^H{{8}}-H{{4}}-{schema['version']}H{{3}}-[89ab]H{{3}}-H{{12}}$"
        return {"type": "string", "pattern": pattern.replace("H", "[0-9a-f]")}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        mapping = super().dict_schema(schema)
        patterns = {"int": r"^-?(0|[1-9][0-9]{0,17})$", "float": r"^-?[0-9]{1,15}(\.[0-9]{1,15})?$"}
        if pattern := patterns.get(schema["keys_schema"]["type"] if "keys_schema" in schema else ""):
            mapping["propertyNames"] = {"pattern": pattern}
        return mapping


def _for_pydantic(kind: Any, seen: dict[Any, Any]) -> Any:
    """Rebuild TypedDicts, since pydantic refuses `typing`'s before Python 3.12 and ignores LangChain's descriptions."""
    if typing_extensions.is_typeddict(kind):
        return seen.get(kind) or _rebuild_typeddict(kind, seen)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        inner, *metadata = arguments
        # LangChain writes Annotated[type, default, "description"] or Annotated[type, "description"].
        described = [pydantic.Field(description=metadata[-1])] if isinstance(metadata[-1], str) else []
        return Annotated[_for_pydantic(inner, seen), *metadata, *described]
    if origin is None or origin is typing.Literal:
        return kind
    rebuilt = tuple(_for_pydantic(argument, seen) for argument in arguments)
    if rebuilt == arguments:
        return kind
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, rebuilt)
    return origin[rebuilt[0] if origin in (Required, NotRequired) else rebuilt]


def _rebuild_typeddict(kind: Any, seen: dict[Any, Any]) -> Any:
    hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    make: Any = typing_extensions.TypedDict
    # The new type is registered before its fields are rebuilt, so that it may contain itself.
    rebuilt = seen[kind] = make(kind.__name__, dict.fromkeys(hints, Any))
    fields = {}
    for name, hint in hints.items():
        hint = _for_pydantic(hint, seen)
        is_explicit = get_origin(hint) in (Required, NotRequired)
        fields[name] = hint if is_explicit or name in kind.__required_keys__ else NotRequired[hint]
    rebuilt.__annotations__ = fields
    rebuilt.__doc__ = kind.__dict__.get("__doc__")
    return rebuilt
