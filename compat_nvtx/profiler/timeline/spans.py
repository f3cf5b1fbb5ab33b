"""Recognize the annotations, module calls and user's functions in a trace by their names."""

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
    """This identifies a module's instance, or is a function's ``FILE:LINE``."""


def span_of_annotation(name: str, start: int, end: int) -> Span:
    if _OF_THE_COMPILER.fullmatch(name):  # the graph's hash would keep two runs from having a row in common
        name = "compiled graph"
    elif name.startswith("enumerate(DataLoader)"):
        name = "data loading (no workers)" if "_SingleProcess" in name else "data loading"
    return Span("annotation", name, start, end)


def span_of_function(name: str) -> Span | None:
    """Return a span with no times yet, or None for a function of torch or the standard library."""
    if name.startswith("nn.Module: ") and (module := _MODULE.fullmatch(name)):
        return Span("module", module[1], 0, 0, identity=name)
    if (place := _place_of(name)) is None:
        return None
    line, function = place
    return Span("function", function, 0, 0, identity=line)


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
