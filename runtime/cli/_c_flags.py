"""Print the flags that compile and link a program against the C API.

Put them after the program's sources:

  cc app.c $(oarlock c-flags) -o app
"""

import argparse
import json
import os
import shlex
import sys
import sysconfig
from pathlib import Path

from ..capi import get_include, get_library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--cflags", action="store_true", help="only the compiler's flags")
    form.add_argument("--libs", action="store_true", help="only the linker's flags")
    form.add_argument("--json", action="store_true", help='both, as the lists "cflags" and "libs"')


def run(arguments: argparse.Namespace) -> None:
    cflags = [f"-I{get_include()}"]
    libs = [] if arguments.cflags else link_flags()
    if arguments.json:
        print(json.dumps({"cflags": cflags, "libs": libs}))
    else:
        # Only spaces are quoted, since `$(...)` removes no quotes and any other character comes through it whole.
        flags = libs if arguments.libs else cflags + libs
        print(" ".join(shlex.quote(flag) if " " in flag else flag for flag in flags))


def link_flags() -> list[str]:
    library = Path(get_library())
    if not library.exists():
        raise FileNotFoundError(f"{library} is missing: install oarlock again")
    flags = [f"-L{library.parent}", f"-Wl,-rpath,{library.parent}", "-loarlock", "-pthread"]
    return flags if _library_finds_libpython() else flags + python_flags()


def _setting(name: str) -> str:
    return sysconfig.get_config_var(name) or ""


def _shared_name() -> str:
    return f"libpython{_setting('LDVERSION')}.so.1.0"


def _library_finds_libpython() -> bool:
    """It looks in these folders (capi/src/locate.c). Py_ENABLE_SHARED won't do: conda has one and says it hasn't."""
    folders = ("lib", "lib64", f"lib/{_setting('MULTIARCH')}")
    return any(Path(sys.base_prefix, folder, _shared_name()).exists() for folder in folders)


def python_flags() -> list[str]:
    """Links Python into the program, where the library then finds it."""
    shared, archive = Path(_setting("LIBDIR"), _shared_name()), Path(_setting("LIBPL"), _setting("LIBRARY"))
    if shared.exists():
        return [f"-Wl,--push-state,--no-as-needed,{shared},--pop-state,-rpath,{shared.parent}"]
    if not os.path.isfile(archive):
        raise FileNotFoundError(
            f"{sys.executable} cannot be embedded, as it has neither {_shared_name()} nor {_setting('LIBRARY')}: "
            f"install its libpython (on Debian, the package libpython{_setting('LDVERSION')}) or use another Python"
        )
    # Extension modules need all of it exported, and it may not be position-independent.
    needs = [flag for name in ("LIBS", "MODLIBS", "SYSLIBS") for flag in shlex.split(_setting(name))]
    return ["-no-pie", "-rdynamic", f"-Wl,--whole-archive,{archive},--no-whole-archive", *needs]
