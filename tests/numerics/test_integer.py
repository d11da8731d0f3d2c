"""Each variant of the C code, held to integer arithmetic."""

import ctypes
import importlib.util
import os
import pickle
import platform
import shutil
import subprocess
import sys
import sysconfig
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import streampca
from streampca._cli import main
from streampca._numerics.kernels import fixed, kernels_for, panels
from streampca._numerics.kernels.exact import Int8, Int16
from streampca._numerics.kernels.fixed import FixedPoint
from streampca._numerics.kernels.products import ByteProducts
from streampca._numerics.problem import Problem
from streampca._options import Options
from streampca._workspace import Workspace

SOURCES = sorted(Path(panels.__file__).with_name("c").glob("*.c"))
NATIVE = panels.VARIANTS
NAMES = list(dict.fromkeys(variant.name for variant in NATIVE))
NEEDS = {
    "amx": {"amx_int8"},
    "avx512-vnni": {"avx512_vnni"},
    "avx512-vnni-amd": {"avx512_vnni", "AuthenticAMD"},
    "avx512": {"avx512bw"},
    "avx2": {"avx2"},
}
EMULATED = [f"emulated {name}" for name in NEEDS if name not in NAMES]
needs_extension = pytest.mark.skipif(not NATIVE, reason="no integer kernel runs here")


def unaligned(x):
    memory = np.empty(x.nbytes + 1, np.uint8)
    moved = memory[1:].view(x.dtype).reshape(x.shape)
    moved[:] = x
    return moved


LAYOUTS = {
    "rows": lambda x: x,
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "rows reversed": lambda x: x[::-1],
    "every other": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "some columns": lambda x: np.pad(x, ((0, 0), (3, 2)))[:, 3:-2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": unaligned,
}
SHAPES = [(1, 1), (2, 16), (5, 17), (7, 32), (33, 47), (19, 161), (2051, 35)]


def build_with_emulated_avx512(compiler, folder, *flags):
    headers = Path(sysconfig.get_path("include"))
    if sys.platform != "linux":
        pytest.skip("the emulation stands in for Linux's system calls")
    if not (NATIVE and shutil.which(compiler) and SOURCES and (headers / "Python.h").exists()):
        pytest.skip(f"needs AVX2, {compiler}, the C source and Python's headers")
    shim = Path(__file__).with_name("emulated_avx512.h")
    library = folder / "_integer.so"
    command = [compiler, "-shared", "-fPIC", *flags, "-I", headers, "-include", shim, *SOURCES]
    subprocess.run([*command, "-o", library], check=True)
    return library


def load(library):
    return importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("_integer", library)
    )


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The module with every variant. `CC=clang` tests that compiler's build."""
    compiler, folder = os.environ.get("CC", "gcc"), tmp_path_factory.mktemp("emulated")
    return load(build_with_emulated_avx512(compiler, folder, "-O1"))


def variants_named(name):
    return tuple(panels.Variant(*each) for each in panels._integer.variants() if each[0] == name)


@pytest.fixture(params=[*NAMES, *EMULATED, "float32-exact"])
def kernel(request, monkeypatch):
    name = request.param.removeprefix("emulated ")
    if name != request.param:
        monkeypatch.setattr(panels, "_integer", request.getfixturevalue("emulated"))
    monkeypatch.setattr(panels, "VARIANTS", () if name == "float32-exact" else variants_named(name))
    assert Int8.name() == name


compiled = pytest.mark.parametrize("kernel", [*NAMES, *EMULATED], indirect=True)


def noise(shape, dtype="uint8", bits=16):
    """Every byte turns up, in bool too, where about half are zero."""
    rng = np.random.default_rng(0)
    if np.dtype(dtype).itemsize == 2:  # at the top of the type's range
        return (np.iinfo(dtype).max - rng.integers(0, 2**bits, shape)).astype(dtype)
    raw = rng.integers(0, 256, shape, np.uint8)
    return (raw * (raw % 3 == 1) if dtype == "bool" else raw).view(dtype)


def problem_of(block):
    return Problem(*block.shape, block.dtype, Options())


def summed(kernel, block, threads=1):
    block.flags.writeable = False
    with Workspace(threads) as workspace:
        return kernel.add(kernel.empty(), 0, block, workspace)


