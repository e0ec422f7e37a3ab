"""/v1/tasks: run a task on an uploaded picture or document, as `llm lfm run` would, and return its rows."""

import inspect
import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from lfm_tasks import RequestError, Task, Usage, catalog, run_folder
from lfm_tasks.media.readers import read_pages
from lfm_tasks.options import OPTIONS, list_from_text, refuse_unknown
from lfm_tasks.outputs.rows import Row, confidence
from lfm_tasks.presets import PRESETS

from .. import roster
from .encoding import Json
from .errors import HttpError, invalid, unsupported
from .exchange import Exchange

# A row's other keys are for resuming and correcting a results file, and some hold paths of this machine.
ROW_KEYS = (
    "page", "task", "value", "error", "needs_review", "problems", "probabilities", "distributions", "evidence",
    "reasoning", "finish", "closed", "seconds", "usage", "model", "revision", "width", "height", "pages", "sha256",
)  # fmt: skip


def list_tasks(exchange: Exchange) -> Json:
    parameters = {name: [key for key, item in _parameters(name).items() if not _is_path(item)] for name in PRESETS}
    parameters |= {name: [] for name in exchange.settings.tasks}
    return {"object": "list", "data": [{"id": name, "parameters": names} for name, names in parameters.items()]}


def run_task(exchange: Exchange) -> Json:
    assert exchange.form
    fields, files = exchange.without_ignored(exchange.form.fields), exchange.form.files
    title, task = _task(exchange.path_parameters["name"], fields, exchange)
    default = next(iter(exchange.settings.models), roster.DEFAULT_MODEL)
    spec = exchange.find_model(_one("model", fields.pop("model", [default])))
    refuse_unknown(fields, [*OPTIONS, "per", "system"], "option or parameter")
    options = {name: _option(name, values) for name, values in fields.items()}
    if not files:
        raise invalid("file", "Upload a picture or a PDF as multipart/form-data, as curl -F file=@scan.pdf does.")
    [(name, content)] = files
    read_pages(content, name)  # This raises for a file that is damaged or has too many pages, before a model loads.
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="llm-lfm-") as folder, exchange.models.using(spec) as engine:
        # A job reads a file by its content, but only looks at one that has a picture's ending.
        (path := Path(folder, "upload.png")).write_bytes(content)
        run_folder({title: task}, engine, files=[path], on_row=rows.append, **options)
    exchange.log.usage = sum((Usage(**row["usage"]) for row in rows), Usage())  # type: ignore[arg-type]
    shown = [_shown(row, name) for row in sorted(rows, key=lambda row: row["page"] or 0)]
    return {"rows": shown, "warnings": exchange.warnings}


def _task(name: str, fields: dict[str, list[str]], exchange: Exchange) -> tuple[str, Task[Any]]:
    """Return the task and the name for its rows. Its parameters are taken out of `fields`."""
    if name in exchange.settings.tasks:
        return exchange.settings.tasks[name]
    if name not in PRESETS:
        known = ", ".join(dict.fromkeys([*PRESETS, *exchange.settings.tasks]))
        message = f"There is no task {name[:100]!r}. Use one of: {known}. Start the server with --task to add your own."
        raise HttpError(404, "task_not_found", message)
    given: Json = {}
    for key, parameter in _parameters(name).items():
        if not (values := fields.pop(key, None)):
            continue
        if _is_path(parameter):
            raise unsupported(key, "It names files on the server. Put it in a task file, and serve that with --task.")
        # A list is split here, because the catalog would try its text as a path.
        given[key] = _list(key, values) if catalog.takes(parameter, *catalog.LIST_TYPES) else _one(key, values)
    try:
        return name, catalog.build(name, PRESETS[name], given)
    except RequestError as error:  # Its advice is for the command line.
        raise RequestError(re.sub(r"-p (\w+) VALUE", r"curl -F \1=VALUE", str(error))) from None


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    return dict(catalog.parameters(PRESETS[name]))


def _is_path(parameter: inspect.Parameter) -> bool:
    return catalog.takes(parameter, os.PathLike, Path)


def _option(name: str, values: list[str]) -> Any:
    kind = OPTIONS[name].kind if name in OPTIONS else str
    if kind is list:
        return list_from_text(name, values[0]) if len(values) == 1 else values
    if kind is not str:
        with suppress(ValueError, RecursionError):  # The option's own check then says what is wrong with the text.
            return json.loads(_one(name, values).lower())  # Python's clients write True with a capital.
    return _one(name, values)


def _list(name: str, values: list[str]) -> list[str]:
    """The field is repeated, or else it has a JSON list or values with commas between them."""
    if len(values) == 1:
        values = list_from_text(name, values[0]) if values[0].lstrip().startswith("[") else values[0].split(",")
    return [value.strip() for value in values if value.strip()]


def _one(name: str, values: list[str]) -> str:
    if len(values) > 1:
        raise invalid(name, f"{name} is given twice. Give it once.")
    return values[0]


def _shown(row: Row, name: str) -> Json:
    members: Json = dict(row)
    return {"file": name, "confidence": confidence(row)} | {key: members[key] for key in ROW_KEYS}
