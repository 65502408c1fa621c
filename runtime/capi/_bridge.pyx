"""The Python side of the C API: the table of src/bridge.h, over the config and the engine of the Paddle shells."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_SetInterrupt
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uint64_t
from libc.stdio cimport snprintf

import os
from math import prod

import numpy as np

from ..compat._paddle.config import AnalysisConfig
from ..compat._paddle.handles import Handles, Unfed
from ..errors import InputError, ModelError
from ..graph.feeds import _in_order
from ..graph.lod import LoDTensor

cnp.import_array()


cdef extern from "capi/src/bridge.h":
    ctypedef bint bool
    enum: BRIDGE_VERSION, MAX_RANK, MAX_LEVELS, ERROR_SIZE

    ctypedef struct PD_PaddleBuf:
        void* data
        size_t length

    ctypedef struct PD_Tensor:
        char* name
        int dtype, rank, levels
        int shape[MAX_RANK]
        PD_PaddleBuf data
        PD_PaddleBuf lod[MAX_LEVELS]

    ctypedef struct Settings:
        char* model_dir
        char* prog_file
        char* params_file
        char* deleted_passes
        bool from_memory, use_gpu, ir_optim
        PD_PaddleBuf prog, params
        uint64_t pool_mb
        int device_id, threads

    ctypedef struct Model
    ctypedef bool (*Receive)(void*, const PD_Tensor*, int) noexcept nogil

    ctypedef struct Bridge:
        int version
        Model* (*load)(const Settings*, char*) noexcept nogil
        void (*release)(Model*) noexcept nogil
        bool (*ports)(Model*, bool, Receive, void*, char*) noexcept nogil
        bool (*run)(Model*, const PD_Tensor*, int, bool, Receive, void*, char*) noexcept nogil
        Model* (*open)(Model*, char*) noexcept nogil
        bool (*feed)(Model*, int, const PD_Tensor*, char*) noexcept nogil
        bool (*run_fed)(Model*, char*) noexcept nogil
        bool (*fetch)(Model*, int, Receive, void*, char*) noexcept nogil
        bool (*gpu)(const Settings*, bool*, float*, char*) noexcept nogil


# By PD_DataType.
cdef dict DTYPES = {code: np.dtype(name) for code, name in enumerate("f4 i4 i8 u1 - i1 ? f2 f8".split()) if name != "-"}
cdef dict CODES = {dtype: code for code, dtype in DTYPES.items()}
cdef size_t LONG_COPY = 1 << 16  # bytes; a shorter copy is over before another thread could have taken the GIL


cdef void report(error, char* slot) noexcept:
    text = str(error) if isinstance(error, (InputError, ModelError)) else f"{type(error).__name__}: {error}"
    cdef bytes message = text.encode(errors="backslashreplace")
    snprintf(slot, ERROR_SIZE, "%s", <char*>message)
    if isinstance(error, KeyboardInterrupt):  # it was meant for the Python that called the C
        PyErr_SetInterrupt()


cdef str text_of(const char* text):
    return text.decode("utf-8", "surrogateescape") if text else ""


cdef str path_of(const char* path):
    return os.fsdecode(<bytes>path) if path else ""


cdef bytes bytes_of(const PD_PaddleBuf* buf):
    return PyBytes_FromStringAndSize(<char*>buf.data, buf.length)


cdef configure(const Settings* settings):
    """A config with everything but the model."""
    config = AnalysisConfig()
    if settings.use_gpu:
        config.enable_use_gpu(settings.pool_mb, settings.device_id)
    if settings.threads:
        config.set_cpu_math_library_num_threads(settings.threads)
    config.switch_ir_optim(settings.ir_optim)
    for name in text_of(settings.deleted_passes).splitlines():
        config.delete_pass(name)
    return config


cdef Model* load(const Settings* settings, char* slot) noexcept with gil:
    try:
        config = configure(settings)
        if settings.from_memory:
            prog, params = bytes_of(&settings.prog), bytes_of(&settings.params)
            config.set_model_buffer(prog, len(prog), params, len(params))
        elif model := path_of(settings.model_dir) or path_of(settings.prog_file):
            config.set_prog_file(model)  # which may name a folder
            config.set_params_file(path_of(settings.params_file))
        else:
            raise ModelError("the config names no model: call PD_SetModel, PD_SetProgFile or PD_SetModelBuffer")
        engine = config._load()
        Py_INCREF(engine)
        return <Model*><void*>engine
    except BaseException as error:
        report(error, slot)
        return NULL


cdef void release(Model* model) noexcept with gil:
    Py_DECREF(<object><void*>model)


cdef bool gpu(const Settings* settings, bool* used, float* fraction, char* slot) noexcept with gil:
    try:
        config = configure(settings)
        used[0], fraction[0] = config.use_gpu(), config.fraction_of_gpu_memory_for_pool()
        return True
    except BaseException as error:
        report(error, slot)
        return False


cdef view(void* data, dtype, cnp.npy_intp count):
    """Read-only, and good only for this call."""
    if not count:
        return np.empty(0, dtype)
    array = cnp.PyArray_SimpleNewFromData(1, &count, (<cnp.dtype>dtype).type_num, data)
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef tuple as_feed(str name, const PD_Tensor* tensor):
    cdef int i
    dtype = DTYPES.get(tensor.dtype)
    if dtype is None:
        raise InputError(f"input {name!r}: its dtype is unknown ({tensor.dtype})")
    if tensor.rank < 0:
        raise InputError(f"input {name!r}: its shape was refused by PD_SetPaddleTensorShape")
    shape = [tensor.shape[i] for i in range(tensor.rank)]
    if min(shape, default=0) < 0:
        raise InputError(f"input {name!r}: shape {shape} has a negative size")
    count = prod(shape)
    if count * dtype.itemsize > min(tensor.data.length, <size_t>1 << 62):
        held = "is too large" if tensor.data.length >> 62 else f"has {tensor.data.length}"
        raise InputError(f"input {name!r}: {dtype} {shape} takes {count * dtype.itemsize} bytes, but its data {held}")
    lod = [view(tensor.lod[i].data, DTYPES[2], tensor.lod[i].length // 8).tolist() for i in range(tensor.levels)]
    return view(tensor.data.data, dtype, count).reshape(shape), lod


cdef size_t describe(PD_Tensor* tensor, str name, result, list keep) except? 0:
    """Points the tensor at the result, whose parts `keep` keeps alive. Returns its bytes."""
    cdef cnp.ndarray array = np.asarray(result, order="C"), offsets
    cdef int i
    lod = result.lod if isinstance(result, LoDTensor) else ()
    shape = (<object>array).shape
    if array.dtype not in CODES or len(shape) > MAX_RANK or max(shape, default=0) >> 31 or len(lod) > MAX_LEVELS:
        raise ModelError(f"output {name!r}: the C API cannot describe {array.dtype} {list(shape)}")
    tensor.dtype, tensor.rank, tensor.levels = CODES[array.dtype], len(shape), len(lod)
    for i in range(tensor.rank):
        tensor.shape[i] = shape[i]
    keep.append(array)
    tensor.data.data, tensor.data.length = cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
    for i in range(tensor.levels):
        keep.append(offsets := np.array(lod[i], np.uintp))
        tensor.lod[i].data, tensor.lod[i].length = cnp.PyArray_DATA(offsets), cnp.PyArray_NBYTES(offsets)
    return tensor.data.length


cdef bint hand_over(list names, list results, Receive receive, void* receiver) except -1:
    """With no results, only the names."""
    cdef int i, count = len(names)
    cdef size_t total = 0
    cdef bint received
    cdef list keep = [name.encode("utf-8", "surrogateescape") for name in names]
    cdef PD_Tensor* tensors = <PD_Tensor*>PyMem_Calloc(count + 1, sizeof(PD_Tensor))
    if not tensors:
        raise MemoryError
    try:
        for i in range(count):
            tensors[i].name = <bytes>keep[i]
            if results is not None:
                total += describe(&tensors[i], names[i], results[i], keep)
        if total < LONG_COPY:
            return receive(receiver, tensors, count)
        with nogil:
            received = receive(receiver, tensors, count)
        return received
    finally:
        PyMem_Free(tensors)


cdef bool ports(Model* model, bool outputs, Receive receive, void* receiver, char* slot) noexcept with gil:
    engine = <object><void*>model
    try:
        return hand_over(list(engine.output_names if outputs else engine.input_names), None, receive, receiver)
    except BaseException as error:
        report(error, slot)
        return False


cdef bool run(
    Model* model, const PD_Tensor* inputs, int count, bool by_name, Receive receive, void* receiver, char* slot
) noexcept with gil:
    cdef int i
    engine = <object><void*>model
    try:
        given = {text_of(inputs[i].name): i for i in range(count)} if by_name else list(range(count))
        order = _in_order(engine.predictor.inputs, given)
        if len(order) < count:
            raise InputError(f"an input is given twice; the model takes {engine.input_names}")
        feeds = [as_feed(name, &inputs[<int>index]) for name, index in zip(engine.input_names, order)]
        return hand_over(engine.output_names, engine.run(feeds), receive, receiver)
    except BaseException as error:
        report(error, slot)
        return False


cdef Model* open_handles(Model* model, char* slot) noexcept with gil:
    try:
        handles = Handles(<object><void*>model)
        Py_INCREF(handles)
        return <Model*><void*>handles
    except BaseException as error:
        report(error, slot)
        return NULL


cdef bool feed(Model* opened, int index, const PD_Tensor* tensor, char* slot) noexcept with gil:
    handles = <object><void*>opened
    try:
        name, array, lod = handles.engine.input_names[index], None, ()
        try:
            if tensor:
                lent, lod = as_feed(name, tensor)
                array = lent.copy()
        finally:
            handles.inputs[name]._change(array=array, shape=np.shape(array), lod=lod)
        return True
    except BaseException as error:
        report(error, slot)
        return False


cdef bool run_fed(Model* opened, char* slot) noexcept with gil:
    try:
        (<object><void*>opened).run()
        return True
    except Unfed as error:
        report(InputError(f"input {error.name!r} has not been set"), slot)
    except BaseException as error:
        report(error, slot)
    return False


cdef bool fetch(Model* opened, int index, Receive receive, void* receiver, char* slot) noexcept with gil:
    handles = <object><void*>opened
    try:
        name = handles.engine.output_names[index]
        array, _, lod = handles.outputs[name]._peek(use=True)
        if array is None:
            raise InputError(f"output {name!r} has no value: PD_ZeroCopyRun has not been called, or it failed")
        return hand_over([name], [LoDTensor(array, lod) if lod else array], receive, receiver)
    except BaseException as error:
        report(error, slot)
        return False


cdef Bridge table
table.version, table.load, table.release = BRIDGE_VERSION, load, release
table.ports, table.run, table.gpu = ports, run, gpu
table.open, table.feed, table.run_fed, table.fetch = open_handles, feed, run_fed, fetch
address = <size_t>&table
