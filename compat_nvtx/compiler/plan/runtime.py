"""What compiled code calls to open and close ranges. Code in the compile caches imports this module."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from ...internals.frames import call_unseen, never_compiled
from ...labels import Label
from . import tags

BACKWARD = " (backward)"
MAX_NAMES_IN_MIXED = 8
_MAX_CACHED_SLOT_SETS = 256
_SAVED = "_compat_nvtx_frame"

Slots = tuple[Any, ...]
Instance = tuple[object, int | None]
"""What tells one entry of a range from the others of its frame, and its slot."""
Target = tuple[tuple[Instance, Any], ...]
"""The live ranges to have open, outermost first."""

range_for_label: Callable[[Label], Any] | None = None
"""Set when ranges are on. Without it, generated code emits nothing."""
timed = False


class Frame:
    """One call of a function that Dynamo compiled. It may run several graphs, as under DDP."""

    __slots__ = ("_carried", "_pieces", "previous", "slots")

    @never_compiled
    def __init__(self, slots: Slots = (), previous: "Frame | None" = None) -> None:
        self.slots, self.previous = slots, previous
        self._pieces: dict[Instance, object] = {}
        self._carried: dict[int | None, object] = {}
        if timed:
            call_unseen(self._take_over_calls)

    def _take_over_calls(self) -> None:
        """A range that was open at a graph break arrives as a piece of its call."""
        slots = list(self.slots)
        for index, opened in enumerate(slots):
            if opened is not None and opened.piece_of:
                slots[index], self._carried[index] = opened.piece_of
        self.slots = tuple(slots)

    @never_compiled
    def pieces(self, instance: Instance) -> object:
        """What timing joins the pieces of one call by."""
        if instance not in self._pieces:
            self._pieces[instance] = self._carried.pop(instance[1], {})
        return self._pieces[instance]


class _Thread(threading.local):
    @never_compiled
    def __init__(self) -> None:
        self.frame: Frame | None = None
        self.runs: list[Run] = []


_thread = _Thread()
_targets: dict[tuple[Slots, bool], dict[str, Target]] = {}


@never_compiled
def enter_frame(*slots: Any) -> Frame:
    """Called by Dynamo's bytecode before its graph, with the ranges of this call."""
    frame = _thread.frame = Frame(slots, _thread.frame if _thread.runs else None)
    return frame


@never_compiled
def leave_frame(frame: Frame) -> None:
    _thread.frame = frame.previous


@never_compiled
def continued(opened: Any, frame: Frame, instance: Instance) -> Any:
    """``opened``, for the rest of a call that a graph break interrupted."""
    return opened.as_piece(frame.pieces(instance))


class Run:
    """One execution of a generated function."""

    __slots__ = ("backward", "enclosing", "frame", "open", "slots", "targets")

    @never_compiled
    def __init__(self, enclosing: str, backward: bool, has_slots: bool, has_backward: bool) -> None:
        frame = None
        if has_slots or timed:
            frame = getattr(_autograd_node(), _SAVED, None) if backward else _thread.frame
            if has_backward and frame is not None:
                _save_for_backward(frame)
        self.slots: Slots = frame.slots if has_slots and frame is not None else ()
        self.frame: Frame | None = None
        if timed:  # each run of a subgraph, such as a loop's body, makes calls of its own
            is_subgraph = _thread.runs and _thread.runs[-1].frame is frame
            self.frame = Frame() if frame is None or is_subgraph else frame
        self.backward = backward
        self.enclosing = enclosing
        if len(_targets) >= _MAX_CACHED_SLOT_SETS:
            _targets.clear()
        self.targets = _targets.setdefault((self.slots, backward), {})
        self.open: Target = () if enclosing == tags.OUTSIDE else self._target(enclosing)
        _thread.runs.append(self)

    @never_compiled
    def _target(self, tag: str) -> Target:
        target = self.targets[tag] = self.targets.get(tag) or call_unseen(
            _resolve, tag, self.slots, self.backward
        )
        return target

    @never_compiled
    def move_to(self, tag: str) -> None:
        """Close and open ranges, so that the next kernel runs inside those of ``tag``."""
        target = self.targets.get(tag)
        if target is None:
            target = self._target(tag)
        current = self.open
        depth = min(len(current), len(target))
        while depth and current[:depth] != target[:depth]:
            depth -= 1
        for _, closing in reversed(current[depth:]):
            closing.pop()
        for instance, opening in target[depth:]:
            if self.frame is None:
                opening.push()
            else:
                opening.push(self.frame.pieces(instance))
        self.open = target

    @never_compiled
    def finish(self) -> None:
        self.move_to(self.enclosing)
        _thread.runs.pop()


@never_compiled
def call_and_unwind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call generated code, and close what it leaves open if a kernel raises."""
    runs = _thread.runs
    depth = len(runs)
    try:
        return function(*args, **kwargs)
    finally:
        while len(runs) > depth:
            runs[-1].finish()


@never_compiled
def _autograd_node() -> object:
    current = getattr(torch._C, "_current_autograd_node", None)
    return current and current()


@never_compiled
def _save_for_backward(saved: Frame) -> None:
    """Backward runs later, after other calls, so the names go on this call's autograd context."""
    frame: Any = sys._getframe()
    for _ in range(24):
        if (frame := frame.f_back) is None:
            return
        if frame.f_code.co_varnames[:1] == (
            "ctx",
        ) and "_functorch" in frame.f_code.co_filename + frame.f_globals.get("__name__", ""):
            context = frame.f_locals.get("ctx")
            if isinstance(context, torch.autograd.function.FunctionCtx):
                setattr(context, _SAVED, saved)
                return


def _resolve(tag: str, slots: Slots, backward: bool) -> Target:
    if range_for_label is None:
        return ()
    paths = list(dict.fromkeys(_labelled(path, slots) for path in tags.decode(tag)))
    shared = tags.common_start(paths)
    steps = list(shared)
    if len(paths) > 1:
        steps.append(((tag, None), _mixed(shared, paths)))
    if backward:
        steps = [(call, label._replace(name=label.shown_name + BACKWARD)) for call, label in steps]
    return tuple((call, range_for_label(label)) for call, label in steps)


_Labelled = tuple[tuple[Instance, Label], ...]


def _labelled(path: tags.Path, slots: Slots) -> _Labelled:
    steps = []
    for step in path:
        label = step.label
        if step.slot is not None and step.slot < len(slots):
            # A slot is empty for a module that is not annotated, but shares code with one that is.
            label = slots[step.slot] and slots[step.slot].label.portable()
        if label is not None:
            steps.append(((step.instance, step.slot), label))
    return tuple(steps)


def _mixed(shared: _Labelled, paths: list[_Labelled]) -> Label:
    parent = shared[-1][1] if shared else Label("(no range)")
    parts = []
    for path in sorted(paths, key=lambda path: [call for call, _ in path]):
        names = [label.shown_name for _, label in path[len(shared) :]] or [parent.shown_name]
        # A module's path already holds its parent's.
        kept = [
            name
            for name, child in zip(names, [*names[1:], ""], strict=True)
            if not child.startswith(f"{name}.")
        ]
        parts.append("/".join(kept))
    parts = list(dict.fromkeys(parts))
    if len(parts) > MAX_NAMES_IN_MIXED:
        parts[MAX_NAMES_IN_MIXED:] = [f"{len(parts) - MAX_NAMES_IN_MIXED} more"]
    return Label("mixed: " + " + ".join(parts), domain=parent.domain)
