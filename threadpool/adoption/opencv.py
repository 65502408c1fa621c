"""Has OpenCV load opencv_plugin.c as its parallel back end."""

import os
from typing import Any

from . import _bridges
from .binaries import version_numbers
from .report import Library

KNOWN = [((4, 6), (4, 14)), ((5, 0), (5, 1))]  # the back end's methods can change without the plugin's ABI number
OWN_CHOICES = ("OPENCV_PARALLEL_BACKEND", "OPENCV_PARALLEL_PRIORITY_LIST")


def adopt(cv2: Any) -> Library:
    def report(adopted: bool, detail: str) -> Library:
        return Library("OpenCV", cv2.__version__, cv2.__file__, adopted, detail)

    version = version_numbers(cv2.__version__)[:2]
    if not any(oldest <= version <= newest for oldest, newest in KNOWN):
        return report(False, "this version is not known")
    for name in OWN_CHOICES:
        if os.environ.get(name):
            return report(False, f"{name} chooses its back end")

    _bridges.expect_opencv(version[0])
    folder, file = os.path.split(_bridges.__file__)
    settings = {
        "OPENCV_PARALLEL_PRIORITY_LIST": "OARLOCK",
        "OPENCV_CORE_PLUGIN_PATH": folder,
        "OPENCV_CORE_PARALLEL_PLUGIN_OARLOCK": file,
    }
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        cv2.getNumThreads()  # OpenCV chooses a back end when it first needs one, and looks for plugins only then
    finally:
        for name in settings:  # another program must not inherit them
            del os.environ[name]
        os.environ.update(before)
    if not _bridges.opencv_is_adopted():
        return report(False, "it was used before adopt(), or was built without plugins")
    if os.environ.get("OPENCV_FOR_THREADS_NUM"):
        cv2.setNumThreads(-1)  # only its own back end reads the variable unasked
    return report(True, "runs its loops on our threads")
