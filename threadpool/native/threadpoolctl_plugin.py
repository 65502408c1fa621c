"""Shows the pool to threadpoolctl, whether that is imported before us, after us or never."""

import sys
from typing import Any

from .import_watch import after_import


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # older than 3.2
        return

    class OarlockController(threadpoolctl.LibController):
        user_api = internal_api = "oarlock"
        filename_prefixes = ("_pool.",)
        check_symbols = ("oarlock_get_thread_limit",)

        def get_num_threads(self) -> int:
            return self.dynlib.oarlock_get_thread_limit()

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.oarlock_set_thread_limit(max(1, min(int(num_threads), 2**31 - 1)))

        def get_version(self) -> str | None:
            from importlib import metadata  # slow to import

            return next((found.version for found in metadata.distributions(name="oarlock")), None)

    threadpoolctl.register(OarlockController)


def install() -> None:
    after_import("threadpoolctl", _register)
    if sys.modules.get("threadpoolctl"):
        _register(__import__("threadpoolctl"))  # waits, if another thread is still importing it
