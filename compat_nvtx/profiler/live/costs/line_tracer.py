"""Trace a thread line by line with ``sys.settrace``. Unlike a dispatch mode, this changes no op or graph."""

import sys
import traceback
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any, Protocol

import torch

from ....internals.fallbacks import warn_of_lost_feature
from ....internals.places import is_framework_file, is_users_file, locals_of, shares_its_variables
from ....internals.skip_dynamo import call_without_dynamo, never_compiled
from ...ops import generated_code
from ...ops.generated_code import GeneratedCode
from ...ops.marks import (
    At,
    GraphBegan,
    GraphEnded,
    Launched,
    Lines,
    Mark,
    OpaqueRegion,
    OpaqueRegionEnded,
    Unseen,
)
from ...ops.op_recorder import CALLERS_OF_OPS, LOSS, TRANSFORMS
from .line_counts import LineCounts

_COPIES_EVERY_FRAME = sys.version_info < (3, 11)
_TRANSFORM = "(torch.func transform)"
_OTHER_THREAD = "(work on another thread)"
_HANDS_OVER = {
    ("threading", "start"),
    ("queue", "put"),
    ("concurrent.futures.thread", "submit"),
    ("multiprocessing.pool", "apply_async"),
    ("multiprocessing.pool", "_map_async"),
}


def _is_left_alone(code: CodeType) -> bool:
    return is_framework_file(code.co_filename) or (_COPIES_EVERY_FRAME and shares_its_variables(code))


