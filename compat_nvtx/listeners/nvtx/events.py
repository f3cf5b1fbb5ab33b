"""Emit NVTX events through torch, or through NVIDIA's ``nvtx`` package."""

import ctypes
import inspect
import os
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ...internals.cuda import is_rocm
from ...internals.nvtx_bindings import (
    package_push_and_pop,
    torch_has_nvtx,
    torch_nvtx_functions,
    torch_nvtx_is_heard,
)
from ...labels import Label
from ...settings import SETTINGS
from ...util.diagnostics import warn_once
from ...util.signals import reraise_from_handler
from ..open_ranges.emitter import SILENT, Events

# The package registers each name, domain and category, and neither it nor the profiler ever frees
# one: about 1 kB each. Past the limit, "step 40000" becomes "step #", and then OVERFLOW_NAME.
MAX_REGISTERED_NAMES = 32768
MAX_GENERALISED_NAMES = 1024
MAX_DOMAINS_AND_CATEGORIES = 1024
OVERFLOW_NAME = "(too many names)"
_TOO_MANY_NAMES = (
    f"there are over {MAX_REGISTERED_NAMES:,} names, so new ones cannot start a capture, and lose their style"
    " or their numbers; put a changing number in `payload`"
)
# NVTX finds its tool through one of these, which Nsight sets, or else among the loaded libraries.
_INJECTION_VARIABLES = ("NVTX_INJECTION64_PATH", "NVTX_INJECTION32_PATH")


_torch_functions, _as_torch_argument = torch_nvtx_functions()
_names: set[object] = set()
_generalised_names: set[object] = set()
_groups: set[object] = set()


@cache
def nvtx_package() -> Any:
    """Return NVIDIA's ``nvtx`` package, or None if it cannot be imported."""
    try:
        import nvtx

        nvtx.annotate  # noqa: B018  (a folder named nvtx imports too)
    except Exception as error:
        reraise_from_handler(error)
        return None
    return nvtx


class _Tool:
    """Track whether an NVTX tool is attached. One may attach late, so each new range checks again."""

    __slots__ = ("attached", "on_attaching")

    def __init__(self) -> None:
        self.attached = torch_nvtx_is_heard() or _is_preloaded()
        self.on_attaching: list[Callable[[], None]] = []

    def look(self) -> bool:
        """Return whether a tool is attached, and run ``on_attaching`` when one is first detected."""
        if not self.attached and any(map(os.environ.get, _INJECTION_VARIABLES)):
            self.attached = True
            for action in self.on_attaching:
                action()
        return self.attached


def _is_preloaded() -> bool:
    try:
        return hasattr(ctypes.CDLL(None), "InitializeInjectionNvtx2Preinject")
    except (OSError, TypeError) as error:  # Windows has no such way
        reraise_from_handler(error)
        return False


tool = _Tool()


def warn_if_silent() -> None:
    """Warn if ranges are on but neither torch nor the ``nvtx`` package can emit them."""
    if SETTINGS.enabled and not torch_has_nvtx() and nvtx_package() is None:
        warn_once(
            "no sink",
            "ranges are on, but this torch has no NVTX and the nvtx package is missing, so nothing is "
            "emitted; install it with `pip install nvtx`",
        )


def prefers_the_package() -> bool:
    """Return whether to emit through the ``nvtx`` package rather than through torch.

    The package registers names, which is faster and lets them trigger a capture. ROCm does not receive its
    events.
    """
    return not is_rocm() and nvtx_package() is not None


def events_for(label: Label) -> Events:
    """Return the NVTX functions for a label, or ``SILENT`` if nothing would receive them."""
    if not tool.look():
        return SILENT
    plain = label.payload is None and label[1:4] == (None, None, None) and torch_has_nvtx()
    if not (plain and torch_nvtx_is_heard()) and prefers_the_package():
        if not _admit(_names, (label.name, label.domain), MAX_REGISTERED_NAMES):
            warn_once("names", _TOO_MANY_NAMES)
            if torch_has_nvtx():  # torch registers nothing, so the name survives, without its style
                return _torch_events(label.shown_name)
            label = _generalised(label)
        group = (label.domain, label.category if type(label.category) is str else None)
        if not _admit(_groups, group, MAX_DOMAINS_AND_CATEGORIES):
            label = label._replace(domain=None, category=None)
        # A colour that needs matplotlib, or an odd payload, must not cost the range itself.
        for attempt in (label, label._replace(color=None), Label(label.name, domain=label.domain)):
            try:
                events = _package_events(nvtx_package().nvtx, attempt)
                return _torch_events(label.shown_name) if plain and events is SILENT else events
            except Exception as error:
                reraise_from_handler(error)
                warn_once("style", f"the nvtx package rejected part of the range {label.name!r}: {error}")
    return _torch_events(label.shown_name) if torch_has_nvtx() else SILENT


def _admit(known: set[object], key: object, limit: int) -> bool:
    """Add ``key`` to ``known`` if there is room, and return whether it is in the set."""
    if len(known) < limit:
        known.add(key)
    return key in known


def _generalised(label: Label) -> Label:
    """Replace the numbers in the name with "#", to limit how many names are registered."""
    name = re.sub("[0-9]+", "#", label.shown_name)
    if not _admit(_generalised_names, (name, label.domain), MAX_GENERALISED_NAMES):
        name = OVERFLOW_NAME
    return label._replace(name=name)


def _torch_events(name: str) -> Events:
    (push, pop, start, end, mark), argument = _torch_functions, _as_torch_argument(name)
    return Events(partial(push, argument), pop, partial(start, argument), end, partial(mark, argument))


def _package_events(nvtx: Any, label: Label) -> Events:
    """Bind the package's functions. ``nvtx`` is its inner module, which ``patch_nvtx`` leaves alone."""
    domain: Any = nvtx.get_domain(label.domain) if hasattr(nvtx, "get_domain") else None
    if not hasattr(domain, "push_range"):  # before 0.2.12
        return _old_package_events(nvtx, label)
    if not nvtx.enabled() or not hasattr(domain, "handle"):  # it, or the domain, is turned off
        return SILENT
    attributes = domain.get_event_attributes(label.shown_name, label.color, label.category, label.payload)
    return Events(
        *package_push_and_pop(nvtx, domain, attributes),
        partial(domain.start_range, attributes),
        domain.end_range,
        partial(domain.mark, attributes),
    )


def _old_package_events(nvtx: Any, label: Label) -> Events:
    arguments: tuple[object, ...] = (label.shown_name, label.color, label.domain, label.category)
    # Reject a bad color now rather than inside the model. Payloads need 0.2.10 and must be numbers.
    nvtx_package().colors.color_to_hex(label.color)
    if type(label.payload) in (int, float) and "payload" in inspect.signature(nvtx.mark).parameters:
        arguments += (label.payload,)
    return Events(
        partial(nvtx.push_range, *arguments),
        partial(nvtx.pop_range, label.domain),
        partial(nvtx.start_range, *arguments),
        nvtx.end_range,
        partial(nvtx.mark, *arguments),
    )
