"""Ranges for the backends that run the FX graph itself: ``eager``, ``aot_eager`` and their like."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends import debugging
from torch._dynamo.output_graph import OutputGraph

from ...internals.patching import around
from ..plan import runtime, tags
from ..plan.attribution import is_free, tag_of_work
from ..plan.script import Script
from ..support import give_up

_NODE_COMMENT = re.compile(r"# COUNTER: (\d+)")


def _forward_with_ranges(module: Any, *, backward: bool, has_backward: bool) -> Callable[..., Any] | None:
    """A copy of the module's generated code with our lines in it. The module stays as it is."""
    found = [tag_of_work([] if is_free(node) else [node]) for node in module.graph.nodes]
    if not set(found) - {None, tags.OUTSIDE}:
        return None
    script = Script(found, "_nvtx", backward=backward, has_backward=has_backward)

    def insert(body: list[str]) -> list[str]:
        lines = [f"{line}\n" for line in script.opening()]
        for line in body:
            comment = _NODE_COMMENT.match(line)
            if comment and (move := script.before(int(comment[1]))):
                lines.append(f"{move}\n")
            lines.append(line)
        return lines

    def transformer(current: Any) -> Callable[[list[str]], list[str]]:
        return lambda body: insert(current(body) if current else body)

    try:
        with module.graph.on_generate_code(transformer):
            code = module.graph.python_code(root_module="self")
        forward = torch.fx.graph_module._forward_from_src(code.src, code.globals)
    except Exception as error:
        give_up("FX code generation", error)
        return None
    return lambda *args, **kwargs: runtime.call_and_unwind(forward, module, *args, **kwargs)


def install() -> None:
    @around(OutputGraph, "call_user_compiler")
    def call_user_compiler(original: Any, output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = original(output, module, *args, **kwargs)
        is_forward = getattr(compiled, "__self__", None) is module and compiled.__name__.endswith("forward")
        if (compiled is module or is_forward) and not output.export:
            return _forward_with_ranges(module, backward=False, has_backward=False) or compiled
        return compiled

    @around(debugging, "boxed_nop")
    def boxed_nop(original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = original(module, *args, **kwargs)
        if getattr(compiled, "__name__", None) != "run":  # something that a cache can store
            return compiled
        backward = any(
            node.op == "placeholder" and node.name.startswith("tangents") for node in module.graph.nodes
        )
        forward = _forward_with_ranges(module, backward=backward, has_backward=not backward)
        if forward is None:
            return compiled
        takes_a_list = type(module.graph._codegen).__name__ == "_BoxedCodeGen"

        def run(inputs: list[Any]) -> Any:
            return forward(inputs) if takes_a_list else forward(*inputs)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run
