"""Commands that manage the roster and the stored models."""

from dataclasses import replace
from pathlib import Path

import click

from .. import roster
from .table import echo_table


@click.command()
def models() -> None:
    """List the models, and which are ready to run offline"""
    from ..engine import store

    known = roster.read()
    rows = [("NAME", "PRECISION", "STORED", "LICENCE", "SOURCE")]
    for spec in known.models.values():
        manifest = store.read_entry(entry := store.entry_of(spec))
        stored = f"{store.size_of(entry) / 2**20:,.0f} MiB" if manifest else "-"
        rows.append((spec.name, spec.precision, stored, manifest.licence if manifest else "-", spec.source))
    echo_table(rows)
    if problems := [*filter(None, [known.unreadable]), *known.problems.values()]:
        raise click.ClickException("\n".join(problems))


@click.command()
@click.argument("name")
@click.argument("source")
@click.option("--precision", type=click.Choice(roster.PRECISIONS), default="int8", show_default=True)
@click.option("--revision", help="A branch, tag or commit on the hub")
def add(name: str, source: str, precision: str, revision: str | None) -> None:
    """Give a NAME to a model

    SOURCE is a folder, a hub id or another model's name. Adding a name again replaces its entry.
    """
    import llm

    from ..engine import sources
    from ..engine.families import family_of
    from ..model import LfmModel

    taken = llm.get_model_aliases().get(name)
    if taken is not None and not isinstance(taken, LfmModel):
        raise click.ClickException(f"{name} already names {taken}. Choose another name.")
    base = roster.read().find(source) or roster.ModelSpec(name, roster.locate(source))
    spec = replace(base, name=name, precision=precision, revision=revision or base.revision)
    if spec.is_local:
        sources.published_graphs(sources.list_folder(Path(spec.source)), precision, spec.source)
        family_of(Path(spec.source))
    roster.save(spec)
    click.echo(f"Added {name}: {spec.source} ({precision}). Use it with: llm -m {name}")


@click.command()
@click.argument("model", default=roster.DEFAULT_MODEL)
@click.option("--update", is_flag=True, help="Also ask the hub for a newer revision")
def pull(model: str, update: bool) -> None:
    """Download and convert MODEL now, so that it runs offline"""
    from ..engine.loading import prepare

    folder, manifest = prepare(roster.resolve(model), refresh=update)
    click.echo(f"{model} is ready: revision {manifest.revision}, {manifest.precision}, in {folder}")


@click.command()
@click.argument("model")
def remove(model: str) -> None:
    """Delete MODEL's converted files, and its entry if you added it

    Your own folders and the Hugging Face download cache are left alone.
    """
    from ..engine import store

    known = roster.read()
    spec = None if model in known.problems else roster.resolve(model)
    # Files that an added name shares with another model stay. A built-in name always frees its own.
    others = [other for other in known.models.values() if other.name != model]
    if spec and (spec == roster.BUILT_IN.get(model) or model not in known.models):
        others = [other for other in others if store.entry_of(other) != store.entry_of(spec)]
    freed = store.remove(spec, sparing=others) if spec else 0
    forgotten = " and its entry" if roster.forget(model) else ""
    click.echo(f"Removed {freed / 2**20:,.0f} MiB of {model}'s files{forgotten}.")
