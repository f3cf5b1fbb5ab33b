"""The record of a trace."""

import bisect
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...kinds import OUTSIDE, WHOLE_STEP, RangePath
from ...util.errors import InputError
from ...util.signals import reraise_from_handler
from ...util.tables import in_words
from ..ops.averages import average
from ..ops.ledger import CallCosts
from ..ops.op_events import Op
from ..record import boards
from ..record.costs import Costs, Source
from ..record.rows import Origin, Record, Row, in_tree_order, row_of_times, top_rows, with_shares
from ..record.step_log import Step
from ..record.steps import profiled_step, with_step_work
from .parsing import TraceFile
from .walking import Walk


def record_of(text: str, name: str) -> Record:
    try:
        trace = TraceFile(text)
        if not (trace.threads or trace.unlaunched):
            raise InputError(
                f"{name} is a Chrome trace, but has no op, kernel or annotation of torch's profiler"
            )
        return with_step_work(_Rows(trace).record(os.path.basename(name)))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        reraise_from_handler(error)
        raise InputError(f"{name} is a damaged trace ({error!s:.100})") from None


class _Rows:
    def __init__(self, trace: TraceFile) -> None:
        self._trace, self._walk = trace, Walk(trace)
        self._device = "cuda" if trace.has_kernels else "cpu"
        self._memory_of = min(self._walk.levels.kinds() - {"cpu"}, default=self._device)
        self._steps = max(len(trace.steps), 1)
        items = [item for items in trace.threads.values() for item in items]
        end = max((item.end if isinstance(item, Op) else item.start for item in items), default=0)
        whole = end - min((item.start for item in items), default=0)
        self._on_host = [step.end - step.start for step in trace.steps] or [whole]

    def record(self, title: str) -> Record:
        rows = self._with_self_times(list(self._rows_of_calls()))
        rows.append(self._outside(top_rows(rows)))
        header = self._trace.header
        properties = (header.get("deviceProperties") or []) if self._trace.has_kernels else []
        names = {each.get("id", index): str(each.get("name", "")) for index, each in enumerate(properties)}
        kernels = [kernel for row in rows for kernel in row.kernels or ()]
        in_a_step = [(each, row.count / self._steps, False) for row in rows for each in row.kernels or ()]
        board = next(iter(names.values()), "")
        costs = Costs(
            device=self._device,
            peaks=boards.peaks_for(kernels, lambda index: names.get(index, board)),
            memory=self._walk.levels.memory(self._memory_of),
            sources=tuple(Source(line, f"in {name}") for line, name in self._walk.functions.items()),
            notes=tuple(self._notes()),
            is_partial=self._trace.is_cut_off,
            profiled=(profiled_step(0, in_a_step),) if self._trace.steps else (),
        )
        rank = (header.get("distributedInfo") or {}).get("rank")
        return Record(
            with_shares(rows),
            overflow=self._walk.overflow,
            rank=rank if type(rank) is int else None,
            step_count=len(self._trace.steps),
            whole_step=self._whole_step(),
            step_log=tuple(Step(number, time / 1e6) for number, time in enumerate(self._on_host)),
            origin=Origin(script=title, device=board or None, is_a_trace=True),
            costs=costs,
        )

    def _row(self, path: RangePath, on_host: Sequence[int], on_device: Sequence[int]) -> Row:
        times = (time / 1e6 for time in (on_device if self._trace.has_kernels else on_host))
        clock = "cuda" if self._trace.has_kernels else "cpu"
        return row_of_times(path, times, clock=clock, host_ms=sum(on_host) / 1e6)

    def _with_costs(self, row: Row, accounts: Sequence[CallCosts]) -> Row:
        costs = average(accounts, row.count, self._memory_of, can_be_changed=lambda _: True)
        if self._memory_of not in self._walk.levels.kinds() or row.kind == "outside":
            costs = costs._replace(peak_bytes=None, kept_bytes=None)
        measured = dataclasses.replace(costs.measured, calls_in_step=row.count / self._steps)
        return costs._replace(measured=measured).added_to(row)

    def _rows_of_calls(self) -> Iterator[Row]:
        accounts = defaultdict[RangePath, list[CallCosts]](list)
        for ledger in self._walk.ledgers:
            for account in ledger.calls.values():
                accounts[account.path].append(account)
        for path in in_tree_order(self._walk.calls):
            calls = self._walk.calls[path]
            row = self._row(path, [call.on_host for call in calls], [call.on_device for call in calls])
            yield self._with_costs(
                dataclasses.replace(row, phase=calls[0].phase), accounts[path] or [CallCosts(path)]
            )

    def _with_self_times(self, rows: list[Row]) -> list[Row]:
        inside = defaultdict[RangePath, float](float)
        for row in rows:
            inside[row.path[:-1]] += row.total_ms
        return [dataclasses.replace(row, self_ms=max(row.total_ms - inside[row.path], 0)) for row in rows]

    def _step_at(self, time: int) -> int:
        return max(bisect.bisect_right(self._trace.steps, time, key=lambda step: step.start) - 1, 0)

    def _outside(self, tops: Sequence[Row]) -> Row:
        on_device = [0] * self._steps
        for each in self._walk.device_times:
            if not each.is_in_a_row:
                on_device[self._step_at(each.launched)] += each.duration
        on_host = max(sum(self._on_host) - round(sum(row.host_ms or 0 for row in tops) * 1e6), 0)
        name = OUTSIDE.name
        while (name,) in self._walk.calls:
            name += " #2"
        row = self._row((name,), [on_host // self._steps] * self._steps, on_device)
        # A thread that only sleeps, as a progress bar's does, holds nothing up.
        accounts = [each.outside for each in self._walk.ledgers if each.outside.kernels or each.calls]
        return self._with_costs(dataclasses.replace(row, kind="outside"), accounts or [CallCosts(())])

    def _whole_step(self) -> Row | None:
        if not self._trace.steps:
            return None
        on_device = [0] * self._steps
        for each in self._walk.device_times:
            number = self._step_at(each.launched)
            if self._trace.steps[number].start <= each.launched <= self._trace.steps[number].end:
                on_device[number] += each.duration
        return self._row((WHOLE_STEP,), self._on_host, on_device)

    def _notes(self) -> Iterator[str]:
        trace = self._trace
        if trace.is_cut_off:
            yield "The trace is cut off, and was read as far as it goes. Any total may lack some events."
        unlaunched = sum(kernel.duration for kernel in trace.unlaunched)
        if trace.has_kernels:
            launched = sum(each.duration for each in self._walk.device_times) - unlaunched
            yield (
                f"The kernels took {in_words(launched / 1e6)} in all, while"
                f" {in_words(sum(self._on_host) / 1e6)} passed on the host, under the profiler."
            )
        if unlaunched:
            yield (
                f"The launches of {in_words(unlaunched / 1e6)} of kernels are not in the trace,"
                f" so those are in {OUTSIDE.name}."
            )
        options = {
            "record_shapes=True (FLOPs and bytes)": trace.has_shapes,
            "profile_memory=True (memory)": trace.has_allocations,
            "with_stack=True (modules and lines)": trace.has_stacks,
            "a schedule and prof.step() (steps)": bool(trace.steps),
            "ProfilerActivity.CUDA (kernels)": trace.has_kernels or self._memory_of == "cpu",
        }
        if missing := [option for option, is_there in options.items() if not is_there]:
            yield f"The profiler would have told more with {', '.join(missing)}."
        if trace.has_allocations and self._memory_of == "cpu":
            yield "On a CPU, a trace lacks the tensors from before it, such as the weights."
