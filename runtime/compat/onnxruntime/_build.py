"""What clients ask about the build before they make a session."""

import os

VERSION = "1.32.0"  # the release whose behaviour this follows, since clients compare it


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return "ORT Build Info: git-branch=oarlock, git-commit-id=oarlock, build type=Release"


def has_collective_ops() -> bool:
    return False


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | os.PathLike[str] | None = None
) -> None:
    """Has no effect: CuPy finds CUDA's libraries."""
