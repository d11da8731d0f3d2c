"""The list of benchmarks, with the targets that each must meet."""

from collections.abc import Iterator
from dataclasses import replace

from . import contenders as c
from . import gaps, genotypes, images, labels, limits, locked, uneven, whole_job
from .benchmark import EXACT, FLOAT32, Benchmark, in_ram, ours
from .measure import Command, Entry
from .storage import LAYOUTS
from .targets import (
    Target,
    accurate,
    faster,
    faster_than_best,
    memory_ratio,
    no_slower,
    quicker_than,
    within,
    within_budget,
)
from .workloads import (
    ARRAYS,
    AUTO_CHUNKS,
    CELLS,
    EMBEDDINGS,
    FACES,
    FEW_EMBEDDINGS,
    FEW_SAMPLES,
    GZIP,
    GZIP_IMAGES,
    LZF_IMAGES,
    NARROW,
    SAMPLE_CHUNKS,
    SPARSE,
    UINT16,
    WIDE,
    ZARR,
    ZARR_DEFAULT,
    Workload,
)


def field(workload: Workload, *slow: str) -> list[Entry]:
    """Return the entries of all contenders for tall data.

    A slow peer runs only on request, unless it is named in `slow`.
    """
    peers = [
        Entry("intelex", c.intelex, workload, needs="sklearnex"),
        Entry("intelex in RAM", c.intelex_in_ram, workload, needs="sklearnex", copies=1.4),
        Entry("IncrementalPCA", c.incremental_pca, workload, once=True, needs="sklearn"),
        Entry("dask-ml", c.dask_ml, workload, once=True, needs="dask_ml", copies=3),
    ]
    return [
        ours(workload),
        in_ram(workload),
        Entry("faiss", c.faiss, workload, needs="faiss", copies=1.4),
        *(replace(peer, on_request=peer.name.split()[0] not in slow) for peer in peers),
        Entry("numpy", c.numpy_fit, workload, once=True),
        Entry("limit product", limits.bare_product, workload),
        Entry("limit read", limits.bare_read, workload),
    ]


def floor(lead: float) -> Target:
    """Return the target for the lead over scikit-learn, on any processor with AVX2."""
    return faster("scikit-learn", lead)


def tall() -> Iterator[Benchmark]:
    yield Benchmark("faces", field(FACES), [floor(3), accurate(EXACT), within(256)])
    looser = ours(EMBEDDINGS, "tol=1e-5", tol=1e-5)
    yield Benchmark(
        "embeddings",
        [*field(EMBEDDINGS, "intelex", "IncrementalPCA", "dask-ml"), looser],
        [
            floor(2),
            memory_ratio("streampca", "scikit-learn", 0.1),
            accurate(FLOAT32),
            accurate(1e-5, looser.name),
            within(256),
        ],
    )
    yield Benchmark("narrow", field(NARROW, "intelex"), [floor(3), accurate(FLOAT32), within(256)])


def layout(workload: Workload, entries: list[Entry], *targets: Target) -> Benchmark:
    """Return the benchmark of a fit from chunks, which is named after their layout.

    The aim is a fit that takes no longer than bare decoding plus the fit from a plain file.
    """
    parts = [ours(replace(workload, storage="hdf5"), "plain")]
    if LAYOUTS[workload.storage].codec:
        parts.append(Entry("limit decoding", limits.bare_decoding, workload, needs="imagecodecs"))
    aim = no_slower("streampca", 1, *(part.name for part in parts))
    promise = FLOAT32 if workload.dtype == "float32" else EXACT
    return Benchmark(
        workload.storage,
        [*entries, *parts],
        [*targets, replace(aim, claim=f"aim: {aim.claim}"), accurate(promise), within(256)],
    )


def layouts() -> Iterator[Benchmark]:
    yield layout(GZIP, field(GZIP), floor(2.7))
    yield layout(ZARR, [ours(ZARR)])
    for workload, lead in [
        (AUTO_CHUNKS, 1.5),
        (SAMPLE_CHUNKS, 2.6),
        (LZF_IMAGES, 3.3),
        (GZIP_IMAGES, 2.8),
        (ZARR_DEFAULT, 1.3),
    ]:
        # HDF5 takes kilobytes for each chunk while it loads a whole dataset in one call.
        peer = replace(in_ram(workload), copies=3.5)
        yield layout(workload, [ours(workload), peer], floor(lead))


def array_fits(workload: Workload, suffix: str = "") -> list[Entry]:
    return [
        Entry(f"streampca{suffix}", c.fit_array, workload),
        Entry(f"scikit-learn{suffix}", c.scikit_learn_array, workload, needs="sklearn"),
    ]


