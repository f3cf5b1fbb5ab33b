"""The one way to skip by version: ``needs("torch>=2.8", reason)``.

It is a mark. Where the need depends on a test's parameters, pass it to ``skip_unless`` in the test.
"""

import importlib.metadata
import platform

import pytest
from packaging.requirements import Requirement

from compat_nvtx.environment import TORCH


def _version(name):
    if name == "torch":  # a pre-release counts as its release
        return "{}.{}".format(*TORCH)
    return platform.python_version() if name == "python" else importlib.metadata.version(name)


def needs(requirement, reason):
    wanted = Requirement(requirement)
    is_met = wanted.specifier.contains(_version(wanted.name), prereleases=True)
    return pytest.mark.skipif(not is_met, reason=f"needs {requirement}: {reason}")


def skip_unless(need):
    if need.args[0]:
        pytest.skip(need.kwargs["reason"])


inner_ranges = needs("torch>=2.6", "earlier releases carry no range into compiled code")
# From 2.14 this method of `CUDAGraph` ends a capture, and `capture_end` calls it.
END_OF_CAPTURE = "capture_end_pre" if TORCH >= (2, 14) else "capture_end"
