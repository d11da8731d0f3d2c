"""Options that several commands share.

`reading`, `resources` and `output(...)` each add some flags and hand the command one value for
them all. The rest are plain click decorators.
"""

import sys
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from .._options import OPTIONS
from . import Session
from .values import MOST_WORKERS, Count, LineNumber, Place, Selection, Size

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._output import Target
    from .._source.reading import Reading

Callback: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Callback], Callback]


def together(*decorators: Decorator) -> Decorator:
    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


def as_one(name: str, build: Callback) -> Decorator:
    """Make a decorator that bundles several parameters of a command into one.

    The parameters that `build` takes are passed to it, and the command gets the result as `name`.
    """

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def bundled(**params: Any) -> Any:
            others = {key: params[key] for key in params.keys() - signature(build).parameters}
            return callback(**others, **{name: built(build, params)})

        return bundled

    return decorate


def built(build: Callback, params: dict[str, Any]) -> Any:
    """Call `build` with those of the parameters that it takes."""
    return build(**{key: params[key] for key in params.keys() & signature(build).parameters})


def declared(*names: str) -> Decorator:
    """Return a decorator that adds the flags of these fit options, as `_options` declares them."""
    return together(*map(_declared, names))


def _declared(name: str) -> Decorator:
    option, word = OPTIONS[name], name.replace("_", "-")
    if name == "n_components":
        return click.option("-k", f"--{word}", type=Count(), help=option.help)
    if isinstance(option.default, bool):
        flag = f"--{word}/--no-{word}" if option.default else f"--{word}"
        return click.option(flag, is_flag=True, default=option.default, help=option.help)
    if isinstance(option.default, tuple):
        return click.option(f"--{word}", type=Selection(), default=option.default, help=option.help)
    return click.option(
        f"--{word}",
        # Without choices, click takes the type of the default.
        type=click.Choice(option.choices) if option.choices else None,
        default=option.default,
        show_default=option.default != "auto",
        help=option.help,
    )