def assert_exact(block, threads=1):
    kernel = (Int8 if block.itemsize == 1 else Int16)(problem_of(block))
    state = kernel.merge(summed(kernel, block, threads), summed(kernel, block[:1]))
    values = block.view(np.uint8) != 0 if block.dtype == bool else block
    z = np.vstack([values, values[:1]]).astype(np.int64) - state.origin.astype(np.int64)
    np.testing.assert_array_equal(np.triu(state.products), np.triu(z.T @ z))
    np.testing.assert_array_equal(state.sums, z.sum(axis=0))
    assert np.isfinite(state.products).all()


def assert_close(block, bits=16, threads=1, values=None):
    """To within the noise of the steps that were taken."""
    kernel = FixedPoint(problem_of(block), bits=bits, run=96)
    state = summed(kernel, block, threads)
    steps, (sums, _) = state.steps.max(axis=0)[: block.shape[1]], kernel.result(state)
    z = (block if values is None else values).astype(np.float64)
    np.testing.assert_allclose(sums.mean, z.mean(axis=0), rtol=1e-6, atol=1e-6)
    z -= z.mean(axis=0)
    assert (steps <= np.ptp(z, axis=0) / (120 if bits == 8 else 9000)).all()
    sizes = np.linalg.norm(z, axis=0) + steps * len(z) ** 0.5
    bound = 4 * np.maximum(np.outer(sizes, steps), np.outer(steps, sizes))
    assert (np.triu(abs(sums.scatter - z.T @ z)) <= bound + 1e-20).all()


def floats(shape, dtype="f4"):
    scales = np.logspace(-2, 2, shape[1])
    return ((np.random.default_rng(0).standard_normal(shape) + 3) * scales).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_odd_shapes_and_any_strides_are_exact(kernel, layout, dtype):
    for shape in SHAPES:
        assert_exact(LAYOUTS[layout](noise(shape, dtype)))


