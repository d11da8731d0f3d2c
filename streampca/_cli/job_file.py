"""Reads a job file as calls of commands, each with all its parameters, and a cluster for them."""

import tomllib
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import click

from .._engine.dask.connect import KINDS, cluster_class, connect, launch
from .._errors import InputError
from .._output import Target, record_kind
from .._stores.files import find
from .apply import project, recover
from .fit import accumulate, fit
from .options import reading_of, resources_of
from .report import command as report
from .values import MOST_WORKERS, Place, Selection

COMMANDS = {each.name or "": each for each in (accumulate, fit, project, recover, report)}

_OF_DATA = {"data", *signature(reading_of).parameters}
# These options do not change a result.
OF_RUNNING = {"overwrite", *signature(resources_of).parameters}
_ELSEWHERE = {
    "dry_run": "Use `streampca run --dry-run`.",
    "scheduler": "It belongs in [cluster].",
}
# tomllib's memory grows as the square of a dotted key's length: 70 MB at this size, 4 GB at 64 kB.
_MOST_BYTES = 8_000
_OWN_KEYS = ("scheduler", "kind", "workers")
_MOST_CORES = 4096  # the most cores of one batch job


@dataclass(frozen=True)
class Call:
    """A command, and the parameters that its table gives it."""

    name: str
    params: dict[str, Any]

    @property
    def inputs(self) -> list[str]:
        """Return the paths of the data and, if the call takes one, of the model."""
        return [*self.params["data"], *filter(None, [self.params.get("model")])]


@dataclass(frozen=True)
class Job:
    calls: list[Call]
    cluster: "ClusterTable | None"

    @staticmethod
    def of(document: dict[str, Any], path: str, flags: dict[str, Any]) -> "Job":
        """Check a parsed job file, and return its calls and its cluster.

        `flags` are the parameters that the command line sets for every call.
        """
        top = dict(document)
        tables = {name: top.pop(name) for name in (*COMMANDS, "cluster") if name in top}
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{path}: {name} must be one table, under the line [{name}].")
        cluster = tables.pop("cluster", None)
        shared = _shared(top, path)
        if not tables:
            raise InputError(
                f"{path} has nothing to do. Give it [fit], [project], [recover], [report] or "
                "[accumulate]."
            )
        calls: dict[str, Call] = {}
        for name, table in tables.items():
            place = f"{path}: [{name}]"
            own = _settings_in(table, _keys_of(COMMANDS[name]), place)
            inherited = _inherited(name, own, shared, calls)
            if name in ("project", "report") and "data" not in own:
                inherited = _without_moments(inherited)
            calls[name] = _call(name, inherited | own | flags, place)
        return Job(
            list(calls.values()),
            None if cluster is None else ClusterTable.of(cluster, f"{path}: [cluster]"),
        )


def _shared(top: dict[str, Any], path: str) -> dict[str, Any]:
    """Check and return the settings at the top of the file."""
    keys = _keys_of(fit).items()
    shared = {key: param for key, param in keys if param.name in _OF_DATA | OF_RUNNING}
    for word, value in top.items():
        key = word.replace("-", "_")
        homes = [f"[{name}]" for name, command in COMMANDS.items() if key in _keys_of(command)]
        if homes and key not in shared:
            raise InputError(f"{path}: {word} belongs in {' or '.join(homes)}, not at the top.")
        if isinstance(value, dict) and not homes:
            advice = _suggestion(word, [*COMMANDS, "cluster"])
            raise InputError(f"{path} has the unknown table [{word}]. {advice}")
    return _settings_in(top, shared, path)


