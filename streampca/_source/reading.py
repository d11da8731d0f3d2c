"""The options that say how to read the data, and the sample axes that they name."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, TypeAlias, TypedDict

import numpy as np

from .._axes import Axes, Coordinate, is_text
from .._errors import InputError
from .align import Labelled
from .selection_text import keeps_usual

SampleAxes: TypeAlias = int | str | Sequence[int | str]
Columns: TypeAlias = (
    int | str | range | slice | np.ndarray | Labelled | Sequence[int | str | bool | range | slice]
)

TEXT_OPTIONS = ("delimiter", "decimal", "header", "encoding")
IMAGE_OPTIONS = ("image_size", "gray")
_LARGEST_IMAGE = 2**26  # pixels


@dataclass(frozen=True)
class Conversion:
    """The changes made to each image: Pillow's `convert("L")`, and then its bilinear `resize`."""

    size: tuple[int, int] | None = None  # (height, width)
    gray: bool = False

    @staticmethod
    def of(size: Any, gray: Any) -> "Conversion":
        """Check the options `image_size` and `gray`, and return their conversion."""
        if getattr(gray, "ndim", 0) or gray not in (None, False, True):
            raise InputError(f"`gray=` must be True or False, not {gray!r}.")
        return Conversion(None if size is None else _checked_size(size), bool(gray))

    def __bool__(self) -> bool:
        return bool(self.size or self.gray)

    def otherwise(self, other: "Conversion") -> "Conversion":
        return Conversion(self.size or other.size, self.gray or other.gray)


AS_STORED = Conversion()


def _checked_size(size: Any) -> tuple[int, int]:
    """Return (height, width) from two numbers or from text such as "64x48".

    One number gives a square.
    """
    words = re.split("[xX×,]", size) if isinstance(size, str) else size
    sides = [str(side).strip() for side in (words if isinstance(words, Iterable) else [words])]
    if len(sides) in (1, 2) and all(re.fullmatch("[0-9]{1,9}", side) for side in sides):
        height, width = int(sides[0]), int(sides[-1])
        if 0 < height * width <= _LARGEST_IMAGE:
            return height, width
    raise InputError(
        f"`image_size=` must be a height and a width, as in `image_size=(64, 48)`, of at most "
        f"{_LARGEST_IMAGE:,} pixels in all; not {size!r}."
    )


@dataclass(frozen=True, eq=False)
class Fitted:
    """What a model remembers of its features and of how they were read, for opening new data.

    The features are known by their `names`, or by their `positions` among `count` stored features.
    """

    names: tuple[str, ...] | None
    positions: np.ndarray | None
    count: int
    dataset: str | None = None
    """The dataset of the fit. It is read from any file that has it, unless another is named."""
    dims: tuple[str, ...] | None = None
    conversion: Conversion = AS_STORED
    """The fit's conversion of images, which applies unless another is asked for."""
    fill_value: float | None = None
    """The fit's `fill_value`, which applies unless another is given."""
    reads_as_format_2: bool = False
    """Whether the model was fitted by a release that stored format 1 or 2."""
    feature_dims: tuple[str, ...] = ()
    text_options: Mapping[str, Any] = field(default_factory=dict)
    """The fit's `delimiter`, `header` and the like, which apply to a text file that needs them."""

    def picking(self, parts: Sequence[tuple[tuple[str, ...] | None, int]]) -> Columns | None:
        """Return a value of `columns` that picks the model's features from every part, or None.

        Each part is given as the names and the count of its features.
        """
        if self.names and all({*(names or ())} >= {*self.names} for names, _ in parts):
            return self.names
        return self.positions if all(count == self.count for _, count in parts) else None


class OpenOptions(TypedDict, total=False):
    """The options of `open`, which every call that reads data takes."""

    dataset: str | Sequence[str] | None
    join: str
    sample_axes: SampleAxes | None
    columns: Columns | None
    rows: Columns | None
    delimiter: str | None
    decimal: str | None
    header: int | None
    encoding: str | None
    image_size: tuple[int, int] | None
    gray: bool
    fill_value: float | None
    strict: bool


