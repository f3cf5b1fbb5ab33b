"""Inductor's real code for CUDA, with no GPU.

A model is traced on the CPU, and its graphs are given fake CUDA tensors on their way into Inductor. The
wrapper that comes out runs on the fake runtime, with meta tensors, and with stand-ins for the kernels.
"""

import types
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from compat_nvtx.listeners.open_ranges.calls import calls_since, path_of

H100 = types.SimpleNamespace(
    name="NVIDIA H100",
    gcnArchName="H100",
    major=9,
    minor=0,
    total_memory=80 << 30,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    L2_cache_size=50 << 20,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=232448,
    shared_memory_per_multiprocessor=233472,
)
OPTIONS = {"force_disable_caches": True, "compile_threads": 1, "shape_padding": False}


@torch.library.custom_op("mock_gpu::move", mutates_args=())
def move(x: torch.Tensor, device: str) -> torch.Tensor:
    """``x.to(device)``, for a model that is traced on the CPU."""
    return x.clone()


move.register_fake(lambda x, device: torch.empty_like(x))


class Launch(NamedTuple):
    kernel: str
    source: str | None
    path: str
    device: int
    stream: object
    milliseconds: int


class MockGpu:
    """``winner`` says who wins autotuning: "library" or "template"."""

    def __init__(self, cuda, monkeypatch, device="cuda:0", winner="library"):
        self.cuda, self.device, self.launches = cuda, torch.device(device), []
        self.side_stream = cuda.new_stream(self.device.index)
        self._monkeypatch, self._winner = monkeypatch, winner
        self._mock_the_device()
        self._mock_the_kernels()

    def compile(self, function, **options):
        from torch._inductor.compile_fx import compile_fx

        def backend(graph, inputs):
            return compile_fx(graph, inputs, inner_compile=self._lower, config_patches=OPTIONS | options)

        torch.compiler.reset()
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=False)

    def _mock_the_device(self):
        from torch._dynamo import device_interface
        from torch._inductor import scheduler, utils
        from torch.utils import _triton

        patch, interface = self._monkeypatch.setattr, device_interface.CudaInterface
        self._monkeypatch.setitem(device_interface.caching_worker_device_properties, "cuda", [H100] * 2)
        self._monkeypatch.setitem(device_interface.caching_worker_current_devices, "cuda", 0)
        patch(torch.cuda, "get_device_properties", lambda device=None: H100)
        patch(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
        patch(torch.cuda, "get_device_name", lambda device=None: H100.name)
        patch(torch.cuda, "_DeviceGuard", self.cuda.device)
        patch(interface, "get_device_properties", staticmethod(lambda device=None: H100))
        patch(interface, "current_device", staticmethod(lambda: 0))
        patch(scheduler, "has_triton", lambda **_: True)
        patch(utils, "is_big_gpu", lambda *_: True)
        patch(_triton, "has_triton", lambda **_: True)
        patch(_triton, "triton_hash_with_backend", lambda: "mock")

    def _mock_the_kernels(self):
        from torch._inductor import async_compile, compile_fx, select_algorithm
        from torch._inductor.graph import GraphLowering
        from torch._inductor.runtime import triton_helpers

        def triton(_, name, source, *args, **kwargs):
            return types.SimpleNamespace(
                run=lambda *args, stream, **kwargs: self._launch(name, source, stream)
            )

        def load(lowering, original=GraphLowering.compile_to_module):
            self._loaded = original(lowering)
            return self._loaded

        def timings(choices):
            kind, wins = select_algorithm.ExternKernelCaller, self._winner == "library"
            return {choice: 1.0 if isinstance(choice, kind) == wins else 9.0 for choice in choices}

        patch, selector = self._monkeypatch.setattr, select_algorithm.AlgorithmSelectorCache
        patch(async_compile.AsyncCompile, "triton", triton)
        patch(async_compile.AsyncCompile, "cpp_pybinding", lambda *_, **__: lambda *_: None)
        patch(selector, "lookup", lambda _, choices, *args, **kwargs: timings(choices))
        patch(selector, "make_precompile_fn", lambda *_, **__: dict)
        patch(triton_helpers, "set_driver_to_gpu", lambda: None)
        patch(GraphLowering, "compile_to_module", load)
        patch(compile_fx, "cudagraphify", self._graphed)

    def _launch(self, kernel, source=None, stream=None):
        """Each takes another time, so a total tells which ones it holds."""
        stream, milliseconds = stream or self.cuda.current_stream(), 2 ** (len(self.launches) % 16)
        path = "/".join(path_of(calls_since(-1)))
        self.launches.append(Launch(kernel, source, path, stream.device_index, stream, milliseconds))
        self.cuda.launch(milliseconds, stream)

    def _graphed(self, model, *args, **kwargs):
        """As Inductor's CUDA graphs: the first call warms up, the second captures, and the rest replay."""
        calls, captured = [], []

        def call(inputs):
            calls.append(None)
            if len(calls) == 1:
                return model(inputs)
            if not captured:
                with self.cuda.capture() as graph:
                    captured.extend((graph, model(inputs)))
            captured[0].replay()
            return captured[1]

        return call

    def _lower(self, graph, inputs, **options):
        from torch._inductor.codecache import PyCodeCache
        from torch._inductor.compile_fx import compile_fx_inner

        (output,) = graph.graph.find_nodes(op="output")
        results = [node.meta["val"] if isinstance(node, torch.fx.Node) else node for node in output.args[0]]
        compiled = compile_fx_inner(graph, self._retarget(graph, inputs), **options)
        vars(self._loaded).update(
            empty_strided_cuda=_empty_meta,
            empty_strided_cpu=_empty_meta,
            empty_strided_cpu_pinned=_empty_meta,
            reinterpret_tensor=lambda x, size, stride, offset=0: _empty_meta(size, stride, x.dtype),
            _get_stream_by_index=lambda index: self.side_stream,
            get_external_object_by_index=lambda index: self.side_stream,
            get_raw_stream=self.cuda.current_stream,
        )
        PyCodeCache.cache_clear()

        def run(inputs):
            with _LibraryCalls(self._launch):
                compiled.current_callable(tree_map_only(torch.Tensor, _like("meta"), inputs))
            return tree_map_only(torch.Tensor, _like("cpu"), results)

        run._boxed_call = True
        return run

    def _retarget(self, graph, inputs):
        from torch.fx.passes.fake_tensor_prop import FakeTensorProp

        for node in graph.graph.nodes:
            if node.target is torch.ops.mock_gpu.move.default:
                node.target, node.args = (
                    torch.ops.prims.device_put.default,
                    (node.args[0], torch.device(node.args[1])),
                )
            elif "device" in node.kwargs:
                node.update_kwarg("device", self.device)
        graph.recompile()
        with (mode := torch._guards.detect_fake_mode(inputs)):
            moved = tree_map_only(torch.Tensor, _like(self.device), inputs)
        FakeTensorProp(graph, mode).propagate_dont_convert_inputs(*moved)
        return moved


def _like(device):
    return lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def _empty_meta(size, stride, dtype):
    return torch.empty_strided(size, stride, dtype=dtype, device="meta")


class _LibraryCalls(TorchDispatchMode):
    def __init__(self, launch):
        super().__init__()
        self._launch = launch

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not (op.is_view or "empty" in op.__name__):
            self._launch(op.__name__.partition(".")[0])
        return op(*args, **kwargs or {})
