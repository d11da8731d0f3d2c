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
"""In the order in which they are tried."""

__all__ = ["KERNELS", "coarser", "error_of", "kernels_for", "products_for"]


def kernels_for(problem: Problem) -> list[Kernel]:
    """Those that accept it, up to the first that needs no audit."""
    kernels = [kernel for kind in KERNELS if (kernel := kind(problem)).accepts()]
    last = next((at for at, kernel in enumerate(kernels) if not kernel.error), len(kernels))
    return kernels[: last + 1]


def products_for(problem: Problem, width: int) -> list[Products]:
    """The ways to multiply it by so many vectors, from the fastest to the most accurate."""
    offered = (kind(problem).products(width) for kind in KERNELS if kind is not Sparse)
    return [products for products in offered if products]


def error_of(name: str) -> float:
    """Of the kernel that some stored sums name. One that does not run here was exact."""
    return max((kind.error for kind in KERNELS if kind.name() == name), default=0.0)


def coarser(one: str, other: str) -> str:
    """The kernel to name for the sum of two sums."""
    return one if one == other else max(Float64.name(), one, other, key=error_of)