@dataclass(frozen=True)
class Reading:
    """The options of `open` as one value. None means that an option was not given."""

    dataset: str | None = None
    sample_axes: SampleAxes | None = None
    columns: Columns | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str | None = None
    fitted: Fitted | None = None
    """A model's features. A table that has them reads only these, as if `columns` named them."""
    rows: Columns | None = None
    image_size: Any = None
    gray: bool | None = None
    fill_value: float | None = None
    strict: bool = True
    join: str | None = None
    datasets: tuple[str, ...] | None = None
    """The names in the option `dataset`, if it has several. The field `dataset` is then None."""

    def __post_init__(self) -> None:
        if not isinstance(self.join, str | None) or self.join not in (None, "exact", "inner"):
            raise InputError(f'`join=` must be "exact" or "inner", not {self.join!r}.')
        if getattr(self.strict, "ndim", 0) or self.strict not in (False, True):
            raise InputError(f"`strict=` must be True or False, not {self.strict!r}.")
        fill = self.fill_value
        if fill is not None and (not isinstance(fill, Real) or isinstance(fill, bool)):
            raise InputError(f"`fill_value=` must be one number, such as -9999, not {fill!r}.")

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Reading":
        """Take the options from the arguments of a call or a command, and ignore the others."""
        given = {name: arguments[name] for name in Reading.__dataclass_fields__.keys() & arguments}
        if not isinstance(names := given.get("dataset"), str | None):
            first, *others = names = _checked_datasets(names)
            given |= {"dataset": None, "datasets": names} if others else {"dataset": first}
        if given.get("gray") is False:
            del given["gray"]
        if isinstance(given.get("join"), str) and given["join"] == "exact":
            del given["join"]
        return Reading(**given)

    @staticmethod
    def given(options: Mapping[str, Any]) -> "Reading":
        """Return the reading that the `**options` of a call ask for, and refuse any other name."""
        for name in options.keys() - OpenOptions.__annotations__.keys():
            raise TypeError(f"Got an unexpected keyword argument {name!r}.")
        return Reading.of(options)

    @property
    def remembered_dataset(self) -> str | None:
        """The dataset of a model's fit, unless another has been named."""
        return self.fitted.dataset if self.fitted and self.dataset is None else None

    @property
    def conversion(self) -> Conversion:
        asked = Conversion.of(self.image_size, self.gray)
        return asked.otherwise(self.fitted.conversion) if self.fitted else asked

    @property
    def fill(self) -> float | None:
        """The number that stands for a missing value, as the caller or else the model gives it."""
        if self.fill_value is None:
            return self.fitted.fill_value if self.fitted else None
        return None if np.isnan(self.fill_value) else float(self.fill_value)

    @property
    def text_options(self) -> dict[str, Any]:
        """The options for text tables that the caller gave, such as `delimiter`, by name."""
        return {name: it for name in TEXT_OPTIONS if (it := getattr(self, name)) is not None}

    @property
    def as_format_2(self) -> bool:
        """Whether values must be read as the releases that stored formats 1 and 2 read them.

        Those releases passed over some of what files declare, such as gains. Their models give the
        same scores only if the same values are read.
        """
        return bool(self.fitted and self.fitted.reads_as_format_2)

    @property
    def one_sample_each(self) -> bool:
        """Whether `sample_axes` names no axis, so that each file or item is one sample."""
        axes = self.sample_axes
        return (
            axes == "none" if isinstance(axes, str) else isinstance(axes, Sized) and not len(axes)
        )

    @property
    def before_rows(self) -> "Reading":
        """The options for a piece of the data, when `rows` is to pick from all the pieces later.

        A table leaves out rows such as its totals only if no `rows` is given, so none may go now.
        """
        return replace(self, rows=None if keeps_usual(self.rows) else ":")

    def sample_axes_among(
        self, dims: tuple[str, ...] | None, default: SampleAxes | None
    ) -> SampleAxes | None:
        """Return the sample axes of an array with these dimensions.

        Unless the caller chose some, they are those along which a model's features do not lie.
        `default` is what the file's conventions made of the caller's choice.
        """
        features = {*self.fitted.feature_dims} if self.fitted else set()
        if self.sample_axes is None and dims and features and features < {*dims}:
            return tuple(axis for axis, dim in enumerate(dims) if dim not in features)
        return default

    def refuse(self, options: Sequence[str], reason: str) -> None:
        """Raise if one of `options` was given, so that none is ever ignored."""
        for option in options:
            if getattr(self, option) is not None:
                raise InputError(f"`{option}=` does not apply: {reason}. Leave it out.")

    def refuse_for_array(self) -> None:
        """Raise if an option was given that only files can take."""
        self.refuse(IMAGE_OPTIONS, "the data is not image files")
        self.refuse(["dataset", *TEXT_OPTIONS], "the data is an array, not a file")


def _checked_datasets(given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, Set) else ()
    if not names or not all(isinstance(name, str) and name.strip("/") for name in names):
        raise InputError(f"`dataset=` takes a name or a list of names, not {given!r}.")
    names = tuple(str(name).strip("/") for name in names)
    if len(set(names)) < len(names):
        raise InputError(f"`dataset=` must name each array once, not {list(names)!r}.")
    return names


def fold(
    name: str,
    shape: tuple[int, ...],
    sample_axes: SampleAxes | None,
    dims: tuple[str, ...] | None = None,
    coords: Mapping[str, Coordinate] | None = None,
) -> Axes:
    """Return the axes of an array, divided into samples and features as `sample_axes` says."""
    if not shape:
        raise single_value(name)
    asked = 0 if sample_axes is None else sample_axes
    if isinstance(asked, str) and asked not in (dims or ()):
        asked = [part.strip() for part in asked.split(",")]
    items = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    chosen = sorted(_axis(item, name, shape, dims) for item in items)
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"`sample_axes=` must name each of its axes once, not {sample_axes!r}.")
    names = None
    others = [dim for axis, dim in enumerate(dims or ()) if axis not in chosen]
    if coords and len(others) == 1 and others[0] in coords:
        labels = coords[others[0]].values
        names = tuple(labels.tolist()) if is_text(labels) else None
    return Axes(tuple(map(int, shape)), tuple(chosen), dims, coords or {}, names)


def single_value(name: str) -> InputError:
    return InputError(f"{name} is a single value. PCA needs an array of samples.")


def _axis(item: object, name: str, shape: tuple[int, ...], dims: tuple[str, ...] | None) -> int:
    if isinstance(item, str) and dims and item in dims:
        return dims.index(item)
    if isinstance(item, str) and re.fullmatch(r"-?\d+", item):
        item = int(item)
    if isinstance(item, Integral) and -len(shape) <= int(item) < len(shape):
        return int(item) % len(shape)
    named = f"the dimensions {', '.join(dims)}" if dims else "no names for its axes"
    raise InputError(
        f"`sample_axes=` has {item!r}, but {name} has the shape {shape} and {named}. "
        f"Axes count from 0 to {len(shape) - 1}."
    )


def check_sparse_axes(axes: Axes, name: str) -> None:
    if len(axes.sample_axes) > 1:
        raise InputError(f"{name} is sparse, so `sample_axes=` must be 0 or 1.")
