"""Pydantic models, TypedDicts and other Python types as schemas, and answers as instances of them."""

import functools
import json
import operator
import types
import typing
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import pydantic
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from .errors import ParseError, UnsupportedGrammar, first_line

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"(([a-z0-9]+[.-])*[a-z][a-z0-9]*|{_OCTET}(\.{_OCTET}){{3}})"
_URL_REST = rf"://{_HOST}(:[1-5]?[0-9]{{1,4}})?([/?#][!#-;=?-Z_a-z~]*)?$"
_NAIVE_DATETIME = r"^[12][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])T([01][0-9]|2[0-3])(:[0-5][0-9]){2}$"


class PythonType:
    """A type's JSON Schema, and the way back from JSON to an instance."""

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
            adapter = pydantic.TypeAdapter(_portable(kind, {}))
            self.schema = adapter.json_schema(schema_generator=_TightSchema)
        except (pydantic.PydanticUserError, NameError, TypeError) as error:
            raise UnsupportedGrammar(f"Cannot make a JSON Schema from {kind!r}: {first_line(error)}") from error
        self._validate = adapter.validate_json

    def parse(self, raw: str) -> Any:
        try:
            return self._validate(raw)
        except ValueError as error:
            problems = error.errors() if hasattr(error, "errors") else [{"loc": (), "msg": first_line(error)}]
            said = "; ".join(f"{'.'.join(map(str, item['loc'])) or 'answer'}: {item['msg']}" for item in problems[:3])
            raise ParseError(f"The answer does not fit its type ({said}).", raw) from error


class _TightSchema(GenerateJsonSchema):
    """Pydantic's schemas admit values that its own validation then rejects. These admit fewer."""

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
        given: dict[str, Any] = dict(schema)
        number: JsonSchemaValue = {"type": "number"}
        for ours, theirs in (names | {"multiple_of": "multipleOf"}).items():
            if given.get(ours) is not None:
                number[theirs] = float(given[ours])
        places, digits = schema.get("decimal_places"), schema.get("max_digits")
        if places is None and digits is None:
            return number
        forms = []
        for after_point in range(min(digits or 0, 6) + 1) if places is None else [places]:
            top = None if digits is None else 10 ** (digits - after_point)
            bounds = {} if top is None else {"exclusiveMinimum": -top, "exclusiveMaximum": top}
            forms.append({"multipleOf": json.loads(f"1e-{after_point}")} | bounds)
        return number | {"anyOf": forms} if number.keys() & forms[0].keys() or forms[1:] else number | forms[0]

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        is_naive = schema.get("tz_constraint") == "naive"  # JSON Schema's date-time always has a zone.
        return {"type": "string", "pattern": _NAIVE_DATETIME} if is_naive else super().datetime_schema(schema)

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


def _portable(kind: Any, seen: dict[Any, Any]) -> Any:
    """Rebuild TypedDicts for pydantic, which refuses `typing`'s before Python 3.12 and drops LangChain's notes."""
    if typing_extensions.is_typeddict(kind):
        return seen.get(kind) or _portable_typeddict(kind, seen)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        inner, *notes = arguments
        # LangChain writes Annotated[type, default, "description"] or Annotated[type, "description"].
        described = [pydantic.Field(description=notes[-1])] if isinstance(notes[-1], str) else []
        return Annotated[_portable(inner, seen), *notes, *described]
    if origin is None or origin is typing.Literal:
        return kind
    rebuilt = tuple(_portable(argument, seen) for argument in arguments)
    if rebuilt == arguments:
        return kind
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, rebuilt)
    return origin[rebuilt[0] if origin in (Required, NotRequired) else rebuilt]


def _portable_typeddict(kind: Any, seen: dict[Any, Any]) -> Any:
    hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    make: Any = typing_extensions.TypedDict
    # Registered before its fields are rebuilt, so that a type may contain itself.
    twin = seen[kind] = make(kind.__name__, dict.fromkeys(hints, Any))
    fields = {}
    for name, hint in hints.items():
        hint = _portable(hint, seen)
        marked = get_origin(hint) in (Required, NotRequired)
        fields[name] = hint if marked or name in kind.__required_keys__ else NotRequired[hint]
    twin.__annotations__ = fields
    twin.__doc__ = kind.__dict__.get("__doc__")
    return twin
