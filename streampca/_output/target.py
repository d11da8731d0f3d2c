"""Picks the format of an output, and runs the steps that all formats share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._format_table import HDF5_OUTPUT, OUTPUTS, ZARR_OUTPUT, OutputFormat, load
from .._privacy import shown
from .._source.shards import Mark
from .._source.source import Source
from .._stores.files import File
from .._text import size_text
from . import raw_sinks
from .labels import label_names, with_labels_once
from .names_check import check_feature_names, check_sample_names
from .paths import PathLike, Places, is_vacant, resolve, suffix_of
from .stage import check_writable, writing
from .suffixes import check_not_folder_name
from .writer import NO_EXTRAS, Destination, Extras, Indexes, Layout, Shape, StagedSink, Writer
from .zarr_folder import has_metadata, is_zarr


@dataclass(frozen=True)
class Target:
    """An output, as the user names it."""

    path: PathLike | None  # None for a result in memory
    dataset: str
    overwrite: bool = False

    @property
    def names_arrays(self) -> bool:
        """Whether the file holds arrays by name, so that `dataset` is needed to find this one."""
        return self.path is not None and _format_of(resolve(self.path)).holds == "named arrays"

    @property
    def names_samples(self) -> bool:
        """Whether the file keeps the samples' names unasked, or has names to check them by."""
        if self.path is None:
            return False
        # The dataset may be a group, even the root, so the question is about an array within it.
        within = replace(self, dataset=f"{self.dataset}/values")
        format_, out = _locate([within], [(...,)], [], NO_EXTRAS)
        return format_.names_samples or bool(_indexes(format_, out))

    @property
    def is_table(self) -> bool:
        """Whether the file has a row for each sample, whatever the array's shape."""
        return self.path is not None and _format_of(resolve(self.path)).holds == "columns"

    @property
    def suffix(self) -> str:
        """The usual suffix of the format, or "" for memory."""
        if self.path is None:
            return ""
        format_ = _format_of(resolve(self.path))
        return (format_.container or format_).suffixes[0]

    def dtype(self, usual: np.dtype, *, asked: bool) -> np.dtype:
        """Return the type to write: `usual`, or the format's default if it cannot hold `usual`.

        If the user `asked` for a type that the format cannot hold, raise instead.
        """
        types = () if self.path is None else _writer_of(self.path).types
        if not types or usual in types:
            return usual
        if asked:
            raise InputError(
                f"{shown(self.path)} cannot hold {usual}. Give `dtype=` one of "
                f"{', '.join(map(str, types))}, or write another format."
            )
        return types[0]

    def commit_memory(self, layout: Layout) -> int:
        """Return the least memory in which the format can finish an array."""
        return 0 if self.path is None else _writer_of(self.path).commit_memory(layout)

    @property
    def name(self) -> str:
        """The array's name within the file."""
        name = _dataset_name(self.dataset)
        return _writer_of(self.path).stored_name(resolve(self.path), name) if self.path else name

    @property
    def label(self) -> str:
        """The output's name in messages, such as "scores.npy" or "data.h5:/pca/scores"."""
        return shown(self.path) + (f":/{self.name}" if self.names_arrays else "")


