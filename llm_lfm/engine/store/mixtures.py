"""Find the files of an X-LoRA or an AnyMoE. No weights are read here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfm_tasks import ModelError

from ...spec import AnyMoe, ModelSpec
from ..config_files import config_errors, read_json
from .hub import ADAPTER_FILES

MISTRAL_RS_FILES = ("xlora_config.json", "xlora_classifier.safetensors")
GATE_FILE = "gate.safetensors"
_PICKLE_ENDINGS = (".bin", ".pt", ".pth", ".pkl")


@dataclass(frozen=True, slots=True)
class XLoraFiles:
    """`adapters` are in the order of the classifier's outputs. Only mistral.rs's layout has an `ordering` file."""

    config_path: Path
    config: dict[str, Any]
    classifier: Path
    adapters: list[Path]
    ordering: Path | None


def xlora_files(spec: ModelSpec) -> XLoraFiles | None:
    if (folder := _xlora_folder(spec)) is None:
        if spec.ordering:
            raise ModelError("ordering is for an X-LoRA, and lora names none. Remove it.")
        return None
    is_peft = not any((folder / name).exists() for name in MISTRAL_RS_FILES)
    config_path, classifier = (folder / name for name in (ADAPTER_FILES if is_peft else MISTRAL_RS_FILES))
    config = read_json(config_path)
    _require_safetensors(classifier, "It holds the X-LoRA's classifier, so fetch the whole folder again.")
    if is_peft and spec.ordering:
        raise ModelError(f"{folder} was saved by PEFT, which has its own order. Remove ordering.")
    ordering = None if is_peft else _ordering_file(spec, folder)
    with config_errors(ordering or config_path):
        adapters = _mistral_rs_adapters(folder, config, ordering) if ordering else _peft_adapters(folder, config)
        if not adapters:
            raise ValueError("it names no adapters")
    return XLoraFiles(config_path, config, classifier, adapters, ordering)


def gate_path(anymoe: AnyMoe) -> Path:
    """mistral.rs names the folder that holds the gate, so that works too."""
    return Path(anymoe.gate, GATE_FILE) if Path(anymoe.gate).is_dir() else Path(anymoe.gate)


def gate_file(anymoe: AnyMoe) -> Path:
    """Like `gate_path`, but the file must be there."""
    _require_safetensors(path := gate_path(anymoe), "Train the gate with mistral.rs, because llm-lfm cannot.")
    return path


def _is_xlora(folder: Path) -> bool:
    if any((folder / name).exists() for name in MISTRAL_RS_FILES):
        return True
    return str(read_json(folder / ADAPTER_FILES[0], optional=True).get("peft_type")).upper() == "XLORA"


def _xlora_folder(spec: ModelSpec) -> Path | None:
    """Return the folder of the spec's X-LoRA, if one of its adapters is that."""
    found = [path for adapter in spec.lora if (path := Path(adapter.source)).is_absolute() and _is_xlora(path)]
    if len(found) + bool(spec.anymoe) > 1:
        raise ModelError(f"A model can have one X-LoRA or one AnyMoE, and {spec.name} has more. Keep one.")
    return found[0] if found else None


def _ordering_file(spec: ModelSpec, folder: Path) -> Path:
    found = [Path(spec.ordering)] if spec.ordering else sorted(folder.glob("*order*.json"))
    if len(found) != 1:
        raise ModelError(
            f"{folder / MISTRAL_RS_FILES[0]} needs one ordering file, and its folder has {len(found)}. "
            "Name it with --ordering."
        )
    return found[0]


def _peft_adapters(folder: Path, config: dict[str, Any]) -> list[Path]:
    """PEFT saves the adapters in the subfolders 0, 1, 2 and so on, whatever they were called.

    Its config lists their names alphabetically, so a name shows a position only if the names are those numbers.
    """
    numbers = [str(number) for number in range(len(config["adapters"]))]
    is_numbered = set(config["adapters"]) == set(numbers)
    return [
        _first_adapter(
            [folder / number, *(_originals(folder, config, number) if is_numbered else ())],
            f"Put the X-LoRA's adapters in the subfolders 0 to {numbers[-1]}, in the order of its training.",
        )
        for number in numbers
    ]


def _mistral_rs_adapters(folder: Path, config: dict[str, Any], ordering: Path) -> list[Path]:
    """The xlora package, which writes these files, saves the adapters that it has trained under "adapters"."""
    return [
        _first_adapter(
            [folder / name, folder / "adapters" / name, *_originals(folder, config, name)],
            f"Put the X-LoRA's adapter {name} in that folder, or correct the order in {ordering}.",
        )
        for name in read_json(ordering)["order"]
    ]


def _originals(folder: Path, config: dict[str, Any], name: str) -> list[Path]:
    """Return where the adapter that the training started from may be, unless the training has changed it."""
    paths = config.get("adapters")
    if config.get("use_trainable_adapters") or not isinstance(paths, dict) or not paths.get(name):
        return []
    # The path is often one on another machine, so ever shorter endings of it are tried beside the folder.
    parts = Path(paths[name]).parts
    return [folder / paths[name], *(folder.parent.joinpath(*parts[start:]) for start in range(len(parts)))]


def _first_adapter(candidates: list[Path], advice: str) -> Path:
    if found := next((path for path in candidates if (path / ADAPTER_FILES[0]).is_file()), None):
        return found
    raise ModelError(f"{candidates[0] / ADAPTER_FILES[0]} is missing. {advice}")


def _require_safetensors(path: Path, advice: str) -> None:
    pickles = (path.with_suffix(ending) for ending in _PICKLE_ENDINGS)
    if path.suffix in _PICKLE_ENDINGS or not path.is_file():
        if pickle := next(filter(Path.is_file, pickles), None):
            raise ModelError(f"{pickle} is a pickle, which can run code. Save it as safetensors.")
        raise ModelError(f"{path} is missing. {advice}")
