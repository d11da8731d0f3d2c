"""A call of one command, as the shell or a table of a job file makes it."""

from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import click

from .options import resources_of

OF_RUNNING = {"overwrite", *signature(resources_of).parameters}
"""The parameters that do not change a result."""


@dataclass(frozen=True)
class Call:
    command: click.Command
    params: dict[str, Any]  # a value for every parameter of the command

    @property
    def name(self) -> str:
        return str(self.command.name)

    @property
    def data(self) -> tuple[str, ...]:
        return _paths(self.params.get("data"))

    @property
    def inputs(self) -> list[str]:
        """Return the paths that the command's arguments name: its data and its models."""
        return [path for name in arguments_of(self.command) for path in _paths(self.params[name])]

    @property
    def output(self) -> str | None:
        """Return the path that the call writes, if there is one."""
        return self.params.get("data" if self.name == "annotate" else "out")

    def with_params(self, **params: Any) -> "Call":
        return replace(self, params=self.params | params)


def arguments_of(command: click.Command) -> dict[str, click.Argument]:
    return {str(it.name): it for it in command.params if isinstance(it, click.Argument)}


def _paths(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()
