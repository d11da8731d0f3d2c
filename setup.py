"""The C extensions. Where one does not compile, the install goes on and Python stands in."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

# One build serves every Python from 3.11 on, except the free-threaded ones, which lack that API.
limited = not sysconfig.get_config_var("Py_GIL_DISABLED")

# Each file that is named like a private module is an extension. So is the integer kernel's folder.
KERNELS = Path("streampca/_numerics/kernels")
SOURCES = {path.with_suffix(""): [path] for path in Path("streampca").rglob("_*.c")}
SOURCES[KERNELS / "_integer"] = sorted(KERNELS.glob("c/*.c"))

setup(
    ext_modules=[
        Extension(
            ".".join(module.parts),
            list(map(str, sources)),
            depends=list(map(str, Path("streampca").rglob("*.h"))),
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if limited else [],
            extra_compile_args=["-O3", "-fvisibility=hidden"],
            py_limited_api=limited,
            optional=True,
        )
        for module, sources in sorted(SOURCES.items())
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if limited else {},
)
