"""Write the notes that appear under a table of times."""

from collections.abc import Iterator

from ...kinds import GARBAGE, MAX_DEPTH, MAX_PATHS, MIXED, OVERFLOW, REPLAY
from ...settings import TIME_GRAPHS
from ...util.tables import in_words
from ..record.rows import Compilations, Record
from .document import Note

CLOCKS = {"cpu": "CPU (monotonic)", "cuda": "CUDA events"}


def of_record(record: Record) -> Iterator[str | Note]:
    rows = record.rows
    if record.timeline:
        yield Note(
            "share", "Times are sums of the GPU's kernels, except host time. A share is of the parent row."
        )
    elif any(row.first_count for row in rows):
        text = "A share is of the parent row. Means and shares omit first, compiled and profiled calls."
        yield Note("share", text)
    if any(row.is_in_other_rows for row in rows):
        yield Note(
            GARBAGE.name, "Garbage collection has no share: what the GPU waited for it is in the other rows."
        )
    if any(row.kind == "mixed" for row in rows):
        yield Note(
            MIXED, "A mixed row has the kernels into which the compiler fused the work of several ranges."
        )
    if any(row.unsplit_count for row in rows):
        yield Note(
            "replay",
            f"Replayed calls are not in their rows, but in {REPLAY.name}. {TIME_GRAPHS}=1 splits that.",
        )
    if any(row.estimated_count for row in rows):
        yield Note(
            "~", "~ marks ranges in CUDA graphs: some replays were measured, and the rest divided alike."
        )
    yield from of_what_is_missing(record)


def of_what_is_missing(record: Record) -> Iterator[str]:
    if record.overflow:
        yield (
            f"{record.overflow:,} calls were past the limit of {MAX_PATHS:,} paths or {MAX_DEPTH} levels;"
            f" their time is under {OVERFLOW.name}."
        )
    if record.skipped:
        yield of_skipped_calls(record.skipped)
    if record.untimed_device and record.rows:
        yield of_untimed_device(record.untimed_device)
    if record.has_package:
        yield "Timing cannot see inside a package of AOTInductor; `compat-nvtx run --nsys` shows its ranges."
    if record.unfinished:
        yield f"{record.unfinished:,} calls are left out: the device had not finished them, and may be stuck."


def of_compiling(compilations: Compilations | None) -> Iterator[str]:
    if compilations is None or not compilations.total_ms:
        return
    later = f"Compilations after the first step: {compilations.later_count:,}"
    if compilations.later_count:
        later += f", which took {in_words(compilations.later_ms)}"
    yield f"torch compiled for {in_words(compilations.total_ms)}. {later}."


def of_untimed_device(device: str) -> str:
    return f"Work on {device} is timed only as far as its launch: no range waits for the device."


def of_skipped_calls(count: int) -> str:
    return f"{count:,} calls were not timed: CUDA was capturing a graph (its events have no time) or failed."
