"""Answer a prompt that `llm -t lfm:TASK` made, and parse the answer with that task."""

from dataclasses import replace
from typing import Any

import llm

from lfm_tasks import Engine, Message, Request, RequestError, Result, Task
from lfm_tasks.prepared_task import PreparedTask
from lfm_tasks.running import answer_task
from lfm_tasks.values import printed

from .translate import options_of

# An llm template cannot hold a parser, so the template loader leaves each task here, under its name.
loaded_tasks: dict[str, Task[Any]] = {}


def run_template(prompt: llm.Prompt, request: Request, engine: Engine, *, is_logged: bool) -> tuple[str, Result]:
    """Return the task's value as text, and the result. Any text that the user added follows the task's prompt."""
    name = dict(prompt.options)["task"]
    if name not in loaded_tasks:
        raise RequestError(f"The task option is set by a template. Use: llm -t lfm:{name}")
    options = options_of(prompt) | {"tools": request.tools}
    prepared = PreparedTask(loaded_tasks[name], engine, options, is_private=not is_logged)
    *earlier, last = request.messages
    if prepared.system and not prompt.system:
        earlier.insert(0, Message("system", [prepared.system]))
    added_text = last.text.removeprefix(loaded_tasks[name].prompt)
    last = replace(last, parts=[*last.images, prepared.task.prompt + added_text])
    outcome = answer_task(prepared, prepared.request_from([*earlier, last]))
    return printed(outcome.value), outcome.result
