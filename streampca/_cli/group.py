"""The `streampca` command, which runs a subcommand and turns its outcome into an exit status."""

import logging
import os
import sys
import traceback
from copy import copy
from functools import partial
from io import TextIOWrapper
from typing import Any

import click

from .._errors import InputError, StreamPCAError
from .._log import say
from .._privacy import redacted
from .._signals import Terminated
from .._system import is_closed_output
from .._version import __version__
from . import Session
from .calls import Call
from .commands import COMMANDS
from .demo import demo
from .messages import one_line_warnings, tell
from .options import Decorator
from .results import Result
from .run import run


def _session_flag(flag: str, name: str, description: str) -> Decorator:
    """Return a decorator that adds a flag, which sets the field `name` of the session."""

    def note(context: click.Context, _option: click.Parameter, given: bool) -> None:
        if given:
            setattr(context.ensure_object(Session), name, True)

    return click.option(flag, is_flag=True, expose_value=False, callback=note, help=description)


_debug = _session_flag("--debug", "debug", "Show the traceback of an error.")
_json = _session_flag("--json", "as_json", "Print the result as one JSON object, for programs.")


def _in_the_shell(command: click.Command) -> click.Command:
    """Return a copy of a command that prints its result, as text or as JSON."""

    def call(**params: Any) -> None:
        result = _unless_finished(Call(command, params))
        result.show(click.get_current_context().ensure_object(Session).as_json)

    own = copy(command)
    own.params, own.callback = list(command.params), call
    _debug(_json(own))
    return own


def _unless_finished(call: Call) -> Result:
    """Make a call, unless its checkpoint folder shows that it has been made already."""
    assert call.command.callback
    work = partial(call.command.callback, **call.params)
    if not (call.params.get("checkpoint") and call.output):
        return work()
    from .journal import Journal
    from .stamps import place_of

    name = call.name, place_of(call.output), call.params.get("out_dataset")
    journal = Journal.read([call], name, call.params["overwrite"])
    if earlier := journal.results.get(0):
        return Result(earlier.facts, [f"This {call.name} command finished in an earlier run."])
    return work() if call.params["dry_run"] else journal.make(0, work)


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys(["info", "fit", "project", "recover", *self.commands]))


@click.group(
    cls=_InOrderOfUse,
    commands=[*map(_in_the_shell, [*COMMANDS.values(), run]), _debug(demo)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="streampca %(version)s")
@_debug
def group() -> None:
    """Principal component analysis of data larger than memory.

    \b
    Examples:
      streampca demo
      streampca info faces.h5
      streampca fit faces.h5 -k 100 --memory 512MB -o model.h5
      streampca project model.h5 faces.h5 -o scores.h5
      streampca recover model.h5 scores.h5 -o recovered.zarr
    """


def execute(args: list[str], session: Session) -> int:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # stderr already does this
    try:
        with one_line_warnings(), group.make_context("streampca", args, obj=session) as context:
            group.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as bare:
        bare.show()
        return 2
    except click.UsageError as error:
        command = " ".join(["streampca", *[word for word in args if word in group.commands][:1]])
        sentence = error.format_message()
        sentence += "." * (not sentence.endswith((".", "?", "?)")))
        tell(f"Error: {sentence} See `{command} --help`.")
        return 2
    except Exception as error:
        if is_closed_output(error):
            # Python would try to flush once more as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141  # the status of a program that SIGPIPE has ended
        _unwrap_stop(error)
        if session.debug:
            for line in redacted(traceback.format_exc()).splitlines():
                say(line, logging.ERROR)
        tell(f"Error: {_explanation(error)}")
        return 2 if isinstance(error, InputError) else 1
    return 0


def _unwrap_stop(error: Exception) -> None:
    """Raise the signal that caused this error, if one did.

    Python and compiled modules turn a signal that comes during an import into other errors.
    """
    cause: BaseException | None = error
    while isinstance(cause, Exception) and not isinstance(cause, StreamPCAError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, KeyboardInterrupt | Terminated):
        raise cause


def _explanation(error: Exception) -> str:
    if isinstance(error, StreamPCAError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Give the job a smaller budget with `memory=`."
    return (
        f"Unexpected {type(error).__name__}: {str(error).rstrip('.')}. "
        "Run again with --debug to see where."
    )
