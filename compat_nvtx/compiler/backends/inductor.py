"""Write pushes and pops into Inductor's wrapper code, once fusion and ordering are final."""

import sys
from itertools import count
from typing import Any

from ...internals.fallbacks import warn_of_lost_feature
from ...internals.patches import Hook, around
from ..plan import cpp, outcome, python, rewrites, sharing, tags
from ..plan.attribution import LOST_ORIGINS, tags_of_kernels
from ..plan.plan import Plan, Spelling, cuda_devices, find_boundaries
from .kernel_facts import remember_source, write_facts

_STAGE = "Inductor"
_WRITER = "_compat_nvtx_writer"
_WRITTEN = "_compat_nvtx_written"
_PLANS = "_compat_nvtx_plans"
_ENCLOSING = "_compat_nvtx_enclosing"
# These attributes hold the subgraphs of `torch.cond` and `while_loop`. Other subgraphs may be shared by calls
# in different ranges.
_BRANCHES = ("true_subgraph", "false_subgraph", "cond_subgraph", "body_subgraph")


def _lowering() -> Any:
    """Return the ``GraphLowering`` that Inductor is working on."""
    return sys.modules["torch._inductor.virtualized"].V.graph


def _write_lines(lines: list[str]) -> None:
    for line in lines:
        _lowering().wrapper_code.writeline(line)


class _BoundaryWriter:
    """Writes the range code into one function of Inductor's wrapper code.

    ``write_function`` creates it with the planned boundaries. ``before`` is called as the scheduler reaches
    each kernel, and ``close`` writes the finished plan into the module's header.
    """

    def __init__(
        self,
        spelling: Spelling,
        plan: Plan,
        kernels: list[Any],
        boundaries: dict[int, tuple[str, int | None]],
    ) -> None:
        """Start the function. ``plan`` begins empty, and gains each boundary as it is written."""
        self._plan, self._boundaries, self._spelling = plan, boundaries, spelling
        self.unvisited = {id(kernel): index for index, kernel in enumerate(kernels)}
        self._is_open = True
        wrapper = _lowering().wrapper_code
        while hasattr(wrapper, "parent_wrapper"):
            wrapper = wrapper.parent_wrapper
        self._header = wrapper.header
        self._header.writelines(spelling.placeholder())
        _write_lines(spelling.opening())

    def before(self, scheduler: Any, kernel: Any) -> None:
        """Write the boundary before ``kernel``, if any, and tell its subgraphs which ranges enclose them."""
        index = self.unvisited.pop(id(kernel), None)
        if index is None or not self._is_open:
            return
        if boundary := self._boundaries.get(index):
            # Inductor batches C++ loops, so emit the pending ones before the ranges change.
            scheduler.flush()
            self._write(self._plan.with_boundary(*boundary))
        for subgraph in _subgraphs(kernel.node):
            setattr(
                subgraph.graph, _ENCLOSING, self._plan.tags[-1] if self._plan.tags else self._plan.enclosing
            )

    def after_stream_switch(self) -> None:
        """Add a boundary after a stream switch, so that timing moves to the new stream."""
        plan = self._plan
        if self._is_open and plan.devices:
            self._write(plan._replace(switches_streams=True).with_boundary(plan.tags[-1], plan.devices[-1]))

    def _write(self, plan: Plan) -> None:
        _write_lines(self._spelling.boundary(plan))
        self._plan = plan

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            _write_lines(self._spelling.closing())
            self._header.writelines(self._spelling.definition(self._plan))


def _subgraphs(operation: Any) -> list[Any]:
    found = [getattr(operation, name, None) for name in _BRANCHES]
    return [
        subgraph
        for subgraph in (*found, *(getattr(operation, "branches", None) or ()))
        if subgraph is not None
    ]


def _root_and_depth(graph: Any) -> tuple[Any, int]:
    depth = 0
    while getattr(graph, "parent", None) is not None:
        graph, depth = graph.parent, depth + 1
    return graph, depth


def _wants_ranges(root: Any) -> bool:
    # Skip the constant-folding graph, which runs only once, when an AOTInductor package is loaded. The
    # attribute `fx_wrapper` is missing before torch 2.9.
    return not (root.is_const_graph or getattr(root, "fx_wrapper", False)) and tags.has_tags(root.module)


def _spelling_for(root: Any) -> Spelling | None:
    """Return the code generator for this kind of wrapper, or None if the NVTX header is missing."""
    number = next(vars(root).setdefault(_PLANS, count()))
    if not root.cpp_wrapper:
        return python.Python(number)
    if not root.aot_mode:
        return cpp.ForPython(number)
    if header := cpp.find_header():
        return cpp.ForNvtx(number, header)
    outcome.notes().unsupported = True
    outcome.warn_missing("AOTInductor needs NVTX's header; install it with `pip install nvidia-nvtx`")
    return None


def _writer_for(scheduler: Any, kernels: list[Any]) -> _BoundaryWriter | None:
    """Plan the boundaries for ``kernels`` and return their writer, or None if they get no ranges."""
    graph = _lowering()
    root, depth = _root_and_depth(graph)
    if not _wants_ranges(root) or (spelling := _spelling_for(root)) is None:
        return None
    if depth and not root.aot_mode and sharing.is_region(graph.module):
        vars(graph).setdefault(_ENCLOSING, tags.OUTSIDE)
    if depth and _ENCLOSING not in vars(graph):
        outcome.warn_of_subgraph(graph.module, graph.parent.module.graph)
        return None
    does_nothing = sys.modules["torch._inductor.scheduler"].NopKernelSchedulerNode
    plan = Plan(
        enclosing=vars(graph).get(_ENCLOSING),
        backward=bool(root.is_backward),
        has_backward=not (root.is_backward or root.is_inference),
        is_part=len(kernels) < len(scheduler.nodes),
    )
    kernels = [kernel for kernel in kernels if not isinstance(kernel, does_nothing)]
    found = tags_of_kernels(kernels, scheduler.nodes, graph.module.graph)
    devices = cuda_devices((kernel.get_device() for kernel in kernels), graph.module.graph)
    return _BoundaryWriter(spelling, plan, kernels, find_boundaries(found, devices, plan.enclosing))


