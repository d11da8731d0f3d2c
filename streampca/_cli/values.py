"""The kinds of value that flags take."""

import re
from typing import Any

import click

MOST_WORKERS = 10_000


class Count(click.ParamType):
    """A count, a fraction or a rule's name. The library checks the value later."""

    name = "k"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        for number in (int, float):
            try:
                return number(str(value))
            except ValueError:
                continue
        return value


class ShardIndex(click.ParamType):
    name = "i/n"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", value)
        if not match or int(match[1]) >= int(match[2]):
            self.fail(f"{value!r} is not I/N with I from 0 to N - 1, such as 0/8.", param, ctx)
        return int(match[1]), int(match[2])


class LineNumber(click.ParamType):
    """The number of a line.

    In `--header data.csv` the file is taken for the number, so the error says what to give.
    """

    name = "line"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not re.fullmatch(r"\d{1,18}", str(value)):
            self.fail(f"{value!r} is not a line's number. Give 1 for the first line.", param, ctx)
        return int(value)


class Size(click.ParamType):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from .._engine.resources import parse_size

        parse_size(value)
        return value


class Selection(click.ParamType):
    """Text with commas, or a job file's list.

    It is left for the library to split, since a name may hold a comma.
    """

    name = "list"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


class Place(click.ParamType):
    """A path or a URL. Empty text is refused, since it usually comes from an unset variable."""

    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not value or "\0" in value:
            self.fail(f"{value!r} cannot name a file.", param, ctx)
        return value
