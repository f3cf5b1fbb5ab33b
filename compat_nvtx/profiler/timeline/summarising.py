"""Summarize a ``Trace`` as a record, with its rows, steps, costs and device timelines."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...kinds import OUTSIDE, WHOLE_STEP, RangePath
from ...util.tables import in_words
from ..ops.averages import average
from ..ops.ledger import CallCosts
from ..ops.op_events import Op
from ..record import boards
from ..record.costs import Costs, Source
from ..record.rows import Origin, Record, Row, in_tree_order, row_of_times, top_rows, with_shares
from ..record.step_log import Step
from ..record.steps import profiled_step, with_step_work
from ..record.timeline import DeviceTimeline
from .model import Trace
from .split import DeviceAnalysis
from .walking import Walk


def record_of(trace: Trace, title: str) -> Record:
    return with_step_work(_Summary(trace).record(title))


class _Summary:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._walk = trace, Walk(trace)
        self._device = "cuda" if trace.device_events else "cpu"
        self._memory_of = min(self._walk.levels.kinds() - {"cpu"}, default=self._device)
        self._analyses = dict(self._analyse_devices())
        marked = next(iter(trace.steps.values()), [])
        self._on_host = [step.end - step.start for step in marked] or [self._span_on_the_host()]
        first = next(iter(self._analyses.values()), None)
        self._step_times = self._on_host if first is None else first.step_times()
        self._steps = len(self._step_times)
        self._has_costs = bool(trace.device_events or trace.notes or trace.is_cut_off) or any(
            isinstance(item, Op) for items in trace.threads.values() for item in items
        )
        """This is False for an Nsight report with only ranges, whose costs are unknown rather than zero."""

    def _span_on_the_host(self) -> int:
        items = [item for items in self._trace.threads.values() for item in items]
        end = max((item.end if isinstance(item, Op) else item.start for item in items), default=0)
        return end - min((item.start for item in items), default=0)

    def _analyse_devices(self) -> Iterator[tuple[str, DeviceAnalysis]]:
        trace, by_device = self._trace, defaultdict(list)
        for process, events in trace.device_events.items():
            for event in events:
                by_device[event.device or 0, process].append(event)
        are_shared = len({device for device, _ in by_device}) < len(by_device)
        for device, process in sorted(by_device, key=lambda key: (key[0], str(key[1]))):
            analysis = DeviceAnalysis(
                by_device[device, process], trace.calls[process], trace.steps.get(process, ()), self._walk
            )
            yield f"GPU {device}" + (f" of process {process}" if are_shared else ""), analysis

    def record(self, title: str) -> Record:
        trace = self._trace
        rows = self._with_self_times(list(self._rows_of_calls()))
        rows.append(self._outside(top_rows(rows)))
        timeline = tuple(analysis.timeline(name) for name, analysis in self._analyses.items())
        kernels = [kernel for row in rows for kernel in row.kernels or ()]
        in_a_step = [(each, row.count / self._steps, False) for row in rows for each in row.kernels or ()]
        board = next(iter(trace.boards.values()), "") if timeline else ""
        costs = Costs(
            device=self._device,
            peaks=boards.peaks_for(kernels, lambda index: trace.boards.get(index, board) if timeline else ""),
            memory=self._walk.levels.memory(self._memory_of),
            sources=tuple(Source(line, f"in {name}") for line, name in self._walk.functions.items()),
            notes=tuple(self._notes(timeline)),
            is_partial=trace.is_cut_off,
            profiled=(profiled_step(0, in_a_step),) if trace.steps else (),
        )
        times = [time / 1e6 for time in self._step_times]
        clock = "cuda" if timeline else "cpu"
        whole_step = row_of_times((WHOLE_STEP,), times, clock=clock, host_ms=sum(self._on_host) / 1e6)
        return Record(
            with_shares(rows),
            overflow=self._walk.overflow,
            rank=trace.rank,
            world_size=trace.world_size,
            step_count=self._steps if trace.steps else 0,
            whole_step=whole_step if trace.steps or timeline else None,
            step_log=tuple(map(Step, range(self._steps), times)) if trace.steps else (),
            origin=Origin(script=title, device=board or None, is_a_trace=True),
            costs=costs if self._has_costs else None,
            timeline=timeline,
        )

    def _row(self, path: RangePath, on_host: Sequence[int], on_device: Sequence[int]) -> Row:
        times = (time / 1e6 for time in (on_device if self._analyses else on_host))
        return row_of_times(
            path, times, clock="cuda" if self._analyses else "cpu", host_ms=sum(on_host) / 1e6
        )

    def _with_costs(self, row: Row, accounts: Sequence[CallCosts]) -> Row:
        if not self._has_costs:
            return row
        costs = average(accounts, row.count, self._memory_of, can_be_changed=lambda _: True)
        if self._memory_of not in self._walk.levels.kinds() or row.kind == "outside":
            costs = costs._replace(peak_bytes=None, kept_bytes=None)
        calls_in_step = row.count / self._steps if self._trace.steps else 0
        measured = dataclasses.replace(costs.measured, calls_in_step=calls_in_step)
        return costs._replace(measured=measured).added_to(row)

    def _rows_of_calls(self) -> Iterator[Row]:
        accounts = defaultdict[RangePath, list[CallCosts]](list)
        for ledger in self._walk.ledgers:
            for account in ledger.calls.values():
                accounts[account.path].append(account)
        for path in in_tree_order(self._walk.calls):
            calls = self._walk.calls[path]
            row = self._row(path, [call.on_host for call in calls], [call.on_device for call in calls])
            row = dataclasses.replace(row, phase=calls[0].phase)
            yield self._with_costs(row, accounts[path] or [CallCosts(path)])

    def _with_self_times(self, rows: list[Row]) -> list[Row]:
        inside = defaultdict[RangePath, float](float)
        for row in rows:
            inside[row.path[:-1]] += row.total_ms
        return [dataclasses.replace(row, self_ms=max(row.total_ms - inside[row.path], 0)) for row in rows]

    def _outside(self, tops: Sequence[Row]) -> Row:
        on_host = max(sum(self._on_host) - round(sum(row.host_ms or 0 for row in tops) * 1e6), 0)
        name, steps = OUTSIDE.name, self._steps
        while (name,) in self._walk.calls:
            name += " #2"
        row = self._row((name,), [on_host // steps] * steps, [self._walk.outside_rows // steps] * steps)
        # A thread that only sleeps, as a progress bar's does, holds nothing up.
        accounts = [each.outside for each in self._walk.ledgers if each.outside.kernels or each.calls]
        return self._with_costs(dataclasses.replace(row, kind="outside"), accounts or [CallCosts(())])

    def _notes(self, timeline: Sequence[DeviceTimeline]) -> Iterator[str]:
        trace = self._trace
        if trace.is_cut_off:
            yield "The trace is cut off, and was read as far as it goes. Any total may lack some events."
        if len(timeline) > 1:
            yield f"The rows add up the kernels of {len(timeline)} GPUs."
        if unlaunched := sum(kernel.duration for kernel in trace.unlaunched):
            yield f"{OUTSIDE.name} has {in_words(unlaunched / 1e6)} of kernels launched before the trace."
        yield from trace.notes
        if trace.has_allocations and self._memory_of == "cpu":
            yield "On a CPU, a trace lacks the tensors from before it, such as the weights."
