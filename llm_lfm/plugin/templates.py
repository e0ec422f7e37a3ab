"""Tasks as llm templates, and llm templates as tasks."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import click
import llm

from lfm_tasks import JsonSchema, JsonTask, RequestError, Task, TextTask, catalog
from lfm_tasks.answer.single_pass import with_grammar_described
from lfm_tasks.errors import first_line
from lfm_tasks.grammar import as_grammar
from lfm_tasks.options import refuse_unknown
from lfm_tasks.prepared_task import PreparedTask, system_prompt, task_name
from lfm_tasks.schema.validation import validator_for
from lfm_tasks.text_inputs import documents
from lfm_tasks.text_inputs.schemas import read_schema

from .. import roster
from .errors import LlmError
from .llm_engine import LLMEngine
from .model import LfmModel
from .options import LfmOptions
from .template_runner import loaded_tasks


def load_task(name: str, parameters: Mapping[str, Any]) -> Task[Any]:
    """`name` is a built-in task, an entry point, `file.py:Name` or an llm template."""
    name = name.removeprefix("lfm:")
    if (maker := catalog.find(name)) is not None:
        return catalog.build(name, maker, parameters)
    return _TemplateTask(_template(name), parameters)


def _template(name: str, what: str = "task") -> llm.Template:
    """Files are read here, because llm reads only one encoding, and fails with a traceback on some mistakes."""
    from llm.cli import LoadTemplateError, load_template, template_dir

    advice = f"The task comes first: use file.py:Name, an llm template, or one of: {', '.join(catalog.names())}."
    for path in map(documents.existing_path, (name, f"{template_dir() / name}.yaml")):
        if path and not path.is_dir():
            try:
                with documents.reading(f"the task {path}"):
                    return _parse_template(name, documents.read_document(path, whole=True))
            except RequestError as error:
                raise (
                    error if path.suffix.lower() in documents.SUFFIXES else RequestError(f"{error} {advice}")
                ) from None
    if name.lower().endswith(documents.SUFFIXES) and ":" not in name[2:]:
        raise RequestError(f"Cannot read the task {name}: There is no such file.")
    try:
        return load_template(name)  # This also takes URLs, and the names of other plugins' templates.
    except Exception as error:
        cause = "" if isinstance(error, LoadTemplateError) and ":" not in name else f" ({first_line(error, 80)})"
        advice = advice if what == "task" else "List them with: llm templates"
        raise RequestError(f"Unknown {what} {name!r}{cause}. {advice}") from None


def _parse_template(name: str, text: str) -> llm.Template:
    found, block = None, documents.unfenced(text)
    if re.search(r'\b(prompt|system|schema_object)"?:', block):  # Any other code block is part of a prompt.
        text = block
    if text.lstrip().startswith("{"):
        with suppress(ValueError):  # JSON may be indented with tabs, which YAML forbids.
            found = json.loads(text)
    found = found or documents.parse_yaml(text)
    fields = {"prompt": found} if isinstance(found, str) else found
    if not isinstance(fields, dict) or not any(fields.values()):
        raise ValueError("It has no prompt. Write a line like: prompt: Describe the image.")
    refuse_unknown(map(str, fields), llm.Template.model_fields, "key")
    template = llm.Template(**fields | {"name": name})
    options_from_text(template.options or {})
    if template.schema_object:
        validator_for(JsonSchema(template.schema_object))
    return template


def load_tasks(names: str, parameters: Mapping[str, Any]) -> dict[str, Task[Any]]:
    """Load comma-separated tasks, keyed by the name in their rows. Each gets only the parameters that it takes."""
    is_one_file = os.path.isfile(names.rpartition(":")[0])  # noqa: PTH113 (never raises)
    listed = [names] if is_one_file else [name.strip() for name in names.split(",")]  # A path may contain commas.
    tasks, unused = {}, set(parameters)
    for name in listed:
        own = parameters
        if len(listed) > 1:
            maker = catalog.find(name.removeprefix("lfm:"))
            known = _template(name).vars() if maker is None else catalog.parameters(maker)
            own = {key: value for key, value in parameters.items() if key in known}
        task = load_task(name, own)
        unused -= own.keys()
        if (title := task_name(task, "") or name.rpartition(":")[2]) in tasks:
            raise RequestError(f"Two of the tasks are called {title}. Give each once.")
        tasks[title] = task
    if unused:
        raise RequestError(f"None of these tasks has the parameter {min(unused)}. `llm lfm tasks` lists theirs.")
    return tasks


def unique_pairs(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, value in pairs:
        if given.setdefault(name, value) != value:
            raise RequestError(f"{name} is given twice. Give a list as one value, with commas.")
    return given


def inline_task(prompt: str | None, schema: str | None) -> Task[Any]:
    """The task that --prompt and --schema describe. `schema` is a schema, or the path of one."""
    if schema is None:
        return TextTask(prompt or "")
    if schema.startswith("t:") and " " not in schema:  # This is how llm names the schema of a template.
        if not (found := _template(schema[2:], "template").schema_object):
            raise RequestError(f"The template {schema[2:]} has no schema.")
        return JsonTask(prompt or "", found)
    return JsonTask(prompt or "", read_schema(schema, llm.schema_dsl))


def options_from_text(given: Mapping[str, Any]) -> dict[str, Any]:
    refuse_unknown(given)
    try:
        return {name: value for name, value in LfmOptions(**given) if value is not None}
    except (LlmError, RequestError) as error:
        raise RequestError(str(error)) from None


def template_for(name: str) -> llm.Template:
    """This reads -p and -m from the command line, because a template cannot vary its schema with its parameters."""
    context = click.get_current_context(silent=True)
    arguments = context.params if context else {}
    if arguments.get("schema_input") or arguments.get("schema_multi"):
        raise RequestError("A task has its own schema. Drop --schema, or the task.")
    task = load_task(name, unique_pairs(arguments.get("param") or ()))
    model = llm.get_model(arguments.get("model_id") or roster.DEFAULT_MODEL)
    prompt, grammar, options = task.prompt, as_grammar(task.schema), None
    if isinstance(model, LfmModel):
        loaded_tasks[name], options = task, {"task": name}
    else:
        prepared = PreparedTask(task, engine := LLMEngine(model), {})
        task, request = prepared.task, prepared.request()
        if request.grammar is not None:
            request = with_grammar_described(request, enforced=engine.supports(request.grammar), strict=False)
        prompt, grammar = request.messages[-1].text, request.grammar
    return llm.Template(
        name=f"lfm:{name}",
        model=roster.DEFAULT_MODEL,
        prompt=prompt.replace("$", "$$") or None,
        system=(system_prompt(task) or "").replace("$", "$$") or None,
        schema_object=grammar.schema if isinstance(grammar, JsonSchema) else None,
        options=options,
    )


class _TemplateTask:
    def __init__(self, template: llm.Template, parameters: Mapping[str, Any]) -> None:
        unsupported = ("attachments", "attachment_types", "fragments", "system_fragments", "tools", "functions")
        if used := [key for key in (*unsupported, "extract", "extract_last") if getattr(template, key)]:
            raise RequestError(f"The template {template.name} uses {used[0]}, which a task cannot. Remove it.")
        if unused := parameters.keys() - template.vars():
            raise RequestError(f"The template {template.name} has no variable ${min(unused)}.")
        try:
            prompt, system = template.evaluate("", dict(parameters))
        except (llm.Template.MissingVariables, ValueError) as error:
            raise RequestError(f"Cannot use the template {template.name}: {' '.join(str(error).split())}") from None
        self.name, self.prompt, self.system = template.name, prompt or "", system or ""
        self.options = options_from_text(template.options or {})
        self.schema = template.schema_object
        self._parser: Task[Any] = JsonTask("", self.schema) if self.schema else TextTask("")

    def parse(self, raw: str, /) -> Any:
        return self._parser.parse(raw)
