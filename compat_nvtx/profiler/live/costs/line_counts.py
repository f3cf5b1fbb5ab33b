"""Estimate the profiler events of each line of Python, since torch reports them only once it stops."""

import dis
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType

import torch

from ....internals.places import shares_its_variables

_LINES_UNTIL_JUDGED = 2000


class LineCounts:
    """Counts the calls and operators in each traced line, and finds functions not worth tracing."""

    def __init__(self) -> None:
        self._visits, self._operations = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        self._is_plain: dict[tuple[str, int], bool] = {}
        self.codes: list[CodeType] = []

    def is_new(self, code: CodeType) -> bool:
        return _function(code) not in self._visits

    def add(self, code: CodeType) -> None:
        self._visits[_function(code)] = 0
        self.codes.append(code)
        self._operations.update(_operations_by_line(code))

    def visit(self, frame: FrameType) -> int:
        """Count a visit to the frame's current line, and return how many calls and operators it has."""
        self._visits[function := _function(frame.f_code)] += 1
        if self._visits[function] == _LINES_UNTIL_JUDGED:
            self._is_plain[function] = not _works_on_tensors(frame)
        return self._operations[function[0], frame.f_lineno]

    def has_read_variables_of(self, code: CodeType) -> bool:
        return _function(code) in self._is_plain and not shares_its_variables(code)

    def is_plain(self, code: CodeType) -> bool:
        """Return whether this is a hot function without tensors, which would only use up the event limit."""
        return self._is_plain.get(_function(code), False)


def _function(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno


def _operations_by_line(code: CodeType) -> Iterator[tuple[str, int]]:
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname.startswith(("CALL", "BINARY", "INPLACE")):
            yield code.co_filename, line


def _works_on_tensors(frame: FrameType) -> bool:
    if shares_its_variables(frame.f_code):
        return True
    values = (*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names))
    return any(each is torch or issubclass(type(each), torch.Tensor | torch.nn.Module) for each in values)
