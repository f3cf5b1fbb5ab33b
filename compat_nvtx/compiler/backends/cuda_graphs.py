"""Observe CUDA graph captures and replays, whether torch or the user starts them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...environment import TORCH
from ...internals import autograd
from ...internals.fallbacks import warning_on_failure
from ...internals.patches import Hook, Patch, around
from ...internals.skip_dynamo import never_compiled, without_dynamo
from ...listeners.device import captures
from ...listeners.device.captured import CapturedRanges, ReplayContext
from ..plan import frames

_GRAPH = "torch.cuda.graphs:CUDAGraph"
_STAGE = "CUDA graphs"
_LOSS = "timing may disturb a CUDA graph capture on another thread, and miss what is replayed"
_REPLAY_LOSS = "the time of CUDA graph replays will be missing from the ranges inside them"
_RANGES, _FINISH = "_compat_nvtx_captured", "_compat_nvtx_finish"


@around(
    f"{_GRAPH}.capture_begin",
    purpose="leave CUDA events alone during a capture",
    cause="torch's own hook runs once the capture is live, when another thread may be reading an event",
    stage=_STAGE,
    loss=_LOSS,
)
def _begin(graph: object, *_: object, **__: object) -> Hook:
    captures.begin(graph)
    try:
        yield
    except BaseException:
        captures.end(graph)
        raise
    return None


@around(
    # From 2.14, `capture_end` calls this first, and a caller may end the capture with this alone.
    f"{_GRAPH}.capture_end_pre" if TORCH >= (2, 14) else f"{_GRAPH}.capture_end",
    purpose="read CUDA events again after a capture",
    cause="torch's own hook does not run when the capture has failed",
    stage=_STAGE,
    loss=_LOSS,
)
def _end(graph: object, *_: object, **__: object) -> Hook:
    try:
        yield
    finally:
        capture = captures.end(graph)
    setattr(graph, _RANGES, capture and capture.ranges)
    if capture and capture.ranges:
        capture.ranges.slots = _names_in_slots()
        if _running_frame(capture.ranges)[0] is None:  # the graph holds whole calls of the compiled code
            capture.ranges.divided.clear()
    _begin.require_a_call()
    return None


replay_timers: list[Callable[[CapturedRanges, Callable[[], ReplayContext]], Callable[[], None] | None]] = []
"""Callbacks that run before a replay, with the graph's ranges and a function that returns its context.

Each may return a function to call after the replay.
"""


def _names_in_slots() -> list[str | None]:
    """Return the range names that the enclosing compiled frame has read for the current call."""
    if (frame := frames.thread.frame) is None:
        return []
    slots = frame.slots()
    return [emitter.name if emitter else None for emitter in (*slots.emitters, *slots.modules)]


def _running_frame(ranges: CapturedRanges) -> tuple[frames.Frame | None, int | None]:
    """Return the compiled frame that is running the graph, and the id of its backward pass if it is
    in one.
    """
    return autograd.saved_by_forward() if ranges.is_backward else (frames.thread.frame, None)


def _context_of_a_replay(ranges: CapturedRanges) -> ReplayContext:
    frame, backward_pass = _running_frame(ranges)
    divided = {}
    if frame is not None:
        divided = {number: frame.pieces(each, backward_pass) for number, each in ranges.divided.items()}
        if not ranges.is_backward:
            autograd.save_for_backward(frame)  # as the generated code would, if it ran
    return ReplayContext(_names_in_slots() if ranges.slots else [], divided)


@without_dynamo
def _before_replay(graph: Any) -> None:
    if (ranges := getattr(graph, _RANGES, None)) is None:
        return
    with warning_on_failure(_STAGE, _REPLAY_LOSS):
        for begin in replay_timers:
            if finish := begin(ranges, functools.partial(_context_of_a_replay, ranges)):
                setattr(graph, _FINISH, finish)
                return
    ranges.latest = None


@without_dynamo
def _after_replay(graph: Any) -> None:
    if finish := getattr(graph, "__dict__", {}).pop(_FINISH, None):
        with warning_on_failure(_STAGE, _REPLAY_LOSS):
            finish()


def _with_hooks(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap ``CUDAGraph.replay``.

    Servers replay many graphs per step, so this is a plain wrapper without the overhead of ``around``.
    """

    @functools.wraps(original)
    @never_compiled
    def replay(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        _before_replay(graph)
        try:
            return original(graph, *args, **kwargs)
        finally:
            _after_replay(graph)

    return replay


CAPTURE_PATCHES = (_begin, _end)
PATCHES = (
    *CAPTURE_PATCHES,
    Patch(
        f"{_GRAPH}.replay",
        _with_hooks,
        purpose="time the replay of a CUDA graph that holds ranges",
        cause="torch has no hooks around a replay",
        until=(2, 16),
        stage=_STAGE,
        loss=_REPLAY_LOSS,
    ),
)


@functools.cache
def register_replay_hooks() -> None:
    if TORCH >= (2, 16):
        with warning_on_failure(_STAGE, _REPLAY_LOSS):
            graphs: Any = torch.cuda.graphs
            graphs.register_graph_replay_start_hook(_before_replay)
            graphs.register_graph_replay_end_hook(_after_replay)
