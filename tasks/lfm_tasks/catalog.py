"""Find a task by name, and build it from parameters given as text."""

import importlib.metadata
import importlib.util
import inspect
import re
import sys
import traceback
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from .errors import RequestError, TaskError, first_line, problem_in_words
from .options import refuse_unknown
from .prepared_task import FILE_MODULE_PREFIX, is_task
from .presets import PRESETS
from .task import JsonTask, Task
from .text_files import read_text
from .text_inputs.lists import read_list

ENTRY_POINT_GROUP = "llm_lfm.tasks"
LIST_TYPES = (list, tuple, set, frozenset, Sequence, Collection, Iterable)  # Text for one of these may name a file.


def names() -> list[str]:
    return list(dict.fromkeys([*PRESETS, *sorted(importlib.metadata.entry_points(group=ENTRY_POINT_GROUP).names)]))


def find(name: str) -> Any:
    """Find a built-in task, an entry point or `file.py:Name`. Returns a class, a function, a task or None."""
    if name in PRESETS:
        return PRESETS[name]
    path, _, member = name.rpartition(":")
    if path.lower().endswith(".py"):
        return _run_user_code(name, lambda: _from_file(Path(path).expanduser(), member))
    if name.lower().endswith(".py"):
        raise RequestError(f"Name the task in that file too, as in {name}:MyTask.")
    points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=name)
    return next((_run_user_code(name, point.load) for point in points), None)


def parameters(factory: Any) -> Mapping[str, inspect.Parameter]:
    if not callable(factory) or _is_pydantic_model(factory):
        return {}
    try:
        found = inspect.signature(factory, eval_str=True).parameters
    except (TypeError, ValueError):  # Built-in types have no signature.
        return {}
    except Exception:  # An annotation in quotes can raise any error.
        found = inspect.signature(factory).parameters
    return {name: item for name, item in found.items() if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)}


def build(name: str, factory: Any, given: Mapping[str, Any]) -> Task[Any]:
    """Make a task from what `find` returned. A pydantic model becomes a task whose prompt is its docstring."""
    known = parameters(factory)
    if given and not known:
        raise RequestError(f"The task {name} takes no parameters, but was given {', '.join(given)}.")
    refuse_unknown(given, known, f"parameter of {name}:")
    if missing := [key for key, item in known.items() if item.default is item.empty and key not in given]:
        raise RequestError(f"The task {name} needs {missing[0]}. Give it with: -p {missing[0]} VALUE")
    values = {key: _convert_argument(known[key], text) for key, text in given.items()}
    task: Task[Any] = _run_user_code(name, lambda: _construct(name, factory, values))
    return task


def _construct(name: str, factory: Any, values: Mapping[str, Any]) -> Any:
    if _is_pydantic_model(factory):
        return JsonTask(inspect.cleandoc(factory.__doc__ or ""), factory)
    task = factory(**values) if callable(factory) else factory
    if not is_task(task):
        raise RequestError(f"{name} is not a task: it needs a prompt (a string), a schema and a parse method.")
    return task


def _is_pydantic_model(factory: Any) -> bool:
    return isinstance(factory, type) and issubclass(factory, pydantic.BaseModel) and "parse" not in vars(factory)


def takes(parameter: inspect.Parameter, *kinds: type) -> bool:
    """Whether the parameter's type is one of these, or a union with one."""
    kind = _type_of(parameter)
    members = typing.get_args(kind) if typing.get_origin(kind) in (typing.Union, types.UnionType) else (kind,)
    return any((typing.get_origin(member) or member) in kinds for member in members)


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return str if parameter.default in (parameter.empty, None) else type(parameter.default)
    return parameter.annotation


def _convert_argument(parameter: inspect.Parameter, text: Any) -> Any:
    kind = _type_of(parameter)
    if isinstance(text, str) and takes(parameter, *LIST_TYPES):
        text = read_list(text, parameter.name)
    try:
        return pydantic.TypeAdapter(kind).validate_python(text)
    except pydantic.ValidationError as error:
        raise RequestError(problem_in_words(error.errors()[0], parameter.name)) from None
    except pydantic.PydanticUserError:
        raise RequestError(f"{parameter.name} has the type {kind}, which cannot be given as text.") from None


def _from_file(path: Path, member: str) -> Any:
    if not (source := read_text(path)).strip():
        raise RequestError(f"Cannot load a task from {path}: The file is empty.")
    spec = importlib.util.spec_from_loader(FILE_MODULE_PREFIX + re.sub(r"\W", "_", path.stem), None)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    sys.path.append(str(path.resolve().parent))  # The file may import its neighbours, as a script can.
    exec(compile(source, path, "exec"), vars(module))
    if not hasattr(module, member):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise RequestError(f"{path} has no {member!r}. It defines: {', '.join(own) or 'no class or function'}.")
    return getattr(module, member)


def _run_user_code(name: str, code: Callable[[], Any]) -> Any:
    try:
        return code()
    except TaskError:
        raise
    except (Exception, SystemExit) as error:  # A script may call sys.exit, or argparse may call it for the script.
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_globals.get("__name__", "").startswith(FILE_MODULE_PREFIX)]
        place = f"Line {lines[-1]}: " if lines else ""
        cause = first_line(error) if isinstance(error, pydantic.ValidationError) else ""
        cause = cause or f"{type(error).__name__}: {first_line(error)}"
        raise RequestError(f"Cannot load the task {name}: {place}{cause}") from error
