"""Checks and plans all the calls of a job, as far as that can be done before the first runs."""

from collections.abc import Collection, Iterator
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
from .._model import Application, Model, distance_targets, schema_of
from .._options import checked_count
from .._output import Places, Target, check_record_target, check_targets
from .._privacy import shown
from .._source.reading import Reading
from .._source.source import Source
from .._stores.files import find
from .._text import counted
from .annotate import annotation
from .apply import application, screening
from .calls import Call
from .cluster_table import ClusterTable
from .export import check_export
from .fit import prepare_accumulate, prepare_fit
from .inputs import files_of, load_model, places_named, side_files_of
from .job_file import Job
from .job_outputs import Outputs
from .options import built, reading_of
from .report import check_layout, check_report
from .stand_ins import Unwritten, unfitted

_UNLIMITED = "1000PB"


def preflight(job: Job, finished: Collection[int], path: str, priced: bool) -> dict[int, Preview]:
    """Check every call of a job, and return a preview of each that is not `finished`, by index.

    `path` is the job file, whose folder is the current one. If a call's count of components is
    known only after [fit] has run, that call is planned only when `priced` is true.
    """
    pending = {at: call for at, call in enumerate(job.calls) if at not in finished}
    if not pending:
        return {}
    with _errors_at(f"{path}: [cluster]"):
        first = next((call for call in pending.values() if "workers" in call.params), None)
        resources = {at: _resources(call, job.cluster, first) for at, call in pending.items()}
    side_files = (file for call in job.calls for file in side_files_of(call.params))
    checks, previews = _Preflight(priced, others=[*files_of([Path(path).name, *side_files])]), {}
    for at, call in enumerate(job.calls):
        if at in finished:
            checks.recall(call)
            continue
        replan = partial(_plan_again, pending, resources, resources[at].memory)
        with _errors_at(f"{path}: [{call.name}]"), suggesting_enough(replan):
            previews[at] = checks.check(call, resources[at])
    return previews


