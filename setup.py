"""The two C kernels. Where one does not compile, the install goes on and Python stands in."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            f"streampca._numerics.{name}",
            [f"streampca/_numerics/{name}.c"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-O3"],
            py_limited_api=True,
            optional=True,
        )
        for name in ("_bytes", "_sparse")
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
