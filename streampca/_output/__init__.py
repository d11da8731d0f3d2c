"""Everything that streampca writes.

An output is first written as a *draft* in its *stage*, which is a hidden folder beside it. *Sinks*
fill the draft with values. The *commit* then finishes the draft and *publishes* it, which means
that it gets the output's name.

Start with `target`, which picks a format from `_format_table.OUTPUTS` and runs these steps.
`writer` defines what each format provides, and `record` saves models and moments.
"""

from .paths import PathLike, Places, resolve
from .record import check_record_target, read_record, record_kind, write_record
from .record_contents import Record
from .small_csv import write_csv
from .stage import check_replaceable, replacing
from .target import Target, check_targets, staged_together, written
from .writer import Extras, Layout, StagedSink

__all__ = [
    "Extras",
    "Layout",
    "PathLike",
    "Places",
    "Record",
    "StagedSink",
    "Target",
    "check_record_target",
    "check_replaceable",
    "check_targets",
    "read_record",
    "record_kind",
    "replacing",
    "resolve",
    "staged_together",
    "write_csv",
    "write_record",
    "written",
]
