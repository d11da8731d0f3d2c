"""Makes every refusal that a job's steps would make, as far as can be known before the first."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..._engine.preview import Preview
from ..._engine.resources import Resources
from ..._errors import InputError
from ..._fit.fit import prepare
from ..._fit.from_data import Fitting
from ..._model.apply import Application, projection, recovery
from ..._model.schema import Schema
from ..._numerics.rank import checked_count
from ..._protocols import Matrix
from ..._source import as_matrix
from ..._storage.files import shown
from ..._storage.output import Target, check_record_target, check_target
from ..._storage.output.target import dataset_name, resolve
from ..applying import label, names_arrays
from ..fit import choices_of
from ..inputs import load_model, weights
from ..options import built, reading_of
from .job import Step


def rehearse(steps: Sequence[Step], path: str) -> list[Preview]:
    rehearsal, previews = _Rehearsal(), []
    for step in steps:
        with _placing(f"{path}: [{step.name}]"):
            previews.append(rehearsal.fit(step) if step.name == "fit" else rehearsal.apply(step))
    return previews


@contextmanager
def _placing(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place} {error}") from error


@dataclass
class _Rehearsal:
    """What the steps so far would have read and written."""

    inputs: list[Matrix] = field(default_factory=list)
    outputs: dict[object, tuple[Step, str | None]] = field(default_factory=dict)
    schema: Schema | None = None
    fitted: object = None  # the data and reading of the fit; opening a text table parses it

    def fit(self, step: Step) -> Preview:
        params, reading = step.params, built(reading_of, step.params)
        if params["out"]:
            check_record_target(params["out"], params["overwrite"])
            self._claim(step, None)
        job = prepare(
            params["data"],
            reading,
            built(choices_of, params),
            weights(params["sample_weights"]),
            weights(params["feature_weights"]),
            _resources(step),
        )
        if isinstance(job, Fitting):
            self.inputs.append(job.engine.matrix)
            self.schema, self.fitted = job.schema, (params["data"], reading)
        return job.preview()

    def apply(self, step: Step) -> Preview:
        params = step.params
        target = Target(params["out"], params["out_dataset"], params["overwrite"])
        if job := self._application(step):
            preview = job.preview(target, _resources(step))
        else:
            rows = {"data": ", ".join(map(shown, params["data"])), "output": label(target)}
            preview = Preview(rows | {"plan": "made once the step before has finished"})
        check_target(target, self.inputs)
        self._claim(step, dataset_name(target.dataset) if names_arrays(target.path) else None)
        return preview

    def _application(self, step: Step) -> Application | None:
        """Open the inputs that exist already. With all of them, the step can be planned."""
        params = step.params
        data, reading, k = params["data"], built(reading_of, params), params["n_components"]
        if fit := self._maker(params["model"]):
            _check_truncation(k, fit.params["n_components"])
        model = None if fit else load_model(params["model"], k)
        projecting = next(filter(None, map(self._maker, data)), None)
        if projecting and projecting.name == "project" and k != projecting.params["n_components"]:
            raise InputError("`n_components=` must be the same here as in [project].")
        if projecting or (fit and self.fitted == (data, reading)):
            return None
        job = None
        if model and step.name == "project":
            job = projection(model, data, reading, params["dtype"])
        elif model:
            job = recovery(model, data, reading, params["dtype"], params["standardized"])
        opened = self.schema.open if self.schema and step.name == "project" else as_matrix
        self.inputs.insert(0, job.matrix if job else opened(data, reading))
        return job

    def _maker(self, path: str) -> Step | None:
        return self.outputs.get(resolve(path), (None,))[0]

    def _claim(self, step: Step, dataset: str | None) -> None:
        """`dataset` is None for an output that takes a whole file."""
        place = resolve(step.params["out"])
        if place in self.outputs:
            other, taken = self.outputs[place]
            if None in (dataset, taken) or dataset == taken:
                raise InputError(
                    f"{shown(step.params['out'])} is the output of [{other.name}] too."
                )
        self.outputs[place] = step, dataset


def _resources(step: Step) -> Resources:
    return Resources(step.params["memory"], step.params["workers"])


def _check_truncation(wanted: object, fitted: object) -> None:
    wanted = checked_count(wanted)
    if isinstance(wanted, int) and isinstance(fitted, int) and wanted > fitted:
        raise InputError(f"`n_components={wanted}` is more than the {fitted} that [fit] keeps.")
