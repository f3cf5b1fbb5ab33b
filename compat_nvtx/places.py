"""Which source files are the user's or their libraries', and how a file is named in a table."""

import functools
import os
import sys
import sysconfig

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
