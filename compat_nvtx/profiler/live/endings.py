"""Describe how this process is ending: the cause, the step, the open ranges and the source line."""

import errno
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from time import perf_counter_ns
from types import CodeType, FrameType

import torch
from torch.multiprocessing.spawn import ProcessException

from ...internals.places import is_framework_file, short_file, without_collections
from ...kinds import RangePath
from ...listeners.open_ranges.calls import all_threads
from ...listeners.open_ranges.runs import Run
from ...util.signals import ignoring
from ..launcher.process_results import FailedChild
from ..record.costs import Part, Source
from ..record.incidents import Ending, OpenRange
from .costs import gauges
from .line_texts import LineTexts, text_if_unedited
from .session import Session

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "std::bad_alloc", "_STATUS_ALLOC_FAILED")


def fatal_exception() -> BaseException | None:
    """Return the uncaught exception that is ending this script or worker, if there is one."""
    error = sys.exc_info()[1]
    if isinstance(error, SystemExit):  # torch's workers convert their exception to SystemExit
        return error.__context__ if error.code else None
    if error is not None:
        return error
    last: BaseException | None = getattr(sys, "last_value", None)
    if last is None or last.__traceback__ is None or hasattr(sys, "ps1"):
        return None
    # pytest sets it too, for an exception that has not come up to the script.
    return last if last.__traceback__.tb_frame.f_back is None else None


def by_exception(session: Session, error: BaseException) -> Ending:
    """Describe a job that ``error`` has ended, and exclude the unwound calls from the averages."""
    causes = list(_with_causes(error))
    failed = session.failed_calls.by(causes)
    with ignoring(MemoryError):
        session.leave_out_unfinished([call.totals for call in failed])
    is_out_of_memory = any(map(_is_out_of_memory, causes))
    held: tuple[Part, ...] = ()
    if is_out_of_memory:
        with ignoring(Exception):  # counting needs memory too
            held = _held_memory()
    return Ending(
        "exception",
        name=type(error).__name__,
        step=session.step_if_marked,
        open=tuple(OpenRange(call.totals.path, call.duration / 1e9) for call in reversed(failed)),
        source=_source_in(_places(traceback.walk_tb(error.__traceback__))[::-1]),
        is_out_of_memory=is_out_of_memory,
        held=held,
        is_after_the_optimizer=_is_after_the_optimizer(session),
    )


def failed_child(error: BaseException | None) -> FailedChild | None:
    """Return the failed rank if ``error`` is the exception of ``mp.spawn`` or torchrun."""
    if isinstance(error, ProcessException):
        pid = getattr(error, "pid", None) or error.error_pid  # the former up to torch 2.9
        return FailedChild(pid, error.error_index, getattr(error, "signal_name", None))
    elastic = sys.modules.get("torch.distributed.elastic.multiprocessing.errors")
    if elastic is not None and isinstance(error, elastic.ChildFailedError):
        rank, failure = error.get_first_failure()
        return FailedChild(failure.pid, rank, failure.signal_name() if failure.exitcode < 0 else None)
    return None


def of_this_moment(session: Session) -> Ending:
    """Return where the running process is right now. Any thread may call this."""
    with without_collections():
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        frames = [] if frame is None else _places(traceback.walk_stack(frame))
        del frame
    return Ending(
        "running",
        "",
        session.step_if_marked,
        _open_ranges(),
        _source_in(frames),
        is_after_the_optimizer=_is_after_the_optimizer(session),
    )


def _is_after_the_optimizer(session: Session) -> bool:
    return session.loop is not None and session.loop.is_after_the_optimizer


def with_shown_paths(ending: Ending, shown: Mapping[RangePath, RangePath]) -> tuple[OpenRange, ...]:
    return tuple(OpenRange(shown.get(each.path, each.path), each.seconds) for each in ending.open)


def _open_ranges() -> tuple[OpenRange, ...]:
    """Return the deepest open range and its ancestors, across threads, since GPU backward has its own."""
    now, seconds = perf_counter_ns(), dict[RangePath, float | None]()
    for thread in all_threads():
        path: RangePath = ()
        for call in list(thread.open):
            if isinstance(call, Run):
                for _, emitter in call.ranges():
                    path = (*path, emitter.name)
                    seconds[path] = None
            elif (totals := call.totals) is not None:
                path, start = totals.path, call.start
                seconds[path] = None if start is None else (now - start) / 1e9
    deepest = max(seconds, key=len, default=())
    return tuple(
        OpenRange(path, seconds[path]) for path in sorted(seconds, key=len) if deepest[: len(path)] == path
    )


def _places(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[CodeType, int]]:
    """Return each frame's code and line number. Holding the frames would keep their tensors alive."""
    return [(frame.f_code, number) for frame, number in frames]


def _source_in(frames: Sequence[tuple[CodeType, int]]) -> Source | None:
    """Return the innermost source line outside torch, the standard library and this package."""
    for code, number in frames:
        file = code.co_filename
        if is_framework_file(file) or "torchinductor_" in file:
            continue
        if threading.get_ident() == threading.main_thread().ident:
            text = LineTexts([code]).text_at(f"{file}:{number}")
        else:
            text = text_if_unedited(file, number)
        return Source(f"{short_file(file)}:{number}", text)
    return None


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    # CUDA's own errors come as torch.AcceleratorError, which is a RuntimeError.
    message = error.args[0] if isinstance(error, RuntimeError) and error.args else None
    return isinstance(message, str) and any(words in message for words in _OUT_OF_MEMORY)


def _held_memory() -> tuple[Part, ...]:
    """Return live tensor memory by category, while the exception's frames still hold their tensors."""
    from ..ops.census import Census
    from ..ops.marks import OTHER
    from ..ops.op_recorder import unobserved

    with unobserved():
        by_device = Census().sizes
    on_a_device = [sizes for device, sizes in by_device.items() if device != "cpu"]
    sizes = max(on_a_device or [by_device["cpu"]], key=Counter.total)
    if (reading := gauges.of_cuda()) is not None:  # includes memory held only by a graph
        sizes[OTHER] += max(reading.now - sizes.total(), 0)
    return tuple(Part(kind, size) for kind, size in sizes.most_common() if size)
