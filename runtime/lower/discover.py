"""Imports the modules that fill a table as they load."""

from functools import cache
from importlib import import_module


@cache
def import_modules(package: str) -> None:
    """All but subpackages, and the compiled modules that the others import."""
    import pkgutil  # here, since most loads know the modules that they need

    for module in pkgutil.iter_modules(import_module(package).__path__):
        if not module.ispkg and not module.name.startswith("_"):
            import_module(f"{package}.{module.name}")
