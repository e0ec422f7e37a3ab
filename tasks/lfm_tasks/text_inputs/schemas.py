"""Read a schema that is JSON, YAML or a short list of fields, from the command line or from a file."""

import re
from collections.abc import Callable
from typing import Any

from ..grammar import JsonSchema
from ..schema.validation import validator_for
from . import documents

ShortForm = Callable[[str], dict[str, Any]]

# A schema has at least one of these keywords. Without any, it would allow every answer.
_KEYWORDS = re.compile(
    r"type|properties|required|items|enum|const|\$ref|(all|any|one)Of|not|if|pattern|format|(min|max)imum|"
    r"[a-z]+(Properties|Items|Length)"
)
_WRAPPERS = ("schema_object", "json_schema", "schema", "input_schema", "function", "parameters")
_YAML_SCHEMA = re.compile(r"^((properties|schema_object|anyOf|oneOf): *|type: *(object|array) *)$", re.MULTILINE)


def read_schema(text: str, short_form: ShortForm) -> dict[str, Any]:
    """`text` is a schema or the path of one. `short_form` parses a list of fields, such as "name, age int"."""
    path = documents.existing_path(text)
    with documents.reading(f"the schema {text}" if path or _is_path(text) else "the schema"):
        if path is None and _is_path(text):
            raise ValueError(f"There is no such file. If it is a field, add its type: '{text} str'")
        text, suffix = (documents.read_document(path), path.suffix.lower()) if path else (documents.unfenced(text), "")
        if suffix in documents.YAML_SUFFIXES or _YAML_SCHEMA.search(text):
            found = documents.parse_yaml(text)
        elif (as_json := documents.from_first_json(text)) or suffix in documents.JSON_SUFFIXES:
            [(_, found), *others] = documents.parse_json(as_json or text)
            if others:
                raise ValueError(f"Line {others[0][0]} has more JSON after the end of the schema.")
        else:
            return _fields(text, short_form)
        schema = found if found == {} and not path else _unwrapped(found)
        validator_for(JsonSchema(schema))
        return schema


def _is_path(text: str) -> bool:
    name = re.sub(r"(?s)(?<=..):.*", "", text).strip()  # A field's description follows a colon, and may hold anything.
    has_types_or_fields = re.search(r"[{\[\n]|\s(str|int|float|bool)$", name)
    return not has_types_or_fields and documents.looks_like_path(name)


def _unwrapped(found: Any) -> dict[str, Any]:
    """Return the schema, which may be inside an llm template or a provider's request."""
    if isinstance(found, dict):
        if inner := next((found[key] for key in _WRAPPERS if isinstance(found.get(key), dict)), None):
            return _unwrapped(inner) if not found.keys() & {"properties", "items"} else found
        if any(_KEYWORDS.fullmatch(str(key)) for key in found):
            return found
    raise ValueError('It is not a JSON Schema. Write one like {"properties": {"total": {"type": "number"}}}.')


def _fields(text: str, short_form: ShortForm) -> dict[str, Any]:
    lines = [line.strip().rstrip(",") for line in text.split("\n") if line.strip() and not line.startswith("# ")]
    if len(lines) > 1 and lines[0].lower().rstrip(":") in ("field", "fields", "schema"):
        del lines[0]
    is_table = any(re.match(r"[^:,]+\t[^:,]*\w\t+\w", line) for line in lines)  # Its third cell would be lost.
    schema = {} if is_table else short_form("\n".join(lines))
    names = [re.sub(r"(?<=\w)\[[^][]*\]$", "", name) for name in schema.get("properties", ())]  # As in weight[kg].
    if not names or any(re.search(r'[,;|"`={}\[\]]|^-+$', name) or name.lower().endswith(".json") for name in names):
        raise ValueError("It is neither a JSON Schema nor a list of fields like: company, date, total float")
    return schema
