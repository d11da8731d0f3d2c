"""The command `streampca demo`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import click

from .._errors import InputError
from .._system import command_line
from .._text import size_text
from .commands import COMMANDS
from .messages import plain

_K, _MEGABYTES = 100, 32
_FACES, _PICTURE, _STAMPS = "faces.h5", "demo.png", ".streampca-demo"
_OUTPUTS = "model.h5", "scores.h5", "recovered.zarr", "report.html"


@click.command("demo")
@click.argument(
    "folder", type=click.Path(file_okay=False, path_type=Path), default="streampca-demo"
)
@click.option(
    "--count",
    type=click.IntRange(1000, 10**8),
    default=100_000,
    show_default=True,
    help="How many faces to draw. Each takes about 2.3 kB of disk in all.",
)
def demo(folder: Path, count: int) -> None:
    """Compress and recover synthetic faces in little memory.

    All goes into FOLDER, by default ./streampca-demo. A second run
    replaces what the first made, and nothing else.

    \b
    Examples:
      streampca demo
      streampca demo faces --count 5000
    """
    from .._output import replacing
    from .faces import write_faces

    if str(folder).startswith(("-", "~")):  # the commands below would misread such a name
        folder = folder.absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make {folder}: {error.strerror}. Name another folder: streampca demo FOLDER."
        ) from None
    _clear(folder)
    faces, picture = folder / _FACES, folder / _PICTURE
    with _making(faces, f"Drawing {count:,} synthetic faces"), replacing(faces, False) as draft:
        write_faces(draft, count)
    click.echo(plain(f"Wrote {faces}: {size_text(faces.stat().st_size)}."))
    for (title, (name, *args)), output in zip(
        _command_lines(folder, "").items(), _OUTPUTS, strict=True
    ):
        command = COMMANDS[name]
        with (
            _making(folder / output, title),
            command.make_context(name, args, click.get_current_context()) as context,
        ):
            command.invoke(context).show()
    with _making(picture, "Drawing the picture"), replacing(picture, False) as draft:
        _draw(folder, draft)
    click.echo(plain(f"Wrote {picture}."))

    click.secho("\nThese commands do the same, into files of your own:", bold=True)
    for args in _command_lines(folder, "my-").values():
        click.echo(f"  streampca {command_line(args)}")
    click.secho("\n" + plain(f"Now open {picture} and {folder / _OUTPUTS[-1]}"), bold=True)


def _command_lines(folder: Path, prefix: str) -> dict[str, list[str]]:
    faces, budget = str(folder / _FACES), ["--memory", f"{_MEGABYTES}MB"]
    model, scores, recovered, page = (str(folder / f"{prefix}{name}") for name in _OUTPUTS)
    return {
        f"Fitting in {_MEGABYTES} MB": ["fit", faces, "-k", str(_K), *budget, "-o", model],
        f"Projecting to {_K} numbers a face": ["project", model, faces, *budget, "-o", scores],
        "Recovering to Zarr": ["recover", model, scores, "--dtype=uint8", *budget, "-o", recovered],
        "Writing the report": ["report", model, faces, "-o", page],
    }


def _draw(folder: Path, path: Path) -> None:
    from matplotlib import style
    from matplotlib.figure import Figure

    from .. import plot
    from .inputs import load_model

    model, _, recovered, _ = (folder / name for name in _OUTPUTS)
    fitted, shown = load_model(str(model)), range(25)
    kept = fitted.explained_variance_ratio.sum()
    with style.context("default"):
        figure = Figure((12, 4.75), dpi=110, layout="constrained")
        left, middle, right = figure.subplots(1, 3, gridspec_kw={"wspace": 0.06})
        plot.images(folder / _FACES, samples=shown, ax=left)
        plot.eigenimages(fitted, components=shown, ax=middle)
        plot.images(recovered, samples=shown, ax=right)
        for ax, title, note in [
            (
                left,
                "Synthetic faces",
                f"25 of {fitted.n_samples:,}, with {fitted.n_features} pixels each",
            ),
            (middle, "Eigenfaces", f"the first 25 of {_K}, fitted in {_MEGABYTES} MB of memory"),
            (right, "Recovered", f"from {_K} numbers each: {kept:.0%} of the variance"),
        ]:
            ax.set_title(title, size=15, weight="bold", pad=9)
            ax.set_xlabel(note, size=11, color="#57606a", labelpad=8)
            ax.images[0].set_interpolation("catrom")
        figure.savefig(path)


def _clear(folder: Path) -> None:
    """Remove what an earlier demo made, after checking that nothing else is in the way."""
    stamp_file = folder / _STAMPS
    stamps = stamp_file.read_text("ascii", "replace").split() if stamp_file.is_file() else []
    paths = [folder / name for name in (_FACES, *_OUTPUTS, _PICTURE)]
    paths = [path for path in paths if path.exists() or path.is_symlink()]
    for path in paths:
        if _stamp(path) not in stamps:
            raise InputError(
                f"{path} was not made by the demo, or has changed since. Move it, or name another "
                "folder: streampca demo FOLDER."
            )
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    stamp_file.unlink(missing_ok=True)


@contextmanager
def _making(path: Path, title: str) -> Iterator[None]:
    """Announce an output, and note its stamp afterwards so that a later demo may remove it."""
    click.secho(title if path.name == _FACES else f"\n{title}", bold=True)
    yield
    with path.with_name(_STAMPS).open("a") as stamp_file:
        print(_stamp(path), file=stamp_file)


def _stamp(path: Path) -> str:
    """Return a hash that changes with any write to a file, or to any file of a Zarr store."""
    facts = [
        (str(each.relative_to(path.parent)), each.lstat().st_size, each.lstat().st_mtime_ns)
        for each in (path, *sorted(path.rglob("*")))
        if each.is_symlink() or not each.is_dir()
    ]
    return sha256(ascii(facts).encode()).hexdigest()
