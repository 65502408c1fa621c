"""GPU kernels for the primitives. Importing this package adds them to the kernel table.

The Python files choose and launch kernels, and need no GPU to import; the .cu files are compiled when first used.
"""

from . import conv, image, reduce, strided  # noqa: F401
