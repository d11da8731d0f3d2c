"""What the text of `rows`, `columns` or `keep` says, as far as that does not depend on the data."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError
from .._stores.read_errors import faults
from .._text import size_text
from .align import Labelled

INDEX = re.compile(r"-?\d+")
RANGE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*))?")

FAMILY = "fid"
"""The label that PLINK's lists of people give before each name."""

_PLINK_HEADERS = ("#FID", "IID"), ("FID", "IID"), ("#IID",)
_CHROMOSOME_LABELS = "chromosome", "contig", "chrom"  # in PLINK, VCF-Zarr and scikit-allel
_LARGEST_FILE = 500 * 10**6  # bytes, which hold the names of some 30 million variants
_LONGEST_LINE = 4096  # characters


class InBatch(str):
    """The text of `rows` for one batch of many, which need not have every value or listed name."""

    def __init__(self, text: str) -> None:
        self.lacking: dict[str, str] = {}
        """Each condition or name that matched no sample, with a sentence on what the batch has."""


def is_position(text: str) -> bool:
    """Return whether text is one index, or one range of indices."""
    return bool(INDEX.fullmatch(text.strip()) or RANGE.fullmatch(text.strip()))


def has_names(wanted: Any) -> bool:
    """Return whether a selection has any text that is neither an index nor a range."""
    if isinstance(wanted, str):
        return not all(map(is_position, wanted.split(",")))
    if hasattr(wanted, "dtype"):
        return np.asarray(wanted).dtype.kind in "UOT"
    if isinstance(wanted, list | tuple):
        return any(map(has_names, wanted))
    return isinstance(wanted, os.PathLike)


def conditions(text: str) -> list[str]:
    """Split text at each "&". If one has blanks around it, others may be parts of names."""
    return [part.strip() for part in text.split(" & " if " & " in text else "&")]


def terms(wanted: Any) -> list[str]:
    """Return every part of a selection that may stand for a mask, a file or a label's values."""
    if not isinstance(wanted, str | os.PathLike):
        return []
    text = str(os.fspath(wanted)).strip()
    spaced = [text, *conditions(text)]
    parts = [*spaced, *(part for each in spaced[1:] for part in conditions(each))]
    return list(dict.fromkeys([*parts, *(part.removeprefix("~").strip() for part in parts)]))


def only_leaves_out(wanted: Any) -> bool:
    """Return whether a selection only says what to leave out, as "~a & ~b" does."""
    return isinstance(wanted, str) and all(
        part.startswith("~") and not name_file(part) for part in conditions(wanted)
    )


def keeps_usual(wanted: Any) -> bool:
    """Return whether whatever a format leaves out by default, such as totals, stays left out.

    That is so unless a selection says what to keep, or counts positions in the stored data.
    """
    if not only_leaves_out(wanted):
        return wanted is None
    return all(
        "=" in part or not any(map(is_position, part[1:].split(","))) for part in conditions(wanted)
    )


def leaves_choice_open(columns: Any) -> bool:
    """Return whether a step may still leave out the features that do not suit it.

    It may unless the caller listed features or positions, or named chromosomes. A mask, a file of
    names, a "~" or a condition on another label only narrows the choice.
    """
    if isinstance(columns, str):
        return not any(map(_chooses, conditions(columns)))
    return columns is None or isinstance(columns, os.PathLike | Labelled)


def _chooses(condition: str) -> bool:
    if condition.startswith("~") or name_file(condition):
        return False
    if "=" in condition:
        return label_in(condition).lower().endswith(_CHROMOSOME_LABELS)
    return "," in condition or is_position(condition)


def label_in(condition: str) -> str:
    """Return the name of the label in text such as "~lat=0:20" or "land"."""
    return condition.strip().removeprefix("~").partition("=")[0].strip()


def spelling_advice(text: str) -> str:
    """Return how to write a condition that is spelt as in another language, or else ""."""
    if "!=" in text:
        return 'To leave out a value, put "~" first, as in "~split=test".'
    if "==" in text:
        return 'Write a condition with one "=", as in "split=train".'
    if "<" in text or ">" in text:
        return 'Write a range as "NAME=LOW:HIGH". It includes its ends, and either may be left out.'
    if text.count("=") > 1:
        return 'Join conditions with "&", as in "lat=-10:10 & lon=0:90".'
    return ""


def name_file(text: str) -> Path | None:
    """Return the local file that text names, or None if there is none."""
    path = os.path.expanduser(text) if text.startswith("~/") else text  # noqa: PTH111
    is_file = has_names(text) and os.path.isfile(path)  # noqa: PTH113 (allows any length)
    return Path(path).absolute() if is_file else None


def name_files(wanted: Any) -> dict[str, Path]:
    """Return the files of names that a selection may read, by the text that names each."""
    return {term: path for term in terms(wanted) if (path := name_file(term))}


def names_in(path: Path) -> Iterator[str]:
    """Yield the name on each line of a file that is not blank."""
    with faults(path.name), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > _LARGEST_FILE:
            raise _not_names(path, f"it is larger than {size_text(_LARGEST_FILE)}")
        try:
            while line := file.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE:
                    raise _not_names(path, f"a line has {_LONGEST_LINE:,} characters or more")
                if name := line.strip():
                    yield name
        except UnicodeError:
            raise _not_names(path, "it is not UTF-8 text") from None


def people_by_line(
    families: Iterable[Any], names: Iterable[str]
) -> dict[tuple[str, ...], list[int]]:
    """Return the indices of people by the first two words of a line of PLINK's `--keep` file.

    Those words are a family and a name. A header stands for nobody.
    """
    people: dict[tuple[str, ...], list[int]] = {header: [] for header in _PLINK_HEADERS}
    for at, person in enumerate(zip(map(str, families), names, strict=False)):
        people.setdefault(person, []).append(at)
    return people


def _not_names(path: Path, why: str) -> InputError:
    return InputError(
        f"{path.name} cannot be read as a list of names: {why}. Save one name on each line."
    )
