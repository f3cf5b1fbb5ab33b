"""Watch Torch-TensorRT's partitioner in a dry run: which ops go in which engine, and why others stay out."""

import contextlib
import dataclasses
import importlib
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ...compiler.backends.retracing import MODULES, carrying
from ...compiler.backends.tensorrt import COMPILE, PACKAGE, RETRACE, is_engine_call
from ...compiler.observe.hooks import watch
from ...compiler.plan import frames, tags
from ...compiler.plan.plan import Plan
from ...compiler.plan.targets import Slots, ranges_for
from ...internals.patches import Hook, Instead, temporarily
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...listeners.open_ranges.calls import calls_since, next_order, path_of
from .module_names import ModuleNames

TENSORRT_BACKENDS = ("torch_tensorrt", "tensorrt")
_REJECTION, _ORDER = "compat_nvtx_refusal", "compat_nvtx_order"
_TESTERS = ("_global_partitioner:TorchTensorRTOperatorSupport", "_adjacency_partitioner:OpSupportTester")


class Op(NamedTuple):
    """One op of a partitioned graph, with its ranges, its module and its engine."""

    name: str
    ranges: tuple[str, ...]
    module: str
    engine: int | None
    """The engine's number, counted from 1 across all graphs, or None if the op stays in PyTorch."""
    reason: str
    """Why the op is not in an engine. It is empty if the op is in one."""


@dataclasses.dataclass
class _Graph:
    """The ops of one partitioned graph, and the ranges that were open at its first call."""

    ops: list[tuple[Op, str]]
    """Each op with its tag. The tag is resolved later, since some names are known only at run time."""
    order: int
    """The order number at the start of the audit. Ranges that were opened before it are left out."""
    slots: Slots | None = None
    around: tuple[str, ...] = ()
    """The eager ranges that were open around the graph's call, as happens after a graph break."""

    @never_compiled
    def note_call(self, *_: object) -> None:
        if self.slots is None:
            call_without_dynamo(self._note_ranges)

    def _note_ranges(self) -> None:
        self.slots = frames.thread.frame.slots() if frames.thread.frame else Slots()
        self.around = path_of(calls_since(self.order))


