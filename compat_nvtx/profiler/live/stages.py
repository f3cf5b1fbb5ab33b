"""Provide ``StageTimer``, which times explicit stages whether or not ranges and timing are on."""

import contextlib
import sys
from collections.abc import Iterable
from time import perf_counter_ns
from typing import Any, NamedTuple, TextIO

from torch.compiler import is_dynamo_compiling

from ...compiler.backends.cuda_graphs import CAPTURE_PATCHES
from ...compiler.dynamo.handoff import warn_while_tracing
from ...internals.cuda import has_started
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...kinds import MAX_PATHS, Title
from ...labels import make_label
from ...listeners.device.tracks import EventTrack
from ...listeners.nvtx.events import events_for
from ...listeners.open_ranges.emitter import Events
from ...util.diagnostics import warn_once
from ...util.tables import milliseconds, show, table
from ..record.rows import Row
from ..report import notes
from .device_clock import DeviceClock
from .other_devices import untimed_device
from .totals.as_rows import as_rows
from .totals.tree import TotalsTree

_IN_COMPILED_CODE = "a StageTimer does nothing inside compiled code; use NVTXRangeDecorator there"


class _Running(NamedTuple):
    events: Events
    handle: object
    device: EventTrack | None
    start: int


class StageTimer:
    """Time named stages and emit an NVTX range for each. Stages may overlap.

    Args:
        stages: The names of all stages that can be timed.

    >>> from compat_nvtx.timing import StageTimer
    >>> timer = StageTimer(["load", "run"])
    >>> with timer.stage("load"):
    ...     pass
    >>> [(row.path, row.count) for row in timer.report()]
    [(('load',), 1)]
    """

    def __init__(self, stages: Iterable[str]) -> None:
        names = list(stages) if isinstance(stages, Iterable) and not isinstance(stages, str) else None
        if names is None or not all(isinstance(name, str) for name in names):
            raise TypeError(f"stages must be a list of names, not {stages!r}")
        if len(names) > MAX_PATHS:
            raise ValueError(f"{len(names):,} stages are past the limit of {MAX_PATHS:,}")
        self._tree = TotalsTree()
        self._totals = {name: self._tree.child(self._tree.root, Title(name)) for name in names}
        self._running: dict[str, _Running] = {}
        self._device: DeviceClock | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Let a model that holds a timer be copied and pickled. The copy starts with no timings."""
        return StageTimer, (list(self._totals),)

    @never_compiled
    def start_profile(self, stage: str, color: str | int | None = None) -> None:
        """Start timing a stage, and open its NVTX range.

        Args:
            stage: One of the names given to the constructor.
            color: The range's color, as a name or an integer.
        """
        if is_dynamo_compiling():
            warn_while_tracing(_IN_COMPILED_CODE)
        else:
            call_without_dynamo(self._start, stage, color)

    @never_compiled
    def stop_profile(self, stage: str) -> None:
        """Stop timing a stage, and close its NVTX range.

        Args:
            stage: The name of a running stage.
        """
        if is_dynamo_compiling():
            warn_while_tracing(_IN_COMPILED_CODE)
        else:
            call_without_dynamo(self._stop, stage, perf_counter_ns())

    @never_compiled
    def stage(self, stage: str, color: str | int | None = None) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that calls ``start_profile`` and ``stop_profile``.

        Args:
            stage: One of the names given to the constructor.
            color: The range's color, as a name or an integer.
        """
        if is_dynamo_compiling():
            warn_while_tracing(_IN_COMPILED_CODE)
            return contextlib.nullcontext()
        return _Stage(self, stage, color)

    def _require_known(self, stage: str) -> None:
        if stage not in self._totals:
            raise ValueError(
                f"there is no stage {stage!r}; the stages are {', '.join(map(repr, self._totals))}"
            )

    def _start(self, stage: str, color: str | int | None) -> None:
        self._require_known(stage)
        if abandoned := self._running.pop(stage, None):  # such as by an exception
            warn_once(
                "stage restarted",
                f"the stage {stage!r} was started again while it ran; that run is not counted",
            )
            abandoned.events.end(abandoned.handle)
        events = events_for(make_label(stage, (), {"color": color}))
        handle = events.start()
        if self._device is None and has_started():
            for patch in CAPTURE_PATCHES:
                patch.install()
            self._device = DeviceClock()
        device = self._device.start() if self._device else None
        self._running[stage] = _Running(events, handle, device, perf_counter_ns())

    def _stop(self, stage: str, end: int) -> None:
        self._require_known(stage)
        running = self._running.pop(stage, None)
        if running is None:
            raise RuntimeError(f"the stage {stage!r} was not started; call start_profile({stage!r}) first")
        totals = self._totals[stage]
        if running.device and self._device:
            self._device.stop(
                running.device, lambda duration: self._tree.add(totals, duration, host=end - running.start)
            )
        else:
            self._tree.add(totals, end - running.start)
        running.events.end(running.handle)

    def report(self) -> list[Row]:
        """Return one row for each stage that has run. On CUDA, this waits for the device."""
        if self._device:
            self._device.wait()
        return list(as_rows(self._tree.summarise()[0]))

    def print_latency(self, file: TextIO | None = None) -> None:
        """Print a table of the stages.

        Args:
            file: The stream to print to. The default is stdout.
        """
        rows = {row.path[0]: row for row in self.report()}
        cells: list[list[object]] = []
        for stage in self._totals:
            if row := rows.get(stage):
                times = map(
                    milliseconds, (row.total_ms, row.first_ms, row.mean_ms, row.median_ms, row.p95_ms)
                )
                clock = notes.CLOCKS.get(row.clock, row.clock)
                if row.clock != "cpu":
                    clock += f", {milliseconds(row.host_ms).strip()} on the host"
                cells.append([stage, f"{row.count:,}", *times, clock])
            else:
                cells.append(
                    [stage, "running" if stage in self._running else "unused", "", "", "", "", "", ""]
                )
        lines = [
            table(["stage", "calls", "total", "first", "mean", "median", "p95", "clock"], cells, "<>>>>>><")
        ]
        if self._device and self._device.skipped:
            lines.append(notes.of_skipped_calls(self._device.skipped))
        if device := untimed_device():
            lines.append(notes.of_untimed_device(device))
        show("\n".join(lines), file or sys.stdout)


class _Stage:
    @never_compiled
    def __init__(self, timer: StageTimer, stage: str, color: str | int | None) -> None:
        self._timer, self._stage, self._color = timer, stage, color

    @never_compiled
    def __enter__(self) -> None:
        self._timer.start_profile(self._stage, self._color)

    @never_compiled
    def __exit__(self, *exception: object) -> None:
        self._timer.stop_profile(self._stage)
