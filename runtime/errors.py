"""The errors that the runtime raises for what users give it."""


class ModelError(ValueError):
    """A ValueError: a model cannot be loaded. The message names the file or op, and the cause."""

    __module__ = "oarlock.runtime"


class InputError(ValueError):
    """A ValueError: a run's inputs don't fit the model. The message names the input or op, and the cause."""

    __module__ = "oarlock.runtime"
