"""What importlib.metadata says of a package that we stand in for."""

from importlib.metadata import Distribution
from pathlib import Path
from types import ModuleType
from typing import Any


class StandIn(Distribution):
    def __init__(self, name: str, package: ModuleType) -> None:
        self._folder = Path(package.__path__[0])
        about = f"Name: {name}\nVersion: {package.__version__}\nSummary: oarlock, in place of {name}\n"
        self._texts = {"METADATA": f"Metadata-Version: 2.1\n{about}", "top_level.txt": f"{package.__name__}\n"}

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: Any) -> Any:
        return self._folder / path
