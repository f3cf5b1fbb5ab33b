"""The note on a graph node that says which ranges it was written in.

A range is metadata, never a node, so it cannot change what is fused. The key is our own because
passes compare ``meta["custom"]``, and decline to merge nodes where it differs.

A tag is text: one JSON path per line, and several lines for a node that replaced nodes of several
ranges. The empty path means "outside any range"; a node with no tag is the compiler's own.
"""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ...internals.patches import Patch
from ...labels import Label

KEY = "compat_nvtx"
OUTSIDE = "[]"
FIRST_EXPORTED = 1 << 20
"""Instances from this one up belong to no frame of Dynamo's."""


class Step(NamedTuple):
    instance: int
    """Tells two entries of one range apart, such as the iterations of a loop."""
    slot: int | None
    """Where the running frame has put this range, if it can differ from call to call."""
    label: Label | None
    """With a slot: a label that is true of every call, if there is one."""
    in_checkpoint: bool = False
    """Whether it was entered inside a checkpoint. A backward graph that still has this runs it again."""


Path = tuple[Step, ...]


def encode(paths: Iterable[Path]) -> str:
    return "\n".join(dict.fromkeys(json.dumps(path, separators=(",", ":")) for path in paths))


def decode(tag: str) -> list[Path]:
    return [
        tuple(
            Step(number, slot, label and Label.from_json(label), *rest)
            for number, slot, label, *rest in json.loads(line)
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


def graphs_in(module: torch.nn.Module) -> Iterator[torch.fx.GraphModule]:
    """A graph module and its subgraphs."""
    return (each for each in module.modules() if isinstance(each, torch.fx.GraphModule))


def nodes_of(module: torch.nn.Module) -> Iterator[torch.fx.Node]:
    for graph in graphs_in(module):
        yield from graph.graph.nodes


def has_tags(module: torch.nn.Module) -> bool:
    return any(KEY in node.meta for node in nodes_of(module))


def steps_of(module: torch.nn.Module) -> Iterator[Step]:
    found = {node.meta[KEY] for node in nodes_of(module) if KEY in node.meta}
    return (step for tag in found for path in decode(tag) for step in path)


@functools.lru_cache(256)
def of_gradient(tag: str) -> str:
    """For the node that differentiates one with ``tag``."""
    return encode(tuple(step._replace(in_checkpoint=False) for step in path) for path in decode(tag))


PATCHES = (
    Patch(
        "torch.fx.proxy:_COPY_META_FIELDS",
        lambda fields: [*fields, KEY],
        purpose="have AOTAutograd and export copy a node's tag to the nodes that they make from it",
        stage="AOTAutograd",
    ),
)
