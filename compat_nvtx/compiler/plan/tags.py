"""The note on a graph node that says which ranges it was written in.

A range is metadata, never a node, so it cannot change what is fused. The key is our own because
passes compare ``meta["custom"]``, and decline to merge nodes where it differs.

A tag is text: one JSON path per line, and several lines for a node that replaced nodes of several
ranges. The empty path means "outside any range"; a node with no tag is the compiler's own.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ...internals.patches import Patch
from ...labels import Label

KEY = "compat_nvtx"
OUTSIDE = "[]"


class Step(NamedTuple):
    instance: int
    """Tells two entries of one range apart, such as the iterations of a loop."""
    slot: int | None
    """Where the running frame has put this range, if it can differ from call to call."""
    label: Label | None
    """With a slot: a label that is true of every call, if there is one."""


Path = tuple[Step, ...]


def encode(paths: Iterable[Path]) -> str:
    return "\n".join(dict.fromkeys(json.dumps(path, separators=(",", ":")) for path in paths))


def decode(tag: str) -> list[Path]:
    return [
        tuple(
            Step(number, slot, label and Label.from_json(label)) for number, slot, label in json.loads(line)
        )
        for line in tag.split("\n")
    ]


def merge(tags: Iterable[str]) -> str:
    return "\n".join(sorted({line for tag in tags for line in tag.split("\n")}))


def common_start(paths: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    shared = 0
    for steps in zip(*paths, strict=False):
        if any(step != steps[0] for step in steps):
            break
        shared += 1
    return paths[0][:shared]


def nodes_of(module: torch.nn.Module) -> Iterator[torch.fx.Node]:
    """The nodes of a graph module and of its subgraphs."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            yield from each.graph.nodes


def has_tags(module: torch.nn.Module) -> bool:
    return any(KEY in node.meta for node in nodes_of(module))


def of_backward(label: Label) -> Label:
    return label._replace(name=f"{label.shown_name} (backward)")


PATCHES = (
    Patch(
        "torch.fx.proxy:_COPY_META_FIELDS",
        lambda fields: [*fields, KEY],
        purpose="have AOTAutograd and export copy a node's tag to the nodes that they make from it",
        stage="AOTAutograd",
    ),
)
