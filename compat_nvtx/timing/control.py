"""Start, stop, read and clear the timing. In compiled code these run beside the graph, with no break."""

import dataclasses
import functools
import linecache
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO

from torch.compiler import is_dynamo_compiling

from ..blanking import blanked_lines
from ..compiler.dynamo.handoff import hand_off_live, hand_off_nothing, warn_while_tracing
from ..diagnostics import warn_once
from ..internals.unseen import call_unseen, never_compiled
from ..late_switch import RANGES_ARE_OFF, warn_if_switched_late
from ..listeners.open_ranges.audience import audience
from ..listeners.totals.recorder import WHOLE_STEP, recorder
from ..places import short_file
from ..ranges.choice import IMPLEMENTATION
from ..settings import PER_STEP, SETTINGS, TIMING_VARIABLES, Steps
from ..tables import show
from . import origin
from .auto.kinds import shown_paths, with_whole_models
from .auto.outside import with_outside
from .auto.steps import steps
from .cpu_peaks import with_cpu_peaks
from .processes import describe_process, rank
from .rows import Record, Row, make_rows
from .sources import with_sources
from .text import as_text

_ON = IMPLEMENTATION == "live"
audience.may_start_timing = _ON


def warn_if_off() -> None:
    warn_if_switched_late()
    if not recorder.has_been_on:
        remedy = f"{'call timing.start(), or ' * _ON}set {TIMING_VARIABLES[0]}=1 before the program starts"
        warn_once("timing off" if _ON else RANGES_ARE_OFF, f"nothing is timed; {remedy}")


def snapshot(*, clear: bool = False) -> Record:
    warn_if_off()
    if collected := _collected_costs():
        collected.before_a_report()
    step_count, compilations = recorder.steps_timed, recorder.compilations()
    whole_step, outside = (
        next(iter(make_rows([recorder.whole_steps.summarise()])), None),
        steps.clock.sampler.largest(),
    )
    pace = next(iter(make_rows([recorder.pace.summarise()])), None)
    summaries, overflow, skipped = recorder.summarise(clear=clear)
    if clear:
        steps.clock.sampler.clear()
    if steps.is_on:
        rows, whole_step = with_outside(summaries)
        step_count = whole_step.count if whole_step else step_count
    else:
        rows = make_rows(summaries)
    rows, costs = collected.added_to(rows, shown_paths()) if collected else (rows, None)
    record = Record(
        with_whole_models(rows) if steps.is_on else rows,
        overflow,
        skipped,
        steps=None if recorder.steps == Steps() else str(recorder.steps),
        rank=rank(),
        unfinished=recorder.device.unfinished,
        has_package=recorder.has_package,
        step_count=step_count,
        untimed_device=recorder.device.untimed_device(),
        whole_step=whole_step and dataclasses.replace(whole_step, path=(WHOLE_STEP,)),
        pace=pace,
        compilations=compilations,
        outside=outside,
        costs=costs,
    )
    return with_sources(record, short_file, _reader_of_lines())


def _reader_of_lines() -> Callable[[str], str]:
    @functools.cache
    def lines_of(file: str) -> dict[int, str]:
        return blanked_lines(linecache.getlines(file))

    def text_at(line: str) -> str:
        file, _, number = line.rpartition(":")
        return lines_of(file).get(int(number), "") if number.isdigit() else ""

    return text_at


def whole_record(*, clear: bool = False) -> Record:
    """With its origin and its peaks, to show or to save."""
    record = dataclasses.replace(snapshot(clear=clear), origin=origin.of_this_process())
    return with_cpu_peaks(record, origin.interpreter())


def _collected_costs() -> Any:
    if not recorder.has_costs:
        return None
    from .costing.collected import collected

    return collected


@never_compiled
def costs(peaks: Mapping[str, float] | None = None) -> AbstractContextManager[None]:
    """Measure the kernels, FLOPs, bytes and memory of the ranges that this thread calls inside the block.

    The calls are timed too, but left out of the averages. ``peaks`` gives the hardware's own: FLOP/s for the
    name of a dtype, and bytes/s for "bytes". Ranges must be on. Nothing is compiled again.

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
    return call_unseen(_block_of_costs, peaks or {})  # type: ignore[no-any-return]


def _block_of_costs(peaks: Mapping[str, float]) -> Any:
    if not _ON:
        warn_once(RANGES_ARE_OFF, RANGES_ARE_OFF)
        return nullcontext()
    from .costing.block import Block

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
    """Time no range that begins from now on. Those that are open are still counted, and the totals stay.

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
        recorder.switch(on)
    else:
        call_unseen(warn_once, RANGES_ARE_OFF, RANGES_ARE_OFF)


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
        hand_off_live("defer", _print, (file, len(hook_arguments) > 0), {}) if _ON else hand_off_nothing()
    else:
        _print(file, len(hook_arguments) > 0)


@never_compiled
def _print(file: TextIO | None, is_hook: bool) -> None:
    if audience.is_timing or (recorder.has_been_on and not is_hook):
        call_unseen(_show_table, file or sys.stderr)
    elif not is_hook:
        call_unseen(warn_if_off)


def _show_table(file: TextIO) -> None:
    show(as_text(whole_record(clear=SETTINGS.timing == PER_STEP), describe_process()), file)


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
    recorder.reset()
    steps.clock.sampler.clear()
    if collected := _collected_costs():
        collected.clear()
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
    call_unseen(steps.end_by_hand if steps.is_on else recorder.next_step)
