"""Classify and shorten source file paths, and read a frame's local variables without side effects."""

import contextlib
import functools
import gc
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from ..util.signals import ignoring

_PACKAGES = os.path.dirname(os.path.dirname(torch.__file__))
_TOOLS = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(os.path.dirname(__file__)),
        *(os.path.join(_PACKAGES, name) for name in ("torch", "triton", "sympy", "networkx")),
    )
)
_STANDARD = sysconfig.get_path("stdlib")
_TYPED = ("<stdin>", "<ipython-input", "<python-input")
_WAYS_TO_TAKE_LOCALS = frozenset({"locals", "vars", "f_locals", "getargvalues"})


@functools.lru_cache(4096)
def is_framework_file(file: str) -> bool:
    """Return whether the file belongs to Python, this package, torch, or a library torch compiles with."""
    if file == "<string>":  # dataclasses generate code with this file name too
        return "-c" not in sys.orig_argv
    if file.startswith("<"):
        return not file.startswith(_TYPED)
    return file.startswith(_TOOLS) or (file.startswith(_STANDARD) and "-packages" not in file)


@functools.lru_cache(4096)
def is_users_file(file: str) -> bool:
    """Return whether the file is the user's own, and no part of an installed package."""
    return not is_framework_file(file) and "-packages" not in file and "torchinductor_" not in file


def short_file(file: str) -> str:
    """Return the file's path relative to its import root or the working directory, for display.

    Parent directories are left out, since they could reveal the user's name.
    """
    if (cell := _name_of_cell(file)) is not None:
        return cell
    if file.startswith("<"):
        return file
    with ignoring(OSError):  # the working folder is gone
        path = Path(os.path.abspath(file))
        roots = {Path(os.path.abspath(each)) for each in [*sys.path, "."] if isinstance(each, str)}
        # A path from one of these would hold the user's name.
        roots -= set(Path(os.path.expanduser("~")).parents)
        root = next((folder for folder in path.parents if folder in roots), None)
        return path.relative_to(root or _folder_of_package(path)).as_posix()
    return os.path.basename(file)


def _name_of_cell(file: str) -> str | None:
    """Return the display name of an IPython cell, whose file name is meaningless, or None."""
    with ignoring(AttributeError, KeyError):
        name = sys.modules["IPython"].get_ipython().compile.format_code_name(file)
        return None if name is None else " ".join(name)
    return None


def _folder_of_package(path: Path) -> Path:
    """Return the folder above the file's top package. An editable install may not be on ``sys.path``."""
    return next((each for each in path.parents if not (each / "__init__.py").exists()), path.parent)


def shares_its_variables(code: CodeType) -> bool:
    """Return whether the function may hold its ``locals()`` dict, which reading it would refresh."""
    is_a_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
    return sys.version_info < (3, 13) and is_a_function and may_take_its_locals(code)


def may_take_its_locals(code: CodeType) -> bool:
    return not _WAYS_TO_TAKE_LOCALS.isdisjoint(code.co_names)


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Disable garbage collection in the block.

    Python 3.11 can crash if it collects while creating another thread's frame object.
    """
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Return the frame's variables, or an empty dict if reading them could affect the program."""
    code = frame.f_code
    if shares_its_variables(code):
        return {}
    variables = frame.f_locals
    if not code.co_flags & inspect.CO_OPTIMIZED:  # a class's body can have any mapping
        return variables.copy() if type(variables) is dict else {}
    found = dict(variables)
    # Before Python 3.13, reading them leaves a copy on the frame, which would keep a deleted model alive.
    # A fourth reference means that a debugger is using that copy.
    if type(variables) is dict and sys.getrefcount(variables) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return found
