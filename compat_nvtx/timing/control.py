"""Read, print and clear the totals. In compiled code these add no graph break: they run beside the graph."""

import sys
from typing import Any, TextIO

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.handoff import hand_off_live, hand_off_nothing
from ..diagnostics import warn_once
from ..internals.frames import call_unseen, never_compiled
from ..settings import PER_STEP, SETTINGS, TIMING_VARIABLES, Steps
from .processes import describe_process, rank
from .rows import Record, Row, make_rows
from .text import as_text, show

_ON = bool(SETTINGS.timing)

if _ON:
    from ..listeners.timed import recorder


def warn_if_off() -> None:
    if not _ON:
        warn_once("timing off", f"nothing is timed; set {TIMING_VARIABLES[0]}=1 before the program starts")


def snapshot(*, clear: bool = False) -> Record:
    warn_if_off()
    if not _ON:
        return Record(())
    summaries, overflow, skipped = recorder.summarise(clear=clear)
    steps = None if recorder.steps == Steps() else str(recorder.steps)
    return Record(make_rows(summaries), overflow, skipped, steps, rank())


@never_compiled
def report() -> list[Row]:
    """A row for each path of ranges, each after its parent. On CUDA, this waits for the device.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> slowest = max(timing.report(), key=lambda row: row.total_ms, default=None)
    """
    return list(call_unseen(snapshot).rows)


@never_compiled
def print_report(*hook_arguments: Any, file: TextIO | None = None) -> None:
    """Print the table, by default to stderr. Also a forward hook, which is silent while timing is off.

    >>> import io
    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.print_report(file=io.StringIO())
    """
    if is_dynamo_compiling():
        hand_off_live("defer", _print, (file,), {}) if _ON else hand_off_nothing()
    elif _ON:
        _print(file)
    elif not hook_arguments:
        call_unseen(warn_if_off)


@never_compiled
def _print(file: TextIO | None) -> None:
    call_unseen(_show_table, file or sys.stderr)


def _show_table(file: TextIO) -> None:
    show(as_text(snapshot(clear=SETTINGS.timing == PER_STEP), describe_process()), file)


@never_compiled
def reset(skip: int = 0) -> None:
    """Clear the totals and the trace. With ``skip``, time nothing until ``step()`` was called that often.

    >>> from compat_nvtx import timing
    >>> timing.reset(skip=2)
    >>> timing.report()
    []
    """
    if type(skip) is not int or skip < 0:
        raise ValueError(f"skip must be a whole number of steps from 0, not {skip!r}")
    if not _ON:
        return
    if is_dynamo_compiling():
        hand_off_live("defer", _reset, (skip,), {})
    else:
        _reset(skip)


@never_compiled
def _reset(skip: int) -> None:
    call_unseen(_clear, skip)


def _clear(skip: int) -> None:
    recorder.summarise(clear=True)
    recorder.trace.clear()
    if skip:
        recorder.limit_to(recorder.steps._replace(start=max(recorder.step + skip, recorder.steps.start)))


@never_compiled
def step() -> None:
    """End a step. Steps count from 0, and a range belongs to the step that it began in.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> for _ in range(3):
    ...     with NVTXRangeDecorator("train"):
    ...         pass
    ...     timing.step()
    """
    if not _ON:
        return
    if is_dynamo_compiling():
        hand_off_live("defer", _step, (), {})
    else:
        _step()


@never_compiled
def _step() -> None:
    call_unseen(recorder.next_step)
