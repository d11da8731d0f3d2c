"""Reads a job file as calls of commands, and fills in what each table inherits."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any, TypeAlias

import click

from .._errors import InputError
from .._output import Target, record_kind
from .._stores.files import find
from .calls import OF_RUNNING, Call, arguments_of
from .cluster_table import ClusterTable
from .commands import COMMANDS
from .job_values import keys_of, settings_in, suggestion
from .options import reading_of

Settings: TypeAlias = dict[str, Any]  # values by the names of parameters

_OF_DATA = {"data", *signature(reading_of).parameters}
_SHARED = {"model"} | _OF_DATA | OF_RUNNING  # these may stand at the top of the file
_TAKE_MOMENTS = "accumulate", "fit", "info"
_NEED_NO_OUT = "fit", "outliers"
_NEEDS = {
    "data": "data, the files to read",
    "model": "model, or a [fit] with out",
    "other": "other, the model to compare with",
    "out": "out, the file to write",
}


@dataclass(frozen=True)
class Job:
    calls: list[Call]
    cluster: ClusterTable | None

    @staticmethod
    def of(document: dict[str, Any], path: str, defaults: Settings, flags: Settings) -> "Job":
        """Check a parsed job file, and return its calls and its cluster.

        The file's settings override `defaults`, and the command line's `flags` override both.
        """
        top = dict(document)
        tables = {name: top.pop(name) for name in (*COMMANDS, "cluster") if name in top}
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{path}: {name} must be one table, under the line [{name}].")
        cluster = tables.pop("cluster", None)
        shared = defaults | _shared(top, path)
        if not tables:
            raise InputError(
                f"{path} has nothing to do. Give it a table for a command, such as [fit]."
            )
        calls: list[Call] = []
        for name, table in tables.items():
            place = f"{path}: [{name}]"
            own = settings_in(table, keys_of(COMMANDS[name]), place)
            inherited = shared | _model_from(calls)
            if name == "recover" and calls:  # what the top says of the data is not true of scores
                inherited = _without(inherited, _OF_DATA)
            if "data" not in own:
                inherited = _with_data(name, inherited, calls)
            calls += _calls(COMMANDS[name], inherited | own | flags, place)
        return Job(
            calls, None if cluster is None else ClusterTable.of(cluster, f"{path}: [cluster]")
        )


def _shared(top: dict[str, Any], path: str) -> Settings:
    """Check and return the settings at the top of the file."""
    keys = keys_of(COMMANDS["project"]).items()
    shared = {key: param for key, param in keys if param.name in _SHARED}
    for word, value in top.items():
        key = word.replace("-", "_")
        homes = [f"[{name}]" for name, command in COMMANDS.items() if key in keys_of(command)]
        if homes and key not in shared:
            raise InputError(f"{path}: {word} belongs in {' or '.join(homes)}, not at the top.")
        if isinstance(value, dict) and not homes:
            advice = suggestion(word, [*COMMANDS, "cluster"])
            raise InputError(f"{path} has the unknown table [{word}]. {advice}")
    return settings_in(top, shared, path)


def _model_from(earlier: Sequence[Call]) -> Settings:
    """Return the model that [fit] saves, or the one that [project] or [recover] has used since."""
    for call in reversed(earlier):
        if call.name in ("fit", "project", "recover"):
            return {"model": call.params.get("model", call.output)}
    return {}


def _with_data(name: str, settings: Settings, earlier: Sequence[Call]) -> Settings:
    """Add the data, and the options to read it, that a table without its own data inherits."""
    by_name = {call.name: call for call in earlier}
    summing, projecting = by_name.get("accumulate"), by_name.get("project")
    if name == "fit" and summing:
        return _without(settings, _OF_DATA - {"strict"}) | {"data": (summing.output,)}
    if name == "recover" and projecting:
        scores = Target(projecting.output, projecting.params["out_dataset"])
        return settings | {
            "data": (scores.path,),
            "dataset": scores.name if scores.names_arrays else None,
            "n_components": projecting.params["n_components"],
        }
    readers = (call for call in earlier if call.data and call.name not in ("accumulate", "recover"))
    if name != "recover" and (reader := next(readers, None)):
        if summing and reader.data == (summing.output,):
            reader = summing
        # A model is applied to all the rows, but a report shows those that were fitted.
        keys = _OF_DATA if name in ("report", "info") else _OF_DATA - {"rows"}
        settings = settings | {key: reader.params[key] for key in keys}
        if reader.name == "annotate":  # it has one call for each file
            settings["data"] = tuple(it.output for it in earlier if it.name == "annotate")
    return settings if name in _TAKE_MOMENTS else _without_moments(settings)


def _without(settings: Settings, keys: set[str]) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def _without_moments(settings: Settings) -> Settings:
    """Return the settings without the moments among their data, which hold no samples to read.

    If no data is left, the options for reading it go too.
    """
    given = settings.get("data", ())
    data = tuple(path for path in given if not _names_moments(path))
    if given and not data:
        return _without(settings, _OF_DATA)
    return settings | {"data": data}


def _names_moments(path: str) -> bool:
    """Return whether a path or a glob matches only files of moments."""
    with suppress(InputError):  # the call that reads the path reports the fault
        return all(record_kind(file.path) == "moments" for file in find(path))
    return False


def _calls(command: click.Command, settings: Settings, place: str) -> Iterator[Call]:
    """Yield the call of a table. A command that takes only one file is called for each."""
    arguments = arguments_of(command)
    defaults = command.make_context(command.name, ["unsaid"] * len(arguments)).params
    needed = {name for name, argument in arguments.items() if argument.required}
    if "out" in defaults and command.name not in _NEED_NO_OUT:
        needed.add("out")
    for key, words in _NEEDS.items():
        if key in needed and not settings.get(key):
            raise InputError(f"{place} needs {words}.")
    settings = {"data": ()} | settings
    call = Call(command, {key: settings.get(key, it) for key, it in defaults.items()})
    if "data" in arguments and arguments["data"].nargs == 1:
        yield from (call.with_params(data=it) for path in call.data for it in _matches(path))
    else:
        yield call


def _matches(path: str) -> list[str]:
    with suppress(InputError):  # the call that reads the path reports the fault
        return [file.path if file.remote else file.name for file in find(path)]
    return [path]
