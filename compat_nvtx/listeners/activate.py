"""What timing needs to have in place before it starts, which may be at any moment."""

import functools
import os
from collections.abc import Callable
from typing import Any

from ..internals import compilations, cuda_graphs, profiler, ranks
from ..internals.fallbacks import or_give_up
from ..internals.frames import call_unseen, never_compiled
from ..internals.patches import Patch
from ..settings import SETTINGS
from .backward import run_backward
from .open_paths import checks, passes, spans
from .recorder import recorder
from .stack import forget_all

_REPLAY_LOSS = "the time of CUDA graph replays will be missing from the ranges inside them"


def _timed(original: Callable[..., Any]) -> Callable[..., Any]:
    """A server replays many graphs in each step, so this is written out, and is no hook of the registry's."""

    @functools.wraps(original)
    @never_compiled
    def replay(*args: Any, **kwargs: Any) -> Any:
        captured = getattr(args[0], cuda_graphs.CAPTURED, None) if args else None
        if captured is not None and recorder.on and recorder.in_steps:
            return call_unseen(timed_replay, captured, args, kwargs)
        if captured is not None:
            captured.latest = None
        return original(*args, **kwargs)

    def timed_replay(captured: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        finish: Callable[[], object] = bool
        with or_give_up("CUDA graphs", _REPLAY_LOSS):
            finish = recorder.replays.begin(captured)
        result = original(*args, **kwargs)
        with or_give_up("CUDA graphs", _REPLAY_LOSS):
            finish()
        return result

    return replay


_time_replays = Patch(
    "torch.cuda.graphs:CUDAGraph.replay",
    _timed,
    purpose="time the replay of a CUDA graph that holds ranges",
    stage="CUDA graphs",
    loss=_REPLAY_LOSS,
)
PATCHES = (
    *compilations.PATCHES,
    *cuda_graphs.PATCHES,
    _time_replays,
    run_backward,
    *ranks.PATCHES,
    *profiler.PATCHES,
)


def _after_fork() -> None:
    recorder.start_afresh()
    forget_all()
    spans.open.set(())
    passes.clear()
    cuda_graphs.captures.clear()


def activate() -> None:
    for patch in PATCHES:
        patch.install()
    checks.append(run_backward.require_a_call)
    recorder.limit_to(SETTINGS.steps)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
