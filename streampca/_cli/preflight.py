"""Checks and plans all the calls of a job, as far as that can be done before the first runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from warnings import catch_warnings

from .._axes import Axes
from .._engine.engine import Preview
from .._engine.plan import suggesting_enough
from .._engine.resources import Resources
from .._errors import InputError
from .._fit import Fitting, MomentsFitting
from .._model import Application, Model, schema_of
from .._options import checked_count
from .._output import Target, check_record_target, resolve
from .._privacy import shown
from .._source.reading import Reading
from .._source.source import Source
from .._text import counted
from .apply import application
from .fit import prepare_accumulate, prepare_fit
from .inputs import files_of, load_model, name_files_of, places_named
from .job_file import Call, ClusterTable
from .options import built, reading_of
from .report import check_report
from .stand_ins import Unwritten, unfitted

_UNLIMITED = "1000PB"


def preflight(
    calls: Sequence[Call], cluster: ClusterTable | None, path: str, priced: bool
) -> list[Preview]:
    """Check every call of a job, and return a preview of each.

    `path` is the job file, whose folder is the current one. If a call's count of components is
    known only after [fit] has run, that call is planned only when `priced` is true.
    """
    with _errors_at(f"{path}: [cluster]"):
        resources = [_resources(call, cluster, calls[0]) for call in calls]
    checks, previews = _Preflight(priced, others=[*files_of([Path(path).name])]), []
    for call, own in zip(calls, resources, strict=True):
        replan = partial(_plan_again, calls, resources, own.memory)
        with _errors_at(f"{path}: [{call.name}]"), suggesting_enough(replan):
            previews.append(checks.check(call, own))
    return previews


def _plan_again(
    calls: Sequence[Call], resources: Sequence[Resources], refused: object, memory: str
) -> None:
    """Plan the whole job, with `memory` in place of the budget that was refused."""
    checks = _Preflight(priced=True)
    for call, own in zip(calls, resources, strict=True):
        # A call that has a budget of its own cannot be helped by this one.
        checks.check(call, replace(own, memory=memory if own.memory == refused else _UNLIMITED))


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place} {error}") from error


@dataclass
class _Preflight:
    """Checks calls in order, and remembers what the earlier ones would have read and written."""

    priced: bool
    inputs: list[Source] = field(default_factory=list)
    others: list[tuple[str, str]] = field(default_factory=list)  # the job file, weights and masks
    outputs: dict[object, tuple[Call, str | None]] = field(default_factory=dict)
    summed: list[tuple[str, str]] = field(default_factory=list)  # the inputs of [accumulate]
    fitting: Any = None
    # The fit's data and reading options. They are kept to reuse its matrix, since opening a text
    # table again would parse it again.
    fitted: object = None
    scores: Source | None = None

    def check(self, call: Call, resources: Resources) -> Preview:
        self.others += files_of(name_files_of(call.params))
        check = {"accumulate": self.accumulate, "fit": self.fit, "report": self.report}
        return check.get(call.name, self.apply)(call, resources)

    def accumulate(self, call: Call, resources: Resources) -> Preview:
        params = call.params
        self._check_record(call)
        job = prepare_accumulate(params["data"], built(reading_of, params), params, resources)
        self._note_inputs(params, job.new.source if job.new else None)
        self.summed += files_of(params["data"])
        return job.preview(resources)

    def fit(self, call: Call, resources: Resources) -> Preview:
        params = call.params
        summing = None if params["data"][1:] else self._writer(params["data"][0])
        self._check_record(call)
        if summing:  # moments that are not written yet are planned as their inputs
            params = params | summing.params | {"solver": "covariance"}
        reading = built(reading_of, params)
        self.fitting = job = prepare_fit(params["data"], reading, params, resources)
        if isinstance(job, Fitting):
            self.fitted = params["data"], reading
        read = job.summing.new if isinstance(job, MomentsFitting) else job
        self._note_inputs(params, read.source if read else None)
        preview = job.preview()
        if summing:
            return Preview(
                {"data": "the moments of [accumulate]", "output": preview.rows["output"]}
            )
        return preview

    def _check_record(self, call: Call) -> None:
        """Check and claim the file of a model or of moments, if the call saves one."""
        params = call.params
        named = params["sample_weights"], params.get("feature_weights"), params["steps"]
        if params["out"]:
            inputs = [*files_of(params["data"], *named), *self.summed]
            check_record_target(params["out"], params["overwrite"], inputs)
            self._claim(call, None)

    def _note_inputs(self, params: dict[str, Any], source: Source | None) -> None:
        self.inputs += [] if source is None else [source]
        named = "sample_weights", "feature_weights", "columns", "rows"
        self.others += places_named(self.inputs, map(params.get, named))

    def apply(self, call: Call, resources: Resources) -> Preview:
        params, preview = call.params, Preview({})
        target = Target(params["out"], params["out_dataset"], params["overwrite"])
        job, is_real = self._application(call)
        if is_real or self.priced or self._knows_count(call):
            preview = job.preview(target, resources)
        if not is_real:
            assumed = counted(job.attrs["streampca_components"], "component")
            rows = {"output": f"{target.label}, {preview.rows.get('output')}", "assumes": assumed}
            preview = replace(preview, rows=preview.rows | rows)
        job.check(target, self.inputs, self.others)
        self._claim(call, target.name if target.names_arrays else None)
        shape = job.axes if not target.is_table else Axes(job.axes.flat_shape)
        self.scores = Source.bare(
            Unwritten(target.label, shape.flat_shape, job.dtype, target.suffix == ".zarr"), shape
        )
        return preview

    def report(self, call: Call, resources: Resources) -> Preview:
        params, model = call.params, self._model(call)
        is_unwritten = any(map(self._writer, params["data"]))
        check_report(params, built(reading_of, params), None if is_unwritten else schema_of(model))
        self._claim(call, None)
        return Preview({"output": shown(params["out"]), "time": "not estimated"})

    def _application(self, call: Call) -> tuple[Application, bool]:
        """Return the call's job, and whether all its inputs exist already.

        An input that an earlier call has yet to write is replaced by a stand-in of the same shape.
        """
        params = call.params
        data, reading, k = params["data"], built(reading_of, params), params["n_components"]
        fit, model = self._writer(params["model"]), self._model(call)
        projecting = next(filter(None, map(self._writer, data)), None)
        if projecting and projecting.name == "project" and k != projecting.params["n_components"]:
            raise InputError("`n_components=` must be the same here as in [project].")
        if projecting:
            data, reading = self.scores, Reading(rows=reading.rows, strict=reading.strict)
            params = params | {"carry": None}  # the stand-in has no labels
            # The stand-in lacks the times and groups by which the real scores may undo a step.
            if not any(step.needs_sample for step in schema_of(model).steps):
                params = params | {"step_units": True}
        elif fit and self.fitted == (data, reading):
            data, reading = self.fitting.source, Reading()
        # The real call gives the same warnings later.
        with catch_warnings(action="ignore" if fit else None):
            job = application(call.name, model, reading, params | {"data": data})
        self.inputs.insert(0, job.source)
        return job, not (fit or projecting)

    def _model(self, call: Call) -> Model:
        path, k = call.params["model"], call.params["n_components"]
        if not (fit := self._writer(path)):
            return load_model(path, k)
        _check_truncation(k, fit.params["n_components"])
        return unfitted(self.fitting, checked_count(k))

    def _knows_count(self, call: Call) -> bool:
        """Return whether the count of the call's components is known before [fit] has run."""
        fit = self._writer(call.params["model"])
        return not fit or isinstance(call.params["n_components"] or fit.params["n_components"], int)

    def _writer(self, path: str) -> Call | None:
        """Return the earlier call that writes this file, if any."""
        with suppress(InputError):  # on Windows, a glob is not a name that a file may have
            return self.outputs.get(resolve(path), (None,))[0]
        return None

    def _claim(self, call: Call, dataset: str | None) -> None:
        """Record a call's output, and refuse it if an earlier call writes the same one.

        `dataset` is None for an output that takes a whole file.
        """
        place = resolve(call.params["out"])
        if place in self.outputs:
            other, taken = self.outputs[place]
            if None in (dataset, taken) or dataset == taken:
                raise InputError(
                    f"{shown(call.params['out'])} is the output of [{other.name}] too."
                )
        self.outputs[place] = call, dataset


def _resources(call: Call, cluster: ClusterTable | None, first: Call) -> Resources:
    """Return the resources to plan a call with. The first call sets the size of a local cluster."""
    memory, workers, checkpoint = map(call.params.get, ("memory", "workers", "checkpoint"))
    resources = Resources(memory, workers, checkpoint=checkpoint)
    if cluster is None:
        return resources
    from .._engine.dask import planned  # loads Dask

    if cluster.kind and cluster.workers:
        offer = planned.queued_capacity(cluster.kind, cluster.workers, cluster.settings, resources)
    elif cluster.scheduler == "local":
        sized = Resources(first.params["memory"], cluster.workers or first.params["workers"])
        offer = planned.local_capacity(sized, resources)
    else:
        offer = planned.joined_capacity(resources)
    return replace(resources, planned=offer)


def _check_truncation(wanted: object, fitted: object) -> None:
    wanted = checked_count(wanted)
    if isinstance(wanted, int) and isinstance(fitted, int) and wanted > fitted:
        raise InputError(f"`n_components={wanted}` is more than the {fitted} that [fit] keeps.")
