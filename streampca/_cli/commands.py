"""The commands that read or write files. Each of them may also be a table of a job file."""

from .annotate import annotate
from .apply import denoise, outliers, project, recover
from .compare import compare
from .export import export
from .fit import accumulate, fit
from .info import info
from .report import command as report

COMMANDS = {
    str(command.name): command
    for command in (
        *(accumulate, fit),
        *(project, recover, denoise, outliers, annotate),
        *(compare, report, export, info),
    )
}
"""The commands by name, in the order in which a job runs them."""
