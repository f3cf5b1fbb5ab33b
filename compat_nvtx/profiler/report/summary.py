"""Write the few sentences with which a report opens: the ending, the advice, the time, and the memory."""

import signal
from collections.abc import Callable, Iterator

from ...kinds import RangePath
from ...util.signals import ignoring
from ...util.tables import in_bytes, in_words, listed, shortened, si
from ..record.costs import Costs, Memory
from ..record.incidents import Ending
from ..record.rows import Origin, Record
from . import notes
from .advice import Advice
from .document import Statement
from .tallies import syncs_in_a_step

_NAME_WIDTH = 64
_WORTH_SAYING = 0.1
"""Our own overhead, or memory beyond the tensors, is mentioned once it is this share of the whole."""


def of_ending(
    record: Record, name_at: Callable[[RangePath], str], who: str = "The job"
) -> Iterator[Statement]:
    ending, status = record.ending, (record.origin or Origin()).exit_status
    if ending is None:
        if status:
            yield Statement(f"{who} ended with exit status {status}.", is_bad=True)
        return
    when = "after the optimizer of" if ending.is_after_the_optimizer else "in"
    where = "" if ending.step is None else f" {when} step {ending.step:,}"
    if ending.open:
        innermost = ending.open[-1]
        where += f", in {shortened(name_at(innermost.path), _NAME_WIDTH)}"
        if innermost.seconds is not None:
            where += f", which had been open for {in_words(innermost.seconds * 1e3)}"
    if ending.cause == "exception" and not ending.is_out_of_memory:
        where += ". Its traceback has the message"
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
        yield Statement(f"The ranges around that had been open longer: {listed(around[:4])}.")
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


def of_advice(advice: Advice) -> Iterator[Statement]:
    if not advice.parts:
        return
    part = advice.parts[0]
    name, share = shortened(part.name, _NAME_WIDTH), f"{part.ms / advice.whole_ms:.0%}"
    if not advice.stands_out():
        yield Statement(f"Nothing stands out: the largest part, {name}, takes {share} of {advice.whole}.")
        return
    remark = f" ({part.remark})" if part.remark else ""
    text = f"Look first at {name}{remark}: it takes {share} of {advice.whole}"
    if (later := f"{part.ms / advice.after_start_up_ms:.0%}") != share:
        text += f", or {later} without start-up"
    yield Statement(f"{text}.", part.sources)


def of_wall_time(record: Record) -> Iterator[Statement]:
    if (wall := record.wall_time) is None:
        return
    parts = {
        "start-up": wall.start_up_ms,
        "compiling": wall.compiling_ms,
        "steps": wall.steps_ms,
        "evaluation": wall.evaluation_ms,
        "rollouts and other calls without gradients": wall.rollouts_ms,
        "the rest (in no step)": wall.rest_ms,
        "the profiler's own": wall.profiler_ms,
    }
    shares = {name: f"{time / (wall.total_ms or 1):.0%}" for name, time in parts.items()}
    split = ", ".join(f"{name} {share}" for name, share in shares.items() if share != "0%")
    yield Statement(f"The run took {in_words(wall.total_ms)}: {split}.")


def of_step(record: Record) -> Iterator[Statement]:
    time = record.whole_step.mean_ms if record.whole_step else None
    if (tokens := record.generation) is not None:
        cold = " (in the warm-up, or while profiled)" if tokens.is_first_cold else ""
        first, later = in_words(tokens.first_token_ms), in_words(tokens.later_token_ms)
        yield Statement(f"Time to the first token: {first}{cold}. Each later token: {later}.")
    sentences = [] if time is None or record.timeline else [f"A step takes {in_words(time)}."]
    if record.costs is not None:
        sentences += _of_work(record, record.costs)
    if sentences:
        yield Statement(" ".join(sentences))
    yield from _of_the_gpu(record)
    if time and record.overhead and record.overhead.step_ms > _WORTH_SAYING * time:
        figures = "its time and MFU suffer" if record.costs else "its time suffers"
        yield Statement(
            f"Timing itself adds at least {in_words(record.overhead.step_ms)} to a step, so {figures}."
            " Without --auto, only your own ranges are timed."
        )


