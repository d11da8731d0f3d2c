"""From the keys of a job's table to the parameters of the command of its name."""

from typing import Any

import click

from ..._errors import InputError
from ..values import Place, Selection
from .toml import suggestion

_ELSEWHERE = {
    "dry_run": "Use `streampca run --dry-run`.",
    "scheduler": "It belongs in [cluster].",
}


def keys_of(command: click.Command) -> dict[str, click.Parameter]:
    """Every spelling that the command line has, with underscores and without leading dashes."""
    return {
        _key(word): param
        for param in command.params
        if param.expose_value and param.name not in _ELSEWHERE
        for word in (*param.opts, *param.secondary_opts)
    }


def settings_in(
    table: dict[str, Any], keys: dict[str, click.Parameter], place: str
) -> dict[str, Any]:
    """The table's values by parameter, each checked as its flag would be."""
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
    """Click would take 2.5 for 2 and true for a path, so the TOML type is checked first."""
    if isinstance(param, click.Option) and param.is_flag:
        _expect("true or false", value, bool)
        return value
    if isinstance(param.type, Selection):
        _expect("names or whole numbers", value, str, int, listed=True)
        return value
    if param.nargs == -1:
        _expect("a path, or a list of paths", value, str, listed=True)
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
