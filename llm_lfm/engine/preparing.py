"""Download, convert and store a model, so that it is ready to load."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from lfm_tasks import ModelError

from ..spec import ModelSpec
from .config_files import SETTINGS_FILES
from .families import family_of
from .store import entries, exports, hub, revisions, sources
from .store.manifests import CONVERTER_VERSION, MANIFEST_FILE, Manifest
from .store.sources import ModelFiles


def prepare(
    spec: ModelSpec, *, refresh: bool = False, verify: bool = True, strict: bool = False
) -> tuple[Path, Manifest]:
    """Make the model ready to load, and return its folder. Every stored file is compared with its checksum.

    `refresh` asks the hub for a newer revision. A caller that loads no weights can turn `verify` off. `strict` converts
    a model again if an earlier converter wrote it or its weights lack checksums, unless that would need a download.
    """
    for adapter in spec.lora if refresh else ():
        if not Path(adapter.source).is_absolute():
            hub.adapter_folder(adapter.source, refresh=True)
    entry = entries.entry_of(spec)
    if spec.is_local and exports.is_export(Path(spec.source)):
        folder, manifest = Path(spec.source), exports.read(spec, verify=verify)
    else:
        try:
            needs_converting = partial(_needs_converting, entry, strict)
            prepare_source = _prepare_local if spec.is_local else partial(_prepare_from_hub, refresh=refresh)
            folder, manifest = prepare_source(spec, needs_converting, verify)
        except ModelError as error:
            if damaged := entries.damaged_file(entry):
                raise ModelError(f"{damaged} is damaged, and could not be made again. {error}") from error
            if not strict or refresh or not entry.is_dir():
                raise
            folder, manifest = prepare(spec, verify=verify)  # This raises again unless the stored copy can be used.
            entries.announce(f"The stored copy of {spec.name} is kept, because it could not be made again. {error}")
    if folder == entry and manifest.unhashed_files and verify:
        entries.add_checksums(entry)
    fix = "delete that folder and pull the model again" if folder == entry else "export the model again"
    if strict and manifest.may_hide_damage:
        entries.announce(
            f"An earlier llm-lfm stored the weights in {folder} without checksums, so they cannot be checked in full. "
            f"To be sure of them, {fix}."
        )
    elif strict and manifest.is_outdated:
        entries.announce(f"An earlier llm-lfm converted the model in {folder}. For faster graphs, {fix}.")
    return folder, manifest


def check(spec: ModelSpec) -> bool:
    """Raise any error that can be found without a download. Returns whether the model is known to be text-only."""
    from .convert.source import check_additions
    from .prompt.tokenizer import tokenizer_file

    check_additions(spec)
    if spec.tokenizer:
        tokenizer_file(Path(spec.tokenizer))  # This refuses a tokenizer in the wrong format.
    if not spec.is_local:
        return spec.text_only
    if exports.is_export(folder := sources.folder_of(spec)):
        manifest = exports.read(spec)
        return "vision" not in manifest.graphs and "vision" not in manifest.schemes
    chosen = sources.choose(spec, sources.list_folder(folder))
    if chosen.kind != "onnx":
        _refuse_unconvertible(spec)
    if chosen.kind == "gguf":
        from .convert.gguf_checkpoint import check_gguf

        check_gguf(spec, *(folder / name for name in chosen.graphs.values()))
        return "vision" not in chosen.graphs
    return not family_of(folder).has_vision or (chosen.kind == "onnx" and "vision" not in chosen.graphs)


def _needs_converting(entry: Path, strict: bool, manifest: Manifest) -> bool:
    """Whether a stored model that would load should still be converted again, if its source is at hand."""
    if not (manifest.may_hide_damage or manifest.is_outdated) or not os.access(entry, os.W_OK):
        return False
    # The converter writes the manifest last, so weights that are newer than every other file were changed afterwards.
    newest = max((MANIFEST_FILE, *manifest.files), key=lambda name: (entry / name).stat().st_mtime_ns)
    return strict or newest in manifest.unhashed_files


def _prepare_from_hub(
    spec: ModelSpec, needs_converting: Callable[[Manifest], bool], verify: bool, refresh: bool
) -> tuple[Path, Manifest]:
    entry, downloaded = entries.entry_of(spec), hub.download(spec, refresh=True) if refresh else None
    suffix = revisions.build_suffix(spec)  # It follows the commit in the revision. None if a local input is missing.

    def at_stored_commit() -> ModelSpec:
        """Making a model again must not update it, because that would change its answers."""
        stored = entries.read_manifest(entry)
        return replace(spec, revision=stored.revision.partition("+")[0]) if stored else spec

    def is_current(manifest: Manifest) -> bool:
        commit, plus, rest = manifest.revision.partition("+")
        if suffix is not None and needs_converting(manifest) and hub.is_downloaded(at_stored_commit()):
            return False
        return suffix in (None, plus + rest) and (downloaded is None or commit == downloaded[0].name)

    def build(target: Path) -> Manifest:
        folder, chosen = downloaded or hub.download(at_stored_commit())
        return _build(spec, folder, chosen, folder.name + (suffix or ""), target)

    return entry, entries.ensure(spec, build, is_current, verify=verify)


def _prepare_local(
    spec: ModelSpec, needs_converting: Callable[[Manifest], bool], verify: bool
) -> tuple[Path, Manifest]:
    folder, entry, suffix = sources.folder_of(spec), entries.entry_of(spec), revisions.build_suffix(spec)
    lacks_source = suffix is None or not Path(spec.source).exists()
    if lacks_source and (manifest := entries.read_entry(entry, oldest_format=1, verify=verify)):
        return entry, manifest  # A converted model no longer needs its source.
    chosen = sources.choose(spec, sources.list_folder(folder))
    revision = revisions.local_revision(folder, chosen.files) + (suffix or "")
    if chosen.kind == "onnx":
        return folder, _manifest(spec, folder, chosen, revision)
    build = partial(_build, spec, folder, chosen, revision)

    def is_current(stored: Manifest) -> bool:
        return stored.revision == revision and not needs_converting(stored)

    return entry, entries.ensure(spec, build, is_current, verify=verify)


def _manifest(spec: ModelSpec, folder: Path, chosen: ModelFiles, revision: str) -> Manifest:
    graphs = chosen.graphs if chosen.kind == "onnx" else {}
    licence = sources.licence_of(folder)
    return Manifest(source=spec.source, revision=revision, precision=chosen.precision, licence=licence, graphs=graphs)


def _build(spec: ModelSpec, folder: Path, chosen: ModelFiles, revision: str, target: Path) -> Manifest:
    for name in chosen.files:
        if name in SETTINGS_FILES:
            shutil.copyfile(folder / name, target / name)
        elif chosen.kind == "onnx":
            _link_or_copy((folder / name).resolve(), target / name)
    if chosen.kind == "onnx":
        return _manifest(spec, folder, chosen, revision)

    from .convert.model import convert
    from .convert.source import open_source

    _refuse_unconvertible(spec)
    source = open_source(spec, folder, chosen, target)
    manifest = _manifest(spec, target, chosen, revision)
    mib = sum((folder / name).stat().st_size for name in chosen.files) / 2**20
    licence = sources.describe_licence(manifest.licence)
    entries.announce(f"Converting {spec.source} ({mib:,.0f} MiB) to {chosen.precision}, once. Licence: {licence}.")
    schemes, drift = convert(spec, source, target)
    entries.announce(f"{spec.name} is ready: {entries.size_of(target) / 2**20:,.0f} MiB in {target.parent}.")
    return replace(manifest, schemes=schemes, drift=drift, converter_version=CONVERTER_VERSION)


def _refuse_unconvertible(spec: ModelSpec) -> None:
    used = {spec.wanted_precision, *spec.layers.values()}
    integer = sorted(used - {"fp16", "fp32"})
    if integer and not spec.on_cpu:
        raise ModelError(f"{integer[0]} has kernels only for the CPU, and would not run on {spec.device}. Use fp16.")
    if integer and spec.wanted_precision == "fp16":
        raise ModelError(f"An fp16 model is for GPUs, where {integer[0]} layers cannot run. Use int8 as the precision.")
    if spec.calibration and "int4" not in used:
        raise ModelError("calibration is for int4, and no layer has that precision. Choose int4, or remove it.")


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
