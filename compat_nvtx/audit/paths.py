"""Whose file is this?"""

import functools
import os
import re
import sysconfig
from pathlib import Path

import torch

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](.*)")
_OURS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__)))
_GENERATED = ("<compat_nvtx", "<frozen", "<eval_with_key")


def installed_path(filename: str) -> str | None:
    """The path within site-packages, for a file that is there."""
    found = _INSTALLED.fullmatch(filename)
    return found[1].replace("\\", "/") if found else None


@functools.cache
def is_users(filename: str) -> bool:
    """Not torch's, nvtx's, Python's or ours. Other installed packages count as the user's model."""
    if filename.startswith((*_OURS, *_GENERATED)):
        return False
    if (installed := installed_path(filename)) is not None:
        return not installed.startswith("nvtx/")
    return not filename.startswith(sysconfig.get_path("stdlib") + os.sep)


def short_path(filename: str) -> str:
    path = Path(filename)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else filename
