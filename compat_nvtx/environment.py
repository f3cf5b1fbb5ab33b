"""Detect the installed versions of torch and Torch-TensorRT.

Torch-TensorRT is never imported, because that takes seconds and initializes CUDA.
"""

import re
from importlib import metadata, util
from typing import NamedTuple

import torch
from packaging.version import InvalidVersion, Version

from .util.signals import reraise_from_handler

Release = tuple[int, int]

TENSORRT_DISTRIBUTIONS = ("torch-tensorrt", "torch-tensorrt-rtx")
UNREADABLE = "unreadable"


class Environment(NamedTuple):
    """The installed versions that decide which range implementation is used."""

    torch: str
    torch_tensorrt: str | None
    """This is None if it is not installed, and ``UNREADABLE`` if its version cannot be read."""


def parse_release(version: str) -> Release | None:
    """Return the major and minor version, or None if they cannot be parsed.

    A pre-release counts as its release, because NGC ships 2.13 as ``2.13.0a0``.
    """
    try:
        parsed = Version(version)
    except (InvalidVersion, ValueError) as error:
        reraise_from_handler(error)
        # Jetson's "2.0.0.nv23.05" is not PEP 440.
        start = re.match(r"\s*v?([0-9]{1,9})\.([0-9]{1,9})(?![0-9])", version)
        return (int(start[1]), int(start[2])) if start else None
    return parsed.major, parsed.minor


TORCH = parse_release(str(torch.__version__)) or (99, 0)
"""An unreadable torch version is treated as the newest, so that a missing internal causes a warning."""


def distribution_version(name: str) -> str | None:
    """Return a package's version, None if it is not installed, or ``UNREADABLE``."""
    try:
        return metadata.distribution(name).metadata["Version"] or UNREADABLE
    except metadata.PackageNotFoundError:
        return None
    except Exception as error:
        reraise_from_handler(error)
        return UNREADABLE


def _torch_tensorrt_version() -> str | None:
    versions = [found for name in TENSORRT_DISTRIBUTIONS if (found := distribution_version(name))]
    if versions:
        # Both distributions own the same files, so with two installed the older may be the one in use.
        return min(versions, key=lambda version: parse_release(version) or (0, 0))
    try:
        spec = util.find_spec("torch_tensorrt")
    except Exception as error:
        reraise_from_handler(error)
        return UNREADABLE
    # A spec with no origin is a stray folder, such as an uninstall leaves behind.
    return UNREADABLE if spec and spec.origin else None


def detect_environment() -> Environment:
    return Environment(torch=str(torch.__version__), torch_tensorrt=_torch_tensorrt_version())
