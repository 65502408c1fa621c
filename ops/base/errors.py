"""How an op refuses."""


class OperandError(ValueError):
    """An op cannot take these operands or attributes. Any other exception from an op is a bug in oarlock."""