def in_memory() -> Iterator[Benchmark]:
    yield Benchmark("uint16", array_fits(UINT16), [floor(1.7), accurate(EXACT)])
    entries, targets = [], []
    for workload in ARRAYS:
        ours, peer = array_fits(workload, f" {workload.stem}")
        promise = FLOAT32 if workload.dtype == "float32" else EXACT
        entries += [ours, peer]
        targets += [faster(peer.name, 0.95, ours.name), accurate(promise, ours.name)]
    yield Benchmark("arrays", entries, targets, charted=False)
    yield Benchmark("few-embeddings", array_fits(FEW_EMBEDDINGS), [floor(0.9), accurate(FLOAT32)])
    yield Benchmark(
        "one-row",
        [
            Entry("streampca", c.project_row, FEW_EMBEDDINGS),
            Entry("scikit-learn", c.scikit_learn_row, FEW_EMBEDDINGS, needs="sklearn"),
        ],
        [floor(1)],
    )


def tolerances() -> Iterator[Benchmark]:
    """Yield the benchmarks that show how the time depends on `tol`."""
    tols = 1e-6, 1e-5, 1e-4, 1e-3, 1e-2
    for name, entries in [
        ("tol", [ours(EMBEDDINGS, f"tol={tol:.0e}", tol=tol) for tol in tols]),
        (
            "tol-wide",
            [ours(WIDE, f"tol={t:.0e}", once=True, memory="1GB", tol=t) for t in tols[::2]],
        ),
    ]:
        yield Benchmark(name, entries, [accurate(e.options["tol"], e.name) for e in entries])


def maps() -> Iterator[Benchmark]:
    for verb, map_, loop in [
        ("project", c.project, c.numpy_project),
        ("recover", c.recover, c.numpy_recover),
    ]:
        for name, workload in [("faces", FACES), ("embeddings", EMBEDDINGS)]:
            yield Benchmark(
                f"{verb}-{name}",
                [Entry("streampca", map_, workload), Entry("numpy", loop, workload)],
                [faster("numpy", 1.5), within(256)],
            )
    scores = FACES.k / FACES.features  # the size of the output, in copies of the data
    yield Benchmark(
        "project-to-memory",
        [
            Entry("streampca", c.project_to_memory, FACES, copies=scores),
            Entry("limit product", limits.bare_projection, FACES),
        ],
        [no_slower("streampca", 1.3, "limit product"), accurate(1e-5)],
    )


def wide_and_sparse() -> Iterator[Benchmark]:
    yield Benchmark(
        "wide",
        [ours(WIDE, memory="1GB", tol=1e-6), in_ram(WIDE, once=True)],
        [
            floor(2),
            accurate(1e-6),
            Target("passes of streampca", lambda r: r["streampca"].passes, at_most=6),
            within_budget(1000),
        ],
    )
    yield Benchmark(
        "few-samples",
        [ours(FEW_SAMPLES, memory="1GB"), in_ram(FEW_SAMPLES, once=True)],
        [faster("scikit-learn", 3), accurate(EXACT), within_budget(1000)],
    )
    # ARPACK is scanpy's fastest accurate way: the other two took 2 and 4 times as long.
    arpack = Entry("scanpy arpack", c.scanpy, SPARSE, {"solver": "arpack"}, needs="scanpy")
    slower = replace(arpack, once=True, on_request=True)
    scanpy = [
        arpack,
        replace(slower, name="scanpy dask", options={"solver": "covariance_eigh", "lazy": True}),
        replace(slower, name="scanpy covariance", options={"solver": "covariance_eigh"}),
    ]
    peers = [entry.name for entry in scanpy]
    yield Benchmark(
        "sparse",
        [
            ours(SPARSE, memory="512MB"),
            ours(SPARSE, "with scores", memory="512MB", scores=True),
            *scanpy,
        ],
        [
            faster_than_best(peers, 5, "streampca", error=1e-3),
            faster_than_best(peers, 5, "streampca with scores", error=1e-3),
            accurate(FLOAT32),
            within_budget(512),
        ],
    )


def with_steps() -> Iterator[Benchmark]:
    peers = [
        Entry(f"scanpy {solver}", c.scanpy, CELLS, {"solver": solver}, once=True, needs="scanpy")
        for solver in ("arpack", "covariance_eigh")
    ]
    lead = faster_than_best([peer.name for peer in peers], 2, "streampca", error=1e-3)
    # The oracle needs scanpy.
    fit = replace(ours(CELLS, memory="360MB", scores=True), needs="scanpy")
    yield Benchmark("cells", [fit, *peers], [lead, accurate(FLOAT32), within(512)])
    yield Benchmark(
        "l2",
        [ours(replace(EMBEDDINGS, steps="l2"), "l2"), ours(EMBEDDINGS)],
        [no_slower("streampca l2", 1.3, "streampca"), accurate(FLOAT32, "streampca l2")],
        charted=False,
    )


