import pytest


@pytest.fixture(scope="session")
def gpu():
    """The name of a CUDA device."""
    cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    if not cupy.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda:0"
