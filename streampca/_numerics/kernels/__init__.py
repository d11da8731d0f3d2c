"""The kernels that sum XᵀX, one to a file, and the choice among them."""

from ..problem import Problem
from .exact import Int8, Int16
from .fixed import FixedPoint
from .float32 import Float32
from .float64 import Float64
from .kernel import Kernel
from .products import Products
from .sparse import Sparse

KERNELS: tuple[type[Kernel], ...] = Sparse, Int8, FixedPoint, Int16, Float32, Float64
"""The kernels, in the order in which they are tried."""

__all__ = ["KERNELS", "coarser", "error_of", "kernels_for", "products_for"]


def kernels_for(problem: Problem) -> list[Kernel]:
    """Return the kernels that accept the problem, up to the first one that needs no audit."""
    kernels = [kernel for kind in KERNELS if (kernel := kind(problem)).accepts()]
    last = next((at for at, kernel in enumerate(kernels) if not kernel.error), len(kernels))
    return kernels[: last + 1]


def products_for(problem: Problem, width: int) -> list[Products]:
    """Return the ways to multiply the data by `width` vectors, from fastest to most accurate."""
    offered = (kind(problem).products(width) for kind in KERNELS if kind is not Sparse)
    return [products for products in offered if products]


def error_of(name: str) -> float:
    """Return the usual rounding error of the kernel with this name, as stored sums give it.

    A name that no kernel has on this machine belongs to an exact kernel, and gives 0.
    """
    return max((kind.error for kind in KERNELS if kind.name() == name), default=0.0)


def coarser(one: str, other: str) -> str:
    """Return the kernel name to record when the sums of two kernels are added.

    It is the less accurate of the two, or float64 if they differ and neither rounds.
    """
    return one if one == other else max(Float64.name(), one, other, key=error_of)
