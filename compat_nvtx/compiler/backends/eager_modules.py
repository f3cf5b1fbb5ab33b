"""Put ranges around eager module calls without registering module hooks.

Hooks would be pickled, would turn off ``nn.TransformerEncoderLayer``'s fast path, and would be traced.
Instead, ``Module._call_impl`` looks each module up in a table, and so does Dynamo.
"""

import functools
import inspect
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ...internals.patches import Hook, Patch, around
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...listeners.open_ranges.calls import Call
from ...listeners.open_ranges.registry import registry
from ..dynamo.handoff import hand_off_module
from ..plan.module_ranges import claim, emitter_of, watchers

LOSS = "module ranges will be missing"


def _with_range(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap ``Module._call_impl`` in a range. Dynamo traces the wrapper, so it cannot use ``around``."""

    @never_compiled
    def _call_impl(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            hand_off_module(self, entering=True)
            try:
                return original(self, *args, **kwargs)
            finally:
                hand_off_module(self, entering=False)
        if watchers:
            return watchers[-1](self, in_its_range, args, kwargs)
        return in_its_range(self, args, kwargs)

    @never_compiled
    def in_its_range(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (emitter := emitter_of(self)) is None or not (registry.wants_calls or registry.could_listen()):
            return original(self, *args, **kwargs)
        call = Call(emitter)
        try:
            call.open()
            result = original(self, *args, **kwargs)
            call.close()
        except BaseException:
            call.abandon()
            raise
        return result

    return _call_impl


intercept_calls = Patch(
    "torch.nn.modules.module:Module._call_impl",
    _with_range,
    purpose="open a range around the call of an annotated module",
    cause="module hooks are traced and pickled, and turn off fast paths",
    stage="module calls",
    loss=LOSS,
    # Dynamo inlines `forward` directly only if this alias is `Module._call_impl`, so replace it too.
    alias="unpatched_nn_module_call_impl",
)


@around(
    "torch.nn.modules.module:Module._replicate_for_data_parallel",
    purpose="give each replica of a module that module's range",
    cause="DataParallel calls new copies of its modules in each forward pass",
    stage="module calls",
    loss="the replicas of DataParallel will have no ranges",
)
def annotate_replica(module: torch.nn.Module, *_: object, **__: object) -> Hook:
    replica = yield
    if (emitter := emitter_of(module)) is not None:
        call_without_dynamo(claim, replica, emitter)
    return None


def require_interception() -> None:
    """Call a probe module, and warn if the call bypasses our ``_call_impl``."""
    callers: list[object] = []

    class Probe(torch.nn.Module):
        @never_compiled
        def forward(self) -> None:
            callers.extend(frame.f_code for frame, _ in traceback.walk_stack(None))

    call_without_dynamo(Probe())
    if _with_range(print).__code__ not in callers:
        intercept_calls.fail("a module's call no longer goes through Module._call_impl")


def follow_compiled_call(module: Any) -> Callable[[], None]:
    """Add the range to a module on which ``compile()`` was called, and return an undo function.

    ``Module.compile()`` binds ``_call_impl`` permanently, so it may have bound the unpatched one.
    """
    compiled, reference = module._compiled_call_impl, weakref.ref(module)
    bound = compiled and getattr(inspect.unwrap(compiled), "__func__", None)
    if bound is None or bound is type(module)._call_impl or hasattr(compiled, "_nvtx_compiled"):
        return lambda: None
    ranged = functools.partial(_with_range(never_compiled(lambda _, /, *a, **k: compiled(*a, **k))), module)
    vars(ranged)["_nvtx_compiled"] = compiled
    module._compiled_call_impl = ranged
    return functools.partial(_unfollow, reference)


def _unfollow(reference: Callable[[], Any]) -> None:
    module = reference()
    if (
        module is not None
        and emitter_of(module) is None
        and hasattr(module._compiled_call_impl, "_nvtx_compiled")
    ):
        module._compiled_call_impl = module._compiled_call_impl._nvtx_compiled


def is_compile_wrapper(module: torch.nn.Module) -> bool:
    return "_orig_mod" in module._modules


def without_compile_wrappers(path: str) -> list[str]:
    return [part for part in path.split(".") if part not in ("", "_orig_mod")]
