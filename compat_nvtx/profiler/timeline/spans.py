"""The annotations, the calls of modules and the user's functions in a trace."""

import dataclasses
import functools
import re
import sys
from typing import Literal

_MODULE = re.compile(r"nn\.Module: (.*)_\d+")
_FUNCTION = re.compile(r"(.*)\((\d+)\): (.*)")
_TOOLS = {"torch", "triton", "compat_nvtx", *sys.stdlib_module_names}
_OF_THE_COMPILER = re.compile(r"## Call CompiledFxGraph .*")


@dataclasses.dataclass(slots=True, eq=False)
class Span:
    kind: Literal["annotation", "module", "function"]
    name: str
    start: int
    end: int
    identity: str = ""
    """Which object a module is, or a function's ``FILE:LINE``."""


def span_of_annotation(name: str, start: int, end: int) -> Span:
    # The graph's hash would keep two runs from having a row in common.
    return Span("annotation", "compiled graph" if _OF_THE_COMPILER.fullmatch(name) else name, start, end)


def span_of_function(name: str, start: int, end: int) -> Span | None:
    """None for what is Python's or torch's."""
    if module := _MODULE.fullmatch(name):
        return Span("module", module[1], start, end, identity=name)
    if (place := _place_of(name)) is None:
        return None
    line, function = place
    return Span("function", function, start, end, identity=line)


@functools.lru_cache(1 << 16)
def _place_of(name: str) -> tuple[str, str] | None:
    if (found := _FUNCTION.fullmatch(name)) is None or name.startswith("<"):
        return None
    path = found[1].replace("\\", "/")
    if "-packages/" in path:
        path = path.rpartition("-packages/")[2]
    elif re.search(r"/lib/python[\d.]+/|torchinductor_", path):
        return None
    elif path.startswith(("/", "../")) or ":" in path:  # its folders can hold a user's name
        path = path.rpartition("/")[2]
    if path.partition("/")[0].removesuffix(".py") in _TOOLS:
        return None
    return f"{path}:{found[2]}", found[3]
