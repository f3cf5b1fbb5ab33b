"""Define the exception for bad input, and format exceptions for messages."""


class InputError(Exception):
    """A file, a name or a program cannot be used. The command line prints this and exits with status 2."""


def describe(error: BaseException) -> str:
    """Return the exception's type and the first line of its message, truncated."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
