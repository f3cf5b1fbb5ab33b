"""Write each generated kernel's ops, sizes and source lines into a comment above its call.

torch's profiler cannot see these, so ours reads the comment to count FLOPs and bytes. A comment travels
through the compile caches with its code, and costs nothing when that runs. Sizes are written as Python
expressions of the function's own symbols, so they hold for dynamic shapes.
"""

import base64
import json
import math
import sys
from collections import defaultdict
from itertools import repeat
from typing import Any

import torch

from ...internals.fallbacks import warning_on_failure
from ...internals.op_kinds import FLEX, FLEX_BACKWARD, has_no_flops
from ...util.weak import WeakTable
from ..plan import traced_lines
from ..plan.attribution import is_anchor, work_of_kernels

COMMENT = "# _nvtx_facts_1 "
"""The comment's prefix. Other versions may load cached code, so change the number if the format changes."""
_LOSS = "generated kernels will have no FLOPs, bytes or source lines"
_WORK = "_compat_nvtx_work"
_MATMULS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::mv", "aten::addmv", "aten::dot")

Size = int | str
_compiled = WeakTable[Any, str]()
"""Maps each compiled graph that holds its source code to its cache key."""


def remember_source(compiled: Any) -> None:
    """Keep track of a compiled graph's source, as Inductor deletes the file when caches are off."""
    with warning_on_failure("costs", _LOSS):
        if getattr(compiled, "source_code", None):
            _compiled[compiled] = compiled.cache_key


def source_of(module_name: str) -> str | None:
    key = module_name.rpartition(".")[2]
    return next((each.source_code for each in _compiled.keys() if _compiled[each] == key), None)


def write_facts(scheduler: Any, kernel: Any, graph: Any) -> None:
    """Write a kernel's ops, sizes and source lines into a comment in the wrapper code of ``graph``.

    A library call gets only its source lines, since the profiler sees the rest.
    """
    with warning_on_failure("costs", _LOSS):
        is_nothing = isinstance(kernel, sys.modules["torch._inductor.scheduler"].NopKernelSchedulerNode)
        if is_nothing or graph.cpp_wrapper or getattr(graph, "fx_wrapper", False):
            return
        if _WORK not in vars(scheduler):
            setattr(scheduler, _WORK, work_of_kernels(scheduler.nodes, graph.module.graph))
        work, served = vars(scheduler)[_WORK].get(id(kernel), ([], []))
        facts: dict[str, object] = {"lines": list(traced_lines.note(served))}
        if not kernel.is_extern():
            facts |= _generated_kernel_facts(kernel, work, scheduler, graph)
            # Emit the batched C++ loops now, as Inductor is about to. Otherwise their call would come after
            # this comment, and be taken for this kernel.
            if kernel.is_template() or kernel.get_device() != scheduler.current_device:
                scheduler.flush()
        text = json.dumps(facts, separators=(",", ":"))
        graph.wrapper_code.writeline(COMMENT + base64.b64encode(text.encode()).decode())


def _generated_kernel_facts(kernel: Any, work: list[Any], scheduler: Any, graph: Any) -> dict[str, object]:
    products = [node for node in work if _is_a_decomposed_matmul(node)]
    return {
        "device": kernel.get_device().type,
        "ops": list(dict.fromkeys(_name(node.meta.get("original_aten") or node.target) for node in work)),
        "matmuls": [_matmul(node, graph) for node in work if _multiplies(node)],
        "products": [_size(node.meta["val"].numel(), graph) for node in products],
        "buffers": [
            [_dtype(graph.get_dtype(name)), _sizes(graph.get_buffer(name).get_size(), graph), accessed]
            for (name, _), accessed in _accesses(kernel, scheduler, graph).items()
        ],
    }


def _multiplies(node: Any) -> bool:
    """Return whether the node is a matmul, convolution or attention.

    ``is_anchor`` goes by name, so it also matches ops that have no FLOPs, such as linear interpolation.
    """
    return is_anchor(node) and not has_no_flops(_name(node.target))


