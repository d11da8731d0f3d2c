"""The command `streampca info`, which describes files."""

from typing import TYPE_CHECKING, Any

import click

from .._errors import InputError
from .._text import counted, shape_text
from . import options
from .messages import plain, respelt, table
from .records import model_facts, model_lines, moments_facts, moments_lines
from .results import Result

if TYPE_CHECKING:
    from .._source.reading import Reading
    from .._stores.files import File
    from .._stores.tree import Candidate

_PREFIX = "streampca_"  # starts the names of the attributes that say what made an output
_MOST_ARRAYS = 40


@click.command("info")
@options.data
@options.reading
def info(data: tuple[str, ...], reading: "Reading") -> Result:
    """Describe data, a model or moments.

    For a file of data, it lists the arrays that -d can name, and marks the one that is read without
    it. For a glob, several files or any option below, it also says what `fit` would read.

    \b
    Examples:
      streampca info faces.h5
      streampca info 'faces_*.h5' -d X --rows split=train
      streampca info model.h5 --json
    """
    from .._output import record_kind
    from .._source.reading import Reading
    from .._stores.files import find

    matches = list(map(find, data))
    files = [file for each in matches for file in each]
    if all(record_kind(file.path) in ("model", "moments") for file in files):
        records = list(map(_record, files))
        if not records[1:]:
            return records[0]
        lines = [line for record in records for line in ("", *record.lines)]
        return Result({"kind": "several", "files": [it.facts for it in records]}, lines[1:])
    if not files[1:] and reading == Reading():
        return _contents(files[0])
    files = [file for each in matches for file in _without_results(each)]
    found, read = _contents(files[0]), _as_read(data, reading, len(files))
    return Result(found.facts | read.facts, found.lines + read.lines)


def _without_results(matches: "list[File]") -> "list[File]":
    """Leave out streampca's own files from the matches of a glob, as the reader does."""
    from .._source.own_files import is_own

    return [file for file in matches if not is_own(file)] or matches


def _record(file: "File") -> Result:
    from .._model import Moments, load, schema_of, unwrapped

    record = load(file.path if file.remote else file.name)
    if isinstance(record, Moments):
        facts, schema = moments_facts(record), schema_of(record)
    else:
        facts, schema = model_facts(record), schema_of(unwrapped(record))
    facts = {"file": file.name, **facts, "feature_names": schema.final.feature_names}
    return Result(facts, moments_lines(facts) if facts["kind"] == "moments" else model_lines(facts))


def _as_read(data: tuple[str, ...], reading: "Reading", count: int) -> Result:
    """Describe the matrix that all the files make, or say why they make none."""
    from .._source.open import open_unchecked

    facts: dict[str, Any] = {"n_files": count}
    try:
        source = open_unchecked(data, reading)
    except InputError as error:
        facts["refusal"] = respelt(str(error))
        outcome = f"cannot be read as one matrix. {facts['refusal']}"
    else:
        facts |= {"n_samples": source.n_samples, "n_features": source.n_features}
        outcome = f"{counted(source.n_samples, 'sample')} × {counted(source.n_features, 'feature')}"
    return Result(facts, [plain(f"In all, {counted(count, 'file')}: {outcome}")])


def _contents(file: "File") -> Result:
    from .._source.open import contents

    format_name, candidates = contents(file)
    arrays = sorted(map(_array, candidates), key=_prominence)
    facts = {"file": file.name, "kind": "data", "format": format_name, "arrays": arrays}
    title = plain(f"{file.name}: {format_name}, {counted(len(arrays), 'array')}")
    return Result(facts, [title, *_array_lines(arrays)] if arrays else [title])


def _prominence(array: dict[str, Any]) -> tuple[bool, bool]:
    """Return a sort key that puts the default array first, and then the matrices."""
    return not array["default"], len(array["shape"]) < 2


def _array(candidate: "Candidate") -> dict[str, Any]:
    made_by = {
        key.removeprefix(_PREFIX): value
        for key, value in candidate.attrs.items()
        if key.startswith(_PREFIX)
    }
    return {
        "name": candidate.name,
        "shape": [int(length) for length in candidate.shape],
        "dtype": _type_name(candidate),
        "chunks": candidate.chunks and [int(length) for length in candidate.chunks],
        "compression": candidate.compression,
        "sparse": candidate.sparse,
        "default": candidate.chosen,
        "made_by": made_by if "kind" in made_by else None,
    }


def _type_name(candidate: "Candidate") -> str:
    from .._stores.tree import TEXT_KINDS

    if candidate.dtype.kind in TEXT_KINDS:
        return "text"
    return "bfloat16" if candidate.dtype == "V2" else candidate.dtype.name


def _array_lines(arrays: list[dict[str, Any]]) -> list[str]:
    rows = [
        {
            "dataset": array["name"],
            "shape": shape_text(array["shape"]),
            "type": "sparse " * array["sparse"] + array["dtype"],
            "chunks": shape_text(array["chunks"] or ()),
            "compression": array["compression"] or "",
            "note": "; ".join(_notes(array)),
        }
        for array in arrays[:_MOST_ARRAYS]
    ]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    lines = table(headings, ([row[heading] for heading in headings] for row in rows))
    if more := arrays[_MOST_ARRAYS:]:
        lines.append(f"And {len(more):,} more, which --json lists.")
    if not any(array["default"] for array in arrays):
        lines.append("None is read by default: choose with --dataset.")
    return lines


def _notes(array: dict[str, Any]) -> list[str]:
    notes = ["read by default"] if array["default"] else []
    if made := array["made_by"]:
        notes.append(
            f"{made.get('kind')} of {made.get('source')}, "
            f"by model {made.get('model')} with -k {made.get('components')}"
        )
    return notes
