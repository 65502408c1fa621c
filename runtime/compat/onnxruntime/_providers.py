"""The execution providers that there are, and how a session's are chosen."""

import warnings
from collections.abc import Sequence
from typing import Any

from .. import _gpu

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers = Sequence[str | tuple[str, dict[Any, Any]]]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _gpu.count_gpus() else [CPU]


def get_device() -> str:
    return "GPU" if _gpu.count_gpus() else "CPU"


def chosen_providers(providers: Providers | None, options: Sequence[dict] | None) -> dict[str, dict[str, str]]:
    """Those that are available, most preferred first, with their options. The CPU is always among them."""
    if isinstance(providers, str) or not isinstance(providers, Sequence | None):
        raise ValueError(f"providers is {providers!r}; expected a list")
    wanted: Sequence[Any] = providers or []
    if providers is not None and options is not None:
        if len(options) != len(providers):
            raise ValueError(f"there are {len(providers)} providers, but {len(options)} provider_options")
        wanted = list(zip(providers, options))
    chosen: dict[str, dict[str, str]] = {}
    for provider in wanted:
        match (provider, {}) if isinstance(provider, str) else provider:
            case (str(name), dict(its_options)):
                if name == CPU or name in get_available_providers():
                    chosen.setdefault(name, {str(key): str(value) for key, value in its_options.items()})
                else:
                    available = ", ".join(get_available_providers())
                    warnings.warn(f"{name} is not available, and is left out: there is {available}", stacklevel=3)
            case _:
                raise ValueError(f"a provider is {provider!r}; expected a name, or a name and a dict of options")
    chosen.setdefault(CPU, {})
    return chosen


def device_of(providers: dict[str, dict[str, str]]) -> str:
    return "cpu" if next(iter(providers)) == CPU else f"cuda:{providers[CUDA].get('device_id', 0)}"
