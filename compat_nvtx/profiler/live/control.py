"""Start, stop, read and clear the timing. The controls can be called in compiled code with no graph break."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO

from torch.compiler import is_dynamo_compiling

from ...compiler.dynamo.handoff import hand_off_live, hand_off_nothing, warn_while_tracing
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...ranges.choice import IMPLEMENTATION
from ...selection import RANGES_ARE_OFF, warn_if_switched_late
from ...settings import PER_STEP, SETTINGS, TIMING_VARIABLES
from ...util.diagnostics import warn_once
from ...util.tables import show
from ..launcher import processes
from ..record.rows import Row
from ..report import text
from ..report.document import Options
from ..report.overview import document_of
from .session import sessions
from .snapshot import snapshot, whole_record

_ON = IMPLEMENTATION == "live"


def warn_if_off() -> None:
    """Warn that there is nothing to report if timing has never been on."""
    warn_if_switched_late()
    if sessions.current.has_been_on:
        return
    remedy = f"set {TIMING_VARIABLES[0]}=1 before the program starts"
    if _ON:
        warn_once("timing off", f"nothing is timed; call timing.start(), or {remedy}")
    else:
        warn_once(RANGES_ARE_OFF, f"nothing is timed; {remedy}")


@never_compiled
def costs(peaks: Mapping[str, float] | None = None) -> AbstractContextManager[None]:
    """Measure the kernels, FLOPs, bytes and memory of the ranges that this thread calls inside the block.

    The calls are timed too, but left out of the averages. Ranges must be on. Nothing is recompiled.

    Args:
        peaks: The hardware's peak rates. A dtype name maps to FLOP/s, and "bytes" maps to bytes/s.

    >>> import torch
    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with timing.costs(), NVTXRangeDecorator("work"):
    ...     product = torch.ones(8, 8) @ torch.ones(8, 8)
    >>> flops = {row.path: row.flops for row in timing.report()}
    """
    if is_dynamo_compiling():
        warn_while_tracing(
            "timing.costs() measures nothing inside a compiled function; put it around the call"
        )
        return nullcontext()
    return call_without_dynamo(_block_of_costs, peaks or {})  # type: ignore[no-any-return]


def _block_of_costs(peaks: Mapping[str, float]) -> Any:
    if not _ON:
        warn_once(RANGES_ARE_OFF, RANGES_ARE_OFF)
        return nullcontext()
    from .costs.block import Block

    return Block(peaks)


@never_compiled
def start() -> None:
    """Time every range that begins from now on, in all threads, and add to the totals so far.

    Ranges must be on. Nothing is compiled again, and it is safe in a signal handler.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> timing.start()
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.stop()
    """
    if not is_dynamo_compiling():
        _switch(True)
    elif _ON:
        hand_off_live("defer", _switch, (True,), {})
    else:
        warn_while_tracing(RANGES_ARE_OFF)


@never_compiled
def stop() -> None:
    """Stop timing new ranges. Ranges that are already open are still counted, and the totals are kept.

    >>> from compat_nvtx import timing
    >>> timing.stop()
    """
    if not _ON:
        return
    if is_dynamo_compiling():
        hand_off_live("defer", _switch, (False,), {})
    else:
        _switch(False)


@never_compiled
def _switch(on: bool) -> None:
    if _ON:
        sessions.switch(on)
    else:
        call_without_dynamo(warn_once, RANGES_ARE_OFF, RANGES_ARE_OFF)


@never_compiled
def report() -> list[Row]:
    """Return one row per range path, with parents before children. On CUDA, this waits for the device.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> slowest = max(timing.report(), key=lambda row: row.total_ms, default=None)
    """
    call_without_dynamo(warn_if_off)
    return list(call_without_dynamo(snapshot, sessions.current).rows)


@never_compiled
def print_report(*hook_arguments: Any, file: TextIO | None = None) -> None:
    """Print the timing table. This also works as a forward hook, which is silent while timing is off.

    Args:
        *hook_arguments: The arguments that torch passes to a forward hook. Their values are ignored.
        file: The stream to print to. The default is stderr.

    >>> import io
    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.print_report(file=io.StringIO())
    """
    if not is_dynamo_compiling():
        _print(file, len(hook_arguments) > 0)
    elif _ON:
        hand_off_live("defer", _print, (file, len(hook_arguments) > 0), {})
    else:
        hand_off_nothing()


@never_compiled
def _print(file: TextIO | None, is_hook: bool) -> None:
    session = sessions.current
    if session.is_on or (session.has_been_on and not is_hook):
        call_without_dynamo(_show_table, file or sys.stderr)
    elif not is_hook:
        call_without_dynamo(warn_if_off)


def _show_table(file: TextIO) -> None:
    record = whole_record(sessions.current, clear=SETTINGS.timing == PER_STEP)
    owner = processes.name_of_process(record.rank, processes.worker())
    show(text.render(document_of(record, Options(), owner)), file)


@never_compiled
def reset(skip: int = 0) -> None:
    """Clear the totals and the trace.

    Args:
        skip: The number of warm-up steps. Nothing is timed until ``step()`` has been called this many times.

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
    call_without_dynamo(sessions.current.reset, skip)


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
    call_without_dynamo(sessions.current.end_step)