def _hands_work_to_a_thread(frame: Any) -> bool:
    """Return whether torch-using code is passing work to a thread, ignoring loaders, loggers and the like."""
    if (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _HANDS_OVER:
        return False
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    if frame is None or is_framework_file(frame.f_code.co_filename):
        return frame is not None and frame.f_code.co_name == "parallel_apply"
    return any(each is torch or each is torch.nn for each in frame.f_globals.values())


def _users_line_behind(line: str, frame: FrameType | None) -> str | None:
    """Return the innermost calling line that is in the user's code and not in the file of ``line``."""
    file = line.rpartition(":")[0]
    while frame := frame and frame.f_back:
        own = frame.f_code.co_filename
        if own != file and is_users_file(own):
            return f"{own}:{frame.f_lineno}"
    return None


class Marker(Protocol):
    """This is the interface through which a ``LineTracer`` controls the active recording."""

    is_marking: bool

    def mark(self, mark: Mark) -> None: ...

    def count(self, events: int) -> None: ...

    def note_overhead(self, began: float) -> None: ...

    def hold(self, mark: Mark) -> Any: ...

    def end(self, cut_short_by: str, *, at_once: bool) -> None: ...

    def hide_ops(self, are_hidden: bool) -> None: ...

    def stop_if_safe(self) -> None: ...

    def read_part_if_due(self) -> None: ...

    def spoil(self) -> None: ...


class LineTracer:
    """This traces one thread while costs are measured, so that kernels can be attributed to source lines.

    It emits a mark whenever the current line changes, and at compiled graphs and generated kernels. The
    tracer of an autograd thread has the recorded thread's tracer as its parent.
    """

    def __init__(self, marker: Marker, parent: "LineTracer | None" = None) -> None:
        self._marker, self._parent, self._lines = marker, parent, Lines()
        self._files: dict[str, GeneratedCode | None] = {} if parent is None else parent._files
        self._counts: LineCounts = LineCounts() if parent is None else parent._counts
        self._has_ended = False
        self._in_event: FrameType | None = None
        self._held: list[tuple[FrameType, Any]] = []
        self._caller_of_ops: FrameType | None = None
        self._transform: FrameType | None = None
        self._tracer_before = sys.gettrace()
        self._running_before: dict[FrameType, Any] = {}
        """This maps each frame to its previous tracer. Frames are removed on return to free their tensors."""
        self._tracer = self._trace

    @property
    def has_lost_lines(self) -> bool:
        return any(code.has_lost_lines for code in self._files.values() if code)

    @property
    def codes(self) -> list[CodeType]:
        return self._counts.codes

    @property
    def has_open_events(self) -> bool:
        return bool(self._held) or self._caller_of_ops is not None

    @property
    def is_replaced(self) -> bool:
        """Return whether a debugger replaced our trace function, or Python removed it after an exception."""
        return sys.gettrace() is not self._tracer

    def begin(self) -> None:
        frame: Any = sys._getframe()
        self._move_to(self._caller_of(frame))
        outermost_transform = None
        while frame := frame.f_back:
            if self._is_a_transform(frame):
                outermost_transform = frame
            if frame is outermost_transform or self._generated(frame) or not _is_left_alone(frame.f_code):
                self._running_before[frame] = frame.f_trace
                frame.f_trace, frame.f_trace_lines = self._tracer, True
                self._note_a_graph(frame)
        if outermost_transform is not None:
            self._enter_transform(outermost_transform)
        self.set_paused(False)

    def set_paused(self, is_paused: bool) -> None:
        sys.settrace(None if is_paused else self._tracer)

    def end(self) -> None:
        self._has_ended = True
        if not self.is_replaced or sys.gettrace() is None:
            sys.settrace(self._tracer_before)
            for frame, own in self._running_before.items():
                frame.f_trace, frame.f_trace_lines = own, True
        while self._held:
            self._release(self._held[-1][0])
        self._running_before.clear()
        self._caller_of_ops = self._transform = None
        for frame, _ in traceback.walk_stack(None):
            if frame is not self._in_event and self._has_a_copy(frame):
                locals_of(frame)  # this clears the frame's snapshot of its locals

    @never_compiled
    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        self._in_event = frame
        tracer, has_a_copy = (
            call_without_dynamo(self._at_event, frame, event),
            call_without_dynamo(self._has_a_copy, frame),
        )
        self._in_event = None
        # Up to 3.12, Python copies a frame's variables, and writes the copy back when we return. A stale one
        # would keep freed tensors alive, and undo what another thread has stored. So no call may follow.
        if has_a_copy:
            frame.f_locals  # noqa: B018
        return tracer

    def _has_a_copy(self, frame: FrameType) -> bool:
        """Return whether Python may hold a snapshot of the frame's locals because of our tracing."""
        generated = self._files.get(frame.f_code.co_filename)
        was_read = generated.reads_locals if generated else self._counts.has_read_variables_of(frame.f_code)
        return was_read or (_COPIES_EVERY_FRAME and not shares_its_variables(frame.f_code))

    def _at_event(self, frame: FrameType, event: str) -> Any:
        began = perf_counter_ns()
        try:
            if self._parent is not None and self._parent._has_ended:
                self.end()  # only its own thread can remove a tracer
                return None
            if event == "call":
                return self._tracer if self._is_followed(frame) else None
            if self._held and event != "exception":
                self._release(frame)
            if event == "return":
                self._running_before.pop(frame, None)
            if event == "return" and frame is self._caller_of_ops:
                self._caller_of_ops = None
            if event == "return" and frame is self._transform:
                self._leave_transform()
            if not self._marker.is_marking:
                self._marker.stop_if_safe()
            elif event == "line":
                self._marker.read_part_if_due()
                self._at_line(frame)
            elif event == "return":
                self._leave(frame)
        except Exception as error:  # it would be raised in the user's code
            self._marker.spoil()
            warn_of_lost_feature("costs", error, LOSS)
        finally:
            self._marker.note_overhead(began)
        return None

    def _is_followed(self, frame: FrameType) -> bool:
        """Handle a function call, and return whether to trace its frame."""
        code = frame.f_code
        # swap_tensors rejects tensors that the profiler has weak references to.
        if code.co_name == "swap_tensors" and frame.f_globals is vars(torch.utils):
            self._marker.end("Measuring stopped where torch swapped tensors, as Module.to can.", at_once=True)
            return False
        if self._caller_of_ops is None and frame.f_globals.get("__name__") in CALLERS_OF_OPS:
            self._caller_of_ops, frame.f_trace_lines = frame, False
            return True
        if not self._marker.is_marking:
            return False
        if _hands_work_to_a_thread(frame):
            self._marker.mark(Unseen(_OTHER_THREAD))
        if self._transform is None and self._is_a_transform(frame):
            self._note_a_graph(frame)
            self._enter_transform(frame)
            return True
        if name := generated_code.opaque_region_name(frame):
            self._held.append((frame, self._marker.hold(OpaqueRegion(name))))
            frame.f_trace_lines = False
            return True
        if self._generated(frame):
            self._note_a_graph(frame)
            return True
        return not (_is_left_alone(code) or self._counts.is_plain(code))

    def _is_a_transform(self, frame: FrameType) -> bool:
        if frame.f_globals.get("__name__") in TRANSFORMS:
            return frame.f_code.co_name != "<module>"
        generated = self._generated(frame)
        return generated is not None and generated.has_a_transform

    def _enter_transform(self, frame: FrameType) -> None:
        """Stop recording ops inside a ``torch.func`` transform, or all their results would stay alive."""
        self._transform = frame
        self._marker.mark(OpaqueRegion(_TRANSFORM))
        self._marker.hide_ops(True)

    def _leave_transform(self) -> None:
        self._transform = None
        self._marker.hide_ops(False)
        self._marker.mark(OpaqueRegionEnded())

    def _note_a_graph(self, frame: FrameType) -> None:
        if generated_code.is_a_graph(frame):
            self._marker.mark(GraphBegan(generated_code.break_before(frame)))

    def _generated(self, frame: FrameType) -> GeneratedCode | None:
        if (file := frame.f_code.co_filename) not in self._files:
            self._files[file] = generated_code.read(frame)
        return self._files[file]

    def _at_line(self, frame: FrameType) -> None:
        code = frame.f_code
        if generated := self._files.get(code.co_filename):
            variables = frame.f_locals if generated.reads_locals else {}
            self._move_to(generated.lines.get(frame.f_lineno) or self._caller_of(frame), frame)
            if launch := generated.launches.get(frame.f_lineno):
                symbols = tuple((name, variables[name]) for name in launch.symbols if name in variables)
                self._held.append((frame, self._marker.hold(Launched(launch, symbols))))
            return
        if is_framework_file(code.co_filename):  # only its end is of interest
            frame.f_trace_lines = False
            return
        if self._counts.is_new(code):
            self._move_to(())  # do not charge this slow setup to the user's line
            self._counts.add(code)
        self._move_to((f"{code.co_filename}:{frame.f_lineno}",), frame)
        self._marker.count(self._counts.visit(frame))
        frame.f_trace_lines = not self._counts.is_plain(code)

    def _leave(self, frame: FrameType) -> None:
        if generated_code.opaque_region_name(frame):
            self._marker.mark(OpaqueRegionEnded())
        elif self._files.get(frame.f_code.co_filename) and generated_code.is_a_graph(frame):
            self._marker.mark(GraphEnded())
        self._move_to(self._caller_of(frame), frame)

    def _release(self, frame: FrameType) -> None:
        if self._held[-1][0] is frame and (mark := self._held.pop()[1]) is not None:
            mark.__exit__(None, None, None)

    def _move_to(self, lines: Lines, frame: FrameType | None = None) -> None:
        if lines != self._lines:
            self._lines = lines
            self._marker.mark(At(lines, _users_line_behind(lines[0], frame) if lines else None))

    def _caller_of(self, frame: Any) -> Lines:
        while frame := frame.f_back:
            file = frame.f_code.co_filename
            if generated := self._generated(frame):
                if lines := generated.lines.get(frame.f_lineno):
                    return lines
            elif not _is_left_alone(frame.f_code):
                return (f"{file}:{frame.f_lineno}",)
        return () if self._parent is None else self._parent._lines
