"""The ranges of an eager backward pass. Hooks on some nodes open and close them, and no node is added."""

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..internals import autograd, autograd_graph
from ..internals.fallbacks import or_give_up
from ..internals.flags import PROFILING, is_symbolic
from ..internals.frames import call_unseen, never_compiled
from ..internals.patches import Hook, around
from ..internals.profiler import profiler_flags
from ..labels import BACKWARD, RECOMPUTE
from ..settings import SETTINGS
from . import open_paths, stack
from .emitter import Emitter
from .emitters import emitter_for_label
from .forward_log import Finder, Stretch, has_any
from .nvtx import tool
from .recorder import recorder
from .tree import Pieces, pieces_in_pass

_Path = tuple[Stretch, ...]

_owed_pops: defaultdict[int, list[Callable[[], object]]] = defaultdict(list)
"""For each of autograd's threads, what a failed pass has left open in NVTX. Only that thread can pop it."""


class _Opened:
    """The owner of a backward range."""

    __slots__ = ("emitter", "stretch")

    def __init__(self, stretch: Stretch) -> None:
        forward = stretch.emitter.label._replace(name=stretch.emitter.name.removesuffix(f" {RECOMPUTE}"))
        self.stretch, self.emitter = stretch, emitter_for_label(forward.with_suffix(BACKWARD))


class Pass:
    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._used: set[Stretch] = set()
        self._pieces: defaultdict[Stretch, Pieces] = defaultdict(dict)
        self._threads: dict[int, tuple[list[stack.Entry], list[_Opened]]] = {}
        """Each one's stack, and what this pass has open there."""

    def hook(self, outputs: Sequence[Any], inputs: Sequence[Any], accumulates: bool) -> None:
        order = autograd_graph.execution_order(outputs, inputs, accumulates)
        finder = Finder(order[0][0] if order else 0)
        nodes, innermost = [node for _, node in order], [finder.find(number) for number, _ in order]
        paths: dict[Stretch | None, _Path] = {each: each.path() if each else () for each in set(innermost)}
        self._used.update(filter(None, paths))
        # On one thread the order is known, so only the ends of a run of nodes in one range need a hook.
        is_known = bool(self._used) and autograd_graph.runs_on_one_thread(outputs, nodes)
        neighbours = zip([None, *innermost], innermost, [*innermost[1:], None], strict=False)
        for node, (before, own, after) in zip(nodes, neighbours, strict=False):
            if own is not None and (own is not before or not is_known):
                self._handles.append(node.register_prehook(functools.partial(self._before_node, paths[own])))
            if own is not None and (own is not after or not is_known):
                staying = paths.get(after, ()) if is_known else ()
                self._handles.append(node.register_hook(functools.partial(self._after_node, staying)))

    @never_compiled
    def _before_node(self, path: _Path, *_: object) -> None:
        call_unseen(self._move, path, True)

    @never_compiled
    def _after_node(self, staying: _Path, *_: object) -> None:
        call_unseen(self._move, staying, False)

    def _move(self, path: _Path, opens: bool) -> None:
        with or_give_up("backward", autograd_graph.LOSS):
            caller = autograd.given_to_this_thread()
            if (
                caller is not None and caller.backward is self
            ):  # a retained graph can be in two passes at once
                self._move_here(path, opens)

    def _move_here(self, path: _Path, opens: bool) -> None:
        if (ident := threading.get_ident()) not in self._threads:
            self._threads[ident] = stack.thread.stack, []
            for pop in _owed_pops.pop(ident, ()):
                pop()
        entries, opened = self._threads[ident]
        if entries is not stack.thread.stack:  # the threads for deeply nested passes keep no Python state
            stack.thread.stack += entries
            self._threads[ident] = stack.thread.stack, opened
        while opened and (len(opened) > len(path) or opened[-1].stretch is not path[len(opened) - 1]):
            innermost = opened.pop()
            innermost.emitter.close(innermost)
        for stretch in path[len(opened) :] if opens else ():
            # With pieces, compiled code may have other parts of the call, and counts them as one with these.
            pieces = self._pieces[stretch]
            if stretch.pieces is not None:
                pieces = pieces_in_pass(stretch.pieces, autograd_graph.current_pass())
            opened.append(owner := _Opened(stretch))
            owner.emitter.open(owner, pieces)

    def is_recomputing(self) -> bool:
        return torch.is_grad_enabled() and autograd_graph.is_run_again_by_a_checkpoint()

    def step_out_of_checkpoint(self) -> Callable[[], None]:
        """The node that needs a saved tensor sets off the whole checkpoint, which is no work of its range.

        Returns what steps back in.
        """
        entries, opened = self._threads.get(threading.get_ident(), ([], []))
        path = tuple(each.stretch for each in opened) if entries and entries[-1][0] in opened else ()
        outside = tuple(each for each in path if not each.in_checkpoint)
        if outside == path:
            return lambda: None
        self._move_here(outside, False)
        return functools.partial(self._move_here, path, True)

    def open_again(self, emitter: Emitter, owner: object, pieces: Pieces | None) -> bool:
        """Open a range as ``NAME (recompute)``, if that is what it is."""
        if type(owner) is _Opened or emitter.name.endswith(RECOMPUTE) or not self.is_recomputing():
            return False
        step_in = self.step_out_of_checkpoint()
        emitter_for_label(emitter.label.with_suffix(RECOMPUTE)).open(owner, pieces)
        stack.thread.stack[-1][6].afterwards = step_in
        return True

    def end(self, *, frees_graph: bool) -> None:
        for handle in self._handles:
            handle.remove()
        for stretch in self._used if frees_graph else ():
            stretch.is_spent = True
        for ident, (entries, opened) in self._threads.items():
            if ident == threading.get_ident():
                self._move_here((), False)
            for owner in reversed(opened):  # a node has failed on one of autograd's threads
                stack.drop_from(entries, owner)
                _owed_pops[ident].append(owner.emitter.pop)


def _is_wanted() -> bool:
    is_heard = tool.attached or recorder.on or profiler_flags[PROFILING]
    return bool(
        SETTINGS.backward and is_heard and not (is_symbolic() or autograd_graph.is_compiled_by_autograd())
    )


@around(
    "torch.autograd.graph:_engine_run_backward",
    purpose="give an eager backward pass its ranges, inside those around backward()",
    stage="backward",
    loss=autograd.THREADS_LOSS,
)
def run_backward(
    t_outputs: Sequence[Any],
    gradients: object = (),
    keep_graph: bool = False,
    create_graph: bool = False,
    inputs: Sequence[Any] = (),
    *_: object,
    accumulate_grad: bool = True,
    **__: object,
) -> Hook:
    # A compiled function may have called backward(), and Dynamo would be offered every helper.
    if (undo := call_unseen(_begin_pass, t_outputs, inputs, accumulate_grad, keep_graph)) is not None:
        try:
            yield
        finally:
            call_unseen(undo.close)
    return None


def _begin_pass(
    outputs: Sequence[Any], inputs: Sequence[Any], accumulates: bool, keeps_graph: bool
) -> contextlib.ExitStack | None:
    backward = Pass() if _is_wanted() else None
    if backward is None and not (stack.tracking.on and open_paths.open_entries()):
        return None
    stack.tracking.start()
    with contextlib.ExitStack() as undo:
        if backward is not None:
            undo.callback(backward.end, frees_graph=not keeps_graph)
            with or_give_up("backward", autograd_graph.LOSS):
                if has_any():
                    backward.hook(outputs, inputs, accumulates)
        undo.enter_context(open_paths.lent_to_autograd(backward))
        return undo.pop_all()
