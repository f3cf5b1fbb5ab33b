"""Install the patches that ranges need. Each is applied when the module that it changes is imported.

Optional features, such as ``patch_nvtx``, ``--auto`` and costs, install their own patches.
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
    """Return the patches that carry ranges into compiled code. They leave untagged graphs alone."""
    parts = [tracing, kept, module_variable, decorated, stand_ins]
    if outcome.TOO_OLD is None:
        parts += [tags, backward_tags, rewrites, inductor, caches, fx, graph_modules, export, packages]
        parts += [regions, pieces, outer_caches, compiled_autograd, unflattened, saved_export]
        parts += [retracing, tensorrt, tensorrt_layers]
    return [patch for part in parts for patch in part.PATCHES if patch.is_needed]


def patches() -> list[Patch]:
    """Return the compiler patches and those that the listeners need, for this version of torch."""
    for_listeners = (compile_time, cuda_graphs, autograd, process_group, profiler)
    return [patch for part in for_listeners for patch in part.PATCHES if patch.is_needed] + compiler_patches()


def activate() -> None:
    for patch in patches():
        patch.install()
    cuda_graphs.register_replay_hooks()


def obstacle() -> str | None:
    """Install the compiler patches and return why ranges cannot reach compiled code, or None."""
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
    """Patch ``Module._call_impl`` once, and check that module calls go through the patch."""
    eager_modules.intercept_calls.install()
    eager_modules.annotate_replica.install()
    eager_modules.require_interception()


def annotate_module(module: torch.nn.Module, emitter: Emitter) -> Callable[[], None]:
    """Put a range around eager and compiled calls of ``module``. Return a function that removes it."""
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
    """Make Dynamo recompile code that was compiled without module ranges.

    If ranges were off until now, all compiled code is discarded.
    """
    if were_on:
        module_variable.forget_bare_compilations([object])
    elif "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def suspend_nvtx_rules() -> Callable[[], None]:
    """Turn off Dynamo's rules for ``torch.cuda.nvtx``. Return a function that restores them."""
    nvtx_rules.without_nvtx.install()
    return nvtx_rules.restore


def compile_anew() -> None:
    """Discard everything that Dynamo has compiled."""
    nvtx_rules.forget_compiled_frames()