model = click.argument("model", type=Place())
data = click.argument("data", type=Place(), nargs=-1, required=True)
truncation = click.option(
    "-k",
    "--n-components",
    type=Count(),
    help="Use only the model's leading components: a count, a fraction of the variance, or a rule.",
)
sample_weights = click.option(
    "--sample-weights",
    metavar="NAME|FILE",
    help="How often each sample counts: a dataset or column beside the data, or a file of numbers.",
)
missing = click.option(
    "--missing",
    type=click.Choice(OPTIONS["missing"].choices),
    help="In place of the model's own: em fits the scores to the features that are present. With "
    "mean or em, DATA may lack some named features.",
)
standardized = click.option(
    "--standardized", is_flag=True, help="Do not put the mean and the scale back."
)
step_units = click.option(
    "--step-units",
    is_flag=True,
    help="Stop at a step that cannot be undone, such as total or l2, and keep its units.",
)
dtype = click.option(
    "--dtype",
    type=click.Choice(
        [f"float{bits}" for bits in (16, 32, 64)]
        + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    ),
    metavar="TYPE",
    help="Of the output, such as float32 or uint8. By default float32 where the input fits in it.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
progress = click.option(
    "--progress/--no-progress",
    default=None,
    help="Show progress on stderr. By default only if that is a terminal.",
)
dry_run = click.option(
    "--dry-run", is_flag=True, help="Show the plan. Nothing is computed or written."
)


def out(description: str) -> Decorator:
    return click.option("-o", "--out", type=Place(), help=description)


def check_out(path: str | None) -> None:
    """Refuse a command that has no -o, unless it is a dry run."""
    context = click.get_current_context()
    if path is None and not context.params.get("dry_run"):
        raise click.UsageError("Missing option '-o' / '--out'.", context)


def reading_of(
    dataset: Any,
    join: str,
    sample_axes: Any,
    columns: Any,
    rows: Any,
    delimiter: str | None,
    decimal: str | None,
    header: int | None,
    no_header: bool,
    encoding: str | None,
    image_size: Any,
    gray: bool,
    fill_value: float | None,
    strict: bool,
) -> "Reading":
    from .._source.reading import Reading

    if no_header and header:
        raise click.UsageError("Give --header or --no-header, not both.")
    return Reading.of(locals() | {"dataset": dataset or None, "header": 0 if no_header else header})


reading = together(
    click.option(
        "-d",
        "--dataset",
        metavar="NAME",
        multiple=True,
        help="The array to read, if the file has several. Repeat it to join their features.",
    ),
    click.option(
        "--join",
        type=click.Choice(["exact", "inner"]),
        default="exact",
        help="With inner, files whose named features differ are joined on those that all have.",
    ),
    click.option(
        "--sample-axes",
        type=Selection(),
        help="The axes that run over samples, as in 0,1 or time; none if each file is one sample. "
        "By default time or axis 0.",
    ),
    click.option(
        "--columns",
        type=Selection(),
        help="The features to use: names, indices and ranges, as in 0:10,15; a stored mask; a file "
        "of names; or labels, as in 'lat=-20:20 & ~land'.",
    ),
    click.option(
        "--rows",
        type=Selection(),
        help="The samples to use, spelt as --columns is: split=train or time=1991:2020.",
    ),
    click.option(
        "--delimiter", metavar="CHAR", help="Of a text table: a character, tab or whitespace."
    ),
    click.option("--decimal", metavar="CHAR", help="The decimal mark of a text table."),
    click.option(
        "--header",
        type=LineNumber(),
        is_flag=False,
        flag_value=1,
        metavar="[LINE]",
        help="The line that names a text table's columns; line 1 if none is given.",
    ),
    click.option("--no-header", is_flag=True, help="A text table has no such line."),
    click.option("--encoding", metavar="NAME", help="Of a text table that is not UTF-8."),
    click.option(
        "--image-size",
        type=Selection(),
        metavar="HxW",
        help="Resize each image to this height and width, as in 64x64. A model remembers it.",
    ),
    click.option("--gray", is_flag=True, help="Make each image grey. A model remembers it."),
    click.option(
        "--fill-value",
        type=float,
        metavar="NUMBER",
        help="A value that stands for a missing one, such as -9999. A model remembers it.",
    ),
    click.option(
        "--strict/--no-strict",
        default=True,
        help="Refuse data that looks wrong (default), or only warn of it.",
    ),
    as_one("reading", reading_of),
)


def resources_of(
    memory: str | None,
    workers: int | None,
    scheduler: str | None,
    progress: bool | None,
    checkpoint: str | None = None,
) -> "Resources":
    """Return the command's resources, connecting to a cluster if `scheduler` is given.

    The connection, and any cluster that it started, is closed when the command ends.
    """
    from .._engine.resources import Resources

    context = click.get_current_context()
    session = context.ensure_object(Session)
    session.resumable |= checkpoint is not None
    client = session.client
    if scheduler is not None:
        from .._engine.dask.connect import connect

        client = context.with_resource(connect(scheduler, workers, memory))
    shown = sys.stderr.isatty() if progress is None else progress
    return Resources(memory, workers, client, checkpoint, shown)


resources_without_checkpoint = together(
    click.option(
        "--memory",
        type=Size(),
        help="The most memory to use, such as 512MB. By default half of what the process may have.",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1, MOST_WORKERS),
        metavar="N",
        help="Threads, or the processes of a local cluster. By default one for each core.",
    ),
    click.option(
        "--scheduler",
        type=Place(),
        metavar="ADDRESS|FILE|local",
        help="Run on Dask: join a scheduler by its address or file, or start a local cluster.",
    ),
    progress,
    as_one("resources", resources_of),
)
resources = together(
    resources_without_checkpoint,
    click.option(
        "--checkpoint",
        type=Place(),
        metavar="DIR",
        help="Keep progress here, so that the same command goes on after a stop.",
    ),
)


def target_of(out: str | None, out_dataset: str, overwrite: bool) -> "Target":
    from .._output import Target

    check_out(out)
    return Target(out, out_dataset, overwrite)


def output(dataset: str) -> Decorator:
    """Return a decorator that adds the flags for an output array.

    The command gets the parameters `target`, `dtype` and `dry_run`.
    """
    return together(
        out("The file to write or add to: .h5, .nc, .h5ad, .zarr, .npy, .csv, .parquet or .tif."),
        click.option(
            "--out-dataset",
            metavar="NAME",
            default=dataset,
            show_default=True,
            help="The array's name in that file.",
        ),
        dtype,
        overwrite,
        dry_run,
        as_one("target", target_of),
    )
