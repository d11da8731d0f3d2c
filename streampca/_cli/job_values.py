"""Reads a job file's TOML, and checks its keys and values as a command checks its flags."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from .._errors import InputError
from .values import Place, Selection

_ELSEWHERE = {
    "dry_run": "Use `streampca run --dry-run`.",
    "scheduler": "It belongs in [cluster].",
}
# tomllib's memory grows as the square of a dotted key's length: 70 MB at this size, 4 GB at 64 kB.
_MOST_BYTES = 8_000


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


def keys_of(command: click.Command) -> dict[str, click.Parameter]:
    """Map each key that a command's table may have to its parameter.

    The keys are the command's flags, with underscores and without leading dashes.
    """
    return {
        _key(word): param
        for param in command.params
        if param.expose_value and param.name not in _ELSEWHERE
        for word in (*param.opts, *param.secondary_opts)
    }


def settings_in(
    table: dict[str, Any], keys: dict[str, click.Parameter], place: str
) -> dict[str, Any]:
    """Return the table's values by parameter name, each checked as its flag would be."""
    settings: dict[str, Any] = {}
    for word, value in table.items():
        key = word.replace("-", "_")
        if key not in keys:
            advice = _ELSEWHERE.get(key) or suggestion(key, [key for key in keys if key[1:]])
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
    if param.name == "data" or param.multiple:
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


def suggestion(word: str, known: Collection[str]) -> str:
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(sorted(known))}."
