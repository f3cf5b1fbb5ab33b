"""Open and close the ranges of an eager backward pass with node hooks, without adding autograd nodes."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...internals import autograd, autograd_graph
from ...internals.fallbacks import warning_on_failure
from ...internals.flags import is_symbolic
from ...internals.skip_dynamo import without_dynamo
from ..nvtx.emitters import emitter_for_label
from ..open_ranges.calls import (
    Call,
    SplitCall,
    ThreadState,
    current,
    current_pass,
    open_calls,
    shared_with_autograd,
)
from ..open_ranges.registry import Listener, registry
from . import forward_log
from .forward_log import ForwardInterval

_Intervals = tuple[ForwardInterval, ...]
"""A path of nested forward intervals is stored outermost first."""


class _BackwardCall(Call):
    def __init__(self, interval: ForwardInterval, pieces: SplitCall) -> None:
        super().__init__(emitter_for_label(interval.emitter.label.of_gradient()), pieces)
        self.interval = interval


class Pass(Listener):
    """The backward ranges of one eager backward pass.

    ``with_ranges`` creates one per pass. It hooks the autograd nodes, so that each runs inside the backward
    version of the range that created it. It is also a listener during the pass, in order to mark the ranges
    that activation checkpointing runs again as recomputation.
    """

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._used: set[ForwardInterval] = set()
        self._pieces: defaultdict[ForwardInterval, SplitCall] = defaultdict(
            lambda: SplitCall(registry.is_timing)
        )
        self._opened: defaultdict[ThreadState, list[_BackwardCall]] = defaultdict(list)
        """This maps each thread to the backward ranges that this pass has open on it."""
        self._step_in: dict[Call, Callable[[], None]] = {}

    def hook(self, start: autograd.PassStart) -> None:
        """Register the node hooks that open and close the backward ranges."""
        order = autograd_graph.execution_order(start.outputs, start.inputs, start.accumulates)
        nodes, found = [node for _, node in order], forward_log.intervals_of([number for number, _ in order])
        paths: dict[ForwardInterval | None, _Intervals] = {
            each: each.path() if each else () for each in set(found)
        }
        self._used.update(filter(None, paths))
        # On one thread the order is known, so only the ends of a run of nodes in one range need a hook.
        is_known = bool(self._used) and autograd_graph.runs_on_one_thread(start.outputs, nodes)
        neighbours = zip([None, *found], found, [*found[1:], None], strict=False)
        for node, (before, own, after) in zip(nodes, neighbours, strict=False):
            if own is not None and (own is not before or not is_known):
                self._handles.append(
                    node.register_prehook(functools.partial(self._at_node, paths[own], True))
                )
            if own is not None and (own is not after or not is_known):
                staying = paths.get(after, ()) if is_known else ()
                self._handles.append(node.register_hook(functools.partial(self._at_node, staying, False)))

    @without_dynamo
    def _at_node(self, path: _Intervals, opens: bool, *_: object) -> None:
        with warning_on_failure("backward", autograd_graph.LOSS):
            if current_pass() is self:  # a retained graph can be in two passes at once
                self._move(path, opens)

    def _move(self, path: _Intervals, opens: bool) -> None:
        """Close the ranges that are not on ``path``. If ``opens`` is true, also open the missing ones."""
        opened = self._opened[current.thread]
        while opened and (len(opened) > len(path) or opened[-1].interval is not path[len(opened) - 1]):
            opened.pop().close()
        if not opens:
            return
        for interval in path[len(opened) :]:
            if interval.pieces is None:
                pieces = self._pieces[interval]
            else:  # compiled code may have other pieces of the call, and counts them as one with these
                pieces = interval.pieces.in_pass(autograd_graph.current_pass(), registry.is_timing)
            opened.append(call := _BackwardCall(interval, pieces))
            call.open()

    def is_recomputing(self) -> bool:
        return torch.is_grad_enabled() and autograd_graph.is_run_again_by_a_checkpoint()

    def step_out_of_checkpoint(self) -> Callable[[], None]:
        """Close the backward ranges inside a checkpoint, and return a function that reopens them.

        The first node that needs a saved tensor triggers the recomputation of the whole checkpoint, which
        should not be charged to that node's range.
        """
        opened = self._opened[current.thread]
        path = tuple(each.interval for each in opened) if next(open_calls(), None) in opened else ()
        outside = tuple(each for each in path if not each.in_checkpoint)
        if outside == path:
            return lambda: None
        self._move(outside, False)
        return functools.partial(self._move, path, True)

    def open(self, call: Call) -> None:
        is_named = type(call) is _BackwardCall or call.emitter.label.phase == "recompute"
        if not (is_named or call.is_span) and current_pass() is self and self.is_recomputing():
            self._step_in[call] = self.step_out_of_checkpoint()
            call.emitter = emitter_for_label(call.emitter.label.in_phase("recompute"))

    def close(self, call: Call) -> None:
        if step_in := self._step_in.pop(call, None):
            step_in()

    def follow(self, run: object) -> None:
        """Do nothing, because a compiled frame detects its own recomputation."""

    def end(self, *, frees_graph: bool) -> None:
        """Remove the hooks, and close any range that is still open."""
        for handle in self._handles:
            handle.remove()
        if frees_graph:
            for interval in self._used:
                interval.is_freed = True
        for opened in self._opened.values():  # some are open if a node has failed
            while opened:
                opened.pop().close()


@contextlib.contextmanager
def with_ranges(start: autograd.PassStart) -> Iterator[None]:
    """Add backward ranges to a pass if they are wanted, and nest it in the caller's open ranges."""
    is_real = not (is_symbolic() or autograd_graph.is_compiled_by_autograd())
    backward = Pass() if is_real and forward_log.is_wanted(registry.is_timing) else None
    with contextlib.ExitStack() as undo:
        if backward is not None:
            undo.callback(backward.end, frees_graph=not start.keeps_graph)
            undo.enter_context(registry.listening(backward))
            with warning_on_failure("backward", autograd_graph.LOSS):
                if forward_log.has_any():
                    backward.hook(start)
        if backward is not None or any(open_calls()):
            undo.enter_context(shared_with_autograd(backward))
        else:
            undo.enter_context(autograd.shared_with_its_threads(None))
        yield
