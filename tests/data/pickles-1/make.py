"""How the files here were made, by release 0.1.0 on Python 3.11, once with ranges off and once on."""

import functools
import pickle
from pathlib import Path

import cloudpickle
import torch

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import mark, range_end, range_start
from compat_nvtx.timing import StageTimer


class Model(torch.nn.Module):
    @R("forward")
    def forward(self, x):
        for part in self.parts(x):
            x = x @ part
        return x

    @R("parts")
    def parts(self, x):
        yield x @ x


class UsesOurFunctions(torch.nn.Module):
    def forward(self, x):
        mark("instant")
        started = range_start("started")
        with R("step {}", 1):
            x = R(square)(x)
        range_end(started)
        return x


def square(x):
    return x @ x


state = "on" if compat_nvtx.IMPLEMENTATION == "live" else "off"
objects = {
    "range": R("kept {}", 1, color="red", domain="mine", category=3, payload=[1, 2]),
    "builtin": R("builtin")(abs),
    "partial": R("partial")(functools.partial(torch.add, other=1)),
    "method": R("method")(torch.nn.Identity().forward),
    "timer": StageTimer(["load", "run"]),
    "public": {name: getattr(compat_nvtx, name) for name in compat_nvtx.__all__ if name != "IMPLEMENTATION"},
}
Path(f"{state}.pickle").write_bytes(pickle.dumps(objects))
Path(f"{state}.cloudpickle").write_bytes(cloudpickle.dumps(Model()))
Path(f"{state}-functions.cloudpickle").write_bytes(cloudpickle.dumps(UsesOurFunctions()))