def _matmul(node: Any, graph: Any) -> list[object]:
    """Return the op's name and a description of its arguments, from which the profiler counts FLOPs."""
    name = _name(node.target)
    if name not in (FLEX, FLEX_BACKWARD):
        return [name, _argument(node.args, graph)]
    mask = next(each for each in node.args if isinstance(each, tuple) and len(each) > 4)
    counts = [each for each in mask if isinstance(each, torch.fx.Node) and _is_a_count_of_blocks(each)]
    block_sizes = [each for each in mask if isinstance(each, int)][-2:]
    # FlexAttention's `BlockMask` counts partial and full blocks per row, and then again per column. The first
    # half is enough to compute its sparsity.
    variables = [
        each.name if each.op == "placeholder" else None for each in counts[: max(len(counts) // 2, 1)]
    ]
    return [
        name,
        [*map(_argument, node.args[:3], repeat(graph)), {"counts": variables, "block": block_sizes}],
    ]


def _is_a_count_of_blocks(node: Any) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dim() == 3


def _is_a_decomposed_matmul(node: Any) -> bool:
    """Return whether the node is the ``mul`` of a matmul that Inductor split into ``mul`` and ``sum``."""
    return (
        _name(node.meta.get("original_aten")) in _MATMULS
        and _name(node.target) == "aten::mul"
        and all(isinstance(each, torch.fx.Node) for each in node.args)
    )


def _accesses(kernel: Any, scheduler: Any, graph: Any) -> dict[tuple[str, bool], list[Size] | None]:
    """Map ``(buffer, is_write)`` to the element count of each access, or to None for the whole buffer."""
    parts = kernel.get_nodes()
    inside = {part.get_name() for part in parts} | {kernel.get_name()}
    written = {access.name for part in parts for access in part.read_writes.writes}

    def is_stored(name: str) -> bool:
        return any(user.node.get_name() not in inside for user in scheduler.name_to_buf[name].users)

    found: defaultdict[tuple[str, bool], dict[Any, Size]] = defaultdict(dict)
    whole: dict[tuple[str, bool], None] = {}
    for part in parts:
        reads = [(each, False) for each in part.read_writes.reads if each.name not in written]
        writes = [(each, True) for each in part.read_writes.writes if is_stored(each.name)]
        for access, is_write in sorted(reads + writes, key=lambda each: each[1]):
            if type(access).__name__ == "MemoryDep":
                found[access.name, is_write][access.index] = _size(_elements(access), graph)
            elif type(access).__name__ == "StarDep" and part.is_template():
                # Outside templates, a `StarDep` only orders kernels and accesses no data.
                whole[access.name, is_write] = None
    return {**whole, **{key: list(each.values()) for key, each in found.items() if key not in whole}}


def _elements(access: Any) -> Any:
    """Return the number of elements accessed, ignoring loops that the index does not depend on."""
    used, is_gathered = access.index.free_symbols, access.is_indirect()
    loops = zip(access.var_names, access.size, strict=False)
    return math.prod(size for variable, size in loops if is_gathered or variable in used)


def _argument(value: Any, graph: Any) -> object:
    value = value.meta.get("val") if isinstance(value, torch.fx.Node) else value
    if isinstance(value, torch.Tensor):
        return {"dtype": _dtype(value.dtype), "shape": _sizes(value.shape, graph)}
    if isinstance(value, list | tuple):
        return [_argument(each, graph) for each in value]
    return value if isinstance(value, int | float) else None


def _sizes(sizes: Any, graph: Any) -> list[Size]:
    return [_size(size, graph) for size in sizes]


def _size(size: Any, graph: Any) -> Size:
    size = size.node.expr if isinstance(size, torch.SymInt) else size
    if isinstance(size, int) or size.is_Integer:
        return int(size)
    printer = sys.modules["torch._inductor.codegen.common"].PythonPrinter()
    return str(printer.doprint(graph.sizevars.simplify(size)))


def _dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _name(target: Any) -> str:
    schema = getattr(target, "_schema", None)
    return str(schema.name if schema else getattr(target, "__name__", target))
