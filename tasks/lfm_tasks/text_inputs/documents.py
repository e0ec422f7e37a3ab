"""Read a user's text file, and parse JSON or YAML. Every error names the file."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ..errors import RequestError, first_line
from ..text_files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*YAML_SUFFIXES, *JSON_SUFFIXES, ".txt", ".csv", ".tsv", ".md", ".py", ".xlsx", ".xls", ".ods")
_FENCED = re.compile(r"^(```+|~~~+)[^`\n]*\n(.*?)^\1[ \t]*$", re.MULTILINE | re.DOTALL)
# These keywords of a schema take no text, so `no` and `1_000` keep their usual meaning in YAML.
_NEVER_TEXT = re.compile(r"(additional|unevaluated|unique|min|max)(Properties|Items|Length)|(m|exclusiveM)(in|ax)imum")


class _Loader(yaml.SafeLoader):
    """Keeps `no`, `on`, `007` and dates as text. PyYAML's own rules would change a user's labels."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value:
            if _NEVER_TEXT.fullmatch(str(key.value)) and isinstance(value, yaml.ScalarNode) and not value.style:
                value.tag = getattr(yaml.compose(value.value, yaml.SafeLoader), "tag", value.tag)
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": "|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn any error about an input into one that names it. `what` is like "the list labels.csv"."""
    try:
        yield
    except OSError as error:
        raise RequestError(f"Cannot read {what}: {error.strerror or error}.") from None
    except RecursionError:
        raise RequestError(f"Cannot read {what}: It nests too deeply.") from None
    except ValueError as error:
        raise RequestError(f"Cannot read {what}: {first_line(error, 600)}") from None


def existing_path(text: str) -> Path | None:
    path = os.path.expanduser(text)  # noqa: PTH111 (pathlib raises on text that is no path)
    return Path(path) if os.path.exists(path) else None  # noqa: PTH110


def looks_like_path(text: str) -> bool:
    """Whether this is more likely a file's path than values. Among several values, `yes/no` and `node.js` are fine."""
    text = text.strip()
    if text.lower().endswith(SUFFIXES) or re.match(r"(~|\.{0,2}|[A-Za-z]:)[/\\]\S", text):
        return True
    if re.search("[,;\n]", text) or re.fullmatch(r"(?a)\w\w?([/.]\w\w?)+", text):  # AC/DC, 24/7 and n/a are values.
        return False
    return bool(re.search(r"[/\\]|\w\.([a-z]\w{0,7}|[A-Z]{2,4})$", text))


def read_document(path: Path, *, whole: bool = False) -> str:
    """Return the file's Markdown code block, or else its `whole` text. Raises `ValueError` if it has no text."""
    if path.is_dir():
        raise ValueError("It is a folder. Name a file.")
    try:
        text = read_text(path)
    except UnicodeError:
        text = "\0"
    if re.search("[\0-\x08]", text):
        raise ValueError("It is not a text file. Save it as plain text, or as CSV from a spreadsheet.")
    if not (text := text if whole else unfenced(text)).strip():
        raise ValueError("The file is empty.")
    return text


def unfenced(text: str) -> str:
    """Return the first Markdown code block, if there is one. Each line keeps its number."""
    found = _FENCED.search(text)
    return "\n" * text.count("\n", 0, found.start(2)) + found[2] if found else text


def parse_json(text: str, **options: Any) -> list[tuple[int, Any]]:
    """Return each JSON value in the text, with the number of its first line."""
    decoder = json.JSONDecoder(parse_constant=_refuse_constant, **options)
    values, line, start, end = [], 1, 0, 0
    while found := re.compile(r"\S").search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError as error:
            cause = getattr(error, "msg", error)
            raise ValueError(f"Line {getattr(error, 'lineno', line)} is not valid JSON ({cause}).") from None
        values.append((line, value))
    return values


def from_first_json(text: str) -> str | None:
    """Return the text without any title above its first JSON object or list, or None if no line starts one."""
    found = re.search(r'\A\s*(\{|\[\s*["{])|^(\{\s*"|\[\s*["{])', text, re.MULTILINE)
    return found and "\n" * text.count("\n", 0, found.start()) + text[found.start() :]


def parse_yaml(text: str, *, only_text: bool = False) -> Any:
    """With `only_text`, numbers and null stay as they were written too."""
    try:
        return yaml.load(text, yaml.BaseLoader if only_text else _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or first_line(error)
        raise ValueError(f"{f'Line {mark.line + 1}' if mark else 'It'} is not valid YAML ({cause}).") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
