"""Errors that a user can act on. The commands print them as one line, without a traceback."""


class TsgenError(ValueError):
    """A `ValueError` for invalid input. Its message states the problem, its location and the fix.

    Examples
    --------
    >>> import tsgen
    >>> try:
    ...     tsgen.impute(42)
    ... except tsgen.TsgenError as error:
    ...     print(str(error).startswith("Expected a pandas"))
    True
    """


class StoppedError(TsgenError):
    """SIGINT or SIGTERM stopped a run that can be resumed."""


class DivergedError(TsgenError):
    """A loss or a gradient became non-finite."""
