"""A view of an array in physical units, for corrections that one scale and offset cannot give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._axes import Region
from ..._source.convention import Meaning
from ..._source.packing import PACKING, Unpack, unpacking
from ..._stores.arrays.array import Array, fields_of
from ..._workspace import Workspace

_WHOLE = slice(None)


@dataclass(frozen=True)
class Correction:
    """An operation such as `np.multiply`, which is called as `operation(values, operand, out=)`."""

    operation: Callable[..., Any]
    operand: float | Array
    first_axis: int = 0
    """The axis of the data along which an operand's first axis lies. Axes of length 1 broadcast."""

    def values(self, region: Region, workspace: Workspace) -> Any:
        """Return the operand for a box of the data, in a shape that broadcasts to that box."""
        if not isinstance(array := self.operand, Array):
            return array
        sides = zip(region[self.first_axis :], array.shape, strict=False)
        own = tuple(slice(0, 1) if length == 1 else side for side, length in sides)
        shape = tuple(side.stop - side.start for side in own)
        array.fill(own, values := workspace.buffer("operand", shape, array.dtype), workspace)
        return values.reshape(shape + (1,) * (len(region) - self.first_axis - len(own)))


def corrected(
    meaning: Meaning, coefficients: Sequence[float], corrections: Sequence[Correction]
) -> Meaning:
    """Return the meaning with a polynomial of the stored values, and then each correction.

    The coefficients start with the constant. The result is in float64, with NaN for any fill.
    """
    stored, attrs = meaning.array, meaning.node.attrs
    assert stored
    unpack, written = unpacking(stored.dtype.newbyteorder("="), attrs, stored.name), stored.written
    fields = fields_of(stored)
    fields["dtype"] = np.dtype(np.float64)
    if written and unpack and written.fill in unpack.fills:
        fields["written"] = None
    roles = (
        replace(it, operand=replace(it.operand, role=f"operand {at}"))
        if isinstance(it.operand, Array)
        else it
        for at, it in enumerate(corrections)
    )
    array = Corrected(
        **fields,
        stored=stored,
        unpack=unpack,
        coefficients=tuple(coefficients),
        corrections=tuple(roles),
    )
    node = replace(meaning.node, attrs={key: attrs[key] for key in attrs if key not in PACKING})
    return replace(meaning, node=node, array=array)


@dataclass(frozen=True, kw_only=True, eq=False)
class Corrected(Array):
    stored: Array
    unpack: Unpack | None
    coefficients: tuple[float, ...]
    corrections: tuple[Correction, ...]

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        values = workspace.buffer("uncorrected", out.shape, self.stored.dtype)
        self.stored.fill(region, values, workspace)
        if self.unpack:
            native = values.astype(values.dtype.newbyteorder("="), copy=False)
            values = self.unpack.apply(native, _WHOLE, _WHOLE, workspace.part("uncorrected"))
        out[...] = self.coefficients[-1]
        for coefficient in self.coefficients[-2::-1]:  # Horner's rule
            out *= values
            out += coefficient
        for each in self.corrections:
            each.operation(out, each.values(region, workspace), out=out)

    def scratch(self, size: int) -> int:
        """Count the stored values, their unpacking, one operand, and what reading each takes."""
        count = size // self.dtype.itemsize
        sizes = [count * array.dtype.itemsize for array in self._arrays]
        unpacked = count * self.unpack.per_value(self.stored.dtype) + sizes[0] if self.unpack else 0
        reading = sum(array.scratch(own) for array, own in zip(self._arrays, sizes, strict=True))
        return sizes[0] + unpacked + max(sizes[1:], default=0) + reading

    def stamp(self) -> str:
        return "+".join(array.stamp() for array in self._arrays)

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        return tuple(place for array in self._arrays for place in array.places)

    @property
    def uncorrected(self) -> Array:
        return self.stored

    @property
    def _arrays(self) -> list[Array]:
        operands = (each.operand for each in self.corrections)
        return [self.stored, *(each for each in operands if isinstance(each, Array))]
