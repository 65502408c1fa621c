from collections.abc import Sequence
from typing import Any, final

from ...threadpool._pool import Future, _Bound
from ..graph.ports import TensorSpec

@final
class Line:
    def __init__(
        self,
        model: Any,
        outputs: Sequence[TensorSpec],
        is_steady: bool,
        bound: _Bound | None,
        axes: Sequence[int | None] | None,
    ) -> None: ...
    def run(
        self, arrays: list[Any], timeout: float | None, control: Any, buffers: list[Any] | None = None
    ) -> list[Any]: ...
    def submit(self, arrays: list[Any], timeout: float | None) -> Future[list[Any]]: ...
    def stats(self) -> dict[str, dict[str, Any]]: ...
