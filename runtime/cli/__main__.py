"""`python -m oarlock.runtime.cli`."""

import sys

from ._main import main

if __name__ == "__main__":
    sys.exit(main())
