"""Paddle-Lite's places and passes, and what they ask of the runtime on this machine."""

import enum
import platform
from collections.abc import Sequence
from dataclasses import dataclass

from ....choices import DEFAULT_PASSES
from ....compile import Options
from ....passes import pick
from ... import _gpu


# Each member has its C++ name, and the name in Lite's Python.
class TargetType(enum.IntEnum):
    kUnk = Unk = 0
    kHost = Host = 1
    kX86 = X86 = 2
    kCUDA = CUDA = 3
    kARM = ARM = 4
    kOpenCL = OpenCL = 5
    kAny = Any = 6
    kFPGA = FPGA = 7
    kNPU = NPU = 8
    kXPU = XPU = 9
    kBM = BM = 10
    kMLU = MLU = 11
    kRKNPU = RKNPU = 12
    kAPU = APU = 13
    kHuaweiAscendNPU = HUAWEI_ASCEND_NPU = 14
    kImaginationNNA = IMAGINATION_NNA = 15
    kIntelFPGA = INTEL_FPGA = 16
    kMetal = Metal = 17
    kNNAdapter = NNAdapter = 18


class PrecisionType(enum.IntEnum):
    kUnk = Unk = 0
    kFloat = FP32 = 1
    kInt8 = INT8 = 2
    kInt32 = INT32 = 3
    kAny = Any = 4
    kFP16 = FP16 = 5
    kBool = BOOL = 6
    kInt64 = INT64 = 7
    kInt16 = INT16 = 8
    kUInt8 = UINT8 = 9
    kFP64 = FP64 = 10


class DataLayoutType(enum.IntEnum):
    kUnk = Unk = 0
    kNCHW = NCHW = 1
    kAny = Any = 2
    kNHWC = NHWC = 3
    kImageDefault = ImageDefault = 4
    kImageFolder = ImageFolder = 5
    kImageNW = ImageNW = 6
    kMetalTexture2DArray = MetalTexture2DArray = 7
    kMetalTexture2D = MetalTexture2D = 8


@dataclass(frozen=True, repr=False)
class Place:
    """A kind of kernel."""

    target: TargetType
    precision: PrecisionType = PrecisionType.kFloat
    layout: DataLayoutType = DataLayoutType.kNCHW
    device: int = 0

    def is_valid(self) -> bool:
        return all((self.target, self.precision, self.layout))

    def __repr__(self) -> str:
        kinds = TargetType(self.target), PrecisionType(self.precision), DataLayoutType(self.layout)
        return f"Place({', '.join([kind.name for kind in kinds] + [str(self.device)] * bool(self.device))})"


_MACHINES = {"x86_64": TargetType.kX86, "amd64": TargetType.kX86, "aarch64": TargetType.kARM, "arm64": TargetType.kARM}
_PRECISIONS = {
    PrecisionType.kFloat: "float32",
    PrecisionType.kAny: "float32",
    PrecisionType.kFP16: "float16",
    PrecisionType.kInt8: "int8",
    PrecisionType.kBool: "integer",
    PrecisionType.kUInt8: "integer",
    PrecisionType.kInt16: "integer",
    PrecisionType.kInt32: "integer",
    PrecisionType.kInt64: "integer",
}
# Our image kernels are NHWC. They serve an NCHW place too, between the transposes that lowering gives them.
_LAYOUTS = (DataLayoutType.kNCHW, DataLayoutType.kNHWC, DataLayoutType.kAny)

_PICK = "static_kernel_pick_pass"
_COPIES = ("variable_place_inference_pass", "type_target_cast_pass", "io_copy_kernel_pick_pass")  # cuda/partition.py
# The rewrites that each of Lite's passes stands for.
_PASSES: dict[str, tuple[str, ...]] = {
    "lite_fc_fuse_pass": ("dense_epilogues",),
    "lite_conv_bn_fuse_pass": ("layout", "conv_epilogues"),
    "type_layout_cast_pass": ("layout",),
    _PICK: ("dense_weights",),
    **dict.fromkeys(_COPIES, ()),
    "runtime_context_assign_pass": (),
}


def why_lacking(place: Place) -> str | None:
    """None for a place that this machine has."""
    if place.target == TargetType.kCUDA:
        if not 0 <= place.device < _gpu.count_gpus():
            return "needs CuPy and that CUDA device"
    elif place.target not in (TargetType.kHost, TargetType.kAny, _MACHINES.get(platform.machine().lower())):
        return "no such target here"
    if place.precision not in _PRECISIONS or (place.target, place.precision) == (TargetType.kCUDA, PrecisionType.kInt8):
        return "no kernels of that precision"
    return None if place.layout in _LAYOUTS else "no kernels of that layout"


def kernel_place(place: Place) -> pick.Place:
    where = "cuda" if place.target == TargetType.kCUDA else "cpu"
    return pick.Place(repr(place), where, _PRECISIONS[place.precision])


def choose_options(places: Sequence[Place], passes: Sequence[str], threads: int) -> Options:
    """No passes means the default ones."""
    unknown = [name for name in passes if name not in _PASSES]
    if unknown:
        raise ValueError(f"unknown pass {unknown[0]!r}; expected one of {', '.join(_PASSES)}")
    usable = [place for place in places if not why_lacking(place)]
    if not usable:
        reasons = "; ".join(f"{place}: {why_lacking(place)}" for place in places) or "the list is empty"
        raise ValueError(f"none of the valid places is on this machine ({reasons}): add Place(TargetType.kHost)")
    rewrites = tuple(ours for name in passes for ours in _PASSES[name]) if passes else DEFAULT_PASSES
    if passes and _PICK not in passes:
        return Options(threads=threads, passes=rewrites)

    # The first place for floats decides the device, and a GPU is not worth starting for less.
    first = next((place for place in usable if _PRECISIONS[place.precision] != "integer"), usable[0])
    device, kernels = "cpu", [kernel_place(place) for place in usable]
    if first.target == TargetType.kCUDA:
        missing = [name for name in _COPIES if passes and name not in passes]
        if missing:
            raise ValueError(f"{first} needs copies to and from the GPU, so the passes must include {missing[0]}")
        device, kernels = f"cuda:{first.device}", [*kernels, kernel_place(Place(TargetType.kHost))]
    else:
        kernels = [kernel for kernel in kernels if kernel.place == "cpu"]
    precision = _PRECISIONS[first.precision].replace("integer", "float32")
    return Options(device, precision=precision, threads=threads, passes=rewrites, places=tuple(kernels))
