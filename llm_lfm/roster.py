"""The models that have a name: the built-in ones, and the user's in lfm/models.toml."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from lfm_tasks.errors import ModelError, RequestError, first_line
from lfm_tasks.options import refuse_unknown
from lfm_tasks.user_folder import user_folder

from .spec import (
    HUB_ID,
    KEYS,
    PATH_KEYS,
    UNSUPPORTED_KEYS,
    Adapter,
    AnyMoe,
    ModelSpec as ModelSpec,
    is_ggml,
    is_gguf,
    is_model_file,
)

DEFAULT_MODEL = "lfm-vl"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/-]{0,99}")
_GATE_TRAINING_KEYS = {"training", "train", "dataset_json", "dataset", "epochs", "lr", "batch_size", "loss_csv_path"}
# A model's family gives it its sampling and input forms. Only the Extract model cannot be told by its config.
_BUILT_IN_SPECS = (
    ModelSpec("lfm-vl", "LiquidAI/LFM2.5-VL-450M"),
    ModelSpec(
        "lfm-vl-extract",
        "LiquidAI/LFM2.5-VL-450M-Extract",
        input_forms="lfm2.5-vl-extract",
        sampling={"temperature": 0, "repetition_penalty": 1},
    ),
    ModelSpec("lfm-vl-1.6b", "LiquidAI/LFM2.5-VL-1.6B"),
    ModelSpec("lfm-vl-3b", "LiquidAI/LFM2.5-VL-3B"),
    ModelSpec("lfm3-vl", "LiquidAI/LFM3-VL-2B"),
    ModelSpec("lfm-vl-onnx", "LiquidAI/LFM2.5-VL-450M-ONNX"),
    ModelSpec("smolvlm", "HuggingFaceTB/SmolVLM-256M-Instruct"),
    ModelSpec("smolvlm-500m", "HuggingFaceTB/SmolVLM-500M-Instruct"),
    ModelSpec("lfm", "LiquidAI/LFM2.5-350M", text_only=True),
    ModelSpec("smollm", "HuggingFaceTB/SmolLM2-135M-Instruct", text_only=True),
)
BUILT_IN = {spec.name: spec for spec in _BUILT_IN_SPECS}
# The licence of each built-in source, as its model card names it. It is known before any download.
LICENCES = {spec.source: "lfm1.0" if spec.source.startswith("LiquidAI/") else "apache-2.0" for spec in _BUILT_IN_SPECS}


class Roster(NamedTuple):
    """`problems` has each broken entry's error; the others still work. `unreadable` is an error in the whole file."""

    models: dict[str, ModelSpec]
    problems: dict[str, str]
    unreadable: str | None = None

    def find(self, name: str) -> ModelSpec | None:
        # An unreadable file may redefine any name, so using a built-in model could silently run the wrong one.
        if problem := self.unreadable or self.problems.get(name):
            raise ModelError(problem)
        return self.models.get(name)


def roster_path() -> Path:
    return user_folder() / "models.toml"


def read() -> Roster:
    models, problems = dict(BUILT_IN), {}
    try:
        entries = _read_entries()
    except ModelError as error:
        return Roster(models, {}, str(error))
    for name, entry in entries.items():
        try:
            models[name] = spec_from(name, entry, roster_path().parent)
        except (ModelError, RequestError) as error:
            problems[name] = f"The entry {name!r} in {roster_path()} is wrong: {error}"
    return Roster(models, problems)


def resolve(
    model: str | os.PathLike[str] | ModelSpec | None = None, precision: str | None = None, device: str | None = None
) -> ModelSpec:
    """Look `model` up as a roster name, then as a path, then as a hub id."""
    spec = model if isinstance(model, ModelSpec) else _find(DEFAULT_MODEL if model is None else model)
    return replace(spec, precision=precision or spec.precision, device=device or spec.device)


def _find(model: str | os.PathLike[str]) -> ModelSpec:
    name = os.fspath(model)
    if isinstance(model, os.PathLike) or Path(name).is_absolute():
        return ModelSpec(name, locate(name))
    if found := (roster := read()).find(name):
        return found
    if name and (HUB_ID.fullmatch(name) or _is_model_path(Path(name).expanduser())):
        return spec_for(name, locate(name))
    raise ModelError(f"Unknown model {name!r}. Use a folder, a hub id, or one of: {', '.join(roster.models)}.")


