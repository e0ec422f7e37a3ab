"""The model's own chat template, run in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from lfm_tasks.errors import ModelError, RequestError, first_line

from ..config_files import config_errors, read_file, read_json


class Turn(NamedTuple):
    """In `parts`, None stands for a picture."""

    role: str
    parts: Sequence[str | None]
    reasoning: str = ""


class ChatTemplate:
    """`opening` and `closing` surround an answer. `answer_prefix` is the space that some models start it with.

    `after_question` is all that a prompt has after the user's text. `sample_call` is a conversation with one tool
    call, as the template writes it.
    """

    def __init__(self, folder: Path, override: Path | None = None) -> None:
        settings = read_json(folder / "special_tokens_map.json", optional=True)
        settings |= read_json(folder / "tokenizer_config.json", optional=True)
        with config_errors(f"The chat template in {folder}"):
            self.special_tokens: dict[str, str] = {
                name: token["content"] if isinstance(token, dict) else token
                for name, token in settings.items()
                if name.endswith("_token") and isinstance(token, str | dict)
            }
            source = template_source(override) if override else _source(folder, settings)
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _raise_error
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        try:
            self._template = environment.from_string(source)
            self._probe()
        except (jinja2.TemplateError, RequestError) as error:
            raise ModelError(f"The chat template in {override or folder} does not work: {first_line(error)}") from error

    def render(self, turns: Sequence[Turn], *, open_answer: bool = True, tools: Any = None) -> str:
        return self._render([self._message(turn) for turn in turns], open_answer, tools)

    def _message(self, turn: Turn) -> dict[str, Any]:
        # Templates disagree on the name of the reasoning.
        reasoning = dict.fromkeys(("thinking", "reasoning_content") if turn.reasoning else (), turn.reasoning)
        return {"role": turn.role, "content": self._content(turn.parts), **reasoning}

    def _render(self, messages: Sequence[Mapping[str, Any]], open_answer: bool, tools: Any) -> str:
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=open_answer, tools=tools, **self.special_tokens
            )
        except Exception as error:  # A template is a program, so it can raise any error.
            raise RequestError(f"The model's chat template refused these messages: {first_line(error)}") from error

    def _content(self, parts: Sequence[str | None]) -> str | list[dict[str, str]]:
        if self._takes_strings and None not in parts:
            return "".join(filter(None, parts))
        return [{"type": "image"} if part is None else {"type": "text", "text": part} for part in parts or [""]]

    def _probe(self) -> None:
        """Render sample messages to learn what the template accepts, and what it writes around an answer."""
        question, reply = Turn("user", ["first probe"]), Turn("assistant", ["second probe"])
        self._takes_strings = True  # `render` reads this, so the first probe sends a plain string.
        try:
            self._takes_strings = "first probe" in self.render([question])
        except RequestError:
            self._takes_strings = False
        try:
            self.lists_tools = "third probe" in self.render([question], tools=[{"name": "third probe"}])
        except RequestError:
            self.lists_tools = False
        call = {"tool_calls": [{"type": "function", "function": {"name": "probe", "arguments": {}}}]}
        try:
            self.sample_call = self._render([self._message(question), self._message(reply) | call], False, None)
        except RequestError:
            self.sample_call = ""
        prompt = self.render([question])
        self.after_question = prompt.partition("first probe")[2]
        self.opening = prompt.removeprefix(self.render([question], open_answer=False))
        before, _, self.closing = self.render([question, reply], open_answer=False).partition("second probe")
        self.answer_prefix = " " if before.removeprefix(prompt) == " " else ""


def _source(folder: Path, settings: Mapping[str, Any]) -> str:
    if (folder / "chat_template.jinja").exists():
        return read_file(folder / "chat_template.jinja")
    source = read_json(folder / "chat_template.json", optional=True).get("chat_template", settings.get("chat_template"))
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}["default"]
    if not isinstance(source, str):
        raise ModelError(
            f"{folder} has no chat template. Copy chat_template.jinja from the model's repository, "
            "or give one with --chat-template."
        )
    return source


def template_source(path: Path) -> str:
    if path.is_dir():
        return _source(path, read_json(path / "tokenizer_config.json", optional=True))
    with config_errors(path):
        return str(read_json(path)["chat_template"]) if path.suffix == ".json" else read_file(path, is_users=True)


class _GenerationTag(jinja2.ext.Extension):
    """Accepts and ignores {% generation %}, with which templates mark the assistant's text for training."""

    tags = {"generation"}  # noqa: RUF012 (jinja declares it this way)

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
