"""Write pushes and pops into Inductor's wrapper code, once fusion and ordering are final."""

import hashlib
from pathlib import Path
from typing import Any

from torch._inductor import codecache, output_code, scheduler
from torch._inductor.virtualized import V

from ...internals.patching import around
from ..plan import runtime, tags
from ..plan.attribution import tags_of_kernels
from ..plan.script import Script
from ..support import give_up

_WRITER = "_compat_nvtx_writer"
_ENCLOSING = "_compat_nvtx_enclosing"
# The subgraphs of torch.cond and while_loop. Others may be shared by calls in different ranges.
_BRANCHES = ("true_subgraph", "false_subgraph", "cond_subgraph", "body_subgraph")


class _Writer:
    """Writes the lines of one generated function."""

    def __init__(self, script: Script, kernels: list[Any]) -> None:
        self.script = script
        self.index = {id(kernel): index for index, kernel in enumerate(kernels)}

    def before(self, owner: Any, kernel: Any) -> None:
        index = self.index.get(id(kernel))
        if index is None:
            return
        if line := self.script.before(index):
            owner.flush()  # C++ loops wait to be launched together with the next ones
            V.graph.wrapper_code.writeline(line)
        for subgraph in _subgraphs(kernel.node):
            setattr(subgraph.graph, _ENCLOSING, self.script.current)


def _subgraphs(operation: Any) -> list[Any]:
    found = [getattr(operation, name, None) for name in _BRANCHES]
    return [
        subgraph
        for subgraph in (*found, *(getattr(operation, "branches", None) or ()))
        if subgraph is not None
    ]


def _writer_for(owner: Any, kernels: list[Any]) -> _Writer | None:
    graph = root = V.graph
    depth = 0
    while getattr(root, "parent", None) is not None:
        root, depth = root.parent, depth + 1
    if root.cpp_wrapper or getattr(root, "fx_wrapper", False) or (depth and _ENCLOSING not in vars(graph)):
        return None
    if not any(node.meta.get(tags.KEY, tags.OUTSIDE) != tags.OUTSIDE for node in graph.module.graph.nodes):
        return None
    kernels = [kernel for kernel in kernels if not isinstance(kernel, scheduler.NopKernelSchedulerNode)]
    found = tags_of_kernels(kernels, owner.nodes, graph.module.graph)
    training = not (root.is_backward or root.is_inference)
    script = Script(
        found,
        f"_nvtx_{depth}",
        backward=root.is_backward,
        has_backward=training,
        enclosing=vars(graph).get(_ENCLOSING, tags.OUTSIDE),
    )
    return _Writer(script, kernels)


def _format_version() -> str:
    """Changes with any of our code that shapes the generated code, so no upgrade meets a stale cache."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def install() -> None:
    version = _format_version()
    # First, and looked up before anything is patched: code with ranges must never be cached without them.
    patch_hash = around(codecache.FxGraphHashDetails, "__init__")
    patch_call = around(output_code.CompiledFxGraph, "__call__")
    patch_visit = around(scheduler.Scheduler, "enter_context")
    patch_codegen = around(scheduler.Scheduler, "_codegen")

    @patch_hash
    def hash_details(original: Any, details: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        original(details, module, *args, **kwargs)
        nodes = enumerate(tags.nodes_of(module)) if module is not None else ()
        if found := [f"{index}:{node.meta[tags.KEY]}" for index, node in nodes if tags.KEY in node.meta]:
            details.compat_nvtx = f"{version} {found}"

    patch_call(runtime.call_and_unwind)

    @patch_visit
    def enter_context(original: Any, owner: Any, kernel: Any) -> Any:
        if writer := vars(owner).get(_WRITER):
            try:
                writer.before(owner, kernel)
            except Exception as error:
                give_up("Inductor", error)
                # Whatever is open would be charged with all the kernels that follow.
                V.graph.wrapper_code.writeline(writer.script.closing())
                setattr(owner, _WRITER, None)
        return original(owner, kernel)

    @patch_codegen
    def codegen(original: Any, owner: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            writer = _writer_for(owner, args[0] if args else kwargs.get("nodes", owner.nodes))
            for line in writer.script.opening() if writer else ():
                V.graph.wrapper_code.writeline(line)
        except Exception as error:
            give_up("Inductor", error)
            writer = None
        setattr(owner, _WRITER, writer)
        result = original(owner, *args, **kwargs)
        if writer := vars(owner).pop(_WRITER):
            V.graph.wrapper_code.writeline(writer.script.closing())
        return result
