"""The two C extensions. Where one does not compile, the install goes on and Python stands in."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

# One build serves every Python from 3.11 on, except the free-threaded ones, which lack that API.
limited = not sysconfig.get_config_var("Py_GIL_DISABLED")

FOLDER = Path("streampca/_numerics/kernels")
SOURCES = {"_integer": sorted(FOLDER.glob("c/*.c")), "_sparse": [FOLDER / "_sparse.c"]}

setup(
    ext_modules=[
        Extension(
            f"streampca._numerics.kernels.{name}",
            list(map(str, sources)),
            depends=list(map(str, FOLDER.glob("c/*.h"))),
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if limited else [],
            extra_compile_args=["-O3", "-fvisibility=hidden"],
            py_limited_api=limited,
            optional=True,
        )
        for name, sources in SOURCES.items()
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if limited else {},
)
