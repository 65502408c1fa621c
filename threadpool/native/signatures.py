"""Recognises the C function pointers of ctypes, cffi and numba, and reads their signatures.

It imports none of the three: an object cannot be theirs unless they are already loaded.
"""

import abc
import enum
import sys
from types import BuiltinFunctionType, ModuleType
from typing import Any


class Kind(enum.Enum):
    VOID = "void"
    INT32 = "int32"
    INT64 = "int64"
    SMALL = "small integer"
    REAL = "floating point"
    POINTER = "pointer"
    COMPOUND = "compound value"  # a struct, a union, a long double or a complex number


def _integer(size: int) -> Kind:
    return {4: Kind.INT32, 8: Kind.INT64}.get(size, Kind.SMALL)


class Pointer(abc.ABC):
    """A C function. `call` is the library's own way to call it, and `parameters` is None if they are undeclared."""

    call: Any
    address: int
    parameters: tuple[Kind, ...] | None
    result: Kind
    may_be_variadic: bool
    needs_gil = False

    def __str__(self) -> str:
        return f"{self.result.value}({', '.join(kind.value for kind in self.parameters or ())})"

    def takes_only_scalars(self, args: tuple[object, ...]) -> bool:
        declared = self.parameters or ()
        return Kind.COMPOUND not in (self.result, *declared) and not any(map(self.is_compound, args[len(declared) :]))

    @abc.abstractmethod
    def is_compound(self, value: object) -> bool:
        """Whether an argument that has no declared type would be passed as a compound value."""

    @abc.abstractmethod
    def with_address(self, address: int) -> Any:
        """Like `call`, with the same conversions, but to another function."""


class _CtypesPointer(Pointer):
    def __init__(self, ctypes: ModuleType, call: Any) -> None:
        self.ctypes, self.call = ctypes, call
        self.address = ctypes.c_void_p.from_address(ctypes.addressof(call)).value or 0
        self.parameters = None if call.argtypes is None else tuple(map(self.kind, call.argtypes))
        self.result = self.kind(call.restype)
        self.may_be_variadic = not hasattr(call, "_argtypes_")  # a library's function, whose argtypes are a prefix
        self.needs_gil = bool(call._flags_ & ctypes._FUNCFLAG_PYTHONAPI)

    def kind(self, ctype: Any) -> Kind:
        if ctype is None:
            return Kind.VOID
        if not isinstance(ctype, type):  # a converter
            return Kind.POINTER
        if issubclass(ctype, (self.ctypes.Structure, self.ctypes.Union)):
            return Kind.COMPOUND
        code = getattr(ctype, "_type_", None)
        if not isinstance(code, str) or code in "PzZO":
            return Kind.POINTER
        if code in "fd":
            return Kind.REAL
        return _integer(self.ctypes.sizeof(ctype)) if code in "?cubBhHiIlLqQ" else Kind.COMPOUND

    def is_compound(self, value: object) -> bool:
        return self.kind(type(getattr(value, "_as_parameter_", value))) is Kind.COMPOUND

    def with_address(self, address: int) -> Any:
        other = type(self.call)(address)
        other.restype = self.call.restype
        if self.call.argtypes is not None:
            other.argtypes = self.call.argtypes
        if check := self.call.errcheck:
            call = self.call
            other.errcheck = lambda result, _, args: check(result, call, args)
        return other


class _CffiPointer(Pointer):
    def __init__(self, backend: ModuleType, call: Any) -> None:
        self.backend, self.call, self.ctype = backend, call, backend.typeof(call)
        self.address = int(backend.cast(backend.new_primitive_type("uintptr_t"), call))
        self.parameters = tuple(map(self.kind, self.ctype.args))
        self.result = self.kind(self.ctype.result)
        self.may_be_variadic = self.ctype.ellipsis

    def kind(self, ctype: Any) -> Kind:
        if ctype.kind == "void":
            return Kind.VOID
        if ctype.kind in ("pointer", "array", "function"):
            return Kind.POINTER
        if ctype.cname in ("float", "double"):
            return Kind.REAL
        if ctype.kind in ("struct", "union") or ctype.cname == "long double" or "omplex" in ctype.cname:
            return Kind.COMPOUND
        return _integer(self.backend.sizeof(ctype))

    def is_compound(self, value: object) -> bool:
        return isinstance(value, self.backend._CDataBase) and self.kind(self.backend.typeof(value)) is Kind.COMPOUND

    def with_address(self, address: int) -> Any:
        return self.backend.cast(self.ctype, address)


def describe(fn: Any) -> Pointer | None:
    """What `fn` points to, or None if it is not a C function pointer."""
    pointer = _recognise(fn)
    if pointer is not None and not pointer.address:
        raise ValueError("this function pointer is NULL")
    return pointer


def _recognise(fn: Any) -> Pointer | None:
    # getattr: another thread may be half way through importing one of these.
    ctypes, backend = sys.modules.get("ctypes"), sys.modules.get("_cffi_backend")
    cfunc: Any = getattr(sys.modules.get("numba.core.ccallback"), "CFunc", ())
    if issubclass(type(fn), cfunc):
        fn = fn.ctypes  # calling a cfunc itself runs its Python source
    if ctypes and isinstance(fn, getattr(ctypes, "_CFuncPtr", ())):
        return _CtypesPointer(ctypes, fn)
    if backend:
        if type(fn) is BuiltinFunctionType and type(fn.__self__) is backend.Lib:  # from a compiled cffi module
            fn = backend.FFI().addressof(fn.__self__, fn.__name__)
        if isinstance(fn, backend._CDataBase) and backend.typeof(fn).kind == "function":
            return _CffiPointer(backend, fn)
    return None
