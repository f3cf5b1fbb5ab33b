"""From a tag, and the slots of one call, to the ranges that must be open."""

from typing import NamedTuple

from ...labels import Label
from ...listeners.emitter import Emitter
from ...listeners.emitters import emitter_for_label
from . import tags

MAX_NAMES_IN_MIXED = 8

Instance = tuple[object, int | None]
"""The number and the slot of a step."""
Target = tuple[tuple[Instance, Emitter], ...]
"""The ranges to have open, outermost first."""
_Labelled = tuple[tuple[Instance, Label], ...]


class Slots(NamedTuple):
    """All that a target depends on besides its tag, so that calls with equal slots can share targets."""

    emitters: tuple[Emitter | None, ...] = ()
    inherited: tuple[int, ...] = ()
    """The slots whose calls began before the frame did, outermost first."""
    throughout: tuple[int, ...] = ()
    """Those of them that stay open around the whole graph, although no tag names them."""


def resolve(tag: str, slots: Slots, backward: bool) -> Target:
    paths = list(dict.fromkeys(_labelled(path, slots) for path in tags.decode(tag)))
    shared = tags.common_start(paths)
    steps = list(shared)
    if len(paths) > 1:
        steps.append(((tag, None), _mixed(shared, paths)))
    return tuple(
        (instance, emitter_for_label(tags.of_backward(label) if backward else label))
        for instance, label in steps
    )


def _labelled(path: tags.Path, slots: Slots) -> _Labelled:
    depth = {slot: position for position, slot in enumerate(slots.inherited)}
    steps = []
    for step in sorted(
        (*path, *(tags.Step(-1, slot, None) for slot in slots.throughout)),
        key=lambda step: len(depth) if step.slot is None else depth.get(step.slot, len(depth)),
    ):
        label = step.label
        if step.slot is not None and step.slot < len(slots.emitters):
            # A slot is empty for a module that is not annotated, but shares code with one that is.
            emitter = slots.emitters[step.slot]
            label = None if emitter is None else emitter.label.portable()
        if label is not None:
            steps.append(((step.instance, step.slot), label))
    return tuple(steps)


def _mixed(shared: _Labelled, paths: list[_Labelled]) -> Label:
    parent = shared[-1][1] if shared else Label("(no range)")
    parts = []
    for path in sorted(paths, key=lambda path: [call for call, _ in path]):
        names = [label.shown_name for _, label in path[len(shared) :]] or [parent.shown_name]
        # A module's path already holds its parent's.
        kept = [
            name
            for name, child in zip(names, [*names[1:], ""], strict=True)
            if not child.startswith(f"{name}.")
        ]
        parts.append("/".join(kept))
    parts = list(dict.fromkeys(parts))
    if len(parts) > MAX_NAMES_IN_MIXED:
        parts[MAX_NAMES_IN_MIXED:] = [f"{len(parts) - MAX_NAMES_IN_MIXED} more"]
    return Label("mixed: " + " + ".join(parts), domain=parent.domain)
