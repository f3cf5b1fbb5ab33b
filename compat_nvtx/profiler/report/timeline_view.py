"""Say what a device's timeline shows: the split of a step, its largest part, and why the device idles."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ...kinds import RangePath, with_those_around
from ...util.tables import in_words, milliseconds, shortened
from ..record.costs import Source
from ..record.timeline import Cause, DeviceTimeline, IdleTime, KernelTime
from .document import Chart, Column, Entry, Node, Ranking, Statement, Table

_NAME_WIDTH = 50
_WORTH_SAYING, _WASTEFUL = 0.05, 0.25
_CAUSES: dict[Cause, str] = {
    "host": "the host is busy",
    "launches": "the host is launching small kernels",
    "copy": "the host is in a blocking copy",
    "unexplained": "work is queued, and the trace does not show what holds it up",
}


K = TypeVar("K")


class _Times(dict[K, float]):
    def __missing__(self, key: K) -> float:
        return 0

    def largest(self, count: int | None = None) -> list[tuple[K, float]]:
        return sorted(self.items(), key=lambda pair: -pair[1])[:count]


def kernel_name(name: str, width: int = _NAME_WIDTH) -> str:
    """Shorten a C++ kernel name, keeping its start, which says the most."""
    name = re.sub(r"^void |\(anonymous namespace\)::|at::native::", "", name)
    return name if len(name) <= width else f"{name[: width - 3]}..."


def of_split(timeline: DeviceTimeline, *, has_steps: bool, is_named: bool = False) -> Statement:
    whole = timeline.step_ms or 1
    parts = ", ".join(f"{name} {time / whole:.0%}" for name, time in timeline.split().items())
    subject = "A step takes" if has_steps else "The trace marks no steps, so it counts as one, which takes"
    return Statement(
        f"{subject} {in_words(timeline.step_ms)} on {timeline.device if is_named else 'the GPU'}: {parts}."
    )


class TimelineView:
    """This builds the advice, rankings and chart for one device's timeline.

    ``name_at`` and ``node_at`` map a range's path to its name and its row in the table of ranges.
    """

    def __init__(
        self,
        timeline: DeviceTimeline,
        name_at: Callable[[RangePath], str],
        node_at: Callable[[RangePath], Node | None],
    ) -> None:
        self._timeline, self._name_at, self._node_at = timeline, name_at, node_at
        split = timeline.split()
        waste = max(["idle", "communication", "copies"], key=split.__getitem__)
        self.largest_part = waste if split[waste] > _WASTEFUL * timeline.step_ms else "compute"
        """Compute is necessary and spread over many kernels, so it leads only if no other part is large."""

    def _share(self, time: float) -> str:
        return f"{time / (self._timeline.step_ms or 1):.0%}"

    def _in_range(self, path: RangePath) -> str:
        return f" in {shortened(self._name_at(path), _NAME_WIDTH)}" if path else ""

    def advice(self) -> Iterator[Statement]:
        if self.largest_part == "idle":
            yield from self.of_idle_time("Look first at the idle time")
            return
        kind = "copy" if self.largest_part == "copies" else self.largest_part
        kernels = [kernel for kernel in self._timeline.kernels if kernel.kind == kind][:2]
        if self.largest_part == "compute":
            text = "Look first at the top kernels, since the GPU is mostly busy"
            names = [f"{kernel_name(kernel.name)} takes {self._share(kernel.ms)}" for kernel in kernels]
            yield Statement(f"{text}: {', and '.join(names)}.")
        else:
            share = self._share(self._timeline.split()[self.largest_part])
            most = "".join(
                f", mostly {kernel_name(kernel.name)}{self._in_range(kernel.path)}" for kernel in kernels[:1]
            )
            yield Statement(
                f"Look first at the {self.largest_part} that no compute hides: {share} of the step{most}."
            )
        if self._timeline.idle_ms > _WASTEFUL * self._timeline.step_ms:
            yield from self.of_idle_time("Then look at the idle time")

    def of_idle_time(self, lead: str) -> Iterator[Statement]:
        timeline, by_cause = self._timeline, _Times[Cause]()
        for each in timeline.idle:
            by_cause[each.cause] += each.ms
        for cause, time in by_cause.largest(2):
            if time < _WORTH_SAYING * timeline.step_ms:
                break
            text = f"{lead}: for {self._share(time)} of the step, {_CAUSES[cause]}"
            path, source = _main_place([each for each in timeline.idle if each.cause == cause])
            if cause == "launches":
                text = (
                    f"{lead}: the host cannot launch kernels quickly enough, which costs"
                    f" {self._share(time)} of the step. Fuse its {timeline.kernel_count:,.0f} kernels with"
                    " torch.compile, or replay them as a CUDA graph"
                )
            elif path:
                text += self._in_range(path)
            elif cause == "host" and source is None:
                text += " outside all ranges"
            yield Statement(f"{text}.", [source] if source and cause != "launches" else [])
            lead = "Also"
        for site in timeline.syncs[:1]:
            if site.idle_ms >= _WORTH_SAYING * timeline.step_ms:
                share = self._share(site.idle_ms)
                where = self._in_range(site.path)
                text = f"A sync ({site.op}{where}) holds the host back, which explains {share} of the step."
                yield Statement(text, [site.source] if site.source else [])

    def rankings(self, top: int) -> list[Ranking]:
        """Return the rankings, starting with the one that explains the largest part of the step."""
        kernels, idle = self._kernels(top), self._idle(top)
        return (
            [idle, kernels, self._syncs(top)]
            if self.largest_part == "idle"
            else [kernels, idle, self._syncs(top)]
        )

    def _figures(self, time: float) -> list[str]:
        return [f"{time / (self._timeline.step_ms or 1):.1%}", milliseconds(time)]

    def _idle(self, top: int) -> Ranking:
        times, nodes = _Times[tuple[Cause, str, Source | None]](), {}
        for each in self._timeline.idle:
            name = "(no known cause)" if each.cause == "unexplained" else self._name_at(each.path)
            times[each.cause, name, each.source] += each.ms
            nodes[name] = None if each.cause == "unexplained" else self._node_at(each.path)
        entries = [
            Entry(self._figures(time), name, nodes[name], _CAUSES[cause], [source] if source else [])
            for (cause, name, source), time in times.largest(top)
        ]
        return Ranking("idle", "Why the GPU idles", entries, "by where the host was, in a step")

    def _kernels(self, top: int) -> Ranking:
        def entry(kernel: KernelTime) -> Entry:
            remark = f"{kernel.count:,.4g} a step" + (
                f", in {shortened(self._name_at(kernel.path), 32)}" if kernel.path else ""
            )
            return Entry(
                self._figures(kernel.ms), kernel_name(kernel.name), self._node_at(kernel.path), remark
            )

        hides_communication = self._timeline.communication_ms < _WORTH_SAYING * self._timeline.step_ms
        shown = [
            each
            for each in self._timeline.kernels
            if not (hides_communication and each.kind == "communication")
        ]
        return Ranking("kernels", "Top kernels", list(map(entry, shown[:top])), "by their time in a step")

    def _syncs(self, top: int) -> Ranking:
        entries = [
            Entry(
                self._figures(site.idle_ms),
                self._name_at(site.path),
                self._node_at(site.path),
                f"{site.op}, {site.count:,.4g} a step",
                [site.source] if site.source else [],
            )
            for site in self._timeline.syncs[:top]
        ]
        return Ranking("syncs", "Syncs", entries, "by the idle time that each explains")

    def chart(self) -> Chart:
        by_range = _Times[str]()
        for each in self._timeline.idle:
            name = "(no known cause)" if each.cause == "unexplained" else self._name_at(each.path[:1])
            by_range[name] += each.ms
        data = {
            "split": list(map(list, self._timeline.split().items())),
            "idle": list(map(list, by_range.largest())),
        }
        return Chart(
            "split",
            "The GPU's step",
            data,
            "Below the split is the idle time, by the range that the host was in.",
        )


def _main_place(times: Sequence[IdleTime]) -> tuple[RangePath, Source | None]:
    """Return the innermost range that holds most of this idle time, and the largest line in that."""
    by_path = _Times[RangePath]()
    for each in times:
        for path in with_those_around(each.path):
            by_path[path] += each.ms
    most = max((path for path, time in by_path.items() if time >= by_path[()] / 2), key=len)
    largest = max((each for each in times if each.path[: len(most)] == most), key=lambda each: each.ms)
    return most or largest.path, largest.source


def table_of_splits(title: str, timelines: Mapping[str, DeviceTimeline]) -> Table:
    names = ["step", *next(iter(timelines.values())).split()]
    rows = [
        [name, *map(milliseconds, (each.step_ms, *each.split().values()))] for name, each in timelines.items()
    ]
    return Table("splits", title, [Column("", is_text=True), *map(Column, names)], rows)


def of_change(before: DeviceTimeline, after: DeviceTimeline) -> str:
    """Name the parts of the split that have changed."""
    changes = {name: time - before.split()[name] for name, time in after.split().items()}
    ranked = sorted(changes.items(), key=lambda pair: -abs(pair[1]))
    parts = [
        f"{name} {'rose' if change > 0 else 'fell'} by {in_words(abs(change))}"
        for name, change in ranked
        if abs(change) > _WORTH_SAYING * before.step_ms
    ]
    return f"On the GPU, {', '.join(parts)}." if parts else "No part of the GPU's step has changed by much."


class Straggler(NamedTuple):
    name: str
    wait_ms: float
    """This is how long each of the others waits for it in a step."""
    times_last: int
    collectives: int

    def statement(self) -> Statement:
        return Statement(
            f"{self.name} is the straggler: it comes last to {self.times_last:,} of {self.collectives:,}"
            f" collectives, and the others wait {in_words(self.wait_ms)} a step for it."
        )


def straggler(timelines: Mapping[str, DeviceTimeline]) -> Straggler | None:
    """Return the rank that the others wait for at collectives, or None if none stands out.

    The last rank to reach a collective spends the least time in it, so this needs no common clock.
    """
    by_name = [{each.name: each.times_ms for each in timeline.collectives} for timeline in timelines.values()]
    names, caused, last = list(timelines), _Times[str](), Counter[str]()
    for collective in by_name[0] if len(names) > 1 else ():
        queues = [each.get(collective, ()) for each in by_name]
        if len(set(map(len, queues))) > 1:
            continue  # they cannot be matched
        for times in zip(*queues, strict=True):
            late = names[times.index(min(times))]
            if last:  # the very first only measures when each profiler started
                caused[late] += (sum(times) - len(times) * min(times)) / (len(times) - 1)
            last[late] += 1
    for name, wait in caused.largest(1):
        timeline, total = timelines[name], last.total()
        in_a_step = wait / (total - 1) * total / timeline.steps  # the first counts as a mean one
        if in_a_step > _WORTH_SAYING * timeline.step_ms and last[name] > total / 2:
            return Straggler(name, in_a_step, last[name], total)
    return None
