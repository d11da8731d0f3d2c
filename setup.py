"""The C extensions. Where one does not compile, the install goes on and Python stands in."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# One build serves every Python from 3.11 on, except the free-threaded ones, which lack that API.
limited = not sysconfig.get_config_var("Py_GIL_DISABLED")
target = sysconfig.get_platform()

# Each file that is named like a private module is an extension. On x86-64, so is the integer
# kernel's folder, which needs GCC or clang.
KERNELS = Path("streampca/_numerics/kernels")
SOURCES = {path.with_suffix(""): [path] for path in Path("streampca").rglob("_*.c")}
if target.endswith(("-x86_64", "-amd64")):
    SOURCES[KERNELS / "_integer"] = sorted(KERNELS.glob("c/*.c"))


class BuildWithFlags(build_ext):
    """Gives each compiler the flags that it needs, once setuptools has chosen the compiler."""

    def build_extension(self, extension: Extension) -> None:
        compiler = self.compiler.compiler_type
        flags = ["/std:c11"] if compiler == "msvc" else ["-O3", "-fvisibility=hidden"]
        if compiler == "mingw32" and target == "win-amd64":
            # Python 3.11's headers take any compiler but Microsoft's to be for 32 bits.
            flags.append("-DMS_WIN64=")
            # On Windows, GCC spills vectors to a stack that it has not aligned for them (GCC bug
            # 54412). So the assembler must turn every aligned move into an unaligned one.
            flags.append("-Wa,-muse-unaligned-vector-move")
            extension.extra_link_args = ["-static"]  # users have none of MinGW's libraries
            extension.libraries = ["python3"] if limited else []
        extension.extra_compile_args = flags
        super().build_extension(extension)


setup(
    ext_modules=[
        Extension(
            ".".join(module.parts),
            list(map(str, sources)),
            depends=list(map(str, Path("streampca").rglob("*.h"))),
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if limited else [],
            py_limited_api=limited,
            optional=True,
        )
        for module, sources in sorted(SOURCES.items())
    ],
    cmdclass={"build_ext": BuildWithFlags},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if limited else {},
)
