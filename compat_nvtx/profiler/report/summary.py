"""The few lines with which a report opens: the ending, the step, memory, the compiler, and what to change."""

import signal
from collections.abc import Callable, Iterator

from ...kinds import RangePath
from ...util.signals import ignoring
from ...util.tables import in_bytes, in_words, listed, shortened, si
from ..record.costs import Costs, Memory
from ..record.incidents import Ending
from ..record.rows import Origin, Record
from ..record.steps import step_ms
from . import notes
from .document import Statement

_NAME_WIDTH, _WORTH_A_BOUND = 64, 0.001


def of_ending(
    record: Record, name_at: Callable[[RangePath], str], who: str = "The job"
) -> Iterator[Statement]:
    ending, status = record.ending, (record.origin or Origin()).exit_status
    if ending is None:
        if status:
            yield Statement(f"{who} ended with exit status {status}.", is_bad=True)
        return
    where = "" if ending.step is None else f" in step {ending.step:,}"
    if ending.open:
        innermost = ending.open[-1]
        where += f", in {shortened(name_at(innermost.path), _NAME_WIDTH)}"
        if innermost.seconds is not None:
            where += f", which had been open for {in_words(innermost.seconds * 1e3)}"
    sources = [] if ending.source is None else [ending.source]
    yield Statement(
        f"{who} {_what_happened(ending, status)}{where}.", sources, is_bad=ending.cause != "running"
    )
    around = [
        f"{shortened(each.path[-1])} for {in_words(each.seconds * 1e3)}"
        for each in ending.open[:-1]
        if each.seconds
    ]
    if around:
        yield Statement(f"Open around it: {listed(around[:4])}.")
    if ending.is_out_of_memory and not ending.held:
        yield Statement("No memory was left to count what its tensors held.")
    if ending.held:
        parts = [f"{in_bytes(part.size)} of {part.name}" for part in ending.held]
        yield Statement(f"It held {in_bytes(sum(part.size for part in ending.held))}: {listed(parts)}.")


def _what_happened(ending: Ending, status: int | None) -> str:
    if ending.cause == "running":
        return "was still running when this record was saved"
    if ending.cause == "exception":
        return f"ran out of memory ({ending.name})" if ending.is_out_of_memory else f"died of {ending.name}"
    with ignoring(ValueError):
        name = ending.name or signal.Signals((status or 0) - 128).name
        return f"was killed by {name}. Seconds before, it was last seen"
    return "was killed, or called os._exit. Seconds before, it was last seen"


def of_step(record: Record) -> Iterator[Statement]:
    time, work = step_ms(record), record.costs and record.costs.step
    if time is None and not (work and work.flops):
        return
    parts = [] if time is None else [f"takes {in_words(time)}"]
    if work and work.flops:
        mark = "" if work.is_whole else "at least "
        if work.is_estimate and work.is_whole:
            mark = "about "
        parts.append(f"does {mark}{si(work.flops)} FLOPs")
        text = f"A step {listed(parts)}"
        if work.mfu is not None and (work.is_whole or work.mfu >= _WORTH_A_BOUND):
            text += f": an MFU of {mark}{work.mfu:.1%}"
        if work.recomputed_flops:
            text += f". It recomputes {si(work.recomputed_flops)} more"
        yield Statement(f"{text}.")
    else:
        yield Statement(f"A step {parts[0]}.")


def of_memory(costs: Costs, memory: Memory, name_at: Callable[[RangePath], str]) -> Iterator[Statement]:
    when = "" if memory.step is None else f" in step {memory.step:,}"
    if memory.during is not None:
        when += f", during {memory.during}"
    size = f"about {in_bytes(memory.peak.size)}" if memory.margin else in_bytes(memory.peak.size)
    name = shortened(name_at(memory.peak.path), _NAME_WIDTH)
    yield Statement(f"Memory peaks at {size}{when}, in {name}.")
    if (growth := memory.growth) is not None:
        held = growth.held
        text = f"Memory grows by {'' if growth.is_exact else 'about '}{in_bytes(held.size)} a step"
        if held.line is not None:
            text += f", allocated in {shortened(name_at(held.path), _NAME_WIDTH)} at {held.line}"
        yield Statement(f"{text}.", costs.sources_at([held.line]), is_bad=True)


def of_compiler(record: Record) -> Iterator[Statement]:
    for text in notes.of_compiling(record.compilations):
        for kind, title in (
            ("graph break", "Graph breaks"),
            ("fallback", "Functions that fell back to eager"),
        ):
            if count := sum(event.kind == kind for event in record.compiler_events):
                text += f" {title}: {count:,}."
        yield Statement(text)
