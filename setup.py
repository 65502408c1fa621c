"""Builds the Cython extensions, the SIMD kernels once for each instruction set, and the C API's library."""

import os
import platform
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

# The pool reads CPython's private structures, so on any other version it might build and then corrupt memory.
TESTED_PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"]
PYTHON = "{}.{}{}".format(*sys.version_info[:2], "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "")
if platform.python_implementation() != "CPython" or PYTHON not in TESTED_PYTHONS:
    sys.exit(
        f"oarlock cannot be built for {platform.python_implementation()} {PYTHON}: it reads CPython's private "
        f"structures, and has been tested only with CPython {', '.join(TESTED_PYTHONS)} (t is free-threaded)."
    )

# No -march: the instruction set is chosen at run time. Kernels ask for each FMA by name, so that the compiler cannot
# round a loop's body and its tail differently.
C_FLAGS = ["-std=gnu11", "-g0", "-pthread", "-ffp-contract=off", "-fno-math-errno"]
INSTRUCTION_SETS = {
    "baseline": [],
    "wide": ["-O1", "-Wno-psabi"],
    **{
        "x86_64": {
            "avx2": ["-mavx2", "-mfma", "-mf16c"],
            "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"],
        },
        "aarch64": {"neon": []},
    }.get(platform.machine(), {}),
}
PACKAGES = [f"{top}/**/__init__.py" for top in ("threadpool", "ops", "runtime")]
# Plain C that is linked into an extension, beside its Cython source.
C_SOURCES = {
    "oarlock.threadpool._pool": ["threadpool/core/*.c", "threadpool/system/state_list.c"],
    "oarlock.runtime.cpu._executor": ["runtime/memory/admission.c"],
    "oarlock.runtime.memory._memory": ["runtime/memory/arena.c", "runtime/memory/memory_limit.c"],
}
C_LIBRARY = "oarlock.runtime.capi.liboarlock"


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path().glob(pattern))


def extension(source: str) -> Extension:
    name = ".".join(["oarlock", *Path(source).with_suffix("").parts])
    package = Path(source).parts[0]
    visible = {package, "ops"} if package == "runtime" else {package}
    headers = [f"{folder}/**/*.{suffix}" for folder in visible for suffix in ("h", "pxd", "pxi")]
    return Extension(
        name,
        [source, *files(*C_SOURCES.get(name, []))],
        depends=files("threadpool/include/*", "threadpool/core/*.h", "threadpool/native/_hooks.pxd", *headers),
        include_dirs=[*visible, "threadpool/include", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        libraries=["m"],  # left to Python's own link, its symbols would have no version for auditwheel to check
        extra_compile_args=[*C_FLAGS, "-O2", "-Wno-sign-compare", "-Wno-unused-function"],
        extra_link_args=["-pthread"],
    )


def c_library() -> list[Extension]:
    """A plain shared library that finds and loads libpython itself, and so is not linked to it."""
    sources = files("runtime/capi/src/*.c")
    python = {"VERSION": "VERSION", "ABI": "LDVERSION", "MULTIARCH": "MULTIARCH"}
    library = Extension(
        C_LIBRARY,
        sources,
        depends=files("runtime/capi/*/*.h", "threadpool/system/*.h"),
        define_macros=[(f"PYTHON_{name}", f'"{sysconfig.get_config_var(key) or ""}"') for name, key in python.items()],
        libraries=["dl"],
        extra_compile_args=[*C_FLAGS, "-O2", "-fvisibility=hidden"],
        # nodelete: Python outlives a dlclose, and so do the hooks on threads and forks.
        extra_link_args=["-pthread", "-Wl,-soname,liboarlock.so,-z,nodelete,-Bsymbolic"],
    )
    return [library] if sources else []


class BuildExt(build_ext):
    def run(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        # Cython resolves relative cimports through a folder that is really named oarlock.
        with tempfile.TemporaryDirectory() as self.alias:
            Path(self.alias, "oarlock").symlink_to(Path.cwd())
            super().run()
        if self.inplace and C_LIBRARY in self.ext_map:  # outside any environment, so the library needs telling
            Path("runtime/capi/interpreter.txt").write_bytes(os.fsencode(sys.executable))

    def get_ext_filename(self, fullname: str) -> str:
        if C_LIBRARY.endswith(f".{fullname}") or fullname == C_LIBRARY:  # distutils asks by the last part too
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def build_extension(self, ext: Extension) -> None:
        if ext.name == C_LIBRARY:
            return super().build_extension(ext)
        if ext.name == "oarlock.ops.base._isa":
            ext.extra_objects = [built for isa in INSTRUCTION_SETS for built in self.compile_simd(isa)]
            ext.depends += ext.extra_objects
        declared = ext.sources
        ext.sources = [self.translate(ext), *declared[1:]]
        super().build_extension(ext)
        ext.sources = declared

    def translate(self, ext: Extension) -> str:
        source = ext.sources[0]
        target = Path(self.build_temp, f"{ext.name}.c")
        if newer_group([source, *(name for name in ext.depends if name.endswith((".pxd", ".pxi")))], target):
            target.parent.mkdir(parents=True, exist_ok=True)
            options = ["-3", "-I", self.alias, "--module-name", ext.name, "-X", "cdivision=True,auto_pickle=False"]
            self.spawn([sys.executable, "-m", "cython", "-Ithreadpool/include", *options, source, "-o", str(target)])
        return str(target)

    def compile_simd(self, isa: str) -> list[str]:
        folder = os.path.join(self.build_temp, isa)
        flags = [*C_FLAGS, "-O3", "-fvisibility=hidden", f"-DISA={isa}", f"-DISA_{isa.upper()}", *INSTRUCTION_SETS[isa]]
        sources = files("ops/simd/*.c")
        objects = self.compiler.object_filenames(sources, output_dir=folder)
        for source, built in zip(sources, objects):
            if newer_group([source, *files("ops/simd/*.h")], built):
                self.compiler.compile([source], folder, extra_postargs=flags)
        return objects


setup(
    packages=[".".join(["oarlock", *Path(name).parent.parts]) for name in files(*PACKAGES)],
    ext_modules=[*map(extension, files("threadpool/**/*.pyx", "ops/**/*.pyx", "runtime/**/*.pyx")), *c_library()],
    cmdclass={"build_ext": BuildExt},
)
