"""Install the patches that ranges need. Each waits for the import of the module that it changes.

The features that a user asks for install their own: ``patch_nvtx``, ``--auto``, costs and the like.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable

import torch

from ..internals import autograd, process_group, profiler
from ..internals.fallbacks import warn_of_lost_feature
from ..internals.patches import Patch
from ..listeners.open_ranges.emitter import Emitter
from .backends import (
    caches,
    compiled_autograd,
    cuda_graphs,
    eager_modules,
    export,
    fx,
    graph_modules,
    inductor,
    outer_caches,
    packages,
    pieces,
    retracing,
    saved_export,
    tensorrt,
    tensorrt_layers,
    unflattened,
)
from .dynamo import compile_time, decorated, kept, module_variable, nvtx_rules, regions, stand_ins, tracing
from .plan import backward_tags, module_ranges, outcome, rewrites, tags


def compiler_patches() -> list[Patch]:
    """The patches that carry ranges into compiled code. Each does nothing for a graph without tags."""
    parts = [tracing, kept, module_variable, decorated, stand_ins]
    if outcome.TOO_OLD is None:
        parts += [tags, backward_tags, rewrites, inductor, caches, fx, graph_modules, export, packages]
        parts += [regions, pieces, outer_caches, compiled_autograd, unflattened, saved_export]
        parts += [retracing, tensorrt, tensorrt_layers]
    return [patch for part in parts for patch in part.PATCHES if patch.is_needed]


def patches() -> list[Patch]:
    for_listeners = (compile_time, cuda_graphs, autograd, process_group, profiler)
    return [patch for part in for_listeners for patch in part.PATCHES if patch.is_needed] + compiler_patches()


def activate() -> None:
    for patch in patches():
        patch.install()
    cuda_graphs.register_replay_hooks()


def obstacle() -> str | None:
    """Why ranges cannot reach compiled code, as far as installing every patch can tell."""
    if outcome.TOO_OLD:
        return outcome.TOO_OLD
    needed = compiler_patches()
    for patch in needed:
        patch.install()
    for patch in needed:
        if patch.target.startswith("torch."):
            with contextlib.suppress(ImportError):
                importlib.import_module(patch.target.partition(":")[0])
            if not patch.is_applied:
                return f"torch's internals are not as expected for {patch.stage} ({patch.target})"
    return None


@functools.cache
def intercept_modules() -> None:
    eager_modules.intercept_calls.install()
    eager_modules.require_interception()


def annotate_module(module: torch.nn.Module, emitter: Emitter) -> Callable[[], None]:
    """Put a range around the calls of ``module``, eager and compiled. Returns the undo."""
    undo: list[Callable[[], object]] = []
    try:
        intercept_modules()
        undo.append(eager_modules.follow_compiled_call(module))
        module_variable.forget_bare_compilations(module_ranges.classes_of(module))
        outer_caches.warn_of_precompiled(module_ranges.classes_of(module))
    except Exception as error:
        warn_of_lost_feature("module calls", error, eager_modules.LOSS)
    undo.append(module_ranges.claim(module, emitter))

    def remove() -> None:
        while undo:
            undo.pop()()

    return remove


def forget_code_without_ranges(*, were_on: bool) -> None:
    """Have Dynamo compile again what holds modules that had no range. While ranges were off, that is all."""
    if were_on:
        module_variable.forget_bare_compilations([object])
    elif "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def suspend_nvtx_rules() -> Callable[[], None]:
    """Returns the undo."""
    nvtx_rules.without_nvtx.install()
    return nvtx_rules.restore


def compile_anew() -> None:
    nvtx_rules.forget_compiled_frames()