def _plan_again(
    calls: dict[int, Call], resources: dict[int, Resources], refused: object, memory: str
) -> None:
    """Plan the whole job, with `memory` in place of the budget that was refused."""
    checks = _Preflight(priced=True)
    for call, own in zip(calls.values(), resources.values(), strict=True):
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
    outputs: Outputs = field(default_factory=Outputs)
    summed: list[tuple[str, str]] = field(default_factory=list)  # the inputs of [accumulate]
    fitting: Any = None
    # The fit's data and reading options. They are kept to reuse its matrix, since opening a text
    # table again would parse it again.
    fitted: object = None
    scores: Source | None = None

    def check(self, call: Call, resources: Resources) -> Preview:
        applies = call.name in ("project", "recover", "denoise", "outliers", "annotate")
        return getattr(self, "apply" if applies else call.name)(call, resources)

    def recall(self, call: Call) -> None:
        """Note the inputs and outputs of a finished call, so that no later call replaces them."""
        count = len(self.outputs)
        # The call will not be made, so a fault that it would meet now does not matter.
        with catch_warnings(action="ignore"), suppress(InputError):
            self.check(call.with_params(overwrite=True), Resources(_UNLIMITED))
        self.outputs.mark_written(count)

    @property
    def _read(self) -> Places:
        """Return the places of everything that the calls so far read."""
        arrays = (place for source in self.inputs for place in source.matrix.places)
        return [*arrays, *self.summed, *self.others]

    def accumulate(self, call: Call, resources: Resources) -> Preview:
        params = call.params
        self._check_record(call)
        job = prepare_accumulate(params["data"], built(reading_of, params), params, resources)
        self._note_inputs(params, job.new.source if job.new else None)
        self.summed += files_of(params["data"])
        return job.preview(resources)

    def fit(self, call: Call, resources: Resources) -> Preview:
        params = call.params
        summing = None if params["data"][1:] else self.outputs.writer(params["data"][0])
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
            self.outputs.claim(call)

    def _note_inputs(self, params: dict[str, Any], source: Source | None) -> None:
        self.inputs += [] if source is None else [source]
        named = "sample_weights", "feature_weights", "columns", "rows"
        self.others += places_named(self.inputs, map(params.get, named))

    def apply(self, call: Call, resources: Resources) -> Preview:
        """Check a call that applies a model to data, or to the scores of [project]."""
        fit, model = self.outputs.writer(call.params["model"]), self._model(call)
        data, reading = call.params["data"], built(reading_of, call.params)
        writer = self.outputs.writer_of_data(call)
        if writer and ((writer.name, call.name) != ("project", "recover") or self.scores is None):
            self._check_unplanned(call)
            return Preview({"data": f"the output of [{writer.name}], checked when it exists"})
        if writer:
            # The recovery is planned for all the scores, even if it takes only the leading ones.
            _check_truncation(call, writer)
            model = self._model(call.with_params(n_components=writer.params["n_components"]))
            data, reading = self.scores, Reading(rows=reading.rows, strict=reading.strict)
            call = call.with_params(carry=None)  # the stand-in has no labels
            # The stand-in lacks the times and groups by which the real scores may undo a step.
            if not any(step.needs_sample for step in schema_of(model).steps):
                call = call.with_params(step_units=True)
        elif fit and self.fitted == (data, reading):
            data, reading = self.fitting.source, Reading()
        # The real call gives the same warnings later.
        with catch_warnings(action="ignore" if fit else None):
            job, targets = self._application(call.with_params(data=data), model, reading)
        self.inputs.insert(0, job.source)
        preview, target = Preview({}), targets[0]
        if self.priced or self._knows_count(call):
            preview = job.preview(target, resources)
        if fit or writer:
            rows = {"assumes": counted(model.n_components, "component")}
            if target.path:
                rows["output"] = ", ".join(filter(None, [target.label, preview.rows.get("output")]))
            preview = replace(preview, rows=preview.rows | rows)
        for each in targets:
            job.check(each, self.inputs, self.others)
            self.outputs.claim(call, each)
        if call.name == "project":
            shape = Axes(job.axes.flat_shape) if target.is_table else job.axes
            unwritten = Unwritten(
                target.label, shape.flat_shape, job.dtype, target.suffix == ".zarr"
            )
            self.scores = Source.bare(unwritten, shape)
        return preview

    def _check_unplanned(self, call: Call) -> None:
        """Check the output of a call whose data does not exist yet."""
        self.others += files_of([it for it in call.data if not self.outputs.writer(it)])
        if out := call.params.get("out"):
            target = Target(out, call.params["out_dataset"], call.params["overwrite"])
            for each in distance_targets(target) if call.name == "outliers" else [target]:
                check_targets([each], [], self._read)
        self.outputs.claim(call)

    def _application(
        self, call: Call, model: Model, reading: Reading
    ) -> tuple[Application, list[Target]]:
        """Return a call's pass over its data, and the arrays that the call writes."""
        params = call.params
        if call.name == "annotate":
            work = annotation(model, reading, params)
            return work.job, [work.target]
        target = Target(params["out"], params["out_dataset"], params["overwrite"])
        if call.name == "outliers":
            search = screening(model, reading, params)
            targets = search.targets(target)
            return search.job, targets if target.names_arrays else targets[:1]
        whole = model
        if call.name == "recover" and params["n_components"]:
            whole = self._model(call.with_params(n_components=None))
        return application(call.name, model, reading, params, whole.n_components), [target]

    def compare(self, call: Call, resources: Resources) -> Preview:
        model, other = call.params["model"], call.params["other"]
        if model == other and self.outputs.writer(other):
            raise InputError(
                f"{shown(other)} would be replaced before it is compared. Give [fit] another out."
            )
        for path in (model, other):
            self._model(call.with_params(model=path))
        return Preview({"models": f"{shown(model)} and {shown(other)}"})

    def report(self, call: Call, resources: Resources) -> Preview:
        params, model = call.params, self._model(call)
        schema = None if self.outputs.writer_of_data(call) else schema_of(model)
        if (source := check_report(params, built(reading_of, params), schema)) is not None:
            self.inputs.append(source)
        self.outputs.claim(call)
        return Preview({"output": shown(params["out"]), "time": "not estimated"})

    def export(self, call: Call, resources: Resources) -> Preview:
        check_layout(call.params, schema_of(self._model(call)))
        check_export(call.params, self._read)
        self.outputs.claim(call)
        return Preview({"output": shown(call.params["out"])})

    def info(self, call: Call, resources: Resources) -> Preview:
        for path in call.data:
            if not self.outputs.writer(path) and not (file := find(path)[0]).exists():
                raise InputError(f"{file.name} does not exist.")
        return Preview({"data": ", ".join(map(shown, call.data))})

    def _model(self, call: Call) -> Model:
        """Return the call's model or, if [fit] has yet to write it, a stand-in of its shape."""
        path, k = call.params["model"], call.params["n_components"]
        if not (fit := self.outputs.writer(path)):
            return load_model(path, k)
        if fit.name != "fit":
            raise InputError(f"{shown(path)} is the output of [{fit.name}], and not a model.")
        _check_truncation(call, fit)
        return unfitted(self.fitting, checked_count(k))

    def _knows_count(self, call: Call) -> bool:
        """Return whether the count of the call's components is known before [fit] has run."""
        fit = self.outputs.writer(call.params["model"])
        return not fit or isinstance(call.params["n_components"] or fit.params["n_components"], int)


def _resources(call: Call, cluster: ClusterTable | None, first: Call | None) -> Resources:
    """Return the resources to plan a call with.

    `first` is the first call that reads data, which sets the size of a local cluster.
    """
    memory, workers, checkpoint = map(call.params.get, ("memory", "workers", "checkpoint"))
    resources = Resources(memory, workers, checkpoint=checkpoint)
    if cluster is None or first is None:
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


def _check_truncation(call: Call, earlier: Call) -> None:
    wanted, kept = checked_count(call.params["n_components"]), earlier.params["n_components"]
    if isinstance(wanted, int) and isinstance(kept, int) and wanted > kept:
        raise InputError(
            f"`n_components={wanted}` is more than the {kept} that [{earlier.name}] keeps."
        )