@compiled
@pytest.mark.parametrize("dtype", ["uint16", "int16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_so_they_are_in_16_bits(kernel, layout, dtype):
    for shape in SHAPES:
        assert_exact(LAYOUTS[layout](noise(shape, dtype, bits=12)))


@compiled
@pytest.mark.parametrize("dtype", ["uint16", "int16"])
@pytest.mark.parametrize("bits", [1, 12, 13, 14, 15, 16])
def test_values_of_any_size_are_exact(kernel, dtype, bits):
    block = noise((1100, 20), dtype, bits)
    assert_exact(block)
    assert_exact(np.where(block > np.median(block), block.max(), block.min()))
    lone = np.full(block.shape, block.max())
    lone[5:7] = block.min()  # Winograd adds two such values
    assert_exact(lone)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_extreme_values_do_not_overflow_32_bits(kernel, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    block = np.tile(np.array([[low, high, low, high], [low, high, high, low]], dtype), (70_001, 4))
    assert len(block) * 127**2 > 2**31
    assert_exact(block)


@compiled
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_floats_are_rounded_within_their_steps(kernel, layout, dtype):
    for shape in SHAPES:
        for bits in (8, 16) if panels.variant_for(8).depth == 4 else (16,):
            assert_close(LAYOUTS[layout](floats(shape, dtype)), bits)


@compiled
def test_the_bits_of_bfloat16_are_the_upper_half_of_float32(kernel):
    x, found = floats((300, 40)), []
    x.view(np.uint32)[:] &= 0xFFFF0000
    for block in (x, (x.view(np.uint32) >> 16).astype(np.uint16)):
        z, out = (
            panels.Packed.of(panels.variant_for(16), x.shape, 64, Workspace()),
            np.zeros((40, 40)),
        )
        z.round(block, np.zeros(40), 0, np.zeros((5, 48), np.float32), 0)
        panels.add_symmetric(out, z)
        found.append(np.triu(out))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], np.triu(x.T.astype("f8") @ x), rtol=1e-4)


@compiled
def test_features_that_fill_32_bits_do_not_overflow(kernel):
    """Equal features meet the bound of Cauchy and Schwarz, and a spike that of Winograd's sums."""
    for column in (np.resize([1, -1], 960), floats((960, 1)), np.arange(960) % 96 // 2 == 7):
        assert_close(np.tile(column.reshape(-1, 1) * np.float32([1, -1]), 10).astype("f4"))


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    ("shape", "order"), [((5, 1100), "C"), ((6, 1025), "F"), ((2100, 70), "C")]
)
def test_tiles_and_threads_cover_the_triangle_once(kernel, shape, order, threads):
    assert_exact(np.asarray(noise(shape), order=order), threads)


@compiled
def test_runs_of_every_length_are_exact(kernel):
    """A variant takes several lines at a step, and a run need not end with a step."""
    for rows in range(8, 200, 8):
        assert_exact(noise((rows, 17)))
        assert_exact(noise((rows, 17), "int16", bits=12))


@compiled
def test_threads_do_not_change_a_bit(kernel):
    block = floats((300, 200))
    one, three = (summed(FixedPoint(problem_of(block)), block, n).raw.products for n in (1, 3))
    np.testing.assert_array_equal(np.triu(one), np.triu(three))


@pytest.mark.parametrize(("shape", "threads"), [((3000, 20), 1), ((20, 1100), 1), ((9, 2100), 2)])
def test_a_call_stays_within_its_footprint(kernel, shape, threads):
    block = noise(shape)
    int8 = Int8(problem_of(block))
    state, (per_thread, per_row) = int8.empty(), int8.footprint()
    tracemalloc.start()
    int8.add(state, 0, block, Workspace(threads))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= threads * per_thread + len(block) * per_row


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_the_kernels_are_those_that_the_processor_has():
    if platform.machine() != "x86_64":
        pytest.skip("the integer kernels are for x86-64")
    extension = pytest.importorskip("streampca._numerics.kernels._integer")
    flags = Path("/proc/cpuinfo").read_text().split()
    names = dict.fromkeys(name for name, _ in extension.variants())
    assert list(names) == [name for name, wanted in NEEDS.items() if wanted <= {*flags}]


@pytest.mark.parametrize(("name", "first"), [("avx2", "fixed-point"), ("avx512", "float32")])
def test_floats_go_to_blas_where_it_is_as_fast(name, first, monkeypatch):
    monkeypatch.setattr(panels, "VARIANTS", (panels.Variant(name, 2),))
    problem = Problem(10**6, 768, np.dtype(np.float32), Options(n_components=10))
    assert kernels_for(problem)[0].name() == first


@pytest.fixture
def linux(emulated, monkeypatch):
    """The emulation's record of requests for AMX, in a process that has only just imported it."""
    library = ctypes.CDLL(emulated.__file__)
    names = "requests", "is_refused", "is_granted"
    state = SimpleNamespace(**{it: ctypes.c_int.in_dll(library, f"amx_{it}") for it in names})
    state.requests.value = state.is_granted.value = 0
    monkeypatch.setattr(panels, "_integer", emulated)
    monkeypatch.setattr(panels, "VARIANTS", tuple(map(panels.Variant._make, emulated.variants())))
    monkeypatch.setattr(fixed, "WORTHWHILE", 0)
    yield state
    state.is_refused.value = 0


def test_amx_is_requested_only_to_multiply_with_it(linux, tmp_path, capsys):
    block = noise((200, 20))
    np.save(tmp_path / "x.npy", block)
    assert main(["fit", str(tmp_path / "x.npy"), "-k", "2", "--dry-run"]) == 0
    assert "amx" in capsys.readouterr().out
    assert streampca.fit(block, 2, precision="float64").info.kernel == "float64"
    FixedPoint(problem_of(floats((200, 20)))).likely_noise(floats((200, 20)), np.eye(20))
    assert not linux.requests.value
    assert streampca.fit(block, 2).info.kernel == "amx"
    assert linux.is_granted.value


@pytest.mark.parametrize(
    "check",
    [
        lambda: assert_exact(noise((200, 40)), threads=2),
        lambda: assert_exact(noise((1100, 20), "int16", bits=13)),
        lambda: assert_close(floats((200, 20))),
        lambda: assert_close(floats((200, 20)), bits=8),
    ],
    ids=["int8", "int16", "floats in 16 bits", "floats in 8 bits"],
)
def test_the_next_variant_is_used_if_linux_refuses_amx(linux, check):
    linux.is_refused.value = 1
    check()
    assert linux.requests.value == 1
    assert Int8.name() == "avx512-vnni"


def test_a_worker_may_be_refused_the_amx_that_its_driver_planned_for(linux):
    block = noise((50, 20))
    sent = pickle.dumps(ByteProducts(problem_of(block)))
    linux.is_refused.value = 1
    products = pickle.loads(sent)
    z = products.shifted(block, np.zeros(20), Workspace())
    np.testing.assert_allclose(z.scores(products.probe(np.eye(20), None)), block)
    assert linux.requests.value == 1


def test_multiplying_without_permission_is_an_error_and_not_a_crash(linux):
    linux.is_refused.value = 1
    with pytest.raises(ValueError, match="refuses"):
        panels._integer.multiply(("amx", 2), np.zeros((8, 8)), words(), words(), False, False)


def words(shape=(4, 8), run=8):
    return panels.Packed.of(panels.Variant("avx2", 2), shape, run, Workspace()).words


@needs_extension
@pytest.mark.parametrize(
    "wrong",
    [
        {"variant": ("sse2", 2)},
        {"variant": ("avx2", 4)},
        {"packed": words((4, 17))},
        {"packed": words((9, 8))},
        {"packed": words()[:, :, :-1]},
        {"packed": words((4, 8), 16).astype(np.int64)},
        {"packed": words((4096, 8), 4096), "block": floats((4096, 8))},
        {"packed": words((16, 8), 16).reshape(-1)[1:145].reshape(1, 1, 9, 16)},
        {"block": np.zeros((4, 8))},
        {"block": np.zeros((4, 8), ">f4")},
        {"block": np.zeros(8, np.float32)},
        {"rounding": None},
        {"origin": np.zeros(8)},
        {"tallies": np.zeros((1, 16))},
        {"tallies": np.zeros((2, 8))},
        {"tallies": np.zeros((5, 16)), "block": noise((4, 8)), "rounding": None},
        {"rounding": (0, np.zeros((3, 8), np.float32), 0)},
        {"rounding": (0, np.zeros((3, 16), np.float32), 3)},
        {"rounding": (0, np.zeros((3, 16), np.float32), -1)},
    ],
)
def test_packing_refuses_arrays_that_do_not_fit(wrong):
    arguments = {
        "variant": ("avx2", 2),
        "packed": words(),
        "block": floats((4, 8)),
        "origin": np.zeros(16),
        "tallies": np.zeros((2, 16)),
        "rounding": (0, np.zeros((3, 16), np.float32), 0),
    }
    panels._integer.pack(*arguments.values())
    with pytest.raises(ValueError):
        panels._integer.pack(*(arguments | wrong).values())


@needs_extension
@pytest.mark.parametrize(
    "wrong",
    [
        {"variant": ("sse2", 2)},
        {"out": np.zeros((8, 17))},
        {"out": np.zeros((8, 8), np.float32)},
        {"out": np.zeros((8, 8), ">f8")},
        {"out": np.zeros((8, 8), order="F")},
        {"out": np.frombuffer(bytes(512)).reshape(8, 8)},
        {"left": words((9, 8))},
        {"right": words((16, 8), 16)},
    ],
)
def test_multiplying_refuses_arrays_that_do_not_fit(wrong):
    arguments = {"variant": ("avx2", 2), "out": np.zeros((8, 8)), "left": words(), "right": words()}
    panels._integer.multiply(*arguments.values(), False, False)
    with pytest.raises(ValueError):
        panels._integer.multiply(*(arguments | wrong).values(), False, False)


def exercise(library):
    """Runs in a process of its own, under the sanitizers."""
    panels._integer = load(library)
    for name in NEEDS:
        panels.VARIANTS = variants_named(name)
        for layout in LAYOUTS.values():
            for shape in [*SHAPES[:-1], (530, 19)]:
                assert_exact(layout(noise(shape)))
                assert_exact(layout(noise(shape, "uint16", 13)))
                assert_close(layout(floats(shape, "f2")))
                assert_close(layout(floats(shape)), 32 // panels.VARIANTS[0].depth)
        assert_exact(noise((2051, 17)))
        assert_exact(noise((3, 333)), threads=2)
        spoilt = floats((20, 5)) * np.float32([1, np.nan, np.inf, 1e30, 1e-40])
        with pytest.raises(ValueError):
            summed(FixedPoint(problem_of(spoilt)), spoilt)


def test_the_sanitizers_find_nothing(tmp_path):
    ask = ["gcc", "-print-file-name=libasan.so"]
    runtime = subprocess.check_output(ask, text=True).strip() if shutil.which("gcc") else ""
    if not Path(runtime).is_absolute():
        pytest.skip("needs gcc with libasan")
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    library = build_with_emulated_avx512("gcc", tmp_path, *flags)
    script = "import runpy, sys; runpy.run_path(sys.argv[1])['exercise'](sys.argv[2])"
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.run([sys.executable, "-c", script, __file__, library], env=environment, check=True)
