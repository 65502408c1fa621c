"""Builds the Cython extensions, the SIMD kernels once for each instruction set, and the C API's library."""

import json
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build import build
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
TOP_FOLDERS = ("threadpool", "ops", "runtime")
# Plain C that is linked into an extension, beside its Cython source.
C_SOURCES = {
    "oarlock.threadpool._pool": ["threadpool/core/*.c", "threadpool/system/state_list.c"],
    "oarlock.threadpool.adoption._bridges": ["threadpool/adoption/*.c"],
    "oarlock.runtime.cpu._executor": ["runtime/memory/admission.c"],
    "oarlock.runtime.memory._memory": [f"runtime/memory/{name}.c" for name in ("arena", "memory_limit", "recycling")],
}
C_LIBRARY = "oarlock.runtime.capi.liboarlock"
SIMD_OWNER = "oarlock.ops.base._isa"  # the extension that the SIMD kernels are linked into


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path().glob(pattern))


def everywhere(name: str) -> list[str]:
    return files(*(f"{top}/**/{name}" for top in TOP_FOLDERS))


def extension(source: str) -> Extension:
    name = ".".join(["oarlock", *Path(source).with_suffix("").parts])
    package = Path(source).parts[0]
    visible = [package, "ops"] if package == "runtime" else [package]
    return Extension(
        name,
        [source, *files(*C_SOURCES.get(name, []))],
        include_dirs=[*visible, "threadpool/include", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        libraries=["m", "dl"],  # left to Python's link, their symbols would have no version for auditwheel to check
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
        define_macros=[(f"PYTHON_{name}", f'"{sysconfig.get_config_var(key) or ""}"') for name, key in python.items()],
        libraries=["dl"],
        extra_compile_args=[*C_FLAGS, "-O2", "-fvisibility=hidden"],
        # nodelete: Python outlives a dlclose, and so do the hooks on threads and forks.
        extra_link_args=["-pthread", "-Wl,-soname,liboarlock.so,-z,nodelete,-Bsymbolic"],
    )
    return [library] if sources else []


def update(target: Path, settings: list[object], make: Callable[[], object]) -> str:
    """Makes the target again if its settings have changed, or a file of the project that went into it.

    `make` must leave TARGET.dep, the rule for make(1) in which Cython and the C compiler list what they read.
    """
    record = Path(f"{target}.json")
    if record.exists():
        last = json.loads(record.read_text())
        if last["settings"] == repr(settings) and not newer_group(last["inputs"], target, missing="newer"):
            return str(target)
        record.unlink()
    target.parent.mkdir(parents=True, exist_ok=True)
    make()
    read = map(os.path.normpath, Path(f"{target}.dep").read_text().partition(": ")[2].split())
    # Not the headers of numpy or Cython, which pip's first build has in an environment that it then deletes.
    inputs = [name for name in read if Path(name).parts[0] in (*TOP_FOLDERS, "build")]
    record.write_text(json.dumps({"settings": repr(settings), "inputs": inputs}))
    return str(target)


class BuildExt(build_ext):
    def run(self) -> None:
        if self.editable_mode:  # pip would throw the objects away, and the next edit would compile them all again
            ordinary = build(self.distribution)
            ordinary.ensure_finalized()
            self.build_temp = ordinary.build_temp
        # Cython follows a cimport from one of our packages into another only inside a real package named oarlock.
        with tempfile.TemporaryDirectory() as scratch:
            self.alias = Path(scratch, "oarlock")
            self.alias.mkdir()
            (self.alias / "__init__.py").touch()
            for top in TOP_FOLDERS:
                (self.alias / top).symlink_to(Path.cwd() / top)
            super().run()
        if self.inplace and C_LIBRARY in self.ext_map:  # outside any environment, so the library needs telling
            Path("runtime/capi/interpreter.txt").write_bytes(os.fsencode(sys.executable))

    def get_ext_filename(self, fullname: str) -> str:
        if C_LIBRARY.endswith(f".{fullname}") or fullname == C_LIBRARY:  # distutils asks by the last part too
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def build_extensions(self) -> None:
        """Every object of every extension is a job of its own, so that one edit can use all the cores."""
        pool = ThreadPoolExecutor(self.parallel or os.cpu_count())
        try:
            for ext, objects in [(ext, self.start_objects(ext, pool)) for ext in self.extensions]:
                self.compiler.link_shared_object(  # only if an object is newer
                    [built.result() for built in objects],
                    self.get_ext_fullpath(ext.name),
                    libraries=ext.libraries,
                    extra_postargs=ext.extra_link_args,
                )
        finally:
            pool.shutdown(cancel_futures=True)

    def start_objects(self, ext: Extension, pool: ThreadPoolExecutor) -> list[Future[str]]:
        objects = [pool.submit(self.compile_source, ext, source) for source in ext.sources]
        if ext.name == SIMD_OWNER:
            sources = files("ops/simd/*.c")
            objects += [pool.submit(self.compile_simd, isa, source) for isa in INSTRUCTION_SETS for source in sources]
        return objects

    def compile_source(self, ext: Extension, source: str) -> str:
        source = self.translate(ext, source) if source.endswith(".pyx") else source
        flags = [*(f"-D{name}={value}" for name, value in ext.define_macros), *ext.extra_compile_args]
        return self.compile(source, ext.name, flags, ext.include_dirs)

    def compile_simd(self, isa: str, source: str) -> str:
        flags = [*C_FLAGS, "-O3", "-fvisibility=hidden", f"-DISA={isa}", f"-DISA_{isa.upper()}", *INSTRUCTION_SETS[isa]]
        return self.compile(source, isa, flags, [])

    def translate(self, ext: Extension, source: str) -> str:
        target = Path(self.build_temp, f"{ext.name}.c")
        directives = "cdivision=True,auto_pickle=False,freethreading_compatible=True"
        options = ["-3", "-I..", "-Ithreadpool/include", "-X", directives]
        command = [sys.executable, "-m", "cython", "--depfile", *options, source, "-o", str(target.absolute())]
        return update(target, [source, *options], lambda: subprocess.run(command, cwd=self.alias, check=True))

    def compile(self, source: str, folder: str, flags: list[str], include_dirs: list[str]) -> str:
        folder = os.path.join(self.build_temp, folder)
        [target] = self.compiler.object_filenames([source], output_dir=folder)
        options = {"include_dirs": include_dirs, "extra_postargs": [*flags, "-MMD", "-MF", f"{target}.dep"]}
        settings = [*self.compiler.compiler_so, *flags]
        return update(Path(target), settings, lambda: self.compiler.compile([source], folder, **options))


setup(
    packages=[".".join(["oarlock", *Path(name).parent.parts]) for name in everywhere("__init__.py")],
    ext_modules=[*map(extension, everywhere("*.pyx")), *c_library()],
    cmdclass={"build_ext": BuildExt},
)
