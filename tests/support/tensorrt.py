"""Run Torch-TensorRT's real tracer, lowering and partitioner on a machine with no GPU and no TensorRT."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
from unittest import mock

import pytest
import torch

from compat_nvtx.environment import TORCH
from compat_nvtx.ranges import ENVIRONMENT

HAS_RTX = importlib.util.find_spec("tensorrt_rtx_bindings") is not None
DRY_RUN = {"dryrun": True, "min_block_size": 1, "pass_through_build_failures": True}
MARKS = [
    pytest.mark.tensorrt,
    pytest.mark.skipif(ENVIRONMENT.torch_tensorrt is None, reason="needs a Torch-TensorRT wheel"),
]
needs_rtx = pytest.mark.skipif(not HAS_RTX, reason="needs TensorRT-RTX, which builds engines without a GPU")
_LENIENT = {"__init__": lambda self, *args, **kwargs: None}


class _Anything(type):
    """A class whose missing attributes are more such classes."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(cls, name, made := _Anything(name, (), _LENIENT))
        return made


def _stand_in(name):
    module = types.ModuleType(name)

    @functools.cache
    def attribute(attribute_name):
        if attribute_name.startswith("__"):
            raise AttributeError(attribute_name)
        return _Anything(attribute_name, (), _LENIENT)

    module.__getattr__ = attribute
    module.__version__, module.__path__, module.__file__ = "10.16.0", [], f"{name}.py"
    module.__spec__ = importlib.machinery.ModuleSpec(name, None)
    sys.modules[name] = module
    return module


@functools.cache
def load():
    """Import ``torch_tensorrt``. This changes the process for good."""
    if torch.cuda.is_available():
        return importlib.import_module("torch_tensorrt")
    os.environ["PYTHONBREAKPOINT"] = "0"
    if HAS_RTX:  # the `tensorrt_rtx` distribution only re-exports this, and wants to download more
        sys.modules["tensorrt_rtx"] = importlib.import_module("tensorrt_rtx_bindings")
    else:
        tensorrt = _stand_in("tensorrt")
        tensorrt.Dims.MAX_DIMS = 8
        tensorrt.tensorrt = tensorrt.tensorrt_rtx = sys.modules["tensorrt_rtx"] = tensorrt
        if TORCH < (2, 8):
            tensorrt.plugin = _stand_in("tensorrt.plugin")
            _stand_in("tensorrt.plugin._lib")
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda device=None: (8, 9)
    torch.cuda.mem_get_info = lambda device=None: (2**34, 2**34)
    if not hasattr(torch._C, "_CudaDeviceProperties"):
        torch._C._CudaDeviceProperties = object
    is_file = os.path.isfile
    native = ("libtorchtrt", "_C.cpython")
    hidden = lambda path: "torch_tensorrt" in str(path) and os.path.basename(path).startswith(native)  # noqa: E731
    with mock.patch("os.path.isfile", lambda path: not hidden(path) and is_file(path)):
        if TORCH < (2, 8):
            sys.modules["torch_tensorrt._C"] = None
        import torch_tensorrt

    torch_tensorrt.Device.to = lambda self, *args, **kwargs: torch.device("cpu")
    return torch_tensorrt


def build_engine(torch_tensorrt, model, example, monkeypatch, **settings):
    """The bytes of a TensorRT-RTX engine, and the type and name of each layer that it was built from.

    One that can be refitted needs a GPU, so there are no bytes then.
    """
    import tensorrt

    interpreter = torch_tensorrt.dynamo.conversion._TRTInterpreter.TRTInterpreter
    make_config, layers = interpreter._populate_trt_builder_config, []

    def for_a_named_gpu(self, *args, **kwargs):
        layers.extend(
            (each.type, each.name) for each in map(self.ctx.net.get_layer, range(self.ctx.net.num_layers))
        )
        config = make_config(self, *args, **kwargs)
        config.num_compute_capabilities = 1
        config.set_compute_capability(tensorrt.ComputeCapability.SM89, 0)
        can_build = self.compilation_settings.immutable_weights
        engines.append(can_build and bytes(self.builder.build_serialized_network(self.ctx.net, config)))
        raise Built  # what follows would load the engine onto a GPU

    class Built(BaseException):
        pass

    engines = []
    with monkeypatch.context() as patch, contextlib.suppress(Built):
        patch.setattr(interpreter, "_populate_trt_builder_config", for_a_named_gpu)
        torch_tensorrt.compile(model, ir="dynamo", inputs=[example], min_block_size=1, **settings)
    return engines[0], layers
