"""The `streampca` command, which runs a subcommand and turns its outcome into an exit status."""

import os
import sys
import traceback
from io import TextIOWrapper

import click

from .._errors import InputError, StreamPCAError
from .._privacy import redacted
from .._signals import Terminated
from .._system import is_closed_output
from .._version import __version__
from . import Session
from .annotate import annotate
from .apply import denoise, outliers, project, recover
from .compare import compare
from .demo import demo
from .export import export
from .fit import accumulate, fit
from .info import info
from .messages import one_line_warnings, tell
from .report import command as report
from .run import run

COMMANDS = (
    fit,
    project,
    recover,
    denoise,
    outliers,
    annotate,
    accumulate,
    run,
    info,
    compare,
    report,
    export,
    demo,
)


def _note_debug(context: click.Context, _option: click.Parameter, given: bool) -> None:
    context.ensure_object(Session).debug |= given


_debug = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_note_debug,
    help="Show the traceback of an error.",
)


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    commands=[_debug(command) for command in COMMANDS],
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
            print(redacted(traceback.format_exc()), end="", file=sys.stderr)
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
