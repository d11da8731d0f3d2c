"""Everything that streampca writes: staged beside its place, and named only when whole."""

from .publish import check_replaceable, replacing
from .record import check_record_target, read_record, record_kind, write_record
from .record_format import Record
from .staged import check_target, staged, staged_together
from .target import Layout, StagedSink, Target
from .text import write_csv

__all__ = [
    "Layout",
    "Record",
    "StagedSink",
    "Target",
    "check_record_target",
    "check_replaceable",
    "check_target",
    "read_record",
    "record_kind",
    "replacing",
    "staged",
    "staged_together",
    "write_csv",
    "write_record",
]
