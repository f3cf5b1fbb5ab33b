"""Emit ranges for the modules that ``export.unflatten`` creates, such as pipeline stages.

These modules interpret their graphs, so the plan is advanced node by node.
"""

from collections.abc import Iterable
from typing import Any

import torch

from ...internals.flags import is_symbolic
from ...internals.patches import Hook, around
from ...internals.skip_dynamo import call_without_dynamo, is_dynamo_watching
from ...util.weak import WeakTable
from ..plan import frames, runtime, sharing, tags
from ..plan.outcome import cannot_follow
from . import fx

_STAGE = "unflattened modules"
_MODULE = "torch.export.unflatten"
_plans = WeakTable[Any, tuple[list[int], runtime.LoadedPlan | None, set[int]]]()
"""Maps each graph to its node ids, its plan, and the ids of the nodes that follow a boundary."""


def _plan_of(module: Any) -> tuple[runtime.LoadedPlan | None, set[int]]:
    nodes = list(module.graph.nodes)
    identities = list(map(id, nodes))
    if module.graph not in _plans or _plans[module.graph][0] != identities:
        plans = fx.plans_of(module, backward=False, has_backward=False) if tags.has_tags(module) else {}
        plan = runtime.LoadedPlan(*plans[max(plans)]) if plans else None
        _plans[module.graph] = identities, plan, {identities[index] for index in plans if index >= 0}
    return _plans[module.graph][1:]


@around(
    "torch.fx.interpreter:Interpreter.run",
    purpose="show the ranges of a module that export.unflatten has made",
    cause="such a module interprets its graph, and has no code that ranges could be written into",
    stage=_STAGE,
)
def follow_nodes(interpreter: Any, *_: object, **__: object) -> Hook:
    module = interpreter.module
    if type(module).__module__ != _MODULE or type(interpreter) is not torch.fx.Interpreter:
        return None
    if not runtime.has_listeners() or is_dynamo_watching() or call_without_dynamo(is_symbolic):
        return None
    plan, boundaries = _plan_of(module)
    if plan is None:
        return None
    run_node = interpreter.run_node
    with frames.running_exported():
        if (run := plan.begin()) is None:
            return None

        def run_in_its_ranges(node: Any) -> Any:
            if id(node) in boundaries:
                run.advance()
            return run_node(node)

        vars(interpreter)["run_node"] = run_in_its_ranges
        try:
            yield
        except BaseException:
            run.abandon()
            raise
        finally:
            del interpreter.run_node
        run.finish()
    return None


@around(
    f"{_MODULE}:_deduplicate_modules",
    purpose="give each call of a module that is called several times its own ranges",
    cause="all such calls get the graph of the first, with its metadata",
    stage=_STAGE,
)
def tag_repeated_calls(partitions: Iterable[list[Any]], *_: object, **__: object) -> None:
    """For a module called several times, tag each call node with the ranges that its ops have in common.

    All the calls will share one graph, so the tags inside that graph are removed.
    """
    called = {entry.parent_call_module: entry.module for entries in partitions for entry in entries}

    def take_paths(call: Any) -> set[tags.Scopes]:
        found = {sharing.path_of(call)} if tags.KEY in call.meta else set()
        call.meta.pop(tags.KEY, None)
        if call in called:
            for node in called[call].graph.nodes:
                if node.op.startswith("call_"):
                    found |= take_paths(node)
        return found

    for entry in (entry for entries in partitions if len(entries) > 1 for entry in entries):
        if entry.parent_call_module is not None and (paths := take_paths(entry.parent_call_module)):
            entry.parent_call_module.meta[tags.KEY] = tags.encode([tags.common_start(list(paths))])
            if len(paths) > 1:
                cannot_follow("an unflattened module is called several times, and has ranges inside it")


PATCHES = (follow_nodes, tag_repeated_calls)
