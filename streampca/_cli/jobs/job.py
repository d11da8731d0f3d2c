"""A job file as the steps that it asks for, each a command with all its parameters."""

from dataclasses import dataclass
from inspect import signature
from typing import Any

import click

from ..._errors import InputError
from .. import fit, project, recover
from ..applying import names_arrays
from ..cluster import Cluster
from ..options import reading_of, resources_of
from .keys import keys_of, settings_in
from .toml import read_toml, suggestion

COMMANDS = {"fit": fit.command, "project": project.command, "recover": recover.command}

_OF_DATA = {"data", *signature(reading_of).parameters}
OF_RUNNING = {"overwrite", *signature(resources_of).parameters}  # these change no result


@dataclass(frozen=True)
class Step:
    name: str
    params: dict[str, Any]

    @property
    def inputs(self) -> list[str]:
        """The paths of the data and, if the step takes one, of the model."""
        return [*self.params["data"], *filter(None, [self.params.get("model")])]


@dataclass(frozen=True)
class Job:
    steps: list[Step]
    cluster: Cluster | None

    @staticmethod
    def read(path: str, flags: dict[str, Any]) -> "Job":
        """`flags` are the parameters that the command line sets for every step."""
        top = read_toml(path)
        tables = {name: top.pop(name) for name in (*COMMANDS, "cluster") if name in top}
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{path}: {name} must be one table, under the line [{name}].")
        cluster = tables.pop("cluster", None)
        shared = _shared(top, path)
        if not tables:
            raise InputError(f"{path} has nothing to do. Give it [fit], [project] or [recover].")
        steps: dict[str, Step] = {}
        for name, table in tables.items():
            place = f"{path}: [{name}]"
            own = settings_in(table, keys_of(COMMANDS[name]), place)
            steps[name] = _step(name, _inherited(name, own, shared, steps) | own | flags, place)
        return Job(
            list(steps.values()),
            None if cluster is None else Cluster.of(cluster, f"{path}: [cluster]"),
        )


def _shared(top: dict[str, Any], path: str) -> dict[str, Any]:
    keys = keys_of(fit.command).items()
    shared = {key: param for key, param in keys if param.name in _OF_DATA | OF_RUNNING}
    for word, value in top.items():
        key = word.replace("-", "_")
        homes = [f"[{name}]" for name, command in COMMANDS.items() if key in keys_of(command)]
        if homes and key not in shared:
            raise InputError(f"{path}: {word} belongs in {' or '.join(homes)}, not at the top.")
        if isinstance(value, dict) and not homes:
            advice = suggestion(word, [*COMMANDS, "cluster"])
            raise InputError(f"{path} has the unknown table [{word}]. {advice}")
    return settings_in(top, shared, path)


def _inherited(
    name: str, own: dict[str, Any], shared: dict[str, Any], earlier: dict[str, Step]
) -> dict[str, Any]:
    """What a table leaves unsaid comes from the step before it, or from the top of the file."""
    settings = dict(shared)
    if not earlier:
        return settings
    *_, before = earlier.values()
    settings["model"] = before.params.get("model") or before.params["out"]
    if name == "project":
        said = {key: before.params[key] for key in _OF_DATA}
        return settings if "data" in own else settings | said
    # What the top of the file says about the data is not true of scores.
    settings = {key: value for key, value in settings.items() if key not in _OF_DATA}
    if before.name == "project" and "data" not in own:
        scores, dataset = before.params["out"], before.params["out_dataset"]
        settings["data"] = (scores,)
        settings["dataset"] = dataset if names_arrays(scores) else None
        settings["n_components"] = before.params["n_components"]
    return settings


def _step(name: str, settings: dict[str, Any], place: str) -> Step:
    needs = {"data": "data, the files to read"}
    if name != "fit":
        needs |= {"model": "model, or a [fit] with out", "out": "out, the file to write"}
    for key, words in needs.items():
        if not settings.get(key):
            raise InputError(f"{place} needs {words}.")
    return Step(name, _defaults(COMMANDS[name]) | settings)


def _defaults(command: click.Command) -> dict[str, Any]:
    arguments = ["unsaid" for param in command.params if isinstance(param, click.Argument)]
    return command.make_context(command.name, arguments).params
