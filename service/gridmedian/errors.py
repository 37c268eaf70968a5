"""Failures that a user can act on. Commands print them as one line."""


class GridmedianError(Exception):
    """The message names the cause and, where there is one, the fix.

    >>> from gridmedian import StreamingKMedian
    >>> try:
    ...     StreamingKMedian(k=0)
    ... except GridmedianError as error:
    ...     print(error)
    k: must be auto, or a whole number from 1 to 1000
    """


class SettingsError(GridmedianError, ValueError):
    """A setting is wrong, or does not fit the input or the stored state."""


class InputError(GridmedianError, ValueError):
    """The input as a whole cannot be read."""


class DamagedStateError(GridmedianError):
    """Stored state is not what was written."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the stored state is damaged: {cause}")


class UnavailableError(GridmedianError):
    """A broker or registry is out of reach for now: the same call may work later."""


class UnsettledError(GridmedianError):
    """The records at hand are too few to show how they are written. Read them again with those that follow."""