class Partitions:
    """Records the decisions of Torch-TensorRT's partitioner for every graph of a model.

    ``DryRun`` compiles the model inside ``watching``, and then reads ``ops`` to build the table of engines.
    """

    def __init__(self, model: object) -> None:
        self.engines = 0
        self._graphs: list[_Graph] = []
        self._names = ModuleNames(model)
        self._order = next_order()

    def ops(self) -> Iterator[Op]:
        """Yield every op in program order, with the names of its ranges filled in."""
        for graph in self._graphs:
            paths = {
                tag: tuple(label.shown_name for _, label in ranges_for(Plan(), tag, graph.slots or Slots()))
                for tag in {tag for _, tag in graph.ops}
            }
            yield from (op._replace(ranges=graph.around + paths[tag]) for op, tag in graph.ops)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Hook the partitioner within the block. Raise ``AttributeError`` at the end if a hook has failed."""
        importlib.import_module(RETRACE.partition(":")[0])
        patches = [
            watch(COMPILE, self._compile_module),
            watch(RETRACE, _carry_modules),
            watch(f"{PACKAGE}._compiler:dryrun_stats_display", lambda *_, **__: Instead(None)),
            *(
                watch(f"{PACKAGE}.partitioning.{each}.is_node_supported", _record_rejection)
                for each in _TESTERS
            ),
        ]
        with temporarily(*patches):
            yield
        if failed := next((patch for patch in patches if patch.failures), None):
            raise AttributeError(f"{failed.target} is not as expected")

    def _compile_module(
        self,
        gm: Any,
        inputs: object = (),
        keywords: object = None,
        settings: Any = None,
        *_: object,
        **__: object,
    ) -> Hook:
        """Label the nodes before Torch-TensorRT partitions a graph, and record where each went afterwards."""
        for position, node in enumerate(tags.nodes_of(gm)):
            # Use our own key, since Torch-TensorRT removes entries from `nn_module_stack`.
            node.meta[MODULES] = self._names.of(node.meta.get(MODULES) or node.meta.get("nn_module_stack"))
            node.meta[_ORDER] = position
        partitioned = yield
        placed = sorted(self._place(partitioned), key=lambda each: each[0].meta.get(_ORDER, 0))
        too_few = "min_block_size" if settings.min_block_size > 1 else "left out by the partitioner"
        ops = []
        for node, engine in placed:
            # The partitioner is not asked about the ops of a branch or a loop's body.
            reason = (
                "" if engine else node.meta.get(_REJECTION, "in a branch or loop that is outside") or too_few
            )
            op = Op(_name_of(node.target), (), node.meta.get(MODULES, ""), engine, reason)
            ops.append((op, node.meta.get(tags.KEY, tags.OUTSIDE)))
        self._graphs.append(graph := _Graph(ops, self._order))
        partitioned.register_forward_pre_hook(graph.note_call)
        return None

    def _place(self, partitioned: Any) -> Iterator[tuple[Any, int | None]]:
        """Yield each op's node with the number of its engine, or with None if it stays in PyTorch."""
        for node in partitioned.graph.nodes:
            engine = None
            if is_engine_call(node):
                engine = self.engines = self.engines + 1
            if node.op == "call_module":
                nodes = tags.nodes_of(partitioned.get_submodule(node.target))
            elif node.op == "get_attr" and isinstance(
                branch := operator.attrgetter(node.target)(partitioned), torch.fx.GraphModule
            ):
                nodes = tags.nodes_of(branch)
            else:  # Skip the nodes that the partitioner added, which only pass results on.
                nodes = iter([node] * (_ORDER in node.meta))
            yield from ((each, engine) for each in nodes if each.op in ("call_function", "call_method"))


def _carry_modules(func: Any, *_: object, **__: object) -> Hook:
    """Keep each node's module through retracing. Tagged nodes need it too, as a tag may name no range."""
    if isinstance(func, torch.fx.GraphModule):
        for node in tags.nodes_of(func):
            if called_in := node.meta.get("nn_module_stack"):
                node.meta[MODULES] = called_in
        with carrying(func):
            yield
    return None


def _name_of(target: Any) -> str:
    return str(target if hasattr(target, "_schema") else getattr(target, "__name__", target))


def _record_rejection(tester: Any, submodules: object, node: Any, *_: object, **__: object) -> Hook:
    """Record why the partitioner rejects a node.

    The answer depends on the node's neighbours, so it must be recorded before the graph is split.
    """
    is_supported = yield
    node.meta[_REJECTION] = None if is_supported else _rejection_reason(tester, node)
    return None


def _rejection_reason(tester: Any, node: Any) -> str:
    """Return why the partitioner does not support this node, in a few words."""
    converters = importlib.import_module(f"{PACKAGE}.conversion._ConverterRegistry").DYNAMO_CONVERTERS
    name = converters.qualified_name_or_str(node.target)
    if name in tester.torch_executed_ops or node.target in tester.torch_executed_ops:
        return "torch_executed_ops"
    if excluded := getattr(tester, "torch_executed_modules", None):
        common = importlib.import_module(f"{PACKAGE}.partitioning.common")
        if common.node_in_torch_executed_module(node, excluded):
            return "torch_executed_modules"
    if node.target is operator.getitem and (inherited := node.args[0].meta.get(_REJECTION)):
        return str(inherited)
    if node not in converters:
        return "no converter for these arguments" if node.target in converters else "no converter"
    given = getattr(tester, "fallback_reasons", {}).get(name, ())
    others = sorted(each for each in given if "converter" not in each and "excluded" not in each)
    return " or ".join(others) or "its type, rank or device"