def _dataset_name(dataset: str) -> str:
    parts = [part for part in dataset.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or not dataset.isprintable():
        raise InputError(f"{dataset!r} cannot name a dataset. Choose another `out_dataset=`.")
    return "/".join(parts)


def check_targets(
    targets: Sequence[Target],
    inputs: Sequence[Source],
    others: Places = (),
    extras: Extras = NO_EXTRAS,
) -> None:
    """Refuse some datasets of one file if they cannot be written, without writing anything.

    They have the samples of the first input. `others` lists any other files that the job reads.
    """
    if (path := targets[0].path) is None:
        if extras.carried:
            raise InputError(
                "A bare array has no room for the labels that `carry=` names. Say "
                "`keep_labels=True`, or write a file with `out=`."
            )
        return
    if extras.carried and _format_of(resolve(path)).holds == "one array":
        roomy = [row for row in OUTPUTS if row.holds != "one array"]
        raise InputError(
            f"{shown(path)} has no room for the labels that `carry=` names. "
            f"{_advice(roomy, special=True)}"
        )
    axes = inputs[0].axes if inputs else None
    leads = axes and axes.sample_axes == tuple(range(len(axes.sample_axes)))
    shape: Shape = (*axes.sample_shape, ...) if axes and leads else (...,)
    format_, out = _locate(targets, [shape] * len(targets), inputs, extras)
    out = replace(out, dimensions=axes.sample_dims if axes and axes.dims else ())
    _check(format_, replace(out, inputs=[*out.inputs, *others]))
    out.check_columns(out.shapes if targets[1:] and targets[0].is_table else ())  # each is a column
    if format_ is not ZARR_OUTPUT and is_vacant(out.path):
        _check_new_name(path, format_, out)
    if inputs and Mark.of(inputs[0]) and not format_.keeps_shard:
        raise InputError(
            f"{targets[0].label} cannot record which shard it holds, so a missing shard would go "
            f"unnoticed. {_advice([row for row in OUTPUTS if row.keeps_shard])}"
        )
    check_sample_names(out, _indexes(format_, out).values())


def _check_new_name(path: PathLike, format_: OutputFormat, out: Destination) -> None:
    """Refuse a new file whose name, or the name of a link to it, promises another format."""
    check_not_folder_name(path)
    allowed = ("", *format_.suffixes, *(format_.container or format_).suffixes)
    for suffix in (suffix_of(path), suffix_of(out.path)):
        if suffix not in allowed:
            raise InputError(
                f"Cannot write {path}: the file would not be in the format that {suffix} "
                f"promises. {_advice(OUTPUTS)}"
            )
    _writer(format_).check_new(path, out)


@contextmanager
def staged_together(
    targets: Sequence[Target],
    layouts: Sequence[Layout],
    inputs: Sequence[Source],
    resume: str | None = None,
    extras: Extras = NO_EXTRAS,
) -> Iterator[Sequence[StagedSink]]:
    """Yield a sink for each dataset of one file. They are published if the block raises no error.

    Otherwise the draft is deleted, unless it is Zarr and `resume` gives the key of a job. The next
    call with that key then continues the draft, and its sinks have the same tokens.
    """
    if targets[0].path is None:
        yield [raw_sinks.MemorySink(layout.axes, _allocate(layout)) for layout in layouts]
        return
    shapes = [layout.axes.shape for layout in layouts]
    format_, out = _locate(targets, shapes, inputs, extras, resume)
    out, layouts = with_labels_once(out, layouts)
    _check(format_, out)
    by_name = dict(zip(out.shapes, layouts, strict=True))
    check_feature_names(out, _indexes(format_, out), by_name)
    with ExitStack() as stack:
        with writing(out.place):
            draft = stack.enter_context(_writer(format_).draft(out, by_name))
        yield draft.sinks
        draft.wait()
        _check(format_, out)  # the destination may have changed during a long job
        with writing(out.place):
            draft.commit()


def written(target: Target, axes: Axes, extras: Extras = NO_EXTRAS) -> Source:
    """Open the finished array, given the axes and the extras that it was written with."""
    assert target.path is not None
    return _writer_of(target.path).written(File.at(target.path), target.name, axes, extras)


def _allocate(layout: Layout) -> np.ndarray:
    try:
        return np.empty(layout.axes.shape, layout.dtype)
    except MemoryError:
        raise InputError(
            f"The result takes {size_text(layout.nbytes)}, which does not fit in memory. "
            "Write it to a file with `out=`."
        ) from None


def _locate(
    targets: Sequence[Target],
    shapes: Sequence[Shape],
    inputs: Sequence[Source],
    extras: Extras,
    resume: str | None = None,
) -> tuple[OutputFormat, Destination]:
    """Return the format and the destination of some targets that share one file or store."""
    ((path, overwrite),) = {(target.path, target.overwrite) for target in targets}
    assert path is not None
    place, group = resolve(path), ""
    format_ = _format_of(place)
    if format_.holds == "one array" and len(targets) > 1:
        names = " and ".join(target.dataset for target in targets)
        others = [row for row in OUTPUTS if row.holds != "one array"]
        raise InputError(f"{shown(path)} can hold one array, not {names}. {_advice(others)}")
    if isinstance(place, Path):
        check_writable(place)
        # A path may lead to a group inside a Zarr store.
        while format_ is ZARR_OUTPUT and has_metadata(place.parent) and place != place.parent:
            place, group = place.parent, f"{place.name}/{group}"
            check_writable(place)
    datasets = [group + target.name for target in targets]
    by_name = dict(zip(datasets, shapes, strict=True))
    read = [at for source in inputs for at in source.matrix.places]
    read += [(file, "") for source in inputs for file in source.samples.name_files]
    extras = replace(extras, elements={group + name: it for name, it in extras.elements.items()})
    return format_, Destination(
        place, by_name, overwrite, read, resume, inputs[0] if inputs else None, extras
    )


def _check(format_: OutputFormat, out: Destination) -> None:
    if format_.holds == "named arrays":
        label_names(out)
    with writing(out.place):
        _writer(format_).check(out)


def _indexes(format_: OutputFormat, out: Destination) -> Mapping[str, Indexes]:
    with writing(out.place):
        return _writer(format_).indexes(out)


def _format_of(place: Path | str) -> OutputFormat:
    if is_zarr(place):
        return ZARR_OUTPUT
    return next((row for row in OUTPUTS if suffix_of(place) in row.suffixes), HDF5_OUTPUT)


def _writer(format_: OutputFormat) -> Writer:
    return load(format_.writer)


def _writer_of(path: PathLike) -> Writer:
    return _writer(_format_of(resolve(path)))


def _advice(formats: Sequence[OutputFormat], special: bool = False) -> str:
    """Return the sentence that suggests a suffix for each of these formats.

    A format that is a special case of another is left out, unless `special` is set.
    """
    *others, last = (f'"{row.suffixes[0]}"' for row in formats if special or not row.container)
    return f"End the name in {', '.join(others)} or {last}."
