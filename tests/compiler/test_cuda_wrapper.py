"""Inductor's real CUDA wrapper, run on the fake runtime. It needs a CUDA build of torch, and no GPU."""

import contextlib
import importlib.util
import re
from collections import Counter

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.environment import TORCH
from compat_nvtx.kinds import REPLAY
from compat_nvtx.listeners.device import captured
from compat_nvtx.timing.session import sessions
from support.fake_cuda import FakeCuda, backward_on_autograds_thread
from support.mock_gpu import MockGpu, move
from support.versions import needs

TRITON_WRAP = "torch._higher_order_ops.triton_kernel_wrap"
CAN_MOCK = torch.version.cuda and importlib.util.find_spec("triton")
pytestmark = [
    pytest.mark.modes("timed"),
    pytest.mark.skipif(not CAN_MOCK, reason="needs a CUDA build of torch"),
    needs("torch>=2.9", "the mock device does not fit earlier releases"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="tests/gpu has the real thing"),
]


@pytest.fixture
def cuda(monkeypatch):
    yield FakeCuda().stand_in(monkeypatch)
    sessions.current.reset()


def no_range(name):
    return contextlib.nullcontext()


def launches_of(gpu, model, *shapes, backward=False, **options):
    """Of one call. The kernels must be the twin's, and a range's device time that of its launches."""
    found = []
    for make_range in (no_range, R):
        gpu.launches.clear()
        inputs = [torch.ones(shape, requires_grad=backward) for shape in shapes]
        output = gpu.compile(lambda *inputs, make=make_range: model(make, *inputs), **options)(*inputs)
        if backward:
            backward_on_autograds_thread(output.sum())
        found.append([(each.kernel, each.source, each.device) for each in gpu.launches])
    assert found[0] == found[1] != []
    expected = Counter()
    for launch in gpu.launches:
        names = launch.path.split("/") if launch.path else []
        expected.update({"/".join(names[: depth + 1]): launch.milliseconds for depth in range(len(names))})
    assert {"/".join(row.path): row.total_ms for row in timing.report()} == expected
    assert {row.clock for row in timing.report()} == {"cuda"}
    return [(re.sub(r"^triton_|_\d+$", "", each.kernel), each.path) for each in gpu.launches]


def paths_of(launches, pattern):
    return [path for kernel, path in launches if re.search(pattern, kernel)]


def block(make_range, x, qkv, up, down):
    with make_range("block"):
        with make_range("attention"):
            q, k, v = (torch.nn.functional.layer_norm(x, x.shape[-1:]) @ qkv).chunk(3, -1)
            x = (q @ k.T).softmax(-1) @ v
        with make_range("mlp"):
            return torch.nn.functional.gelu(x @ up) @ down


@pytest.mark.parametrize("device", [0, 1])
def test_a_transformer_block_forward_and_backward(cuda, monkeypatch, device):
    gpu = MockGpu(cuda, monkeypatch, f"cuda:{device}")
    with cuda.on(cuda.new_stream(device)) as stream:
        launches = launches_of(gpu, block, (32, 64), (64, 192), (64, 256), (256, 64), backward=True)
    forward = [each for each in launches if "backward" not in each[1]]
    backward = [(kernel, path.replace(" (backward)", "")) for kernel, path in launches[len(forward) :]]
    assert paths_of(forward, "^mm") == ["block/attention"] * 3 + ["block/mlp"] * 2
    assert Counter(paths_of(backward, "^mm")) == {"block/attention": 6, "block/mlp": 4}
    for each in (forward, backward):
        assert {*paths_of(each, "softmax|layer_norm")} == {"block/attention"}
        assert {*paths_of(each, "gelu")} == {"block/mlp"}
    assert cuda.contexts == {device} and gpu.launches[0].stream is stream


def two_matmuls(make_range, x, weight):
    with make_range("first"):
        x = (x.sin() @ weight).relu()
    with make_range("second"):
        return x @ weight


@pytest.mark.parametrize("winner", ["library", "template"])
def test_max_autotune(cuda, monkeypatch, winner):
    gpu = MockGpu(cuda, monkeypatch, winner=winner)
    options = {
        "max_autotune": True,
        "prologue_fusion": False,
        "benchmark_epilogue_fusion": winner == "library",
    }
    options["epilogue_fusion"] = winner == "template"
    launches = launches_of(gpu, two_matmuls, (256, 256), (256, 256), **options)
    assert paths_of(launches, "^mm" if winner == "library" else "^tem") == ["first", "second"]
    assert paths_of(launches, "relu" if winner == "library" else "^tem.*relu")[0] == "first"


def test_foreach_kernels_and_split_reductions(cuda, monkeypatch):
    def model(make_range, a, b, large):
        with make_range("foreach"):
            added = torch._foreach_add([a, b], [b, a])
        with make_range("sum"):
            return added, large.sum()

    launches = launches_of(MockGpu(cuda, monkeypatch), model, (64, 64), (64, 64), (2048, 2048))
    assert paths_of(launches, "^for") == ["foreach"] and paths_of(launches, "sum") == ["sum"] * 2


def test_a_combo_kernel_is_mixed(cuda, monkeypatch):
    def model(make_range, a, b):
        with make_range("sin"):
            a = a.sin()
        with make_range("cos"):
            return a, b.cos()

    options = {"combo_kernels": True, "benchmark_combo_kernel": False}
    launches = launches_of(MockGpu(cuda, monkeypatch), model, (99,), (700,), **options)
    assert paths_of(launches, "") == ["mixed: sin + cos"]


