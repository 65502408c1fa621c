"""Builds and runs this folder's programs, and writes the recorded cases that they read."""

import os
import subprocess
import sysconfig
from pathlib import Path

import numpy as np

from cases import MODELS, load_case
from oarlock.runtime import Predictor
from oarlock.runtime.capi import get_include
from oarlock.runtime.cli._c_flags import link_flags

HERE = Path(__file__).parent
DTYPES = ["float32", "int32", "int64", "uint8", None, "int8", "bool", "float16", "float64"]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"]


def build(source, folder, *flags, compiler="cc", oarlock_flags=None):
    program = folder / Path(source).stem
    oarlock_flags = oarlock_flags or [f"-I{get_include()}", *link_flags()]
    subprocess.run([compiler, *STRICT, *flags, HERE / source, *oarlock_flags, "-lm", "-o", program], check=True)
    return program


def execute(program, *arguments, status=0, **variables):
    """With nothing in the environment to say where Python is."""
    environment = {name: value for name, value in os.environ.items() if name.startswith(("OARLOCK_", "OPENBLAS_"))}
    # GCC's leak checker guesses the bounds of a library's thread-local block from its address, and can crash on them.
    options = "allocator_may_return_null=1:malloc_context_size=8:intercept_tls_get_addr=0"
    environment |= {"ASAN_OPTIONS": options, **variables}
    if sysconfig.get_config_var("Py_GIL_DISABLED"):  # the leak checker cannot see what its objects point to
        (suppressions := program.with_name("suppressions")).write_text("leak:_multiarray_umath\nleak:_executor\n")
        environment["LSAN_OPTIONS"] = f"suppressions={suppressions}:print_suppressions=0"
    done = subprocess.run(
        [program, *arguments], cwd=program.parent, env=environment, capture_output=True, errors="replace", timeout=100
    )
    assert done.returncode == status, done.stdout + done.stderr[-6000:]
    return done


def _number(value):
    return np.uint64(value).tobytes()


def _bytes(data):
    return _number(len(data)) + data + bytes(-len(data) % 8)


def _tensors(named):
    parts = [_number(len(named))]
    for name, tensor in named:
        array, lod = np.asarray(tensor), getattr(tensor, "lod", [])
        parts += [_bytes(name.encode() + b"\0"), _number(DTYPES.index(array.dtype.name))]
        parts += [_bytes(np.array(array.shape, np.intc).tobytes()), _bytes(array.tobytes()), _number(len(lod))]
        parts += [_bytes(np.array(level, np.uintp).tobytes()) for level in lod]
    return b"".join(parts)


def write_case(folder, model, case=0):
    """Returns the model's folder, and a file of what Paddle recorded for it."""
    model = MODELS / model
    predictor = Predictor(model)
    inputs, outputs = load_case(model / f"case{case}.npz")
    path = folder / f"{model.name}{case}.case"
    fed = [(spec.name, inputs[spec.name]) for spec in predictor.inputs]
    fetched = [(spec.name, output) for spec, output in zip(predictor.outputs, outputs)]
    path.write_bytes(_tensors(fed) + _tensors(fetched))
    return model, path
