"""The errors that fairsoft raises on purpose. Each message gives the cause and the remedy."""

COULD_NOT_RUN = 2  # the exit status after any error


class FairsoftError(Exception):
    """A run could not go on. The command line shows the message without a traceback."""


class InputError(FairsoftError, ValueError):
    """The config, the arguments or the data are wrong, so trying again cannot help."""


class UnavailableError(FairsoftError):
    """A database or a service did not answer, and may well answer later."""