def test_a_users_triton_kernel(cuda, monkeypatch):
    from support.triton_kernels import double

    if TORCH < (2, 11):  # with no driver it cannot read the kernel, and then takes it for dead code
        monkeypatch.setattr(f"{TRITON_WRAP}.identify_mutated_tensors", lambda *_, **__: ["target"])

    def model(make_range, x):
        with make_range("before"):
            x = x @ x
        with make_range("mine"):
            double[(1,)](x, doubled := torch.empty_like(x), SIZE=64)
        with make_range("after"):
            return doubled @ doubled

    launches = launches_of(MockGpu(cuda, monkeypatch), model, (8, 8))
    assert paths_of(launches, "double") == ["mine"] and paths_of(launches, "^mm") == ["before", "after"]


def test_collectives(cuda, monkeypatch):
    from torch.distributed import _functional_collectives as collectives
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def model(make_range, x):
        with make_range("compute"):
            x = x @ x
        with make_range("reduce"):
            x = collectives.wait_tensor(collectives.all_reduce(x, "sum", torch.distributed.group.WORLD))
        with make_range("use"):
            return x @ x

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        launches = launches_of(MockGpu(cuda, monkeypatch), model, (8, 8))
    finally:
        torch.distributed.destroy_process_group()
    assert paths_of(launches, "all_reduce") == ["reduce"] == paths_of(launches, "wait")[:1]
    assert paths_of(launches, "^mm") == ["compute", "use"]


def test_two_devices(cuda, monkeypatch):
    def model(make_range, x):
        with make_range("both"):
            with make_range("here"):
                x = x @ x
            with make_range("there"):
                x = move(x, "cuda:1")
                return (x @ x).sin()

    gpu = MockGpu(cuda, monkeypatch)
    launches_of(gpu, model, (8, 8))
    assert [(each.path, each.device) for each in gpu.launches] == [("both/here", 0)] + [("both/there", 1)] * 3


@needs("torch>=2.13", "this Inductor has one stream")
def test_two_streams(cuda, monkeypatch):
    def model(make_range, x):
        with make_range("first"):
            x = x @ x
        with make_range("both"):
            with make_range("side"), torch.fx.traceback.annotate({"stream": 1}):
                x = x @ x
            x = x @ x
        return x

    gpu = MockGpu(cuda, monkeypatch)
    launches_of(gpu, model, (8, 8))
    assert [(each.path, each.stream is gpu.side_stream) for each in gpu.launches] == [
        *[("first", False), ("both/side", True), ("both", False)]
    ]


@needs("torch>=2.13", "this Inductor has one stream")
def test_only_the_kernels_on_an_eager_ranges_stream_are_taken_off_its_self_time(cuda, monkeypatch):
    def model(x):
        with R("both"):
            with R("side"), torch.fx.traceback.annotate({"stream": 1}):
                x = x @ x
            return x @ x

    gpu = MockGpu(cuda, monkeypatch)
    compiled = gpu.compile(model)
    compiled(torch.ones(8, 8)), timing.reset()
    for _ in range(3):
        with R("eager"):
            compiled(torch.ones(8, 8)), cuda.launch(1000)
    side = sum(each.milliseconds for each in gpu.launches[2:] if each.stream is gpu.side_stream)
    assert [(row.path[-1], row.overlapped_ms) for row in timing.report()] == [
        *[("eager", 0), ("both", side), ("side", 0)]
    ]
    assert timing.report()[0].self_ms == 3000


def test_without_events_compiled_code_records_none(cuda, monkeypatch):
    monkeypatch.setattr(sessions.current.device, "is_on", False)
    MockGpu(cuda, monkeypatch).compile(partitioned)(torch.ones(8, 8))
    assert [row.clock for row in timing.report()] == ["cpu"] * 3 and cuda.events_made == 0


def partitioned(x):
    with R("first"):
        x = x @ x
    with R("host"):
        x = move(move(x, "cpu").sin(), "cuda:0")
    with R("second"):
        return x @ x


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_graph_partitions(cuda, monkeypatch, split):
    monkeypatch.setattr(captured, "SETTINGS", captured.SETTINGS._replace(time_graphs=split))
    gpu = MockGpu(cuda, monkeypatch)
    compiled = gpu.compile(partitioned, **{"graph_partition": True, "triton.cudagraphs": True})
    compiled(torch.ones(8, 8))
    assert [each.path for each in gpu.launches] == ["first", "host", "host", "second"]
    compiled(torch.ones(8, 8))
    costs = {each.path: each.milliseconds for each in gpu.launches if each.kernel == "mm"}
    timing.reset()
    for _ in range(5):
        compiled(torch.ones(8, 8))
    rows = {row.path[0]: row for row in timing.report()}
    assert (rows["host"].count, rows["host"].unsplit_count) == (5, 0) and rows["host"].share > 0
    if split:
        assert {name: rows[name].total_ms / 5 for name in costs} == costs and REPLAY.name not in rows
    else:
        assert [(rows[name].unsplit_count, rows[name].share) for name in costs] == [(5, None)] * 2
        assert rows[REPLAY.name].total_ms == 5 * sum(costs.values())
