"""Reading genotypes as people × variants, where each value is a count of alleles.

VCF-Zarr and scikit-allel store which allele was called on each copy of a chromosome, so their calls
are converted to counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._axes import TEXT, Region, is_text
from ..._errors import InputError
from ..._source.convention import Convention, Meaning, read_labels
from ..._source.packing import Unpack
from ..._source.reading import fold
from ..._stores.arrays.array import Array
from ..._stores.tree import Node, Tree
from ..._workspace import Workspace

MISSING = -127
"""The value that marks a missing count, as in bed-reader."""

_DIMS = "variants", "samples", "ploidy"


@dataclass(frozen=True)
class _Layout:
    """The names that one format gives to its arrays, relative to their group."""

    calls: str
    people: str
    variants: str
    contigs: str
    positions: str


_PLINK = _Layout("genotypes", "iid", "sid", "chromosome", "bp_position")
_LAYOUTS = (
    _Layout("call_genotype", "sample_id", "variant_id", "variant_contig", "variant_position"),
    _Layout("calldata/GT", "samples", "variants/ID", "variants/CHROM", "variants/POS"),
)


class Genotypes(Convention):
    def marked(self, arrays: Sequence[Node]) -> list[str]:
        return [node.name for node in arrays if _layout(self.tree, node)]

    def refined(self, meaning: Meaning) -> Meaning:
        """Read the calls as counts in float32, with NaN for a missing call.

        The `sample_axes` that the user gave refer to the axes as they are stored.
        """
        node, array, sample_axes = meaning.node, meaning.array, meaning.sample_axes
        if not array or not _layout(self.tree, node):
            return meaning
        if len(array.shape) == 3:
            axes = fold(array.name, array.shape, 1 if sample_axes is None else sample_axes, _DIMS)
            if axes.sample_axes not in ((0,), (1,)):
                raise InputError(
                    f"{array.name} is read as counts of alleles, so `sample_axes=` must be "
                    '"samples" or "variants".'
                )
            array, sample_axes = _counts(array), 1 - axes.sample_axes[0]
        unpack = Unpack(array.dtype, (np.int8(MISSING),), np.float32(1), np.float32(0))
        names = _variant_names(self.tree, node)
        return Meaning(Node(node.name), array, sample_axes, names, {}, unpack)

    def index_node(self, node: Node) -> str | None:
        layout = _layout(self.tree, node)
        return layout.people if layout else None


def _variant_names(tree: Tree, node: Node) -> np.ndarray | None:
    """Return the names of the variants, or None if they cannot all be named.

    A variant whose id is "." is named by its chromosome and position, as in "7:117559590".
    """
    layout = _layout(tree, node)
    assert layout
    if (names := read_labels(tree, layout.variants)) is None or not (
        nameless := names == "."
    ).any():
        return names
    contigs, positions = read_labels(tree, layout.contigs), read_labels(tree, layout.positions)
    if contigs is None or positions is None:
        return None
    if not is_text(contigs):
        ids = read_labels(tree, layout.contigs.replace("variant_contig", "contig_id"))
        contigs = contigs.astype(TEXT) if ids is None else ids[contigs]
    return np.where(nameless, contigs + ":" + positions.astype(TEXT), names)


def _layout(tree: Tree, node: Node) -> _Layout | None:
    """Return the layout whose calls are this node, or None if the node holds no calls.

    The names in the result are paths from the root, since scikit-allel often keeps a group for each
    chromosome.
    """
    if tree.format == "PLINK":
        return _PLINK if node.name == _PLINK.calls else None
    if len(node.shape) != 3 or node.dtype is None or node.dtype.kind != "i":
        return None
    if not node.name:  # the caller opened the array itself, not its group
        return _LAYOUTS[0] if node.dims == _DIMS else None
    for layout in _LAYOUTS:
        if f"/{node.name}".endswith(f"/{layout.calls}"):
            group = node.name.removesuffix(layout.calls)
            return replace(layout, **{key: group + name for key, name in vars(layout).items()})
    return None


def _counts(calls: Array) -> Array:
    fields = {name: getattr(calls, name) for name in Array.__dataclass_fields__}
    chunks = calls.chunks and calls.chunks[1::-1]
    fields.update(shape=calls.shape[1::-1], chunks=chunks, dtype=np.dtype(np.int8), fortran=True)
    fields.update(decoding=2e-9)
    return _Counts(**fields, calls=calls)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Counts(Array):
    """An array that counts, for each call, the alleles other than the reference allele 0.

    An allele of −1 makes its call missing. An allele of −2 only pads a call of lower ploidy.
    """

    calls: Array  # (variants, people, ploidy)

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        counts, ploidy = out.T, self.calls.shape[2]
        calls = workspace.buffer("calls", (*counts.shape, ploidy), self.calls.dtype)
        self.calls.fill((*region[::-1], slice(0, ploidy)), calls, workspace)
        counts[...], missing = 0, calls[..., 0] < 0
        for alleles in calls.transpose(2, 0, 1):
            counts += alleles > 0
            missing |= alleles == -1
        np.copyto(counts, MISSING, where=missing)

    def scratch(self, size: int) -> int:
        calls = size * self.calls.shape[2] * self.calls.dtype.itemsize
        # The last term is for two boolean masks.
        return calls + self.calls.scratch(calls) + 2 * size
