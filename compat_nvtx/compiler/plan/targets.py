"""Resolve a plan's tags and one call's slots into the ranges that must be open at each boundary."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...kinds import MIXED, Kind, RangePath
from ...labels import Label
from ...listeners.nvtx.emitters import emitter_for_label
from ...listeners.open_ranges.emitter import Emitter
from ...listeners.open_ranges.scripts import Outline, Script
from ...settings import SETTINGS
from . import tags
from .plan import Plan
from .sharing import filled

MAX_NAMES_IN_MIXED = 8
_MAX_OUTLINES = 256

Instance = tuple[object, int | None]
"""The identity of an open range: its scope's instance number and slot.

The ``mixed:`` range of a kernel that was fused across ranges uses its tag in place of the number.
"""


class Slots(NamedTuple):
    """The range names and other state of one call of a compiled function.

    A slot holds a range that can differ between calls, such as ``("step {}", i)`` or a module's range. Calls
    with equal ``Slots`` share one cached ``Script``.
    """

    emitters: tuple[Emitter | None, ...] = ()
    modules: tuple[Emitter | None, ...] = ()
    """The emitters of module ranges. Their slot numbers count down from -1."""
    inherited: tuple[int, ...] = ()
    """The slots whose ranges were opened before this frame, outermost first."""
    throughout: tuple[int, ...] = ()
    """The inherited slots that stay open around the whole graph, although no tag names them."""
    is_captured: bool = False
    """Whether a CUDA graph is being captured, whose replays would all show this call's names."""
    is_recomputed: bool = False
    """Whether eager activation checkpointing is recomputing the frame."""
    call: str = tags.OUTSIDE
    """For shared code, a tag whose last scope holds the arguments of this call (see ``sharing.py``)."""

    def label_of(self, scope: tags.Scope) -> Label | None:
        """Return the label of ``scope`` in this call, or None if it has no range in this call."""
        if scope.slot is None or not -len(self.modules) <= scope.slot < len(self.emitters):
            return scope.label
        emitter = self.modules[~scope.slot] if scope.slot < 0 else self.emitters[scope.slot]
        # Replays cannot change a name, so use the one that is valid for every call.
        if emitter and self.is_captured and scope.label:
            return emitter.label.portable()._replace(name=scope.label.name)
        # A slot is empty for a module that is not annotated, but shares code with one that is.
        return None if emitter is None else emitter.label.portable()


class _Mixed(NamedTuple):
    """The range of a kernel that was fused from ops in different ranges."""

    shared: tags.Scopes
    paths: list[tags.Scopes]