def spec_for(name: str, source: str) -> ModelSpec:
    """A new model. It is asked as the built-in model with this source is, or else as the one with this name."""
    original = re.sub("-(GGUF|ONNX)$", "", source)  # Liquid publishes each model in these formats too.
    like = next((spec for spec in _BUILT_IN_SPECS if spec.source == original), BUILT_IN.get(name))
    if like is None:
        return ModelSpec(name, source)
    return ModelSpec(name, source, input_forms=like.input_forms, sampling=like.sampling)


def locate(source: str) -> str:
    """Make a path absolute, and leave a hub id as it is."""
    path = Path(source).expanduser()
    if source and _is_model_path(path):
        return str(path.resolve() if path.is_dir() else path.absolute())  # A link's target may not end in .gguf.
    if _is_hub_id(source, path) and not path.exists():
        return source
    raise ModelError(
        f"{source!r} is neither a folder nor a hub id such as {BUILT_IN['smolvlm'].source}, nor a GGUF or GGML file."
    )


def _is_hub_id(text: str, path: Path) -> bool:
    """`path` is what the text would mean as a path. models/old.bin is one, even if that folder has lost the file."""
    return bool(HUB_ID.fullmatch(text)) and not is_gguf(text) and not (is_ggml(text) and path.parent.is_dir())


def _is_model_path(path: Path) -> bool:
    return path.is_dir() or (is_model_file(str(path)) and path.is_file())


def entry_from(spec: ModelSpec) -> dict[str, Any]:
    entry = {key: value for key in KEYS if (value := getattr(spec, key))}
    if mix := spec.anymoe:
        entry["anymoe"] = {"experts": list(mix.experts), "gate": mix.gate} | (
            {"layers": list(mix.layers)} if mix.layers else {}
        )
    return entry | ({"lora": [asdict(adapter) for adapter in spec.lora]} if spec.lora else {})


def save(spec: ModelSpec) -> None:
    """Add an entry, or replace the one with its name. Comments in the file stay."""
    if not _NAME.fullmatch(spec.name):
        raise ModelError(f"{spec.name!r} cannot be a model's name. Use letters, digits, dots and dashes.")
    with _editing() as models:
        entry, wanted = models.setdefault(spec.name, {}), entry_from(spec)
        old = read().models.get(spec.name) if entry else None
        current = entry_from(old) if old else {}  # Unchanged values keep their comments and relative paths.
        for key in entry.keys() - wanted.keys():
            del entry[key]
        for key, value in wanted.items():
            if key not in entry and isinstance(value, Mapping):
                entry[key] = dict(value)  # It becomes a TOML table of its own, which can hold comments.
            elif key not in entry or repr(current.get(key)) != repr(value):
                _assign(entry, key, value)


def _assign(table: Any, key: str, value: Any) -> None:
    """Change only what differs, so that comments stay. `layers` is replaced whole, because its order matters."""
    if isinstance(value, Mapping) and isinstance(table.get(key), Mapping) and key != "layers":
        for gone in table[key].keys() - value.keys():
            del table[key][gone]
        for inner, item in value.items():
            _assign(table[key], inner, item)
    elif key == "layers" or table.get(key) != value:
        table[key] = _inline(value)


def _inline(value: Any) -> Any:
    """Make nested tables inline. tomlkit would write an ordinary table in the wrong place under a dotted key."""
    import tomlkit

    if isinstance(value, Mapping):
        (table := tomlkit.inline_table()).update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        (items := tomlkit.array()).extend(map(_inline, value))
        return items
    return value


def remove(name: str) -> bool:
    """Remove the user's entry, and say whether there was one."""
    if name not in _read_entries():
        return False
    with _editing() as models:
        del models[name]
    return True


def _read_entries() -> dict[str, Any]:
    """Every llm command calls this, so it tries UTF-8 first. Detecting the encoding takes 0.1 s."""
    try:
        return _parse_entries(roster_path().read_text(encoding="utf-8"))
    except (OSError, ValueError, ModelError):
        return _parse_entries(_read_text())


