"""Parse compiler-generated code to find which line launches each kernel, and its original source lines."""

import base64
import json
import linecache
import math
import re
from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch

from ...compiler.backends.kernel_facts import COMMENT, source_of
from ...compiler.plan import traced_lines
from ...internals import op_kinds
from ...internals.places import is_framework_file
from ..record.costs import dtype_of
from ..record.merging import sum_if_known
from . import op_flops
from .marks import Lines
from .op_costs import Work, call_of
from .op_events import Argument
from .op_results import allows_tf32

_DEFINITION = re.compile(r"(\w+) = async_compile\.\w+\(")
_FIRST_NAME = re.compile(r"\s+(\w+)(?=\(|\.\w+\(|[ :])")
_SYMBOL = re.compile(r"\b(?:[a-z]+\d+(?:_1)?|primals_\d+)\b")
_PACKAGE = "(AOTInductor package)"
_OPAQUE = {
    ("torch.cuda.graphs", "replay"): "(CUDA graph replay)",
    ("torch.export.pt2_archive._package", "__call__"): _PACKAGE,
    ("torch.export.pt2_archive._package", "boxed_run"): _PACKAGE,
    ("torch._inductor.package.package", "__call__"): _PACKAGE,
}


class GeneratedLaunch(NamedTuple):
    name: str
    facts: list[dict[str, Any]] | None
    """There is one entry per loop in the kernel. It is None without metadata, as when ranges were off."""
    symbols: tuple[str, ...]


class GeneratedCode:
    """This holds the kernel launches and source lines of one file that Inductor or FX generated."""

    def __init__(self) -> None:
        self.lines: dict[int, Lines] = {}
        """This maps each generated line number to the original source lines."""
        self.launches: dict[int, GeneratedLaunch] = {}
        self.reads_locals = False
        self.has_lost_lines = False
        self.has_a_transform = False
        """This is True if the code enters vmap or another ``torch.func`` transform."""

    def add_launch(self, number: int, name: str, facts: list[dict[str, Any]], lines: Lines) -> None:
        words = _SYMBOL.findall(
            str([[each[key] for key in ("buffers", "matmuls", "products")] for each in facts])
        )
        symbols = tuple({word for word in words if not hasattr(torch, word)})  # this excludes dtype names
        self.launches[number] = GeneratedLaunch(name, facts or None, symbols)
        self.lines[number] = tuple(dict.fromkeys(line for each in facts for line in each["lines"])) or lines
        self.reads_locals |= bool(symbols)


def opaque_region_name(frame: FrameType) -> str | None:
    """Return a name for the frame's work if it runs kernels that no Python line launches."""
    if "inductor_entry" in frame.f_globals and _is_inductors(frame):
        return "(Inductor's C++ wrapper)"
    if "async_compile" in frame.f_globals and is_a_graph(frame) and not _source(frame):
        return "(generated code whose file is gone)"
    return _OPAQUE.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name))


def is_a_graph(frame: FrameType) -> bool:
    """Return whether the frame is executing a compiled graph."""
    return frame.f_code.co_name in ("call", "forward") and (_is_inductors(frame) or _is_fxs(frame))


def break_before(frame: Any) -> Lines:
    """Return the line of the graph break before this graph, from the name of Dynamo's resume function."""
    while (frame := frame.f_back) and is_framework_file(frame.f_code.co_filename):
        pass
    found = frame and re.fullmatch(r"torch_dynamo_resume_in_.*_at_(\d+)", frame.f_code.co_name)
    return (f"{frame.f_code.co_filename}:{found[1]}",) if found else ()


def read(frame: FrameType) -> GeneratedCode | None:
    """Parse the frame's file if Inductor or FX generated it, and return None otherwise."""
    if _is_inductors(frame):
        return _of_inductor(_source(frame))
    return _of_fx(_source(frame), frame.f_locals.get("self")) if _is_fxs(frame) else None


def _is_inductors(frame: FrameType) -> bool:
    name = str(frame.f_globals.get("__name__"))
    return name.startswith(("torch._inductor.runtime.compile_tasks.", "torch._inductor.codecache."))


