import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from streampca._numerics import byte_products
from streampca._workspace import Workspace

SOURCE = Path(byte_products.__file__).with_name("_bytes.c")
NATIVE = byte_products._KERNELS
needs_extension = pytest.mark.skipif(not NATIVE, reason="no integer kernel runs here")

LAYOUTS = {
    "rows": lambda x: x,
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "rows reversed": lambda x: x[::-1],
    "every other": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "some columns": lambda x: np.pad(x, ((0, 0), (3, 2)))[:, 3:-2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}
SHAPES = [(0, 3), (3, 0), (1, 1), (2, 16), (5, 17), (7, 32), (33, 47), (9, 161), (2051, 35)]


def build_with_emulated_vnni(folder, *flags):
    headers = Path(sysconfig.get_path("include"))
    if not (NATIVE and shutil.which("gcc") and SOURCE.exists() and (headers / "Python.h").exists()):
        pytest.skip("needs AVX2, gcc, the C source and Python's headers")
    shim = Path(__file__).with_name("emulated_vnni.h")
    library = folder / "_bytes.so"
    command = ["gcc", "-shared", "-fPIC", *flags, "-I", headers, "-include", shim, SOURCE]
    subprocess.run([*command, "-o", library], check=True)
    return library


def load(library):
    return importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("_bytes", library)
    )


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    return load(build_with_emulated_vnni(tmp_path_factory.mktemp("emulated"), "-O1"))


@pytest.fixture(params=[*NATIVE, "emulated avx512-vnni", "float32-exact"])
def kernel(request, monkeypatch):
    name = request.param.removeprefix("emulated ")
    if name != request.param:
        monkeypatch.setattr(byte_products, "_bytes", request.getfixturevalue("emulated"))
    monkeypatch.setattr(byte_products, "_KERNELS", () if name == "float32-exact" else (name,))
    assert byte_products.kernel_name() == name


def noise(shape, dtype="uint8"):
    """Every byte turns up, in bool too, where about half are zero."""
    raw = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return (raw * (raw % 3 == 1) if dtype == "bool" else raw).view(dtype)


def assert_exact(block, threads=1):
    block.flags.writeable = False
    d = block.shape[1]
    out, sums = np.full((d, d), 3.0), np.full(d, 5.0)
    with Workspace() as workspace:
        byte_products.add_products(out, sums, block, workspace, threads)
    values = block.view(np.uint8) != 0 if block.dtype == bool else block
    z = values.astype(np.int64) - (128 if block.dtype == np.uint8 else 0)
    np.testing.assert_array_equal(np.triu(out), np.triu(3 + z.T @ z))
    np.testing.assert_array_equal(sums, 5 + z.sum(axis=0))
    assert np.isfinite(out).all()


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_odd_shapes_and_any_strides_are_exact(kernel, layout, dtype):
    for shape in SHAPES:
        assert_exact(LAYOUTS[layout](noise(shape, dtype)))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_extreme_values_do_not_overflow_32_bits(kernel, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    block = np.tile(np.array([[low, high, low, high], [low, high, high, low]], dtype), (70_001, 4))
    assert len(block) * 127**2 > 2**31
    assert_exact(block)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    ("shape", "order"), [((5, 1100), "C"), ((6, 1025), "F"), ((2100, 70), "C")]
)
def test_tiles_and_threads_cover_the_triangle_once(kernel, shape, order, threads):
    assert_exact(np.asarray(noise(shape), order=order), threads)


@pytest.mark.parametrize(("shape", "threads"), [((3000, 20), 1), ((20, 1100), 1), ((9, 2100), 2)])
def test_a_call_stays_within_its_footprint(kernel, shape, threads):
    block, d = noise(shape), shape[1]
    out, sums = np.zeros((d, d)), np.zeros(d)
    tracemalloc.start()
    byte_products.add_products(out, sums, block, Workspace(), threads)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= byte_products.footprint(*shape, threads)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_the_kernels_are_those_that_the_processor_has():
    if platform.machine() != "x86_64":
        pytest.skip("the integer kernels are for x86-64")
    extension = pytest.importorskip("streampca._numerics._bytes")
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"avx512-vnni": "avx512_vnni", "avx2": "avx2"}
    assert extension.kernels() == tuple(name for name, flag in needs.items() if flag in flags)


@needs_extension
@pytest.mark.parametrize(
    "wrong",
    [
        {"kernel": "sse2"},
        {"out": np.zeros((8, 7))},
        {"out": np.zeros((8, 8), np.float32)},
        {"out": np.zeros((8, 8), ">f8")},
        {"out": np.zeros((8, 8), order="F")},
        {"out": np.frombuffer(bytes(512)).reshape(8, 8)},
        {"sums": np.zeros(7)},
        {"block": np.zeros((4, 8), np.int16)},
        {"block": np.zeros(8, np.uint8)},
        {"scratch": np.zeros(1000, np.uint8)},
        {"top": -1},
        {"top": 1},
        {"left": 8},
        {"side": 0},
    ],
)
def test_the_extension_refuses_arrays_that_do_not_fit(wrong):
    extension = byte_products._bytes
    arguments = {
        "kernel": NATIVE[0],
        "out": np.zeros((8, 8)),
        "sums": np.zeros(8),
        "block": noise((4, 8)),
        "scratch": np.empty(extension.scratch_size(8), np.uint8),
        "top": 0,
        "left": 0,
        "side": 8,
    }
    extension.add_tile(*arguments.values())
    with pytest.raises(ValueError):
        extension.add_tile(*(arguments | wrong).values())


def exercise(library):
    """Runs in a process of its own, under the sanitizers."""
    byte_products._bytes = load(library)
    for name in ("avx512-vnni", "avx2"):
        byte_products._KERNELS = (name,)
        for layout in LAYOUTS.values():
            for shape in SHAPES:
                assert_exact(layout(noise(shape)))
        assert_exact(noise((3, 1100)))
        assert_exact(noise((3, 333)), threads=2)


def test_the_sanitizers_find_nothing(tmp_path):
    ask = ["gcc", "-print-file-name=libasan.so"]
    runtime = subprocess.check_output(ask, text=True).strip() if shutil.which("gcc") else ""
    if not Path(runtime).is_absolute():
        pytest.skip("needs gcc with libasan")
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    library = build_with_emulated_vnni(tmp_path, *flags)
    script = "import runpy, sys; runpy.run_path(sys.argv[1])['exercise'](sys.argv[2])"
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.run([sys.executable, "-c", script, __file__, library], env=environment, check=True)
