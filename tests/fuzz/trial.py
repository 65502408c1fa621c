"""Loads and runs one sketch, as a user would its files. Whatever is raised from here is a finding."""

import mmap
import resource
import warnings
from contextlib import contextmanager

import numpy as np

from fuzz.sketch import feeds_of
from fuzz.writers import files_of
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.forms.containers import ContainerForm
from oarlock.runtime.graph.feeds import item_spec
from oarlock.runtime.specialised import Specialised
from oarlock.runtime.variants import Variants

RAN = "ran"
INPUT_REFUSED = "InputError"
TIMED_OUT = "stopped by its timeout"  # a loop may never end, and still be well formed
NO_MEMORY = "MemoryError in the run"
NO_MEMORY_TO_LOAD = "MemoryError in the load"
REFUSED = "ModelError"
LOADED = (RAN, INPUT_REFUSED, TIMED_OUT, NO_MEMORY)
OUTCOMES = (*LOADED, NO_MEMORY_TO_LOAD, REFUSED)
_SPARE_MEMORY = 96 << 20


@contextmanager
def short_of_memory():
    """A model that asks for much meets a real lack of it, and so stays quick."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm", "rb", buffering=0) as sizes:  # AddressSanitizer reserves terabytes
        mapped = int(sizes.read(40).split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (mapped + _SPARE_MEMORY, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def load(sketch):
    return Predictor(*files_of(sketch), precision=sketch.get("precision", "float32"))


def try_out(sketch, timeout=0.05):
    """One of OUTCOMES."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            predictor = load(sketch)
        except ModelError:
            return REFUSED
        except MemoryError:
            return NO_MEMORY_TO_LOAD
        try:
            outputs = predictor.run(feeds_of(sketch), timeout=timeout)
        except InputError:
            return INPUT_REFUSED
        except TimeoutError:
            return TIMED_OUT
        except MemoryError:
            return NO_MEMORY
    # The specs hold only where the guesses do, and an open rank leaves them as the file declares them.
    if isinstance(predictor._model, Variants | Specialised):
        return RAN
    for spec, output in zip(predictor.outputs, outputs, strict=True):
        if isinstance(form := spec._form, ContainerForm):
            for tensor in [] if output is None else output if form.is_list else [output]:
                _check_type(item_spec(spec, form), tensor)
        else:
            _check_type(spec, np.array(output, object) if isinstance(output, list) else output)  # a ZipMap's is a list
    return RAN


def _check_type(spec, output):
    assert (output.dtype, len(output.shape)) == (spec.dtype, len(spec.shape)), f"{spec} is {output!r:.200}"
    assert all(promised in (None, size) for promised, size in zip(spec.shape, output.shape)), (spec, output.shape)