def _is_fxs(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(("<eval_with_key>", "fx_generated"))


def _source(frame: FrameType) -> list[str]:
    kept = source_of(str(frame.f_globals.get("__name__")))
    return kept.split("\n") if kept else linecache.getlines(frame.f_code.co_filename, frame.f_globals)


def _of_fx(source: list[str], module: Any) -> GeneratedCode:
    code = GeneratedCode()
    code.reads_locals = True
    code.has_a_transform = any("_increment_nesting(" in line for line in source)
    nodes = (
        {node.name: node for node in module.graph.nodes} if isinstance(module, torch.fx.GraphModule) else {}
    )
    for number, line in enumerate(source, 1):
        if (first := _FIRST_NAME.match(line)) and first[1] in nodes:
            code.lines[number] = tuple(traced_lines.note([nodes[first[1]]]).values())
    return code


def _of_inductor(source: list[str]) -> GeneratedCode:
    code, waiting, lines = GeneratedCode(), list[dict[str, Any]](), Lines()
    kernels = {found[1] for found in map(_DEFINITION.match, source) if found}
    for number, line in enumerate(source, 1):
        name = first[1] if (first := _FIRST_NAME.match(line)) else None
        if line.lstrip().startswith(COMMENT):
            facts = json.loads(base64.b64decode(line.partition(COMMENT)[2]))
            found = list(map(traced_lines.line_of, facts["lines"]))
            code.has_lost_lines |= None in found
            lines = facts["lines"] = tuple(filter(None, found))
            if "buffers" in facts:
                waiting.append(facts)
        elif name and (name in kernels or f"{name}.run(" in line or (waiting and name == "return")):
            # At a return, the launch was spelled in a way that we do not know.
            code.add_launch(number, "(generated kernel)" if name == "return" else name, waiting, lines)
            waiting = []
        else:
            lines = code.lines[number] = () if line.lstrip().startswith("def ") else lines
    return code


def work_of(launch: GeneratedLaunch, variables: Mapping[str, Any]) -> Work:
    """Return the work of one launch. ``variables`` holds the graph's sizes and attention block masks."""
    if launch.facts is None:
        return Work(launch.name, device="cpu" if launch.name.startswith("cpp") else None)

    def size(expression: int | str) -> int:
        return int(eval(expression, {"math": math}, variables) if isinstance(expression, str) else expression)

    def argument(value: Any) -> Any:
        if isinstance(value, dict) and "shape" in value:
            return Argument(tuple(map(size, value["shape"])), None, value["dtype"])
        return list(map(argument, value)) if isinstance(value, list) else value

    ops, buffers, matmuls, products = (
        [item for facts in launch.facts for item in facts[key]]
        for key in ("ops", "buffers", "matmuls", "products")
    )
    work = Work(launch.name, tuple(dict.fromkeys(ops)), device=launch.facts[0]["device"])
    try:
        shapes = [tuple(map(size, shape)) for _, shape, _ in buffers]
        moved = sum(
            getattr(torch, dtype).itemsize
            * (math.prod(shape) if accessed is None else min(math.prod(shape), sum(map(size, accessed))))
            for (dtype, _, accessed), shape in zip(buffers, shapes, strict=True)
        )
        flops = [_flops_of(name, argument(arguments), variables) for name, arguments in matmuls]
        flops += [2 * size(each) for each in products]
    except NameError:  # a size that the function has no variable for
        return work._replace(flops=None if matmuls or products else 0)
    dtypes = tuple(dtype for dtype, _, _ in buffers)
    work = work._replace(shapes=tuple(shapes), dtypes=dtypes, flops=sum_if_known(flops), bytes_moved=moved)
    if not matmuls:
        return work
    name = matmuls[0][0]
    is_tf32 = work.device == "cuda" and dtype_of(dtypes) == "float32" and allows_tf32(name)
    return work._replace(is_tf32=is_tf32, recomputed=op_flops.recomputed_share(name))


def _flops_of(name: str, arguments: list[Any], variables: Mapping[str, Any]) -> int | None:
    if name not in (op_kinds.FLEX, op_kinds.FLEX_BACKWARD):
        return op_flops.flops_of(name, call_of(name, arguments))
    query, key, value, mask = arguments[:4]
    blocks = _share_of_blocks(mask, key.shape[-2], variables) if isinstance(mask, dict) else None
    return op_flops.flops_of(name, {"query": query, "key": key, "value": value, "blocks": blocks})


def _share_of_blocks(mask: dict[str, Any], keys: int, variables: Mapping[str, Any]) -> float | None:
    """Return the fraction of blocks that are not masked out, or None if the graph builds the mask itself."""
    columns = math.ceil(keys / mask["block"][-1])
    if columns == 1:
        return 1
    if not mask["counts"] or not all(name in variables for name in mask["counts"]):
        return None
    return float(sum(variables[name].double().mean().item() for name in mask["counts"]) / columns)
