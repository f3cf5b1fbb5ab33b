"""Keep a cache outside torch, such as vLLM's, from giving back code that was compiled without our ranges."""

import sys
from typing import Any

from ...internals.flags import is_called_by
from ...internals.patches import Hook, Instead, around
from ...util.weak import WeakTable
from ..dynamo.frame_code import HAS_MODULES
from ..dynamo.handoff import hand_off_null
from ..plan import frames, module_ranges
from ..plan.outcome import cannot_follow
from .caches import code_version

_STAGE = "the caches of other libraries"
# Our part of the key goes into this Inductor option, a free-form dict that only torch's caches use. If we
# added an option of our own, the saved config could not be loaded again.
_OPTION = "unsafe_marked_cacheable_functions"
_precompiled = WeakTable[Any, None]()


@around(
    "torch.utils._config_module:ConfigModule.save_config_portable",
    purpose="put what decides about ranges into other libraries' keys, which hold Inductor's configuration",
    cause="setting an option would change torch's keys for graphs without ranges too, and hold on one thread",
    since=(2, 8),
    stage=_STAGE,
)
def add_ranges_to_key(config: Any, *_: object, **__: object) -> Hook:
    if config is not sys.modules.get("torch._inductor.config") or is_called_by("torch._inductor"):
        return None
    saved = yield
    classes = sorted(f"{kind.__module__}.{kind.__qualname__}" for kind in module_ranges.annotated_classes())
    return Instead({**saved, _OPTION: {**saved[_OPTION], "compat_nvtx": f"{code_version()} {classes}"}})


@around(
    "torch._dynamo.aot_compile:AOTCompiledFunction.__post_init__",
    purpose="warn of a function that was compiled ahead of time without its ranges",
    cause="torch has no hook for loading such a function, and never compiles it again",
    since=(2, 11),
    stage=_STAGE,
)
def notice_precompiled(function: Any, *_: object, **__: object) -> None:
    _precompiled[function] = None
    has_ranges = frames.enter_frame.__name__ in _code_of(function).co_names
    if not has_ranges and any(map(_is_null_range, function.source_info().inlined_sources)):
        cannot_follow("a function was compiled ahead of time while ranges were off; clear its cache")
    warn_of_precompiled(module_ranges.annotated_classes())


def warn_of_precompiled(classes: list[type]) -> None:
    """Warn if a function that was compiled ahead of time may run these module classes without ranges."""
    for function in _precompiled.keys():
        is_affected = not _traced_modules(function).isdisjoint(kind.__module__ for kind in classes)
        if is_affected and HAS_MODULES not in _code_of(function).co_consts:
            cannot_follow(
                "a function was compiled ahead of time without its modules' ranges; "
                "annotate them before its first call, and clear its cache"
            )


def _code_of(function: Any) -> Any:
    return function._artifacts.runtime_env.bytecode


def _is_null_range(source: Any) -> bool:
    """Return whether Dynamo inlined ``hand_off_null`` here, so it traced a range while ranges were off."""
    first_line = source.content.splitlines()[source.firstlineno - 1]
    return source.module == hand_off_null.__module__ and hand_off_null.__name__ in first_line


def _traced_modules(function: Any) -> set[str]:
    return {source.module for source in function.source_info().inlined_sources}


PATCHES = (add_ranges_to_key, notice_precompiled)
