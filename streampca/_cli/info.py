"""`streampca info`."""

import click

from .values import Place


@click.command("info")
@click.argument("file", type=Place())
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for programs.")
def command(file: str, as_json: bool) -> None:
    """Describe a data, model or moments file.

    For data, it lists the arrays that -d can name, and marks the one that is read without it.

    \b
    Examples:
      streampca info faces.h5
      streampca info model.h5 --json
    """
    from .describing import describe, show, strict_json

    description = describe(file)
    if as_json:
        click.echo(strict_json(description))
    else:
        show(description)
