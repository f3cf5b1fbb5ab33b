"""The tiny model of the check, and the configurations in which it is run."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..ranges import NVTXRangeDecorator

INPUT_SHAPE = (8, 8)


class Tiny(torch.nn.Module):
    """A model that covers a submodule's range, a dynamic range name, library calls and a generated kernel."""

    def __init__(self, *, annotated: bool, breaks: bool = False) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(*INPUT_SHAPE)
        self.annotated, self.breaks = annotated, breaks

    def _range(self, *name: object) -> Any:
        return NVTXRangeDecorator(*name) if self.annotated else contextlib.nullcontext()

    def forward(self, x: torch.Tensor, step: int) -> Any:
        with self._range("step {}", step):
            x = self.linear(x)
            if self.breaks:
                print(end="")
            with self._range("product"):
                return x @ x.sin()


class Way(NamedTuple):
    """One configuration to check. ``prepare`` compiles or exports the model, and returns what to call."""

    name: str
    prepare: Callable[[Tiny, tuple[Any, ...]], Callable[..., torch.Tensor]]
    backward: bool = False
    breaks: bool = False
    is_compiled: bool = True


def _compiled(backend: str) -> Any:
    return lambda model, inputs: torch.compile(model, backend=backend, fullgraph=not model.breaks)


def _exported(*, strict: bool) -> Any:
    return lambda model, inputs: torch.compile(
        torch.export.export(model, inputs, strict=strict).module(), backend="aot_eager"
    )


COLD = (
    Way("not compiled", lambda model, inputs: model, is_compiled=False),
    Way("eager backend", _compiled("eager")),
    Way("graph break", _compiled("eager"), breaks=True),
    Way("aot_eager", _compiled("aot_eager")),
    Way("aot_eager, backward", _compiled("aot_eager"), backward=True),
    Way("Inductor", _compiled("inductor")),
    Way("Inductor, backward", _compiled("inductor"), backward=True),
    Way("strict export", _exported(strict=True)),
    Way("non-strict export", _exported(strict=False)),
)
"""The configurations that the first process runs, starting with empty compile caches."""
WARM = (Way("Inductor, warm cache", _compiled("inductor"), backward=True),)
"""The configurations that a second process runs, with the caches that the first has filled."""
