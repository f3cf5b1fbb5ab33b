"""Follow a thread line by line, as a debugger does. Unlike a dispatch mode, that changes no op or graph."""

import dis
import sys
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Protocol

import torch

from ...compiler.observe import generated_code
from ...compiler.observe.generated_code import GeneratedCode, Lines
from ...internals.op_recorder import CALLERS_OF_OPS
from ...internals.unseen import unseen
from ...places import is_a_tool
from .marks import At, GraphBegan, Launched, Mark, Sealed

_LINES_UNTIL_JUDGED = 2000


class Marker(Protocol):
    is_marking: bool

    def mark(self, mark: Mark) -> None: ...

    def count(self, events: int) -> None: ...

    def hold(self, mark: Mark) -> Any: ...

    def stop_if_safe(self) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Follower:
    def __init__(self, marker: Marker) -> None:
        self._marker, self._lines = marker, Lines()
        self._files: dict[str, GeneratedCode | None] = {}
        self._visits = Counter[tuple[str, int]]()
        self._operations = Counter[tuple[str, int]]()
        self._plain: set[tuple[str, int]] = set()
        """The busy functions that have nothing to do with tensors, and would only use up the events."""
        self._held: list[tuple[FrameType, Any]] = []
        self._caller_of_ops: FrameType | None = None
        self._before: tuple[Any, list[tuple[FrameType, Any]]] = sys.gettrace(), []
        self._tracer = self._trace

    @property
    def has_lost_lines(self) -> bool:
        return any(code.has_lost_lines for code in self._files.values() if code)

    @property
    def has_open_events(self) -> bool:
        return bool(self._held) or self._caller_of_ops is not None

    @property
    def is_replaced(self) -> bool:
        """Whether a debugger has taken over, or Python has dropped us after an exception."""
        return sys.gettrace() is not self._tracer

    def begin(self) -> None:
        frame: Any = sys._getframe()
        self._move_to(self._caller_of(frame))
        while frame := frame.f_back:
            if self._generated(frame) or not is_a_tool(frame.f_code.co_filename):
                self._before[1].append((frame, frame.f_trace))
                frame.f_trace, frame.f_trace_lines = self._tracer, True
        self.set_paused(False)

    def set_paused(self, is_paused: bool) -> None:
        sys.settrace(None if is_paused else self._tracer)

    def end(self) -> None:
        tracer, frames = self._before
        if not self.is_replaced or sys.gettrace() is None:
            sys.settrace(tracer)
            for frame, own in frames:
                frame.f_trace, frame.f_trace_lines = own, True
        while self._held:
            self._release(self._held[-1][0])
        frames.clear()
        self._caller_of_ops = None

    @unseen
    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        try:
            if event == "call":
                return self._tracer if self._is_followed(frame) else None
            if self._held and event != "exception":
                self._release(frame)
            if event == "return" and frame is self._caller_of_ops:
                self._caller_of_ops = None
            if not self._marker.is_marking:
                self._marker.stop_if_safe()
            elif event == "line":
                self._at_line(frame)
            elif event == "return":
                self._leave(frame)
        except Exception as error:  # it would be raised in the user's code
            self._marker.fail(error)
        return None

    def _is_followed(self, frame: FrameType) -> bool:
        code = frame.f_code
        if self._caller_of_ops is None and frame.f_globals.get("__name__") in CALLERS_OF_OPS:
            self._caller_of_ops, frame.f_trace_lines = frame, False
            return True
        if not self._marker.is_marking:
            return False
        if name := generated_code.sealed_name(frame):
            self._held.append((frame, self._marker.hold(Sealed(name))))
            frame.f_trace_lines = False
            return True
        if self._generated(frame):
            if generated_code.is_a_graph(frame):
                self._marker.mark(GraphBegan(generated_code.break_before(frame)))
            return True
        return not (is_a_tool(code.co_filename) or (code.co_filename, code.co_firstlineno) in self._plain)

    def _generated(self, frame: FrameType) -> GeneratedCode | None:
        if (file := frame.f_code.co_filename) not in self._files:
            self._files[file] = generated_code.read(frame)
        return self._files[file]

    def _at_line(self, frame: FrameType) -> None:
        code = frame.f_code
        if generated := self._files.get(code.co_filename):
            # Up to Python 3.12 this is a copy, which keeps freed tensors alive until it is asked for again.
            variables = frame.f_locals if generated.reads_locals else {}
            self._move_to(generated.lines.get(frame.f_lineno) or self._caller_of(frame))
            if launch := generated.launches.get(frame.f_lineno):
                symbols = tuple((name, variables[name]) for name in launch.symbols if name in variables)
                self._held.append((frame, self._marker.hold(Launched(launch, symbols))))
            return
        self._move_to((f"{code.co_filename}:{frame.f_lineno}",))
        if (function := (code.co_filename, code.co_firstlineno)) not in self._visits:
            self._operations.update(_operations_by_line(code))
        self._visits[function] += 1
        self._marker.count(self._operations[code.co_filename, frame.f_lineno])
        if self._visits[function] == _LINES_UNTIL_JUDGED and not _works_on_tensors(frame):
            self._plain.add(function)
            frame.f_trace_lines = False

    def _leave(self, frame: FrameType) -> None:
        if generated_code.sealed_name(frame):
            self._marker.mark(Sealed(None))
        self._move_to(self._caller_of(frame))

    def _release(self, frame: FrameType) -> None:
        if self._held[-1][0] is frame and (mark := self._held.pop()[1]) is not None:
            mark.__exit__(None, None, None)

    def _move_to(self, lines: Lines) -> None:
        if lines != self._lines:
            self._lines = lines
            self._marker.mark(At(lines))

    def _caller_of(self, frame: Any) -> Lines:
        while frame := frame.f_back:
            file = frame.f_code.co_filename
            if generated := self._generated(frame):
                if lines := generated.lines.get(frame.f_lineno):
                    return lines
            elif not is_a_tool(file):
                return (f"{file}:{frame.f_lineno}",)
        return ()


def _operations_by_line(code: CodeType) -> Iterator[tuple[str, int]]:
    """The line of each call and operator. The profiler tells how much it has recorded only once it stops."""
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname.startswith(("CALL", "BINARY", "INPLACE")):
            yield code.co_filename, line


def _works_on_tensors(frame: FrameType) -> bool:
    values = (*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names))
    return any(each is torch or issubclass(type(each), torch.Tensor | torch.nn.Module) for each in values)