def _inherited(
    name: str, own: dict[str, Any], shared: dict[str, Any], earlier: dict[str, Call]
) -> dict[str, Any]:
    """Return the settings that a table inherits from earlier calls and from the top of the file."""
    settings = dict(shared)
    if not earlier:
        return settings
    *_, before = earlier.values()
    if before.name != "accumulate":
        settings["model"] = before.params.get("model") or before.params["out"]
    elif name == "fit" and "data" not in own:
        kept = {key: it for key, it in settings.items() if key not in _OF_DATA - {"strict"}}
        return kept | {"data": (before.params["out"],)}
    if name != "recover":
        if "data" in own or not (reader := earlier.get("fit") or earlier.get("project")):
            return settings
        if (summing := earlier.get("accumulate")) and reader.inputs == [summing.params["out"]]:
            reader = summing
        # [report] shows the rows that were read before, but [project] maps all rows.
        left_out = {"rows"} if name == "project" else set()
        return settings | {key: reader.params[key] for key in _OF_DATA - left_out}
    # What the top of the file says about the data is not true of scores.
    settings = {key: value for key, value in settings.items() if key not in _OF_DATA}
    if before.name == "project" and "data" not in own:
        scores = Target(before.params["out"], before.params["out_dataset"])
        settings["data"] = (scores.path,)
        settings["dataset"] = scores.name if scores.names_arrays else None
        settings["n_components"] = before.params["n_components"]
    return settings


