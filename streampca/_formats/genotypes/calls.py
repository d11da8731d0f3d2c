"""Reading genotypes as people × variants, where each value is a count of alleles.

VCF-Zarr and scikit-allel store which allele was called on each copy of a chromosome, so their calls
are converted to counts.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._axes import TEXT, Region, is_text
from ..._errors import InputError
from ..._source.alleles import Alleles, allele_codes
from ..._source.convention import Convention, Meaning, read_labels
from ..._source.packing import Unpack
from ..._source.reading import fold
from ..._stores.arrays.array import Array
from ..._stores.tree import Node, Tree
from ..._workspace import Workspace
from .plink import LISTS

MISSING = -127
"""The value that marks a missing count, as in bed-reader."""

_DIMS = "variants", "samples", "ploidy"
_NO_AUTOSOME = re.compile(r"(chr)?(X|Y|Z|W|M|MT)", re.IGNORECASE)
_NUMBERED = "23", "24", "26"


@dataclass(frozen=True)
class _Layout:
    """The names that one format gives to its arrays, relative to their group."""

    calls: str
    people: str
    variants: str
    contigs: str
    positions: str
    # The alleles that are counted, and the one that is not. VCF-Zarr keeps both in one array.
    counted: str
    other: str


_PLINK = _Layout("genotypes", "iid", "sid", "chromosome", "bp_position", "allele_1", "allele_2")
_LAYOUTS = (
    _Layout(
        "call_genotype",
        "sample_id",
        "variant_id",
        "variant_contig",
        "variant_position",
        "variant_allele",
        "variant_allele",
    ),
    _Layout(
        "calldata/GT",
        "samples",
        "variants/ID",
        "variants/CHROM",
        "variants/POS",
        "variants/ALT",
        "variants/REF",
    ),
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

    def declared(self, meaning: Meaning) -> Meaning:
        node = self.tree.node(meaning.node.name)
        if not meaning.array or not node or not _layout(self.tree, node):
            return meaning
        ploidy = node.shape[2] if len(node.shape) == 3 else 2
        return replace(meaning, alleles=_alleles(self.tree, node, meaning.array.shape[1], ploidy))

    def label_names(self, node: Node, of_samples: bool) -> list[str] | None:
        is_plink = _layout(self.tree, node) is _PLINK
        return list(LISTS[".fam" if of_samples else ".bim"]) if is_plink else None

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
    contigs, positions = _contigs(tree, layout), read_labels(tree, layout.positions)
    if contigs is None or positions is None:
        return None
    return np.where(nameless, contigs + ":" + positions.astype(TEXT), names)


def _contigs(tree: Tree, layout: _Layout) -> np.ndarray | None:
    """Return the name of each variant's chromosome, or None if the file does not say."""
    if (contigs := read_labels(tree, layout.contigs)) is None or is_text(contigs):
        return contigs
    ids = read_labels(tree, layout.contigs.replace("variant_contig", "contig_id"))
    return contigs.astype(TEXT) if ids is None else ids[contigs]


def _alleles(tree: Tree, node: Node, count: int, ploidy: int) -> Alleles:
    """Return what the file says of the alleles. The first ALT allele stands for them all."""
    layout = _layout(tree, node)
    assert layout
    codes = np.zeros((count, 2), np.uint32)
    for at, path in enumerate((layout.counted, layout.other)):
        found = read_labels(tree, path)
        column = int(not at and layout.counted == layout.other)
        if found is not None and is_text(found) and len(found) == count and count:
            codes[:, at] = allele_codes(found.reshape(count, -1)[:, column : column + 1].flat)
    contigs = _contigs(tree, layout)
    if contigs is None or contigs.shape != (count,):
        return Alleles(codes, ploidy)
    names = set(contigs)
    # PLINK numbers the human X, Y and MT as 23, 24 and 26. Higher numbers show another species.
    is_numbered = layout is _PLINK and names <= {*map(str, range(27))}
    others = [it for it in names if _NO_AUTOSOME.fullmatch(it) or (is_numbered and it in _NUMBERED)]
    return Alleles(codes, ploidy, ~np.isin(contigs, np.array(others, TEXT)))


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