def _of_the_gpu(record: Record) -> Iterator[Statement]:
    """Say how busy a live job's GPU is, and where the host waits for it."""
    work, syncs = record.costs and record.costs.step, () if record.timeline else syncs_in_a_step(record)
    sentences = []
    if work and work.busy is not None:
        rest = "idle, or waiting for other ranks," if record.world_size else "idle"
        sentences.append(
            f"The GPU is busy for {work.busy:.0%} of a step, and {rest} for {1 - work.busy:.0%}."
        )
    if syncs:
        sentences.append(f"Syncs a step: {sum(each.times for each in syncs):,.4g}.")
    if sentences:
        yield Statement(" ".join(sentences), [source for each in syncs[:2] for source in each.sources])


def _has_checkpoints(record: Record) -> bool:
    """Return whether the model uses activation checkpointing.

    Attention's backward pass recomputes a small share of its FLOPs too, but no user has chosen that.
    """
    kernels = (kernel for row in record.rows for kernel in row.kernels or ())
    return any(row.phase == "recompute" for row in record.rows) or any(
        each.recomputed > 0.5 for each in kernels
    )


def _of_work(record: Record, costs: Costs) -> Iterator[str]:
    if (work := costs.step) is None:
        return
    mark = "" if work.is_whole else "at least "
    totals = sorted(each.total for each in costs.profiled)
    if work.flops:
        yield f"FLOPs a step: {mark or ('about ' if work.is_estimate else '')}{si(work.flops)}."
        if work.recomputed_flops and _has_checkpoints(record):
            yield f"Activation checkpointing recomputes {si(work.recomputed_flops)} more."
    elif any(totals):
        spread = " to ".join(dict.fromkeys(map(si, (totals[0], totals[-1]))))
        reason = "Steps differ in their inputs or work"
        if totals[0] == totals[-1] and not record.has_inputs():
            reason = "Steps may differ (no model's inputs were seen)"
        yield f"{reason}; FLOPs in a profiled step: {mark}{spread}."
    if work.mfu is not None and (work.is_whole or work.mfu >= 0.001):
        steps = (
            ""
            if work.share_of_steps == 1
            else f", for the {work.share_of_steps:.0%} of steps that are like a profiled one"
        )
        yield f"MFU: {mark}{work.mfu:.1%} of peak FLOP/s{steps}."


def of_memory(costs: Costs, memory: Memory, name_at: Callable[[RangePath], str]) -> Iterator[Statement]:
    when = "" if memory.step is None else f" in step {memory.step:,}"
    if memory.during is not None:
        when += f", during {memory.during}"
    size = f"{'at least ' if memory.is_lower_bound else ''}{in_bytes(memory.peak.size)}"
    if memory.device:
        size += f" on {memory.device}"
    name = shortened(name_at(memory.peak.path), _NAME_WIDTH)
    yield Statement(f"Peak memory of tensors: {size}{when}, in {name}.")
    if memory.process_peak:
        when = (
            ""
            if memory.process_peak_step is None
            else f", with its largest rise in step {memory.process_peak_step:,}"
        )
        yield Statement(f"Peak memory of the whole process: {in_bytes(memory.process_peak)}{when}.")
    unused = (memory.reserved or 0) - memory.peak.size
    if memory.retries or unused > max(_WORTH_SAYING * memory.peak.size, 1 << 30):
        text = f"The allocator reserved {in_bytes(memory.reserved)}"
        if memory.retries:
            text += f", and ran short {memory.retries:,} times; each retry waits for the GPU"
        yield Statement(f"{text}.", is_bad=bool(memory.retries))


def of_leak(costs: Costs, memory: Memory, name_at: Callable[[RangePath], str]) -> Iterator[Statement]:
    if (growth := memory.growth) is not None:
        held = growth.held
        text = f"Memory grows by {'' if growth.is_exact else 'about '}{in_bytes(held.size)} a step"
        if held.line is not None:
            text += f", allocated in {shortened(name_at(held.path), _NAME_WIDTH)}"
        if growth.is_held_by_a_graph:
            text += ". Autograd's graph holds it: a result is kept without detach()"
        yield Statement(f"{text}.", costs.sources_at([held.caller, held.line]), is_bad=True)


def of_compiler(record: Record) -> Iterator[Statement]:
    for text in notes.of_compiling(record.compilations):
        for kind, title in (
            ("graph break", "Graph breaks"),
            ("fallback", "Functions that fell back to eager"),
        ):
            if count := sum(event.kind == kind for event in record.compiler_events):
                text += f" {title}: {count:,}."
        yield Statement(text)
