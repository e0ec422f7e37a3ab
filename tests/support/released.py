"""Describe the interface and the job hashes of whichever llm-lfm is installed, using only its public names.

`tests/released/write_fixtures.py` stores these descriptions for a release, and the tests compare today's with them.
"""

import dataclasses
import importlib
import inspect
import json
from importlib import metadata

import click
import llm
import pydantic
from click.testing import CliRunner

import lfm_tasks
from lfm_tasks import Choice, JsonTask, Lark, Regex, Result, TextTask, presets, run_folder

PACKAGES = ("lfm_tasks", "lfm_tasks.presets", "llm_lfm", "langchain_lfm")
MTIME_NS = 1_700_000_000 * 10**9  # Git keeps no file times, so every picture is given this one.
PICTURES_URI = "file:///tmp/llm-lfm-fixtures/pictures"
# The arguments of the `llm lfm run` command that wrote each results file.
RUN = [
    "classify,caption",
    "pictures",
    "--labels",
    "cat,dog",
    "-m",
    "shipped",
    "-o",
    "max_tokens",
    "24",
    "--skip-similar",
]


class TwoMethods:
    """The smallest engine that a user can write."""

    def supports(self, grammar):
        return False

    def generate(self, request):
        return Result(text="cat")


def llm_command(*arguments, code=0):
    """Run an llm command in this process, and return what it printed."""
    from llm.cli import cli

    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def public_names():
    """For each exported name and each of its members: its parameters, or None if it is not callable."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = None if name == "OnnxEngine" else _parameters(value)  # Only `load` makes an OnnxEngine.
            if inspect.isclass(value):
                found |= {f"{path}.{member}": _parameters(getattr(value, member, None)) for member in _members(value)}
    return found


def sample_objects():
    """Instances of the classes that set their attributes in `__init__`. This needs the fixtures' folder and roster."""
    import llm_lfm
    from langchain_lfm import ChatLFM, LangChainEngine

    return {
        "OnnxEngine": llm_lfm.load("shipped"),
        "LLMEngine, local": llm_lfm.LLMEngine("shipped"),
        "LLMEngine, hosted": llm_lfm.LLMEngine("gpt-4o-mini"),
        "LangChainEngine, local": LangChainEngine(ChatLFM(model="shipped")),
        "Image": lfm_tasks.Image.open("pictures/a.png"),
        "JsonTask": JsonTask("Count.", int),
        "Classify": presets.Classify(["cat", "dog"]),
    }


def error_bases():
    errors = {name: getattr(lfm_tasks, name) for name in lfm_tasks.__all__}
    return {
        name: [base.__name__ for base in kind.__mro__[1:]]
        for name, kind in errors.items()
        if inspect.isclass(kind) and issubclass(kind, Exception)
    }


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith(PACKAGES)]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    if issubclass(kind, pydantic.BaseModel):
        framework = [base for base in kind.__mro__ if base.__module__.startswith("langchain_core")]
        names |= kind.model_fields.keys() - {name for base in framework for name in getattr(base, "model_fields", ())}
    return sorted(names)


def _parameters(value):
    """Each parameter as "name kind", followed by its default if it has one."""
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    if not inspect.isroutine(function) or not function.__module__.startswith(PACKAGES):
        return None
    return [
        f"{item.name} {item.kind.name}" + ("" if item.default is item.empty else f" {item.default!r}")
        for item in inspect.signature(function).parameters.values()
    ]


def commands():
    """For each argument and flag of `llm lfm`: how it is given, and its default."""
    from llm.cli import cli

    found = {}
    for name, command in cli.commands["lfm"].commands.items():
        for item in command.params:
            facts = {"values": item.nargs, "repeatable": item.multiple, "required": item.required}
            facts |= {"default": item.default} if isinstance(item.default, str | int) else {}
            facts |= {"choices": list(item.type.choices)} if isinstance(item.type, click.Choice) else {}
            found |= {f"{name} {spelling}": facts for spelling in (*item.opts, *item.secondary_opts)}
    return found


def registered_names():
    """The names by which llm and LangChain find our parts."""
    from langchain_lfm import ChatLFM

    ours = [model for model in llm.get_models() if str(model).startswith("LFM: ")]
    return {
        "entry points": [point.value for point in metadata.entry_points(group="llm", name="lfm")],
        "models": [model.model_id for model in ours],
        "options": list(ours[0].Options.model_fields),
        "attachment types": sorted(ours[0].attachment_types),
        "embedding models": [m.model_id for m in llm.get_embedding_models() if m.model_id.endswith("-image")],
        "tools": [name for name in llm.get_tools() if name == "Look"],
        "template loaders": [name for name in llm.get_template_loaders() if name == "lfm"],
        "serialised ids": [".".join(ChatLFM.lc_id())],
    }


def job_hashes():
    """The hash of each kind of job. It needs the fixtures' folder as the working folder, and their roster."""
    import llm_lfm
    from langchain_lfm import ChatLFM, LangChainEngine

    def from_python(task, engine, **options):
        rows = []
        run_folder(task, engine, files=["missing.png"], on_row=rows.append, **options)  # An error row has the hash too.
        return f"{rows[0]['task']} {rows[0]['job']}"

    def from_command(*arguments):
        printed = llm_command("lfm", "run", *arguments, "pictures/broken.jpg", "-m", "shipped", code=1)
        row = json.loads(printed.splitlines()[0])
        return f"{row['task']} {row['job']}"

    engine, schema = llm_lfm.load("shipped"), {"type": "object", "properties": {"n": {"type": "integer"}}}
    hashes = {name: from_command(name) for name in ("image-analysis", "caption", "alt-text", "tags", "ocr", "receipt")}
    for arguments in (
        "classify --labels cat,dog",
        "classify --labels cat,dog -p multiple true -p threshold 0.6",
        "detect --labels cat",
        "detect -p dialect permille",
        "image-analysis -p extensions all -p max_tags 3",
        "caption -p length long -p language German",
        "alt-text -p max_characters 80 -p context Shop",
        "tags --labels red,blue --detail high",
        "receipt -p items true -p month_first true -o temperature 0.5 -o seed 1 -o strategy whole",
        "own_tasks.py:CountThings -p thing cats",
        "own_tasks.py:Invoice",
        "own_tasks.py:EveryMember",
        "template.yaml -p animal cat",
        "--prompt Look. --schema name,age",
    ):
        hashes[arguments] = from_command(*arguments.split())
    return hashes | {
        "JsonTask": from_python(JsonTask("Count.", schema), engine),
        "JsonTask, with options": from_python(JsonTask("Count.", schema), engine, system="Be brief.", max_tokens=9),
        "Regex": from_python(TextTask("Count.", Regex("[0-9]+")), engine),
        "Lark": from_python(TextTask("Say.", Lark('start: "a" | "b"')), engine),
        "Choice": from_python(TextTask("Pick.", Choice(["a", "b"])), engine, strict=True),
        "a stored model, with roster settings": from_python(presets.Receipt(), llm_lfm.load("stored")),
        "a two-method engine": from_python(presets.Tags(), TwoMethods()),
        "LLMEngine, local": from_python(presets.Tags(), llm_lfm.LLMEngine("shipped")),
        "LLMEngine, hosted": from_python(presets.Tags(), llm_lfm.LLMEngine("gpt-4o-mini", temperature=0)),
        "LangChainEngine, local": from_python(presets.Tags(), LangChainEngine(ChatLFM(model="shipped", seed=3))),
    }
