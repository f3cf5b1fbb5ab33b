"""Define ``Trace``, the common form that the Chrome and Nsight readers fill in. Times are in nanoseconds."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from typing import Literal, NamedTuple

from ...kinds import RangePath
from ..ops.op_events import COMMUNICATION, DeviceWork, Edge, Item, Launch, Sync, is_a_sync
from .spans import Span, span_of_annotation

_STEP = re.compile(r"ProfilerStep#\d+")
_NUMBERS = re.compile(r"\d+")
_FEW_LAYERS = 8


class Thread(NamedTuple):
    process: Hashable
    """Launch ids are unique only within one process."""
    id: Hashable


class HostCall(NamedTuple):
    """A call of the CUDA or HIP API."""

    start: int
    end: int
    name: str
    thread: Thread


class DeviceEvent(NamedTuple):
    """A kernel, a copy or a memset."""

    start: int
    end: int
    name: str
    kind: Literal["compute", "communication", "copy"]
    device: int | None
    launch_id: int
    group: str = ""
    """This names a collective's process group. A group's collectives run in the same order on each rank."""
    captured_in: RangePath = ()
    """For a node of a CUDA graph, these are the ranges that were opened around it during the capture."""


class HostStep(NamedTuple):
    start: int
    end: int


@functools.lru_cache(4096)
def kind_of_kernel(name: str) -> Literal["compute", "communication"]:
    return "communication" if COMMUNICATION.search(name) else "compute"


class Trace:
    """The events of the host's threads and of the devices in one trace file.

    A reader adds events in any order and then calls ``finish``. ``Walk`` turns ``threads`` into rows, and
    ``DeviceAnalysis`` reads ``device_events`` and ``calls``. Steps, calls and events are keyed by process.
    """

    def __init__(self) -> None:
        self.threads = defaultdict[Thread, list[Item]](list)
        self.steps = defaultdict[Hashable, list[HostStep]](list)
        self.calls = defaultdict[Hashable, dict[int, HostCall]](dict)
        self.device_events = defaultdict[Hashable, list[DeviceEvent]](list)
        self.unlaunched: list[DeviceWork] = []
        """These are the kernels whose launches came before the trace, or on a thread that it lacks."""
        self.boards: dict[int | None, str] = {}
        self.rank: int | None = None
        self.world_size: int | None = None
        self.notes: list[str] = []
        self.has_shapes = self.has_allocations = self.is_cut_off = False
        self._annotations: list[Span] = []

    def add_annotation(self, thread: Thread, name: str, start: int, end: int) -> None:
        if _STEP.fullmatch(name):
            self.steps[thread.process].append(HostStep(start, end))
        else:
            self._annotations.append(span := span_of_annotation(name, start, end))
            self.add_span(thread, span)

    def add_span(self, thread: Thread, span: Span) -> None:
        self.threads[thread] += (
            Edge(span.start, span, False, span.kind == "annotation"),
            Edge(span.end, span, True),
        )

    def finish(self) -> None:
        """Merge numbered range names, sort the steps, and add launches and syncs to their host threads."""
        self._merge_numbered_names()
        for steps in self.steps.values():
            steps.sort()
        for process, events in self.device_events.items():
            by_launch = defaultdict[int, list[DeviceEvent]](list)
            for event in events:
                by_launch[event.launch_id].append(event)
            calls = self.calls[process]
            for number, launched in by_launch.items():
                if number in calls:
                    self._add_launch(calls[number], launched)
                else:
                    self.unlaunched += map(_as_work, launched)
            for call in calls.values():
                if is_a_sync(call.name):
                    self.threads[call.thread].append(Sync(call.start))

    def _add_launch(self, call: HostCall, events: list[DeviceEvent]) -> None:
        """Add a launch to its thread. A CUDA graph's ranges are reopened inside it, a nanosecond apart."""
        if not any(event.captured_in for event in events):
            self.threads[call.thread].append(Launch(call.start, list(map(_as_work, events))))
            return
        time, around = call.start, list[Span]()
        for event in [*sorted(events), None]:
            path = () if event is None else event.captured_in
            while tuple(span.name for span in around) != path[: len(around)]:
                around[-1].end = time = time + 1
                self.add_span(call.thread, around.pop())
            for name in path[len(around) :]:
                around.append(Span("annotation", name, time := time + 1, time))
            if event is not None:
                self.threads[call.thread].append(Launch(time, [_as_work(event)]))

    def _merge_numbered_names(self) -> None:
        """Give one name to ranges that differ only in numbers that rarely repeat, such as vLLM's steps."""
        by_pattern = defaultdict[str, Counter[str]](Counter)
        for name, count in Counter(span.name for span in self._annotations).items():
            by_pattern[_NUMBERS.sub("*", name)][name] = count
        merged = {
            name: pattern
            for pattern, names in by_pattern.items()
            if len(names) > max(names.total() / 2, 2) and not _are_a_few_layers(pattern, names)
            for name in names
        }
        for span in self._annotations:
            span.name = merged.get(span.name, span.name)


def _are_a_few_layers(pattern: str, names: Collection[str]) -> bool:
    """Return whether the names are few and count up from 0 or 1, like the layers in a one-step trace."""
    series = ({pattern.replace("*", str(first + index)) for index in range(len(names))} for first in (0, 1))
    return len(names) <= _FEW_LAYERS and set(names) in series


def _as_work(event: DeviceEvent) -> DeviceWork:
    return DeviceWork(event.name, "cuda", event.end - event.start, event.device, event.start)
