"""An export is a converted model in a folder of the user's, which another machine can load without converting it."""

import json
import shutil
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from lfm_tasks import ModelError

from ...spec import ModelSpec
from . import entries, manifests, sources
from .entries import announce
from .manifests import MANIFEST_FILE, Manifest

NOTICE_FILE = "NOTICE"
EXPORTED_KEYS = (
    "text_only", "strategy", "detail", "tasks", "max_tiles", "max_image_tokens", "context_tokens", "sampling",
    "input_forms",
)  # fmt: skip
READABLE_FORMATS = (2, 3, 4)  # Never remove a format: an export has no source from which it could be built again.


def is_export(folder: Path) -> bool:
    # Any two of these files are enough, so that an export that has lost one is still known, and can be called damaged.
    return sum((folder / name).is_file() for name in (MANIFEST_FILE, NOTICE_FILE, "decoder.json")) >= 2


def read(spec: ModelSpec, *, verify: bool = True) -> Manifest:
    path = Path(spec.source) / MANIFEST_FILE
    try:
        content = json.loads(path.read_bytes())
        if content["format"] not in READABLE_FORMATS:
            raise ModelError(f"{path} has format {content['format']}, from another version of llm-lfm. Upgrade it.")
        for name in (*content["files"], *content.get("graphs", {}).values()):
            if Path(name).anchor or ".." in Path(name).parts or "\\" in name:
                raise ModelError(f"{path} points outside its folder, to {name}. It is not followed.")
        manifest = manifests.parse(content)
        damaged = manifests.damaged_file(path.parent, manifest, verify=verify)
        with_settings(spec, manifest)  # This fails if the exported settings are malformed.
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise ModelError(f"{path} is damaged ({error}). Copy the exported folder again.") from None
    if damaged:
        raise ModelError(f"{damaged} is missing or damaged. Copy the exported folder again.")
    changes = [key for key in spec.build_settings() if key != "off_cpu"]
    if changes or spec.precision not in (None, manifest.precision):
        raise ModelError(
            f"{spec.source} is already converted, to {manifest.precision}, so {[*changes, 'precision'][0]} cannot "
            "change it. Remove that, or export the model again."
        )
    return manifest


def with_settings(spec: ModelSpec, manifest: Manifest) -> ModelSpec:
    """Add the roster settings that were exported with the model. Those that `spec` sets take priority."""
    saved = manifest.settings
    settings = {key: saved[key] for key in EXPORTED_KEYS if key in saved and not getattr(spec, key)}
    for key in ("tasks", "sampling"):
        settings[key] = {**saved.get(key, {}), **getattr(spec, key)}
    return replace(spec, **settings)


def write(spec: ModelSpec, folder: Path, manifest: Manifest, target: Path) -> None:
    """Export the model in `folder` to `target`, which appears complete or not at all."""
    from ..prompt.template import template_source
    from ..prompt.tokenizer import tokenizer_file

    names = list(manifest.files) or sources.choose(spec, sources.list_folder(folder)).files
    staging = target.with_name(f".{target.name}.llm-lfm-draft")
    try:
        shutil.rmtree(staging, ignore_errors=True)
        for name in names:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, staging / name)
        if spec.tokenizer:
            shutil.copyfile(tokenizer_file(Path(spec.tokenizer)), staging / "tokenizer.json")
        if spec.chat_template:
            (staging / "chat_template.jinja").write_bytes(template_source(Path(spec.chat_template)).encode())
        manifest = replace(
            manifest,
            source=Path(manifest.source).name if Path(manifest.source).is_absolute() else manifest.source,
            files={},
            hashed_late=manifest.may_hide_damage,
            settings=manifest.settings | {key: getattr(spec, key) for key in EXPORTED_KEYS if getattr(spec, key)},
        )
        _add_notices(spec, manifest, staging)
        manifests.write(manifest, staging)
        if target.exists():
            target.rmdir()
        entries.move(staging, target)
    except OSError as error:
        cause = error.strerror or error
        raise ModelError(f"Cannot write {target}: {cause}. Check the folder and the free space.") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _add_notices(spec: ModelSpec, manifest: Manifest, folder: Path) -> None:
    if not (folder / "LICENSE").exists():
        # The hub gives only the licence's name. This package has the Apache licence too, so its text is used.
        own = next((file for file in metadata.files("llm-lfm") or () if file.name == "LICENSE"), None)
        if manifest.licence.lower() == "apache-2.0" and own:
            (folder / "LICENSE").write_text(own.read_text("utf-8"), encoding="utf-8")
        else:
            announce(f"{manifest.source} came with no licence text. Add it to the folder before you pass that on.")
    if not (folder / NOTICE_FILE).exists():
        merged = "".join(f", with the adapter {Path(adapter.source).name}" for adapter in spec.lora)
        merged += "".join(
            f", with the expert {Path(name).name}" for name in (spec.anymoe.experts if spec.anymoe else ())
        )
        converted = f"llm-lfm converted it to ONNX at {manifest.precision}."
        change = "Its graphs are as published." if manifest.graphs else converted
        (folder / NOTICE_FILE).write_text(
            f"This is {manifest.source}, revision {manifest.revision}{merged}.\n{change}\n"
            f"It stays under its licence: {sources.describe_licence(manifest.licence)}.\n",
            encoding="utf-8",
        )
