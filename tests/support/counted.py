"""The paths and counts of a timed process, with the eager run as the judge."""

import io

import torch

from compat_nvtx import timing


def take_counts():
    found = {"/".join(row.path): row.count for row in timing.report()}
    timing.reset()
    return found


def table():
    timing.print_report(file=(printed := io.StringIO()))
    return printed.getvalue()


def counts_of(function, *calls):
    """``calls`` are tuples of arguments."""
    timing.reset()
    for args in calls or [(torch.eye(2),)]:
        function(*args)
    return take_counts()


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **options)


def assert_as_eager(function, *calls, backend="aot_eager", **options):
    eager = counts_of(function, *calls)
    assert counts_of(compiled(function, backend, **options), *calls) == eager != {}
    return eager
