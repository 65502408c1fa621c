"""Paddle's list of passes, and the passes of ours that it stands for."""

from collections.abc import Iterable

from ...choices import DEFAULT_PASSES

# Those of Paddle's passes that we have too, and the part of our "epilogues" pass that does their work.
_FUSIONS = {
    "conv_bn_fuse_pass": "conv_epilogues",
    "conv2d_bn_fuse_pass": "conv_epilogues",
    "fc_fuse_pass": "dense_epilogues",
    "matmul_add_act_fuse_pass": "dense_epilogues",
}


class PassBuilder:
    """Lists only those of Paddle's passes that we have."""

    def __init__(self) -> None:
        self._names = list(_FUSIONS)

    def all_passes(self) -> list[str]:
        return list(self._names)

    def set_passes(self, names: Iterable[str]) -> None:
        self._names = list(names)

    def append_pass(self, name: str) -> None:
        self._names.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._names.insert(index, name)

    def delete_pass(self, name: str) -> None:
        """A pass that Paddle has renamed goes under both names."""
        self._names = [kept for kept in self._names if _FUSIONS.get(kept, kept) != _FUSIONS.get(name, name)]

    def _passes(self) -> tuple[str, ...]:
        kept = sorted({_FUSIONS[name] for name in self._names if name in _FUSIONS})
        if len(kept) == 2:
            return DEFAULT_PASSES
        part = kept[0] if kept else "dense_weights"
        return tuple(part if name == "epilogues" else name for name in DEFAULT_PASSES)
