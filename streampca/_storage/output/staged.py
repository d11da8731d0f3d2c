"""The life of an output: checked, staged, filled, checked again and published."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ..._errors import InputError, size_text
from ..._protocols import Matrix
from . import hdf5, hdf5_check, npy, text, zarr, zarr_check
from .claim import claimed
from .publish import check_writable, local
from .raw import MemorySink
from .target import Layout, PathLike, StagedSink, Target, dataset_name, resolve
from .zarr_folder import Folder, has_metadata, is_zarr, storing

_PLAIN_FILES = {".npy": npy, ".csv": text, ".tsv": text}


def check_target(target: Target, inputs: Sequence[Matrix]) -> None:
    """Make every refusal that needs no writing. The output has the first input's samples."""
    if target.path is not None:
        place, prefix = _locate(target.path)
        samples = inputs[0].axes.sample_shape if inputs else ()
        _check(place, {prefix + dataset_name(target.dataset): samples}, target.overwrite, inputs)


@contextmanager
def staged(
    target: Target, layout: Layout, inputs: Sequence[Matrix], resume: str | None = None
) -> Iterator[StagedSink]:
    """A sink whose contents become the target on a clean exit, and vanish on any other.

    With `resume`, the key of a job, an interrupted Zarr stage is kept for the next call with that
    key, whose sink then has the same token.
    """
    with staged_together([target], [layout], inputs, resume) as (sink,):
        yield sink


@contextmanager
def staged_together(
    targets: Sequence[Target],
    layouts: Sequence[Layout],
    inputs: Sequence[Matrix],
    resume: str | None = None,
) -> Iterator[Sequence[StagedSink]]:
    """Like `staged`, for several datasets of one file. In a CSV they stand side by side."""
    ((path, overwrite),) = {(target.path, target.overwrite) for target in targets}
    if path is None:
        yield [MemorySink(layout.axes, _allocate(layout)) for layout in layouts]
        return
    place, prefix = _locate(path)
    names = [prefix + dataset_name(target.dataset) for target in targets]
    named = dict(zip(names, layouts, strict=True))
    shapes = {name: layout.axes.shape for name, layout in named.items()}
    _check(place, shapes, overwrite, inputs)
    with ExitStack() as stack:
        with storing(place):
            if is_zarr(place):
                draft = stack.enter_context(zarr.drafting(Folder(place), named, resume))
            else:
                file = local(place)
                writer = _PLAIN_FILES.get(file.suffix.lower(), hdf5)
                draft = writer.begin(file, stack.enter_context(claimed(file)), named)
        yield draft.sinks
        hdf5_check.wait_for(place)
        _check(place, shapes, overwrite, inputs)  # hours may have passed
        with storing(place):
            draft.commit()


def _allocate(layout: Layout) -> np.ndarray:
    try:
        return np.empty(layout.axes.shape, layout.dtype)
    except MemoryError:
        raise InputError(
            f"The result takes {size_text(layout.nbytes)}, which does not fit in memory. "
            "Write it to a file with `out=`."
        ) from None


def _locate(path: PathLike) -> tuple[Path | str, str]:
    """The file or store, and the group in it: a path may lead inside a Zarr store."""
    place, prefix = resolve(path), ""
    if isinstance(place, Path):
        check_writable(place)
        while is_zarr(place) and has_metadata(place.parent) and place != place.parent:
            place, prefix = place.parent, f"{place.name}/{prefix}"
            check_writable(place)
    return place, prefix


def _check(
    place: Path | str,
    shapes: Mapping[str, tuple[int, ...]],
    overwrite: bool,
    inputs: Sequence[Matrix],
) -> None:
    places = [at for matrix in inputs for at in matrix.places]
    with storing(place):
        if is_zarr(place):
            return zarr_check.check(Folder(place), shapes, overwrite, places)
        file = local(place)
        if plain := _PLAIN_FILES.get(file.suffix.lower()):
            return plain.check(file, overwrite, places)
        return hdf5_check.check(file, shapes, overwrite, places)