def _read_text() -> str:
    from lfm_tasks.text_files import read_text

    try:
        return read_text(roster_path())
    except FileNotFoundError:
        return ""
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {roster_path()}: {first_line(error)}. Fix or delete it.") from None


def _parse_entries(text: str) -> dict[str, Any]:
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


def spec_from(name: str, entry: object, folder: Path) -> ModelSpec:
    """Check a models.toml entry and build its spec. Relative paths start from `folder`."""

    def path(given: Any) -> Any:
        return str(folder / os.path.expanduser(given)) if isinstance(given, str) else given  # noqa: PTH111 (never raises)

    def id_or_path(given: Any) -> Any:
        return given if isinstance(given, str) and _is_hub_id(given, Path(path(given))) else path(given)

    def adapter(given: Any) -> Adapter:
        table = given if isinstance(given, dict) else {"source": given}
        refuse_unknown(table, ("source", "weight"), "key of an adapter:")
        return Adapter(id_or_path(table.get("source")), table.get("weight", 1.0))

    def anymoe(table: Any) -> AnyMoe:
        if not isinstance(table, dict):
            raise ModelError("anymoe must be a table, with experts and a gate.")
        for key in table.keys() & _GATE_TRAINING_KEYS:
            raise ModelError(
                f"anymoe.{key} is for training a gate, which llm-lfm does not do. Train it with mistral.rs."
            )
        refuse_unknown(table, ("experts", "gate", "layers"), "key of anymoe:")
        experts = list(map(path, given)) if isinstance(given := table.get("experts", []), list) else given
        return AnyMoe(experts, path(table.get("gate")), table.get("layers", ()))

    if not isinstance(entry, dict):
        raise ModelError(f"write it as a [models.{name}] table.")
    for key in entry.keys() & UNSUPPORTED_KEYS.keys():
        raise ModelError(f"{key}: {UNSUPPORTED_KEYS[key]}")
    refuse_unknown(entry, KEYS, "key")
    settings: dict[str, Any] = entry_from(BUILT_IN[name]) if name in BUILT_IN and "source" not in entry else {}
    if isinstance(entry.get("sampling"), dict):
        entry = entry | {"sampling": {**settings.get("sampling", {}), **entry["sampling"]}}
    settings |= entry | {key: path(entry[key]) for key in PATH_KEYS if key in entry}
    if not isinstance(settings.get("source"), str):
        raise ModelError('it needs source = "a hub id or a folder". Quote a name that has a dot in it.')
    settings["source"] = id_or_path(settings["source"])
    # If the source is a folder or a hub id, a bare mmproj names one of its files. Otherwise it is a path.
    if isinstance(mmproj := settings.get("mmproj"), str) and (is_gguf(settings["source"]) or mmproj[:1] in ".~"):
        beside = Path(settings["source"]).parent / mmproj
        settings["mmproj"] = str(beside) if beside.is_file() and not Path(path(mmproj)).exists() else path(mmproj)
    adapters = settings.get("lora", [])
    settings["lora"] = list(map(adapter, adapters if isinstance(adapters, list) else [adapters]))
    if "anymoe" in settings:
        settings["anymoe"] = anymoe(settings["anymoe"])
    return ModelSpec(name, **settings)


@contextmanager
def _editing() -> Iterator[Any]:
    import tomlkit
    from filelock import FileLock

    from lfm_tasks.outputs.base import replace_file

    path = roster_path().resolve()  # A symlinked roster stays a symlink.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            _parse_entries(text := _read_text())
            document = tomlkit.parse(text)
            yield document.setdefault("models", tomlkit.table(is_super_table=True))
            try:
                _parse_entries(tomlkit.dumps(document))
            except ModelError:
                raise ModelError(
                    f"Cannot change {path} as it is laid out, so it is left alone. Edit it by hand."
                ) from None
            replace_file(path, [tomlkit.dumps(document).replace("\n", os.linesep).encode()])
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror}. Check the folder and the free space.") from error
