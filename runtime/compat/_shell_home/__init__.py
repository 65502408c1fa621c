"""The `__file__` and `__path__` of the modules that `install()` makes. It must hold no others."""
