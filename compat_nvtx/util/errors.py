"""The error for bad input."""


class InputError(Exception):
    """A file, a name or a program that cannot be used. The command line prints it and exits with 2."""


def describe(error: BaseException) -> str:
    """An exception in one short line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
