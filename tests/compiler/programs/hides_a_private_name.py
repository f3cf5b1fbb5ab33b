import operator
import sys
import types

import torch
import torch._dynamo


class Without(types.ModuleType):
    """A module that hides one name from compat_nvtx alone."""

    def __getattribute__(self, name):
        if sys._getframe(1).f_globals.get("__name__", "").startswith("compat_nvtx"):
            hidden = super().__getattribute__("__dict__")["_hidden"]
            if name == hidden:
                raise AttributeError(name)
            if name == "__dict__":
                return {key: value for key, value in super().__getattribute__(name).items() if key != hidden}
        return super().__getattribute__(name)


path, _, attribute = sys.argv[1].partition(":")
module = sys.modules.get(path) or operator.attrgetter(path.removeprefix("torch."))(torch)
module._hidden, module.__class__ = attribute, Without
from compat_nvtx import NVTXRangeDecorator as R


def model(x, step):
    with R("step {}", step):
        return x @ x


x = torch.eye(2, requires_grad=True)
with torch.profiler.profile(), R("{}", x.shape):
    model(x, 1)
torch.compile(model, backend="aot_eager", fullgraph=True)(x, 1).sum().backward()
assert x.grad.sum() == 8