def scaling() -> Iterator[Benchmark]:
    tenth = replace(EMBEDDINGS, rows=EMBEDDINGS.rows // 10)
    yield Benchmark(
        "rows",
        [ours(tenth, "1x"), ours(EMBEDDINGS, "10x")],
        [no_slower("streampca 10x", 11, "streampca 1x")],
    )
    counts = sorted({2**power for power in range(c.CORES.bit_length())} | {c.CORES})
    yield Benchmark("workers", [ours(EMBEDDINGS, f"workers={n}", workers=n) for n in counts])
    large = Workload(50_000, 4096, "float32", k=100)
    yield Benchmark(
        "d4096",
        [
            ours(large, solver="covariance"),
            in_ram(large, once=True),
            Entry("limit product", limits.bare_product, large, once=True),
        ],
        [accurate(FLOAT32)],
    )
    huge = Workload(8000, 20_000, "float32", k=100)
    yield Benchmark(
        "d20000",
        [ours(huge, once=True, solver="covariance", memory="8GB")],
        [accurate(FLOAT32), within_budget(8000)],
        on_request=True,
    )


def memory() -> Benchmark:
    fewer, more = 50_000, 500_000
    cases = [
        ("fit hdf5", 32, c.fit, EMBEDDINGS, {}),
        ("fit npy", 256, c.fit, replace(EMBEDDINGS, storage="npy"), {}),
        ("fit zarr", 128, c.fit, ZARR, {}),
        ("fit gzip", 64, c.fit, GZIP, {}),
        ("fit sparse", 256, c.fit, SPARSE, {}),
        ("fit krylov", 64, c.fit, replace(EMBEDDINGS, k=10), {"solver": "krylov"}),
        ("project to hdf5", 32, c.project, EMBEDDINGS, {}),
        ("project zarr to zarr", 128, c.project, ZARR, {"suffix": ".zarr"}),
        ("recover to hdf5", 32, c.recover, EMBEDDINGS, {}),
        ("recover to zarr", 128, c.recover, EMBEDDINGS, {"suffix": ".zarr"}),
    ]
    entries, targets = [], []
    for case, budget, contender, workload, extra in cases:
        options = {"memory": f"{budget}MB", **extra}
        small, large = (
            Entry(f"{case} {budget}MB {x}", contender, replace(workload, rows=n), options, True)
            for x, n in [("1x", fewer), ("10x", more)]
        )
        entries += [small, large]
        targets += [within_budget(budget, large.name), memory_ratio(large.name, small.name, 1.1)]
    # The Gram matrix grows with the rows, so only its budget is checked.
    few = Workload(500, 200_000, "uint8", k=10)
    gram = Entry("fit gram 128MB", c.fit, few, {"memory": "128MB", "solver": "gram"}, once=True)
    return Benchmark("memory", [*entries, gram], [*targets, within_budget(128, gram.name)])


def jobs() -> Iterator[Benchmark]:
    peer = Entry("dask-ml", c.dask_ml, EMBEDDINGS, {"cluster": True}, once=True, needs="dask_ml")
    yield Benchmark(
        "cluster",
        [ours(EMBEDDINGS, "dask", cluster=True), ours(EMBEDDINGS, "threads", workers=2), peer],
        [
            no_slower("streampca dask", 1.25, "streampca threads"),
            faster("dask-ml", 5, "streampca dask"),
            accurate(FLOAT32, "streampca dask"),
        ],
    )
    yield Benchmark(
        "checkpoint",
        [ours(FACES), ours(FACES, "checkpoint", checkpoint=True)],
        [no_slower("streampca checkpoint", 1.03, "streampca")],
    )
    yield Benchmark(
        "start-up",
        [Command("help", ("--help",)), Command("demo", ("demo",), once=True)],
        [quicker_than(0.3, "help"), quicker_than(30, "demo")],
    )


SUITE = {
    benchmark.name: benchmark
    for benchmark in [
        *tall(),
        *layouts(),
        *in_memory(),
        *maps(),
        *whole_job.benchmarks(),
        *wide_and_sparse(),
        *with_steps(),
        *images.benchmarks(),
        *gaps.benchmarks(),
        *labels.benchmarks(),
        *genotypes.benchmarks(),
        *tolerances(),
        *scaling(),
        *locked.benchmarks(),
        memory(),
        *jobs(),
        *uneven.benchmarks(),
    ]
}
