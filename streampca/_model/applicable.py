"""The methods that apply a model to data, which `Model` and `RotatedModel` share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from numpy.typing import DTypeLike

from .. import _format_table
from .._engine.resources import Resources
from .._output import PathLike, Target
from .._source.reading import OpenOptions, Reading
from .._source.streams import is_stream
from .._steps import labels_needed
from .call import Call, check_keep_labels, whole_stream
from .denoise import Denoise
from .outliers import Outliers, Screening
from .parameters import Parameters, treating
from .project import Project
from .recover import Recover


class Applicable(ABC):
    """A model that can be applied to data. An option means the same in every method that has it."""

    @property
    @abstractmethod
    def _applied(self) -> Parameters:
        """The parameters that the jobs take."""

    def project(
        self,
        data: Any,
        *,
        shard: tuple[int, int] | None = None,
        missing: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "scores",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        normalize: bool = False,
        carry: str | Sequence[str] | None = None,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """Return the scores of `data`, of shape (*samples, k).

        Parameters
        ----------
        data
            Anything that `open` takes, an iterable of blocks of samples, or one sample alone.
            Its features are matched to the model's by their labels, and the model's `steps` are
            applied to it.
        shard : (i, n), optional
            Project only part i of n nearly equal parts of the samples, counted from 0. To join
            the outputs, open them with a glob.
        missing : "error", "mean", "drop" or "em", optional
            What to do about NaN, in place of the model's own option. "em" fits the scores to the
            features that are present, and "drop" gives the sample NaN scores. Only if "em"
            or "mean" is given here may the data lack some of the model's named features. With "em",
            a sample that has few values is drawn towards the mean, and one that has none gets NaN.
        out : path or URL, optional
            A new or existing file or store to write the result to. Its suffix gives the format. An
            existing HDF5 file is replaced by a copy that has the result, so other hard links to it
            keep the old contents. Let any program that writes to it without a lock end first. If
            this process has it open with h5py's mode "r+", the result is added through that handle,
            and a kill can then damage the file. The mode "r" is refused.
        out_dataset : str
            The name of the array in `out`.
        dtype : optional
            The type of the result. By default it is float32 for float32 and narrower input, and
            otherwise float64. For an integer type, values are rounded and clipped.
        overwrite : bool
            Whether an existing array `out_dataset` may be replaced, and any carried labels that
            streampca wrote beside it. Nothing else ever is.
        normalize : bool
            Whether to scale each sample's scores to unit length.
        carry : str or list of str, optional
            The labels of the samples to copy into `out`, or into the result of `keep_labels`.
            "index" stands for the samples' own names. A bare array, .npy and TIFF have no room for
            labels. In HDF5 and Zarr, a slash in a label's name becomes an underscore.
        keep_labels : bool
            Whether to return a DataArray, or a frame for a table, instead of a bare array. This
            cannot be combined with `out`.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        **reading
            Any option of `open`. The fit's `dataset`, `sample_axes`, `columns`, `image_size` and
            `gray` apply again, unless others are given.

        Returns
        -------
        array, DataArray, frame or Source
            With `out`, the `Source` of the array that was written. Otherwise the scores in
            memory, or as a lazy Dask array if the data is a Dask array. Whoever computes a lazy
            result schedules it, so `client` and `progress` have no part in that.
        """
        verb = Project(treating(self._applied, missing), dtype, normalize)
        resources = Resources(memory, workers, client, checkpoint, progress)
        call = Call(verb, reading, resources, shard, carry)
        return call.result(data, Target(out, out_dataset, overwrite), keep_labels)

    def recover(
        self,
        scores: Any,
        *,
        shard: tuple[int, int] | None = None,
        out: PathLike | None = None,
        out_dataset: str = "recovered",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        standardized: bool = False,
        step_units: bool = False,
        carry: str | Sequence[str] | None = None,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """Return the samples that `scores` stand for, in the shape and units of the fitted data.

        The model's steps are undone, and the call is refused if one of them cannot be. "anomaly"
        and "detrend" need the scores' times or groups. Scores keep their times in HDF5, NetCDF and
        Zarr, and with `keep_labels`. Copy groups, and the dates for a table, with `carry`. Features
        that `columns` or a step left out do not come back, and nor does what "zscore" clipped.

        Parameters
        ----------
        scores
            Scores such as `project` returns or writes, in any form that it takes as data.
        standardized : bool
            Whether to leave the result centred and scaled, with no step undone.
        step_units : bool
            Whether to stop at a step that cannot be undone, such as "total" or "l2", and give the
            result in the units that this step leaves.
        shard, out, out_dataset, dtype, overwrite, carry, keep_labels
            As for `project`.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        **reading
            Any option of `open`. By default, the dataset "scores" is read if the file has one.

        Returns
        -------
        array, DataArray, frame or Source
            As for `project`.
        """
        verb = Recover(self._applied, dtype, standardized, step_units)
        resources = Resources(memory, workers, client, checkpoint, progress)
        call = Call(verb, reading, resources, shard, carry)
        return call.result(scores, Target(out, out_dataset, overwrite), keep_labels)

    def denoise(
        self,
        data: Any,
        *,
        shard: tuple[int, int] | None = None,
        missing: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "denoised",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        standardized: bool = False,
        step_units: bool = False,
        carry: str | Sequence[str] | None = None,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """Project the data and recover it again in one pass, without storing the scores.

        Every value is replaced, whether it was present or missing. A grid comes back in the data's
        order, and named columns in the model's. Every step is undone except your own functions.

        Parameters
        ----------
        data, shard, missing, out, out_dataset, dtype, overwrite, carry, keep_labels, **reading
            As for `project`.
        standardized, step_units : bool
            As for `recover`.
        memory, workers, client, checkpoint, progress
            As for `fit`.

        Returns
        -------
        array, DataArray, frame or Source
            As for `project`.
        """
        verb = Denoise(treating(self._applied, missing), dtype, standardized, step_units)
        resources = Resources(memory, workers, client, checkpoint, progress)
        call = Call(verb, reading, resources, shard, carry)
        return call.result(data, Target(out, out_dataset, overwrite), keep_labels)

    def outliers(
        self,
        data: Any,
        *,
        alpha: float = 0.01,
        shard: tuple[int, int] | None = None,
        missing: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "",
        overwrite: bool = False,
        carry: str | Sequence[str] | None = None,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Outliers:
        """Find each sample's distances T² and Q from the model in one pass, and their limits.

        T² is the sum of score² / variance over the components, and Q is the squared length of what
        the components leave over. Both are float64, and are measured after the steps, the scaling
        and the feature weights. `whiten` changes neither.

        The limits are for new samples. The fitted samples lie nearer to the model, so if they are
        few, fewer of them are flagged. Gross outliers do not move a limit while they are under 5 %
        of the fitted samples. If the data lay in a few large compressed chunks, the limits may have
        been learnt from only one of them. With `shard`, the empirical limits are those of that
        shard alone.

        Parameters
        ----------
        data, shard, missing, overwrite, carry, **reading
            As for `project`.
        alpha : float
            The share of ordinary samples that is expected to exceed each limit. Testing both limits
            flags about twice as many. The limits are learnt from at most 8,192 samples, and are
            rough if `alpha` is below one in that many.
        out : path or URL, optional
            A file or store to which the distances are written, as the arrays "t2" and "q".
        out_dataset : str
            The group in `out` that gets the two arrays. By default it is the root.
        keep_labels : bool
            Whether `t2` and `q` are DataArrays, or Series for a table, instead of bare arrays.
        memory, workers, client, checkpoint, progress
            As for `fit`.

        Returns
        -------
        Outliers
        """
        check_keep_labels(keep_labels, out)
        model, asked = treating(self._applied, missing), Reading.given(reading)
        resources = Resources(memory, workers, client, checkpoint, progress)
        group = Target(out, out_dataset, overwrite)
        if is_stream(data):
            names = keep_labels or group.names_samples
            needed = replace(
                labels_needed(model._schema.steps), names=names, coordinates=True, carry=carry
            )
            data, asked = whole_stream(Project(model).open, data, asked, resources, needed)
        job = Screening.of(model, data, asked, alpha, carry=carry, shard=shard)
        if keep_labels:
            return job.labelled(data, resources)
        return job.run(group, resources)

    def annotate(
        self,
        target: Any,
        *,
        missing: str | None = None,
        out_dataset: str | None = None,
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        normalize: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> None:
        """Write `obsm/X_pca`, `varm/PCs` and `uns/pca` into an AnnData, as scanpy's PCA does.

        `varm/PCs` has a row for every gene of the target, which is 0 for a gene that the model does
        not use. `uns/pca` has `variance`, `variance_ratio` and `params`, whose `mask_var` marks the
        genes that are used. The matrix that is read is that of the fit, such as "layers/counts", or
        else X. `dataset` names another, and "mod/rna/X" annotates one part of a MuData file.

        Parameters
        ----------
        target
            An AnnData, or the path of its .h5ad file or Zarr store. Its own cells are projected.
        out_dataset : str, optional
            The key in `obsm`, `varm` and `uns`, in place of "X_pca", "PCs" and "pca".
        overwrite : bool
            Whether results that the target already has may be replaced.
        missing, dtype, normalize
            As for `project`.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        **reading
            As for `project`, except for `rows`, since every cell needs its scores.
        """
        annotation = _format_table.load(_format_table.ANNOTATION)
        verb = Project(treating(self._applied, missing), dtype, normalize)
        job = annotation.of(verb, target, Reading.given(reading), out_dataset, overwrite)
        job.run(Resources(memory, workers, client, checkpoint, progress))
