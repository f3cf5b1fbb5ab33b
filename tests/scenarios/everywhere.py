"""One small transformer, run in every way. With a package's path as its argument, it builds that too."""

import sys

import torch
from torch import nn

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R

ODD = 'a "b" \\ ??/ */ \'\'\' """ %s é\n'


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.up, self.down = (nn.Linear(8, 8, bias=False) for _ in range(3))

    def forward(self, x):
        with R("attention", color="red", domain="mine", category="layers", payload=-7):
            x = self.qkv(x)
            with R("scores", payload=0.5, category=3):
                x = (x @ x.T).softmax(-1) @ x
        with R(ODD):
            return self.down(self.up(x))


class Transformer(nn.Sequential):
    def forward(self, x, index):
        with R("model"):
            with R("lookup"):
                x = torch.histc(x, 64).view(8, 8) @ index  # it raises for an infinite input
            return super().forward(x)


def inputs(infinite=False):
    return torch.full((4,), torch.inf if infinite else 2.0), torch.eye(8)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    compat_nvtx.annotate_modules(model := Transformer(Block(), Block()))
    program = torch.export.export(model, inputs())
    package = torch._inductor.aoti_compile_and_package(program, package_path=sys.argv[1])
    ways = {
        "eager": model,
        "aot_eager": torch.compile(model, backend="aot_eager"),
        "Inductor": torch.compile(model),
        "cpp_wrapper": torch.compile(model, options={"cpp_wrapper": True}),
        "export": program.module(),
        "AOTInductor": torch._inductor.aoti_load_package(package),
    }
    for name, way in ways.items():
        compat_nvtx.mark("scenario: warm-up")
        torch.testing.assert_close(way(*inputs()), model(*inputs()))
        compat_nvtx.mark(f"scenario: {name}")
        way(*inputs())
        compat_nvtx.mark(f"scenario: {name} raises")
        try:
            way(*inputs(infinite=True))
        except RuntimeError:
            compat_nvtx.mark("raised")
