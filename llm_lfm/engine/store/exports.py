"""A ready model in a folder of the user's, which another machine loads as it is."""

import json
import shutil
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from lfm_tasks import ModelError

from ...spec import ModelSpec
from . import entries, sources
from .entries import MANIFEST_FILE, Manifest

NOTICE_FILE = "NOTICE"
CARRIED_KEYS = (
    "text_only",
    "strategy",
    "detail",
    "tasks",
    "max_tiles",
    "max_image_tokens",
    "context_tokens",
    "sampling",
)
READABLE_FORMATS = (2,)  # An export cannot be made again from here, so a format that is listed stays listed.


def is_export(folder: Path) -> bool:
    return (folder / MANIFEST_FILE).is_file() and any(
        (folder / name).is_file() for name in (NOTICE_FILE, "decoder.json")
    )


def read(spec: ModelSpec, *, check_files: bool = True) -> Manifest:
    path = Path(spec.source) / MANIFEST_FILE
    try:
        content = json.loads(path.read_bytes())
        if content["format"] not in READABLE_FORMATS:
            raise ModelError(f"{path} has format {content['format']}, from another version of llm-lfm. Upgrade it.")
        manifest = Manifest(**content)
        for name in (*manifest.files, *manifest.graphs.values()):
            if Path(name).anchor or ".." in Path(name).parts or "\\" in name:
                raise ModelError(f"{path} points outside its folder, to {name}. It is not followed.")
        damaged = entries.damaged_file(path.parent, manifest) if check_files else None
        with_settings(spec, manifest)
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise ModelError(f"{path} is damaged ({error}). Copy the exported folder again.") from None
    if damaged:
        raise ModelError(f"{path.parent / damaged} is missing or damaged. Copy the exported folder again.")
    changes = [key for key in spec.build_settings() if key != "off_cpu"]
    if changes or spec.precision not in (None, manifest.precision):
        raise ModelError(
            f"{spec.source} is already converted, to {manifest.precision}, so {[*changes, 'precision'][0]} cannot "
            "change it. Remove that, or export the model again."
        )
    return manifest


def with_settings(spec: ModelSpec, manifest: Manifest) -> ModelSpec:
    """An export brings its roster settings along. The local ones come first."""
    carried = {
        key: manifest.settings[key] for key in CARRIED_KEYS if key in manifest.settings and not getattr(spec, key)
    }
    tables: dict[str, Any] = {
        key: {**manifest.settings.get(key, {}), **getattr(spec, key)} for key in ("tasks", "sampling")
    }
    return replace(spec, **carried | tables)


def write(spec: ModelSpec, folder: Path, manifest: Manifest, target: Path) -> None:
    """The target appears whole or not at all."""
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
            (staging / "chat_template.jinja").write_text(template_source(Path(spec.chat_template)), encoding="utf-8")
        manifest = replace(
            manifest,
            source=Path(manifest.source).name if Path(manifest.source).is_absolute() else manifest.source,
            settings=manifest.settings | {key: getattr(spec, key) for key in CARRIED_KEYS if getattr(spec, key)},
        )
        _add_notices(spec, manifest, staging)
        entries.write_manifest(manifest, staging)
        if target.exists():
            target.rmdir()
        staging.rename(target)
    except OSError as error:
        raise ModelError(
            f"Cannot write {target}: {error.strerror or error}. Check the folder and the free space."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _add_notices(spec: ModelSpec, manifest: Manifest, folder: Path) -> None:
    if not (folder / "LICENSE").exists():
        own = next((file for file in metadata.files("llm-lfm") or () if file.name == "LICENSE"), None)
        if manifest.licence.lower() == "apache-2.0" and own:  # The hub has only its name, and ours is the same text.
            (folder / "LICENSE").write_text(own.read_text("utf-8"), encoding="utf-8")
        else:
            entries.announce(
                f"{manifest.source} came with no licence text. Add it to the folder before you pass that on."
            )
    if not (folder / NOTICE_FILE).exists():
        merged = "".join(f", merged with the adapter {Path(adapter.source).name}" for adapter in spec.lora)
        change = (
            "Its graphs are as published."
            if manifest.graphs
            else f"llm-lfm converted it to ONNX at {manifest.precision}."
        )
        (folder / NOTICE_FILE).write_text(
            f"This is {manifest.source}, revision {manifest.revision}{merged}.\n{change}\n"
            f"It stays under its licence: {sources.describe_licence(manifest.licence)}.\n",
            encoding="utf-8",
        )