class Binder:
    """Turns a plan and one call's slots into the ``Script`` that listeners follow.

    Each ``LoadedPlan`` has one. Names can change on every call, but the structure of the ranges rarely does,
    so the binder caches that structure as an ``Outline`` and only fills in the names.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        as_shown = str if SETTINGS.backward and plan.backward else tags.of_gradient
        self._paths = {
            tag: tags.decode(as_shown(tag)) for tag in (plan.enclosing or tags.OUTSIDE, *plan.tags)
        }
        self.has_slots = any(
            scope.slot is not None for paths in self._paths.values() for path in paths for scope in path
        )
        self._calls: dict[tuple[int, str], str | None] = {}
        self._outlines: dict[object, tuple[Outline, list[tags.Scope | _Mixed]]] = {}

    def bind(self, slots: Slots) -> Script:
        shape = ([each is None for each in slots.emitters], [each is None for each in slots.modules])
        key = *map(tuple, shape), slots.inherited, slots.throughout, slots.call
        if key not in self._outlines:
            if len(self._outlines) >= _MAX_OUTLINES:
                self._outlines.clear()
            self._outlines[key] = self._outline(slots)
        outline, ranges = self._outlines[key]
        return Script(
            outline,
            [emitter_for_label(self._label(each, slots)) for each in ranges],
            self._plan.devices,
            self._plan.switches_streams,
            self._plan.records_gradients,
            is_part=self._plan.is_part or bool(self._plan.shared),
        )

    def _outline(self, slots: Slots) -> tuple[Outline, list[tags.Scope | _Mixed]]:
        (call,) = tags.decode(slots.call)
        targets = {tag: dict(self._target(tag, slots, call)) for tag in self._paths}
        # The caller of a subgraph has opened the ranges around it.
        depth = len(targets[self._plan.enclosing]) if self._plan.enclosing else 0
        outline = Outline([list(targets[tag])[depth:] for tag in self._plan.tags], self._plan.calls)
        ranges: dict[object, tags.Scope | _Mixed] = {
            instance: each for target in targets.values() for instance, each in target.items()
        }
        return outline, [ranges[instance] for instance in outline.instances]

    def call_at(self, boundary: int, slots: Slots) -> str | None:
        """If the kernel after ``boundary`` calls a shared region, return the tag with its arguments."""
        if (key := (boundary, slots.call)) not in self._calls:
            first, *others = self._paths[self._plan.tags[boundary]]
            path = filled(first, tags.decode(slots.call)[0])
            is_a_call = boundary >= 0 and path and path[-1].arguments and not others
            self._calls[key] = tags.encode([path]) if is_a_call else None
        return self._calls[key]

    def _target(
        self, tag: str, slots: Slots, call: tags.Scopes
    ) -> Iterator[tuple[Instance, tags.Scope | _Mixed]]:
        """Yield the ranges that must be open for ``tag``, outermost first, each with its identity."""
        paths = list(dict.fromkeys(shown(filled(path, call), slots) for path in self._paths[tag]))
        shared = tags.common_start(paths)
        # Recomputation and backward count as separate calls of the range.
        for scope in shared:
            if scope.is_gradient:
                yield ((scope.instance, "backward"), scope.slot), scope
            elif scope.in_checkpoint:
                yield ((scope.instance, "recompute"), scope.slot), scope
            else:
                yield (scope.instance, scope.slot), scope
        if len(paths) > 1:
            yield (tag + slots.call, None), _Mixed(shared, paths)

    def _label(self, found: tags.Scope | _Mixed, slots: Slots) -> Label:
        """Return the label to show for a range, marked as backward or recompute where that applies."""
        scopes = [path[-1] for path in found.paths if path] if isinstance(found, _Mixed) else [found]
        is_recomputed = slots.is_recomputed or all(scope.in_checkpoint for scope in scopes)

        def label_of(scope: tags.Scope) -> Label:
            label = slots.label_of(scope) or Label(None)
            if scope.is_gradient:
                return label.in_phase("backward")
            return label.in_phase("recompute") if scope.in_checkpoint and not is_recomputed else label

        label = _mixed_label(found, label_of) if isinstance(found, _Mixed) else label_of(found)
        if is_recomputed and label.phase != "recompute":
            return label.in_phase("recompute")
        return label.in_phase("backward") if self._plan.backward and not is_recomputed else label


def ranges_for(plan: Plan, tag: str, slots: Slots) -> list[tuple[object, Label]]:
    """Return the identity and label of each range that a function opens for ``tag``, outermost first."""
    binder = Binder(plan._replace(tags=(tag,), calls=(0,)))
    outline, ranges = binder._outline(slots)
    return [
        (outline.instances[number], binder._label(ranges[number], slots)) for number in outline.open_after[1]
    ]


def shown(path: tags.Scopes, slots: Slots) -> tags.Scopes:
    """Return the scopes of ``path`` that are ranges in this call, plus those open around the whole graph."""
    depth = {slot: position for position, slot in enumerate(slots.inherited)}
    scopes = sorted(
        (*path, *(tags.Scope(-1, slot, None) for slot in slots.throughout)),
        key=lambda scope: len(depth) if scope.slot is None else depth.get(scope.slot, len(depth)),
    )
    return tuple(scope for scope in scopes if slots.label_of(scope) is not None)


def _mixed_label(mixed: _Mixed, label_of: Callable[[tags.Scope], Label]) -> Label:
    """Return the label of a fused kernel's range, which lists the ranges that were fused."""
    parent = label_of(mixed.shared[-1]) if mixed.shared else Label("(no range)")
    parts: list[RangePath] = []
    for path in sorted(mixed.paths, key=lambda path: [scope.instance for scope in path]):
        names = [label_of(scope).shown_name for scope in path[len(mixed.shared) :]] or [parent.shown_name]
        # Drop a parent module's name if its child's name, such as `block.attn`, already includes it.
        kept = [
            name
            for name, child in zip(names, [*names[1:], ""], strict=True)
            if not child.startswith(f"{name}.")
        ]
        parts.append(tuple(kept))
    parts = list(dict.fromkeys(parts))
    if len(parts) > MAX_NAMES_IN_MIXED:
        parts[MAX_NAMES_IN_MIXED:] = [(f"{len(parts) - MAX_NAMES_IN_MIXED} more",)]
    return Label(
        MIXED + " + ".join(map("/".join, parts)), domain=parent.domain, kind=Kind("mixed", parts=tuple(parts))
    )
