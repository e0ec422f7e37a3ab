"""Commands that manage the roster and the stored models."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from lfm_tasks.input_forms import INPUT_FORMS

from ... import roster
from ...spec import PRECISIONS
from .terminal import Pairs, echo_table

_PATH = click.Path(exists=True, resolve_path=True)


@click.command()
def models() -> None:
    """List the models, and which are ready to run offline"""
    from ...engine.store import entries, exports, hub, sources

    known = roster.read()
    rows: list[Sequence[str]] = [("NAME", "PRECISION", "STORED", "DOWNLOADED", "LICENCE", "SOURCE")]
    for spec in known.models.values():
        is_export = spec.is_local and exports.is_export(Path(spec.source))
        entry = Path(spec.source) if is_export else entries.entry_of(spec)
        downloaded = 0 if spec.is_local else sum(path.stat().st_size for path in hub.downloaded_files(spec.source))
        if manifest := entries.read_entry(entry, verify=False):
            precision, stored, licence = manifest.precision, entries.size_of(entry), manifest.licence
        else:
            precision, stored = spec.wanted_precision, 0
            licence = sources.licence_of(Path(spec.source)) if spec.is_local else roster.LICENCES.get(spec.source, "-")
        sizes = (f"{size / 2**20:,.0f} MiB" if size else "-" for size in (stored, downloaded))
        rows.append((spec.name, precision, *sizes, licence, spec.source))
    echo_table(rows)
    if problems := [*filter(None, [known.unreadable]), *known.problems.values()]:
        raise click.ClickException("\n".join(problems))


@click.command()
@click.argument("name")
@click.argument("source")
@click.option("--precision", type=click.Choice(PRECISIONS), help="Default: int8, or fp16 on a GPU")
@click.option("--revision", help="A branch, tag or commit on the hub")
@click.option(
    "--lora", multiple=True, metavar="ADAPTER[:WEIGHT]", help="A PEFT adapter to merge, or an X-LoRA; repeatable"
)
@click.option("--ordering", type=_PATH, help="The ordering file of an X-LoRA for mistral.rs")
@click.option("--expert", "experts", multiple=True, type=_PATH, help="For AnyMoE: a checkpoint or adapter; repeatable")
@click.option("--gate", type=_PATH, help="For AnyMoE: the gate.safetensors that mistral.rs trained")
@click.option("--mmproj", help="A GGUF model's vision file")
@click.option("--file", help="Which GGUF or GGML file of a hub id or folder")
@click.option("--variant", help="Which graphs of a published ONNX export, such as q4f16")
@click.option("--layers", nargs=2, multiple=True, metavar="RULE PRECISION", help="Such as: 0-3 int8; repeatable")
@click.option("--calibration", type=_PATH, help="For int4: a folder of pictures, or a file of prompts")
@click.option("--tokenizer", type=_PATH, help="A tokenizer.json to use instead")
@click.option("--chat-template", type=_PATH, help="A chat template to use instead")
@click.option("--device", help="cpu, cuda, cuda:1, openvino, coreml, or another installed provider or plugin")
@click.option("--input-forms", type=click.Choice(list(INPUT_FORMS)), help="The wordings that it was trained on")
@click.option("--set", "others", nargs=2, multiple=True, metavar="KEY VALUE", help="Any key, such as sampling.top_k")
def add(
    name: str,
    source: str,
    lora: Sequence[str],
    experts: Sequence[str],
    gate: str | None,
    layers: Pairs,
    others: Pairs,
    **given: str | None,
) -> None:
    """Give a NAME to a model

    SOURCE is a folder, a GGUF or GGML file, a hub id or another model's name. Adding a name again replaces its entry.
    """
    import llm

    from ...engine import preparing
    from ..model import LfmModel

    taken = llm.get_model_aliases().get(name)
    if taken is not None and not isinstance(taken, LfmModel):
        raise click.ClickException(f"{name} already names {taken}. Choose another name.")
    entry = roster.entry_from(roster.read().find(source) or roster.spec_for(name, roster.locate(source)))
    entry |= {key: value for key, value in given.items() if value is not None}
    if given["mmproj"]:
        entry.pop("text_only", None)
        if (path := Path(given["mmproj"]).expanduser()).is_file():
            entry["mmproj"] = str(path.absolute())
    entry["lora"] = [*entry.get("lora", ()), *map(_adapter, lora)]
    entry["layers"] = {**entry.get("layers", {}), **dict(layers)}
    if mixture := {key: value for key, value in (("experts", list(experts)), ("gate", gate)) if value}:
        entry["anymoe"] = entry.get("anymoe", {}) | mixture
    for key, text in others:
        entry = _with_key(entry, key.split(".", 1 if key.startswith("layers.") else -1), _json_or_text(text))
    spec = roster.spec_from(name, entry, Path.cwd())
    if not spec.on_cpu:
        from ...engine.graphs.runtime import open_device

        open_device(spec.device)
    spec = replace(spec, text_only=preparing.check(spec) or spec.text_only)
    roster.save(spec)
    kind = (spec.precision or "default precision") + (", text only" if spec.text_only else "")
    kind += f", input forms {spec.input_forms}" if spec.input_forms else ""
    click.echo(f"Added {name}: {spec.source} ({kind}). Use it with: llm -m {name}")


def _hub_sources(spec: roster.ModelSpec) -> set[str]:
    return {source for source in (spec.source, *(a.source for a in spec.lora)) if not Path(source).is_absolute()}


def _adapter(text: str) -> dict[str, Any]:
    weighted = re.fullmatch(r"(.+):(-?\d*\.?\d+)", text)
    source, weight = (weighted[1], float(weighted[2])) if weighted and not Path(text).exists() else (text, 1.0)
    return {"source": roster.locate(source), "weight": weight}


def _with_key(table: Any, keys: Sequence[str], value: Any) -> dict[str, Any]:
    old = dict(table) if isinstance(table, Mapping) else {}
    return old | {keys[0]: _with_key(old.get(keys[0]), keys[1:], value) if keys[1:] else value}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


@click.command()
@click.argument("model")
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False, resolve_path=True))
def export(model: str, folder: Path) -> None:
    """Write MODEL, converted and with its licence, to a new FOLDER that loads offline on any machine"""
    from ...engine import preparing
    from ...engine.store import entries, exports

    if folder.exists() and any(folder.iterdir()):
        raise click.ClickException(f"{folder} is not empty, so it is left alone. Name a new folder.")
    spec = roster.resolve(model)
    exports.write(spec, *preparing.prepare(spec, strict=True), folder)
    click.echo(f"Wrote {entries.size_of(folder) / 2**20:,.0f} MiB to {folder}. Use it with: llm lfm add NAME FOLDER")


@click.command()
@click.argument("model", default=roster.DEFAULT_MODEL)
@click.option("--update", is_flag=True, help="Also ask the hub for a newer revision")
def pull(model: str, update: bool) -> None:
    """Download and convert MODEL now, so that it runs offline"""
    from ...engine.preparing import prepare

    folder, manifest = prepare(roster.resolve(model), refresh=update, strict=True)
    click.echo(f"{model} is ready: revision {manifest.revision}, {manifest.precision}, in {folder}")


@click.command()
@click.argument("model")
def remove(model: str) -> None:
    """Delete MODEL's converted and downloaded files, and its entry if you added it

    Your own folders are left alone, and so are files that another program downloaded.
    """
    from ...engine.store import entries, hub

    known = roster.read()
    spec = None if model in known.problems else roster.resolve(model)
    # An added model's files stay if another model shares them. A built-in or unnamed model's files are always deleted.
    others = [other for other in known.models.values() if other.name != model]
    if spec and (spec == roster.BUILT_IN.get(model) or model not in known.models):
        others = [other for other in others if entries.entry_of(other) != entries.entry_of(spec)]
    freed = entries.remove(spec, keep=others) if spec else 0
    needed = {source for other in others if entries.entry_of(other).exists() for source in _hub_sources(other)}
    freed += sum(map(hub.remove_downloads, _hub_sources(spec) - needed)) if spec else 0
    entry_note = " and its entry" if roster.remove(model) else ""
    click.echo(f"Removed {freed / 2**20:,.0f} MiB of {model}'s files{entry_note}.")
