"""Places in the running program: whose a source file is, its name in a table, and a frame's variables."""

import functools
import inspect
import os
import sys
import sysconfig
from types import FrameType
from typing import Any

import torch

_PACKAGES = os.path.dirname(os.path.dirname(torch.__file__))
_TOOLS = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(__file__),
        *(os.path.join(_PACKAGES, name) for name in ("torch", "triton", "sympy", "networkx")),
    )
)
_STANDARD = sysconfig.get_path("stdlib")
# Each dataclass has code from "<string>" too, so that is the user's only under `python -c`.
_TYPED = ("<stdin>", "<ipython-input", "<python-input", *["<string>"] * ("-c" in sys.orig_argv))


@functools.lru_cache(4096)
def is_a_tool(file: str) -> bool:
    """Whether the file is Python's, ours, torch's or that of a library that torch compiles with."""
    if file.startswith("<"):
        return not file.startswith(_TYPED)
    return file.startswith(_TOOLS) or (file.startswith(_STANDARD) and "-packages" not in file)


def short_file(file: str) -> str:
    """The file as an import would find it, without the folders of this machine."""
    inside = (os.path.join(os.path.abspath(each), "") for each in sys.path if isinstance(each, str))
    folder = max((each for each in inside if file.startswith(each)), key=len, default=None)
    return file.removeprefix(folder) if folder else os.path.basename(file)


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, reading them leaves a copy on the frame, which would keep a deleted model alive."""
    copy, code = frame.f_locals, frame.f_code
    found = dict(copy)
    # A fourth reference is the program's own, from `locals()`.
    if type(copy) is dict and code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(copy) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            copy.pop(name, None)
    return found
