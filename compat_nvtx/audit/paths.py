"""Tell the user's source files from those of torch, Python and this library."""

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
    """Return the file's path relative to site-packages, or None if it is not installed there."""
    found = _INSTALLED.fullmatch(filename)
    return found[1].replace("\\", "/") if found else None


@functools.cache
def is_users(filename: str) -> bool:
    """Return whether the file is user code: anything outside torch, nvtx, the stdlib and this library."""
    if filename.startswith((*_OURS, *_GENERATED)):
        return False
    if (installed := installed_path(filename)) is not None:
        return not installed.startswith("nvtx/")
    return not filename.startswith(sysconfig.get_path("stdlib") + os.sep)


def short_path(filename: str) -> str:
    """Return the path relative to the working directory, if the file is inside it."""
    path = Path(filename)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else filename
