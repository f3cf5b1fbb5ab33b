"""A small transformer, annotated and compiled, against the same model without annotations.

python examples/transformer.py
nsys profile -t nvtx,cuda --stats=true python examples/transformer.py
"""

import os
import sys

os.environ.setdefault("ENABLE_NVTX_DECORATOR", "1")  # it is read when compat_nvtx is imported

import torch
from torch import nn

from compat_nvtx import IMPLEMENTATION, NVTXRangeDecorator, timing

WIDTH, HEADS = 128, 4


class Block(nn.Module):
    """The twin: no annotations."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def attend(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.project(heads.transpose(1, 2).flatten(2))

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.mlp(x)


class AnnotatedBlock(Block):
    @NVTXRangeDecorator("block")
    def forward(self, x):
        with NVTXRangeDecorator("attention", color="green"):
            x = x + self.attend(x)
        with NVTXRangeDecorator("mlp", color="orange"):
            return x + self.mlp(x)


def build(block):
    torch.manual_seed(0)
    return nn.Sequential(block(), block()).eval()


@torch.no_grad()
def main():
    x = torch.randn(8, 128, WIDTH)
    counts, outputs = [], []
    for name, block in (("twin", Block), ("annotated", AnnotatedBlock)):
        found = torch._dynamo.explain(build(block))(x)
        counts.append((found.graph_count, found.op_count))
        print(f"{name:>9}: {found.graph_count} graph, {found.op_count} ops")
        model = torch.compile(build(block), fullgraph=True)
        outputs.append(model(x))
    if counts[0] != counts[1] or not torch.equal(*outputs):
        raise SystemExit("the annotated model differs from its twin")
    print("same graphs, identical outputs")
    if IMPLEMENTATION != "live":
        return

    timing.reset()
    timing.start()
    for _ in range(20):
        with NVTXRangeDecorator("step"):
            model(x)
    print("\nInside that one compiled graph:")
    timing.print_report(file=sys.stdout)


if __name__ == "__main__":
    main()
