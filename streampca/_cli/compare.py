"""The command `streampca compare`."""

from dataclasses import asdict

import click

from .._privacy import shown
from .._text import counted
from . import options
from .messages import plain, table
from .results import Result
from .values import Place


@click.command("compare")
@click.argument("model", metavar="A", type=Place())
@click.argument("other", metavar="B", type=Place())
@options.truncation
@click.option(
    "--strict/--no-strict",
    default=True,
    help="Refuse models whose units, steps or scaling differ (default), or only warn of it.",
)
def compare(model: str, other: str, n_components: int | float | str | None, strict: bool) -> Result:
    """Show how the components of two models differ.

    The features are lined up by label, and those that both models have are compared. The first
    table gives the nearest component of B for each of A. The second gives the principal angles
    between the two spaces, which are 0° for the directions that both contain.

    \b
    Examples:
      streampca compare january.h5 february.h5
      streampca compare january.h5 february.h5 -k 10
    """
    from .._model import compare_models
    from .inputs import load_model

    a, b = load_model(model, n_components), load_model(other, n_components)
    names = shown(model), shown(other)
    found = compare_models(a, b, strict, names)
    totals = f"of {a.n_features:,} in {names[0]} and {b.n_features:,} in {names[1]}"
    matches = (
        (f"{at + 1}", f"{match + 1}" if match >= 0 else "none", f"{cosine:+.6f}")
        for at, (match, cosine) in enumerate(zip(found.matches, found.cosines, strict=True))
    )
    angles = ((f"{at + 1}", f"{angle:.4g}") for at, angle in enumerate(found.angles))
    lines = [
        plain(f"Compared on {counted(found.n_features, 'shared feature')}, {totals}."),
        "",
        *table(("component", "nearest", "cosine"), matches, numbers=True),
        "",
        *table(("angle", "degrees"), angles, numbers=True),
    ]
    return Result({"model": names[0], "other": names[1], **asdict(found)}, lines)
