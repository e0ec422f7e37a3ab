"""The command that lists tasks."""

import inspect

import click

from lfm_tasks.errors import TaskError


@click.command()
def tasks() -> None:
    """List the tasks and their parameters

    Run one with: llm -t lfm:NAME -a photo.jpg -p PARAMETER VALUE
    """
    from lfm_tasks import catalog

    for name in catalog.names():
        try:
            maker = catalog.find(name)
        except TaskError as error:
            click.echo(f"{name}: {error}")
            continue
        click.echo(f"{name}: {(inspect.getdoc(maker) or '').partition(chr(10))[0]}")
        if parameters := [_shown(parameter) for parameter in catalog.parameters(maker).values()]:
            click.echo(f"    {', '.join(parameters)}")


def _shown(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return f"{parameter.name} (required)"
    return parameter.name if parameter.default in (None, "", ()) else f"{parameter.name}={parameter.default!r}"