@around(
    "torch._inductor.scheduler:Scheduler._codegen",
    purpose="plan a generated function",
    cause="Inductor's hooks cannot write lines into its wrapper code",
    stage=_STAGE,
)
def write_function(scheduler: Any, nodes: list[Any] | None = None, *_: object, **__: object) -> Hook:
    writer = _writer_for(scheduler, scheduler.nodes if nodes is None else nodes)
    if writer is None:
        return None
    setattr(scheduler, _WRITER, writer)
    try:
        yield
    finally:
        delattr(scheduler, _WRITER)
    writer.close()
    setattr(_lowering(), _WRITTEN, True)
    outcome.notes().written = True
    if writer.unvisited:
        write_boundary.fail("it generated a kernel without passing our hook")
    return None


@around(
    "torch._inductor.scheduler:Scheduler.enter_context",
    purpose="write pushes and pops, and what it costs, before a kernel",
    cause="Inductor has no hook before it writes a kernel's call",
    stage=_STAGE,
)
def write_boundary(scheduler: Any, node: Any, *_: object, **__: object) -> None:
    if writer := vars(scheduler).get(_WRITER):
        try:
            writer.before(scheduler, node)
        except Exception:
            # Otherwise the open ranges would include all the remaining kernels.
            writer.close()
            raise
    write_facts(scheduler, node, _lowering())


@around(
    "torch._inductor.scheduler:Scheduler.generate_stream_ctx_switching",
    purpose="time a kernel on the stream that it runs on",
    cause="Inductor switches streams after the point at which a boundary is written",
    since=(2, 13),
    stage=_STAGE,
    loss="compiled code that uses several streams will be timed on the wrong ones",
)
def follow_stream(scheduler: Any, *_: object, **__: object) -> Hook:
    before = scheduler.current_stream_idx
    yield
    if scheduler.current_stream_idx != before and (writer := vars(scheduler).get(_WRITER)):
        writer.after_stream_switch()
    return None


@around(
    "torch._inductor.scheduler:Scheduler.finalize_multi_template_buffers",
    purpose="remember where a matmul came from when autotuning gives it to a library",
    cause="the node that takes the template's place has no origins",
    until=(2, 11),
    stage=_STAGE,
)
def keep_origins(scheduler: Any, *_: object, **__: object) -> Hook:
    before = [kernel.node for kernel in scheduler.nodes]
    yield
    for old, kernel in zip(before, scheduler.nodes, strict=True):
        if kernel.node is not old:
            setattr(kernel.node, LOST_ORIGINS, old.get_origins())
    return None


def _write_end(wrapper: Any, result: Any, *_: object, **__: object) -> Hook:
    """Append ``END_OF_MODULE`` to the generated module, and check that the earlier patches ran."""
    graph = _lowering()
    if (
        hasattr(wrapper, "parent_wrapper")
        or _root_and_depth(graph)[1]
        or graph.aot_mode
        or not _wants_ranges(graph)
    ):
        return None
    yield
    result.writeline(python.END_OF_MODULE)
    if graph.scheduler.nodes and _WRITTEN not in vars(graph):
        write_function.fail("it generated a function without passing our hook")
    if outcome.notes().compiling_tags:  # false if `GraphLowering` is used directly, which runs no passes
        rewrites.require_watched_passes()
    return None


_ENDS = [
    around(
        f"torch._inductor.codegen.{wrapper}.generate_end",
        purpose="make generated code close its ranges after an exception",
        cause="Inductor has no hook at the end of a generated module",
        stage=_STAGE,
    )(_write_end)
    for wrapper in ("wrapper:PythonWrapperCodegen", "cpp_wrapper_cpu:CppWrapperCpu")
]


@around(
    "torch._inductor.compile_fx:_compile_fx_inner",
    purpose="check Inductor's outcome",
    cause="Inductor has no hook that sees both a graph and its code",
    stage=_STAGE,
)
def check_outcome(gm: Any, *_: object, **options: Any) -> Hook:
    with outcome.keeping_notes():
        has_tags = outcome.receive(gm, backward=bool(options.get("is_backward")))
        if has_tags and options.get("fx_wrapper"):
            outcome.notes().unsupported = True
            outcome.warn_missing("fx_wrapper has no place for them")
        compiled = yield
        remember_source(compiled)
        if has_tags:
            require_ranges(compiled)
    return None


def require_ranges(compiled: Any) -> None:
    """Warn if Inductor's code for a tagged graph, whether new or from a cache, has no ranges."""
    # An AOTInductor package has no `source_code`.
    noted, source = outcome.notes(), getattr(compiled, "source_code", None)
    if not (noted.unsupported or (noted.written if source is None else python.END_OF_MODULE in source)):
        warn_of_lost_feature(_STAGE, "its code holds no range")


PATCHES = (write_function, write_boundary, *_ENDS, check_outcome, keep_origins, follow_stream)
