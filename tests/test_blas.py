"""A BLAS that multiplies wrongly is avoided or refused."""

import ast
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import threadpool_info

import streampca
from streampca import StreamPCAError, _blas
from tests.oracle import oracle, samples, variance_error

MATMUL = np.matmul


@pytest.fixture(autouse=True)
def _blas_on_one_thread():
    """Make each test check BLAS afresh.

    This replaces the shared fixture of the same name, which a wrong BLAS would make raise.
    """
    _blas.check_blas.cache_clear()
    yield
    _blas.check_blas.cache_clear()


def calls_syrk(a, b):
    """Return whether NumPy calls syrk for this product. A single row goes to another routine."""
    is_transpose = a.shape == b.shape[::-1] and a.strides == b.strides[::-1]
    return len(a) > 1 and is_transpose and a.ctypes.data == b.ctypes.data


def spoil_products(monkeypatch, when):
    """Make `np.matmul` halve the last row of some products."""

    def matmul(a, b, **options):
        out = MATMUL(a, b, **options)
        if when(a, b):
            out[-1:] /= 2
        return out

    monkeypatch.setattr(np, "matmul", matmul)
    _blas.check_blas.cache_clear()


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_this_machine_gives_the_right_variances_or_a_refusal(solver, dtype):
    """The truth is built from integers, since a wrong BLAS would spoil the oracle too."""
    signs, lengths = scipy.linalg.hadamard(64), np.array([40, 30, 20, 10, 5])
    x = 128 + signs[:, [1, 7, 22, 45, 63]] * lengths @ signs[[3, 12, 29, 38, 50]]
    try:
        model = streampca.fit(x.astype(dtype), 4, solver=solver)
    except StreamPCAError as error:
        assert "gives wrong numbers" in str(error)
        assert any(library["filepath"] in str(error) for library in threadpool_info())
    else:
        np.testing.assert_allclose(model.explained_variance, (64 * lengths[:4]) ** 2 / 63, 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_a_fit_avoids_a_wrong_symmetric_product(solver, dtype, monkeypatch):
    x = samples(120, 45, dtype=dtype, offset=2)
    spoil_products(monkeypatch, calls_syrk)
    options = {"precision": dtype, "tol": 1e-5} if dtype == "float32" else {}
    model = streampca.fit(x, 4, solver=solver, **options)
    assert _blas.check_blas() == {np.dtype("float32"), np.dtype("float64")}
    truth = oracle(x, 4)
    assert variance_error(model, truth) < (1e-5 if options or solver == "krylov" else 1e-10)
    np.testing.assert_allclose(model.components, truth.components, atol=5e-3)


def test_gaps_rotations_and_comparisons_avoid_a_wrong_symmetric_product(monkeypatch):
    x = samples(60, 12, decay=3)
    x[::7, 3] = np.nan

    def results():
        model = streampca.fit(x, 3, missing="em")
        return model.explained_variance, model.rotate().components, model.compare(model).angles

    expected = results()
    spoil_products(monkeypatch, calls_syrk)
    for found, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_a_type_whose_symmetric_product_is_right_keeps_its_bits(monkeypatch):
    z = samples(300, 51)
    spoil_products(monkeypatch, lambda a, b: calls_syrk(a, b) and a.dtype == np.float32)
    assert _blas.check_blas() == {np.dtype("float32")}
    assert np.array_equal(_blas.matmul(z.T, z), z.T @ z)


def test_a_symmetric_product_that_writes_nothing_is_caught(monkeypatch):
    monkeypatch.setattr(
        np, "matmul", lambda a, b, out: out if calls_syrk(a, b) else MATMUL(a, b, out=out)
    )
    assert len(_blas.check_blas()) == 2


@pytest.mark.parametrize("columns", [0, 1, 2, 3, 50])
@pytest.mark.parametrize("order", "CF")
def test_the_general_product_copies_nothing(order, columns, monkeypatch):
    whole = np.random.default_rng(0).integers(-9, 9, (2000, 60))
    z = whole.astype(np.float64, order=order)[:, :columns]
    spoil_products(monkeypatch, calls_syrk)
    assert _blas.check_blas()
    tracemalloc.start()
    found = _blas.matmul(z.T, z)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(found, whole[:, :columns].T @ whole[:, :columns])
    assert peak < found.nbytes + 8000


def test_a_wrong_general_product_is_refused_by_every_job(monkeypatch):
    import dask.array as da  # slow to import under emulation, where only some tests are run

    x = samples(40, 6)
    model = streampca.fit(x, 2)
    lazy = model.project(da.from_array(x))
    spoil_products(monkeypatch, lambda a, b: True)
    for job in (
        lambda: streampca.fit(x, 2),
        lambda: model.project(x),
        lambda: lazy.compute(scheduler="synchronous"),
        lambda: model.compare(model),
        model.rotate,
    ):
        with pytest.raises(StreamPCAError, match="general product .* of numpy .* wrong numbers"):
            job()


@pytest.mark.parametrize(
    ("package", "module", "routine"),
    [
        ("numpy", np.linalg, "cholesky"),
        *(("scipy", scipy.linalg.blas, name) for name in ("dgemm", "dsyrk", "dsyr2k")),
    ],
)
def test_a_refusal_names_the_library_and_a_remedy(package, module, routine, monkeypatch):
    right = getattr(module, routine)
    monkeypatch.setattr(module, routine, lambda *args, **options: right(*args, **options) / 2)
    with pytest.raises(StreamPCAError, match=f"(?i){routine}.* of {package} ") as refusal:
        streampca.fit(samples(40, 6), 2)
    message = str(refusal.value)
    assert f"Install another version of {package}" in message
    for library in threadpool_info():
        if bundled := re.search(r"(numpy|scipy)\.libs", library["filepath"]):
            assert (library["filepath"] in message) == (bundled[1] == package)
            if bundled[1] == package:
                assert f"{library['version']} for {library['architecture']}" in message
                assert "OPENBLAS_CORETYPE" in message


def unchecked_products(source):
    """Return the lines on which NumPy may multiply an array by its own transpose.

    An array is known only by its name, so two names for one array are missed.
    """

    def name(node):
        return re.sub(r"\[.*?\]|\.m?T\b|\.transpose\(.*?\)", "", ast.unparse(node))

    def is_suspect(node):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            operands = [node.left, node.right]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr in ("cov", "corrcoef", "inner", "tensordot", "multi_dot"):
                return True
            if node.func.attr == "einsum":
                return any(keyword.arg == "optimize" for keyword in node.keywords)
            if node.func.attr not in ("dot", "matmul"):
                return False
            operands = [node.func.value, *node.args][-2:]
        else:
            return False
        is_transposed = re.search(r"\.(m?T|transpose)\b", ast.unparse(node))
        return is_transposed and len(set(map(name, operands))) == 1

    if not re.search(r" @ |dot\(|matmul\(|optimize=|\.(cov|corrcoef|inner)\(", source):
        return []  # parsing every file would take seconds
    return [node.lineno for node in ast.walk(ast.parse(source)) if is_suspect(node)]


@pytest.mark.parametrize(
    "spelling",
    [
        "z.T @ z",
        "z[:, a].T @ z[:, b]",
        "self.rows @ self.rows.mT",
        "z.transpose() @ z",
        "z.T.dot(z)",
        "np.matmul(z, z.T, out=out)",
        "np.cov(z)",
        "np.inner(z, z)",
        "np.einsum('ij,ik', z, z, optimize=True)",
    ],
)
def test_the_search_for_unchecked_products_finds(spelling):
    assert unchecked_products(spelling) == [1]


def test_the_package_multiplies_an_array_by_its_transpose_only_through_the_check():
    found = [
        f"{path}:{line}"
        for path in Path(streampca.__file__).parent.rglob("*.py")
        if path.name != "_blas.py"
        for line in unchecked_products(path.read_text(encoding="utf-8"))
    ]
    assert not found, "Use matmul from streampca._blas."
