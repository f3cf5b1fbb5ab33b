"""What is installed. Torch-TensorRT is never imported: that takes seconds and starts CUDA."""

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
    torch: str
    torch_tensorrt: str | None
    """None if absent; ``UNREADABLE`` if present without a version."""


def parse_release(version: str) -> Release | None:
    """Major and minor. Pre-releases count as their release: NGC ships 2.13 as ``2.13.0a0``."""
    try:
        parsed = Version(version)
    except (InvalidVersion, ValueError) as error:
        reraise_from_handler(error)
        # Jetson's "2.0.0.nv23.05" is not PEP 440.
        start = re.match(r"\s*v?([0-9]{1,9})\.([0-9]{1,9})(?![0-9])", version)
        return (int(start[1]), int(start[2])) if start else None
    return parsed.major, parsed.minor


TORCH = parse_release(str(torch.__version__)) or (99, 0)
"""An unreadable version counts as new, so that what it lacks is noticed and warned of."""


def distribution_version(name: str) -> str | None:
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
