"""A user's code, which mypy must accept. Each ``type: ignore`` marks a mistake that it must find."""

import enum
from collections.abc import Callable

import torch

from compat_nvtx import NVTXRangeDecorator, Range


class Phase(enum.Enum):
    PREFILL = 1


def double(x: int) -> int:
    return 2 * x


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scope: Range = NVTXRangeDecorator("block {}", 1, color="red")

    def forward(self) -> None:
        with (
            NVTXRangeDecorator(self),
            NVTXRangeDecorator(Block),
            NVTXRangeDecorator(Phase.PREFILL),
            self.scope,
        ):
            pass


bare: Callable[[int], int] = NVTXRangeDecorator(double)
styled: int = NVTXRangeDecorator(double, color="red", domain="mine")(1)
named: int = NVTXRangeDecorator("name")(double)(1)
NVTXRangeDecorator(double, color="red")("text")  # type: ignore[arg-type]
