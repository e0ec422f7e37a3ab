"""The models that have a name: the built-in ones, and the user's in lfm/models.toml."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import click

from lfm_tasks.errors import ModelError, RequestError, first_line
from lfm_tasks.options import checked, refuse_unknown

DEFAULT_MODEL = "lfm-vl"
PRECISIONS = ("int8", "int4", "fp32")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/-]{0,99}")
_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """`source` is a hub id or an absolute path."""

    name: str
    source: str
    precision: str = "int8"
    revision: str | None = None
    strategy: str | None = None
    detail: str | None = None
    tasks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)  # Options tuned for each.

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise ModelError(f"precision must be one of {', '.join(PRECISIONS)}; got {self.precision!r}.")
        if not isinstance(self.source, str) or not isinstance(self.revision, str | None):
            raise ModelError("source and revision must be strings.")
        if not isinstance(self.tasks, Mapping) or not all(isinstance(own, Mapping) for own in self.tasks.values()):
            raise ModelError("tasks must hold a table of options for each task.")
        for options in ({"strategy": self.strategy, "detail": self.detail}, *self.tasks.values()):
            refuse_unknown(options)
            for name, value in options.items():
                checked(name, value)
        if self.is_local and self.revision:
            raise ModelError("revision applies to a hub id, not to a folder. Remove it.")

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()


_KEYS = [key.name for key in fields(ModelSpec)[1:]]
BUILT_IN = {
    spec.name: spec
    for spec in (
        ModelSpec("lfm-vl", "LiquidAI/LFM2.5-VL-450M"),
        ModelSpec("lfm-vl-1.6b", "LiquidAI/LFM2.5-VL-1.6B"),
        ModelSpec("lfm-vl-onnx", "LiquidAI/LFM2.5-VL-450M-ONNX"),
        ModelSpec("smolvlm", "HuggingFaceTB/SmolVLM-256M-Instruct"),
        ModelSpec("smolvlm-500m", "HuggingFaceTB/SmolVLM-500M-Instruct"),
    )
}


@dataclass(frozen=True, slots=True)
class Roster:
    """A broken entry is kept as a problem, so that it spoils nothing else."""

    models: dict[str, ModelSpec]
    problems: dict[str, str]
    unreadable: str | None = None

    def find(self, name: str) -> ModelSpec | None:
        # An unreadable file may redefine any name, and one model never stands in for another.
        if problem := self.unreadable or self.problems.get(name):
            raise ModelError(problem)
        return self.models.get(name)


def roster_path() -> Path:
    return Path(os.environ.get("LLM_USER_PATH") or click.get_app_dir("io.datasette.llm")) / "lfm" / "models.toml"


def read() -> Roster:
    models, problems = dict(BUILT_IN), {}
    try:
        entries = _entries(_text())
    except ModelError as error:
        return Roster(models, {}, str(error))
    for name, entry in entries.items():
        try:
            models[name] = _spec(name, entry)
        except (ModelError, RequestError) as error:
            problems[name] = f"The entry {name!r} in {roster_path()} is wrong: {error}"
    return Roster(models, problems)


def resolve(model: str | os.PathLike[str] | None = None, precision: str | None = None) -> ModelSpec:
    """Find a roster name, a folder or a hub id, in that order."""
    name = DEFAULT_MODEL if model is None else os.fspath(model)
    if isinstance(model, os.PathLike) or Path(name).is_absolute():
        spec = ModelSpec(name, locate(name))
    elif found := (roster := read()).find(name):
        spec = found
    elif name and (_HUB_ID.fullmatch(name) or Path(name).expanduser().is_dir()):
        spec = ModelSpec(name, locate(name))
    else:
        raise ModelError(f"Unknown model {name!r}. Use a folder, a hub id, or one of: {', '.join(roster.models)}.")
    return spec if precision is None else replace(spec, precision=precision)


def locate(source: str) -> str:
    """Make a folder absolute, and leave a hub id as it is."""
    path = Path(source).expanduser()
    if source and path.is_dir():
        return str(path.resolve())
    if _HUB_ID.fullmatch(source) and not path.exists():
        return source
    raise ModelError(f"{source!r} is neither a folder nor a hub id such as {BUILT_IN['smolvlm'].source}.")


def save(spec: ModelSpec) -> None:
    """Add an entry, or replace the one with its name. Comments in the file stay."""
    if not _NAME.fullmatch(spec.name):
        raise ModelError(f"{spec.name!r} cannot be a model's name. Use letters, digits, dots and dashes.")
    with _editing() as models:
        entry = models.setdefault(spec.name, {})
        for key in _KEYS:
            if not (value := getattr(spec, key)):
                entry.pop(key, None)
            elif entry.get(key) != value:
                entry[key] = value


def forget(name: str) -> bool:
    """Remove the user's entry, and say whether there was one."""
    if name not in _entries(_text()):
        return False
    with _editing() as models:
        del models[name]
    return True


def _text() -> str:
    from lfm_tasks.text_files import read_text

    try:
        return read_text(roster_path())
    except FileNotFoundError:
        return ""
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {roster_path()}: {first_line(error)}. Fix or delete it.") from None


def _entries(text: str) -> dict[str, Any]:
    if not text:
        return {}
    import tomllib

    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ModelError(f"{roster_path()} is not valid TOML: {first_line(error)}. Fix or delete it.") from None
    entries = document.pop("models", {})
    if document or not isinstance(entries, dict):
        stray = next(iter(document), "models")
        raise ModelError(f"{roster_path()} has an unexpected {stray!r}. Write each model as a [models.NAME] table.")
    return entries


def _spec(name: str, entry: object) -> ModelSpec:
    if not isinstance(entry, dict):
        raise ModelError(f"write it as a [models.{name}] table.")
    refuse_unknown(entry, _KEYS, "key")
    if not isinstance(source := entry.get("source", name in BUILT_IN and BUILT_IN[name].source), str):
        raise ModelError('it needs source = "a hub id or a folder". Quote a name that has a dot in it.')
    if not _HUB_ID.fullmatch(source):
        source = str(roster_path().parent / os.path.expanduser(source))  # noqa: PTH111 (never raises)
    settings: dict[str, Any] = entry | {"source": source}
    return ModelSpec(name, **settings)


@contextmanager
def _editing() -> Iterator[Any]:
    import tomlkit
    from filelock import FileLock

    path = roster_path().resolve()  # A symlinked roster stays a symlink.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            _entries(text := _text())
            document = tomlkit.parse(text)
            yield document.setdefault("models", tomlkit.table(is_super_table=True))
            draft = path.with_suffix(".tmp")
            draft.write_text(tomlkit.dumps(document), encoding="utf-8")
            draft.replace(path)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror}. Check the folder and the free space.") from error
