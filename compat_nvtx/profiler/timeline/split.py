"""Split a device's steps into compute, communication, copies and idle time, and find why it idles."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from ..record.timeline import Cause, Collectives, DeviceTimeline, IdleTime, KernelTime, SyncSite
from .model import DeviceEvent, HostCall, HostStep
from .walking import Place, Walk

MAX_LISTED = 40
_MAY_BLOCK = re.compile(r"Synchronize|Memcpy|(cuda|hip)Free(_v|$)")
_DISPATCH = 30_000
"""A launched kernel starts within this many nanoseconds, unless it waits for something."""
_LONG = 1_000_000
"""Python needs fewer nanoseconds than this between two ops, so a longer delay means other host work."""


class _BusyTime:
    """The union of the intervals in which some device events ran."""

    def __init__(self, events: Iterable[DeviceEvent]) -> None:
        """Merge ``events``, which must be sorted by start time."""
        self._openers: list[DeviceEvent] = []
        self._ends: list[int] = []
        for event in events:
            if self._ends and event.start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], event.end)
            else:
                self._openers.append(event)
                self._ends.append(event.end)
        self._starts = [event.start for event in self._openers]
        self._sums = [
            0,
            *accumulate(end - start for start, end in zip(self._starts, self._ends, strict=True)),
        ]

    def _until(self, time: int) -> int:
        count = bisect_right(self._starts, time)
        return self._sums[count] - max(self._ends[count - 1] - time, 0) if count else 0

    def within(self, start: int, end: int) -> int:
        return self._until(end) - self._until(start)

    def gaps(self, start: int, end: int) -> Iterator[tuple[int, int, DeviceEvent | None]]:
        """Yield each gap between these times, with the event that ends it."""
        for opener, busy_until in zip(self._openers, self._ends, strict=True):
            if min(opener.start, end) > start:
                yield start, min(opener.start, end), opener
            if (start := max(start, busy_until)) >= end:
                return
        yield start, end, None


class DeviceAnalysis:
    """Splits the steps of one device in one process, and attributes its idle time to places on the host."""

    def __init__(
        self,
        events: Iterable[DeviceEvent],
        calls: Mapping[int, HostCall],
        steps: Sequence[HostStep],
        walk: Walk,
    ) -> None:
        self._events, self._calls, self._walk = sorted(events, key=lambda event: event.start), calls, walk
        self._first_id = min(calls, default=0)
        self.edges = self._edges_of(steps)
        """These are the times of the step boundaries. Each step begins where the previous one ends."""
        self._steps, self._busy = len(self.edges) - 1, _BusyTime(self._events)
        launches = Counter(call.thread for event in self._events if (call := calls.get(event.launch_id)))
        self._threads = [thread for thread, _ in launches.most_common()]

    def _is_backlog(self, event: DeviceEvent) -> bool:
        """Return whether the event was launched before the trace began, given that launch ids increase."""
        return event.launch_id < self._first_id

    def _edges_of(self, steps: Sequence[HostStep]) -> list[int]:
        """Return the step boundaries. A step ends once the host has left it and its kernels have finished."""
        starts, done = [step.start for step in steps], defaultdict[int, int](int)
        for event in self._events:
            call = self._calls.get(event.launch_id)
            if self._is_backlog(event):
                done[-1] = max(done[-1], event.end)
            elif call is not None and steps and call.start <= steps[-1].end:
                number = bisect_right(starts, call.start) - 1
                done[number] = max(done[number], event.end)
        if max(done, default=-1) < 0:
            return [self._events[0].start, max(event.end for event in self._events)]
        ends = [*starts, steps[-1].end][
            : max(done) + 2
        ]  # a last step with no work is only the profiler's exit
        return list(accumulate((max(end, done[number]) for number, end in enumerate(ends, -1)), max))

    def step_times(self) -> list[int]:
        return [end - start for start, end in pairwise(self.edges)]

    def _ms(self, time: float) -> float:
        return time / self._steps / 1e6

    def timeline(self, device: str) -> DeviceTimeline:
        start, end = self.edges[0], self.edges[-1]
        compute = _BusyTime(each for each in self._events if each.kind == "compute").within(start, end)
        kernels = _BusyTime(each for each in self._events if each.kind != "copy").within(start, end)
        busy = self._busy.within(start, end)
        inside = [event for event in self._events if start <= event.start < end]
        idle, syncs = self._idle_time()
        return DeviceTimeline(
            device=device,
            step_ms=self._ms(end - start),
            compute_ms=self._ms(compute),
            communication_ms=self._ms(kernels - compute),
            copy_ms=self._ms(busy - kernels),
            idle_ms=self._ms(end - start - busy),
            steps=self._steps,
            kernel_count=len(inside) / self._steps,
            idle=idle,
            syncs=syncs,
            kernels=self._top_kernels(inside),
            collectives=self._collectives(),
        )

    def _blocking_calls(self) -> list[tuple[HostCall, int]]:
        """Return the host calls that waited for earlier device work, with each one's wait, latest first."""
        copies = {event.launch_id: event for event in self._events if event.kind == "copy"}
        found = []
        for number, call in self._calls.items():
            if call.thread in self._threads and _MAY_BLOCK.search(call.name):
                own = copies.get(number)
                if "Memcpy" in call.name and not (own and own.start <= call.end):
                    continue  # it was only queued
                blocked = self._busy.within(call.start, own.start if own else call.end)
                if blocked > _DISPATCH and self.edges[0] <= call.start < self.edges[-1]:
                    found.append((call, blocked))
        return sorted(found, key=lambda pair: -pair[0].end)

    def _idle_time(self) -> tuple[tuple[IdleTime, ...], tuple[SyncSite, ...]]:
        """Return the device's idle time by cause and place, and the syncs that led to it.

        Each gap has up to three parts: before the launch that ends it, during that launch, and after it.
        """
        idle, syncs = Counter[tuple[Cause, Place]](), _Syncs(self._blocking_calls(), self._walk)
        for start, end, opener in self._busy.gaps(self.edges[0], self.edges[-1]):
            call = opener and self._calls.get(opener.launch_id)
            thread = call.thread if call else next(iter(self._threads), None)
            if thread is None or (opener is not None and call is None):
                idle["unexplained", Place()] += end - start
                continue
            host = self._walk.host_of(thread)
            launched = min(max(call.start, start), end) if call else end
            for place, time in host.places_during(start, launched):
                idle["host" if launched - start > _LONG else "launches", place] += time
            syncs.explain(launched, launched - start)
            if call is not None:
                returned = min(max(call.end, start) + _DISPATCH, end)
                is_a_copy = "Memcpy" in call.name and call.end - call.start > _LONG
                idle["copy" if is_a_copy else "launches", host.place_at(call.start)] += returned - launched
                idle["unexplained", Place()] += end - returned
        listed = Counter(dict(idle.most_common(MAX_LISTED)))
        for (cause, place), time in (
            idle - listed
        ).items():  # the smaller ones keep only their outermost range
            listed[cause, Place(place.path[:1] if len(listed) < 2 * MAX_LISTED else ())] += time
        times = (IdleTime(cause, self._ms(time), *place) for (cause, place), time in (+listed).most_common())
        sites = (
            SyncSite(op, *place, count / self._steps, self._ms(syncs.idle[op, place]))
            for (op, place), count in syncs.counts.most_common(MAX_LISTED)
        )
        return tuple(times), tuple(sorted(sites, key=lambda site: -site.idle_ms))

    def _top_kernels(self, events: Sequence[DeviceEvent]) -> tuple[KernelTime, ...]:
        by_name = defaultdict[str, list[DeviceEvent]](list)
        for event in events:
            by_name[event.name].append(event)
        found = []
        for name, same in by_name.items():
            longest = max(same, key=lambda event: event.end - event.start)
            call = self._calls.get(longest.launch_id)
            path = self._walk.host_of(call.thread).place_at(call.start).path if call else ()
            time = sum(event.end - event.start for event in same)
            found.append(KernelTime(name, longest.kind, self._ms(time), len(same) / self._steps, path))
        return tuple(sorted(found, key=lambda kernel: -kernel.ms)[:MAX_LISTED])

    def _collectives(self) -> tuple[Collectives, ...]:
        launched = [
            each for each in self._events if each.kind == "communication" and each.launch_id in self._calls
        ]
        times = defaultdict[str, list[float]](list)
        for event in sorted(launched, key=lambda event: event.launch_id):
            times[f"{event.group} {event.name}".strip()].append((event.end - event.start) / 1e6)
        return tuple(Collectives(name, tuple(each)) for name, each in times.items())


class _Syncs:
    """Attributes idle time to the host's synchronizations.

    Without a sync, the host would have been ahead by the time that it blocked. So a sync explains at most
    that much of the idle time after it.
    """

    def __init__(self, blocking: list[tuple[HostCall, int]], walk: Walk) -> None:
        self._pending = []
        for call, blocked in blocking:
            host = walk.host_of(call.thread)
            self._pending.append(
                (call.end, blocked, (host.op_at(call.start) or call.name, host.place_at(call.start)))
            )
        self.counts = Counter(site for _, _, site in self._pending)
        self.idle = Counter[tuple[str, Place]]()
        self._lead, self._site = 0, ("", Place())

    def explain(self, launched: int, lateness: int) -> None:
        """Charge a launch that came ``lateness`` too late to an earlier sync, as far as that explains it."""
        while self._pending and self._pending[-1][0] <= launched:
            _, blocked, site = self._pending.pop()
            if blocked >= self._lead:
                self._lead, self._site = blocked, site
        self.idle[self._site] += (lost := min(self._lead, lateness))
        self._lead -= lost