def _without_moments(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings without the moments among their data, which hold no samples to read.

    If no data is left, the options for reading it go too.
    """
    given = settings.get("data", ())
    data = tuple(path for path in given if not _names_moments(path))
    if given and not data:
        return {key: value for key, value in settings.items() if key not in _OF_DATA}
    return settings | {"data": data}


def _names_moments(path: str) -> bool:
    """Return whether a path or a glob matches only files of moments."""
    with suppress(InputError):  # the call that reads the path reports the fault
        return all(record_kind(file.path) == "moments" for file in find(path))
    return False


def _call(name: str, settings: dict[str, Any], place: str) -> Call:
    needs = {} if name == "report" else {"data": "data, the files to read"}
    if name not in ("accumulate", "fit"):
        needs["model"] = "model, or a [fit] with out"
    if name != "fit":
        needs["out"] = "out, the file to write"
    for key, words in needs.items():
        if not settings.get(key):
            raise InputError(f"{place} needs {words}.")
    settings = {"data": ()} | settings
    return Call(name, {key: settings.get(key, it) for key, it in _defaults(COMMANDS[name]).items()})


def _defaults(command: click.Command) -> dict[str, Any]:
    arguments = ["unsaid" for param in command.params if isinstance(param, click.Argument)]
    return command.make_context(command.name, arguments).params


def _keys_of(command: click.Command) -> dict[str, click.Parameter]:
    """Map each key that a command's table may have to its parameter.

    The keys are the command's flags, with underscores and without leading dashes.
    """
    return {
        _key(word): param
        for param in command.params
        if param.expose_value and param.name not in _ELSEWHERE
        for word in (*param.opts, *param.secondary_opts)
    }


def _settings_in(
    table: dict[str, Any], keys: dict[str, click.Parameter], place: str
) -> dict[str, Any]:
    """Return the table's values by parameter name, each checked as its flag would be."""
    settings: dict[str, Any] = {}
    for word, value in table.items():
        key = word.replace("-", "_")
        if key not in keys:
            advice = _ELSEWHERE.get(key) or _suggestion(key, [key for key in keys if key[1:]])
            raise InputError(f'{place} has the unknown key "{word}". {advice}')
        param = keys[key]
        if param.name in settings:
            raise InputError(f"{place} gives {param.name} twice, the second time as {word}.")
        try:
            setting = _converted(param, value)
        except (click.BadParameter, InputError) as error:
            raise InputError(f"{place} has a wrong {word}: {error}") from None
        is_negated = key in map(_key, param.secondary_opts)
        settings[str(param.name)] = not setting if is_negated else setting
    return settings


def _key(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _converted(param: click.Parameter, value: Any) -> Any:
    """Convert a TOML value as its flag would be converted.

    The TOML type is checked first, since click would take 2.5 for 2, or true for a path.
    """
    if isinstance(param, click.Option) and param.is_flag:
        _expect("true or false", value, bool)
        return value
    if isinstance(param.type, Selection):
        _expect("names or whole numbers", value, str, int, listed=True)
        return value
    if param.nargs == -1 or param.multiple:
        wanted = (
            "text in quotes, or a list of it" if param.multiple else "a path, or a list of paths"
        )
        _expect(wanted, value, str, listed=True)
        return tuple(map(param.type, value if isinstance(value, list) else [value]))
    if param.type is click.STRING or isinstance(param.type, Place):
        _expect("text in quotes", value, str)
    elif param.name == "header" and isinstance(value, bool):
        value = int(value)
    else:
        _expect("a number or text", value, str, int, float)
    return param.type(str(value))


def _expect(wanted: str, value: Any, *types: type, listed: bool = False) -> None:
    items = value if listed and isinstance(value, list) and value else [value]
    for item in items:
        if type(item) not in types:
            raise click.BadParameter(f"it takes {wanted}, not {item!r:.60}.")


def read_toml(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) <= _MOST_BYTES:
            return tomllib.loads(content.decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be read as TOML: {reason}.") from None
    raise InputError(
        f"{path} is larger than the {_MOST_BYTES:,} bytes that a job file may have. "
        "Check the path; name many inputs with a glob."
    )


def _suggestion(word: str, known: Collection[str]) -> str:
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(sorted(known))}."


@dataclass(frozen=True)
class ClusterTable:
    """The [cluster] table: either a scheduler to join, or a batch system to start workers in."""

    scheduler: str | None
    kind: str | None
    workers: int | None
    settings: dict[str, Any]  # for dask-jobqueue

    @staticmethod
    def of(table: dict[str, Any], place: str) -> "ClusterTable":
        settings = {key.replace("-", "_"): value for key, value in table.items()}
        scheduler, kind, workers = (settings.pop(key, None) for key in _OWN_KEYS)
        if kind is not None and not (isinstance(kind, str) and kind in KINDS):
            advice = (
                'Use scheduler = "local".' if kind == "local" else _suggestion(str(kind), KINDS)
            )
            raise InputError(f"{place} has the unknown kind {kind!r}. {advice}")
        known = {*_OWN_KEYS, *(_settings_of(kind) if kind else ())}
        for key in sorted(settings.keys() - known):
            raise InputError(f'{place} has the unknown key "{key}". {_suggestion(key, known)}')
        if (scheduler is None) == (kind is None) or not isinstance(kind or scheduler, str):
            raise InputError(
                f'{place} needs either scheduler ("local", an address or a scheduler file) '
                f"or kind ({', '.join(KINDS)})."
            )
        if workers is not None and scheduler not in (None, "local"):
            raise InputError(f"{place} joins a cluster as it is, so it takes no workers.")
        if kind or workers is not None:
            _check_count(place, "workers", workers, MOST_WORKERS)
        for key in sorted(settings.keys() & {"cores", "processes"}):
            _check_count(place, key, settings[key], _MOST_CORES)
        return ClusterTable(scheduler, kind, workers, settings)

    def open(self, workers: int | None, memory: str | None) -> AbstractContextManager[Any]:
        """Start or join the cluster, and return a context that gives its client.

        `workers` and `memory` are the job's own, and set the size of a local cluster.
        """
        if self.kind and self.workers:
            return launch(self.kind, self.workers, self.settings)
        return connect(str(self.scheduler), self.workers or workers, memory)


def _check_count(place: str, key: str, value: Any, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        given = "" if value is None else f", not {value!r}"
        raise InputError(f"{place} needs {key} from 1 to {most:,}{given}.")


def _settings_of(kind: str) -> set[str]:
    """Return the keywords that dask-jobqueue takes, except those that `launch` must control."""
    cluster = cluster_class(kind)
    return {
        name
        for owner in (cluster, *cluster.job_cls.__mro__[:-1])
        for name, parameter in signature(owner).parameters.items()
        if parameter.default is not Parameter.empty
    } - {"n_workers", "asynchronous", "loop", "job_cls", "scheduler_cls"}
