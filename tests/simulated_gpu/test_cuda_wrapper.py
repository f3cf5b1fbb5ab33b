"""Ranges in Inductor's code for CUDA, with its real Triton kernels."""

import contextlib
import re
from collections import Counter
from typing import NamedTuple

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.kinds import REPLAY
from compat_nvtx.listeners.device import captured
from compat_nvtx.listeners.open_ranges.calls import calls_since, path_of
from compat_nvtx.profiler.live.session import sessions
from support.simulated_gpu import control
from support.versions import needs

pytestmark = [pytest.mark.simulated, pytest.mark.modes("timed"), pytest.mark.usefixtures("frozen_clock")]


class Launch(NamedTuple):
    kernel: str
    path: str
    device: int
    stream: int
    milliseconds: int


@contextlib.contextmanager
def watching_launches():
    """Each takes another time, so a total tells which ones it holds."""
    launches = []

    def note(kernel, device, stream):
        name = re.sub(r"^triton_|_\d+$", "", kernel).replace("simulated_gemm", "mm")
        path = "/".join(path_of(calls_since(-1)))
        launches.append(Launch(name, path, device, stream, 2 ** (len(launches) % 16)))
        return launches[-1].milliseconds

    with control.choosing_durations(note):
        yield launches


def compile_and_warm_up(model, *inputs, backward=False, **options):
    torch.compiler.reset()
    function = torch.compile(
        model, fullgraph=True, dynamic=False, options={"shape_padding": False, **options}
    )

    def step():
        output = function(*inputs)
        if backward:
            torch.autograd.grad(output, inputs, output.detach())

    with control.choosing_durations(lambda *_: 1):  # autotuning divides by its times
        step()
    timing.reset()
    return step


def no_range(name):
    return contextlib.nullcontext()


def launches_of(model, *shapes, device="cuda:0", backward=False, waits=(), **options):
    """Of one call. The kernels must be the twin's, and a range's device time that of its launches."""
    found = []
    for make_range in (no_range, R):
        inputs = [torch.ones(shape, device=device, requires_grad=backward) for shape in shapes]
        step = compile_and_warm_up(
            lambda *inputs, make=make_range: model(make, *inputs), *inputs, backward=backward, **options
        )
        with watching_launches() as launches:
            step()
        found.append([(each.kernel, each.device) for each in launches])
    assert found[0] == found[1] != []
    expected = Counter(dict(waits))
    for launch in launches:
        names = launch.path.split("/") if launch.path else []
        expected.update({"/".join(names[: depth + 1]): launch.milliseconds for depth in range(len(names))})
    assert {"/".join(row.path): row.total_ms for row in timing.report()} == expected
    assert {row.clock for row in timing.report()} == {"cuda"}
    return launches


def paths_of(launches, pattern):
    return [each.path for each in launches if re.search(pattern, each.kernel)]


def block(make_range, x, qkv, up, down):
    with make_range("block"):
        with make_range("attention"):
            q, k, v = (torch.nn.functional.layer_norm(x, x.shape[-1:]) @ qkv).chunk(3, -1)
            x = (q @ k.T).softmax(-1) @ v
        with make_range("mlp"):
            return torch.nn.functional.gelu(x @ up) @ down


@pytest.mark.parametrize("device", [0, 1])
def test_a_transformer_block_forward_and_backward(device):
    shapes = (32, 64), (64, 192), (64, 256), (256, 64)
    with torch.cuda.stream(stream := torch.cuda.Stream(device)):
        launches = launches_of(block, *shapes, device=f"cuda:{device}", backward=True)
    forward = [each for each in launches if "backward" not in each[1]]
    backward = [each._replace(path=each.path.replace(" (backward)", "")) for each in launches[len(forward) :]]
    assert paths_of(forward, "^mm") == ["block/attention"] * 3 + ["block/mlp"] * 2
    assert Counter(paths_of(backward, "^mm")) == {"block/attention": 6, "block/mlp": 4}
    for each in (forward, backward):
        assert {*paths_of(each, "softmax|layer_norm")} == {"block/attention"}
        assert {*paths_of(each, "gelu")} == {"block/mlp"}
    assert {(each.device, each.stream) for each in launches} == {(device, stream.cuda_stream)}


def two_matmuls(make_range, x, weight):
    with make_range("first"):
        x = (x.sin() @ weight).relu()
    with make_range("second"):
        return x @ weight


@pytest.mark.parametrize("winner", ["library", "template"])
def test_max_autotune(winner):
    options = {
        "max_autotune": True,
        "prologue_fusion": False,
        "benchmark_epilogue_fusion": False,
        "max_autotune_gemm_backends": "ATEN" if winner == "library" else "TRITON",
        "test_configs.max_mm_configs": 1,
    }
    options["epilogue_fusion"] = winner == "template"
    launches = launches_of(two_matmuls, (256, 256), (256, 256), **options)
    assert paths_of(launches, "^mm" if winner == "library" else "^tem") == ["first", "second"]
    assert paths_of(launches, "relu" if winner == "library" else "^tem.*relu")[0] == "first"


def test_foreach_kernels_and_split_reductions():
    def model(make_range, a, b, large):
        with make_range("foreach"):
            added = torch._foreach_add([a, b], [b, a])
        with make_range("sum"):
            return added, large.sum()

    launches = launches_of(model, (64, 64), (64, 64), (2048, 2048))
    assert paths_of(launches, "^for") == ["foreach"] and paths_of(launches, "sum") == ["sum"] * 2


def test_a_combo_kernel_is_mixed():
    def model(make_range, a, b):
        with make_range("sin"):
            a = a.sin()
        with make_range("cos"):
            return a, b.cos()

    options = {"combo_kernels": True, "benchmark_combo_kernel": False}
    launches = launches_of(model, (99,), (700,), **options)
    assert paths_of(launches, "") == ["mixed: sin + cos"]


def test_a_users_triton_kernel():
    from support.triton_kernels import double

    def model(make_range, x):
        with make_range("before"):
            x = x @ x
        with make_range("mine"):
            double[(1,)](x, doubled := torch.empty_like(x), SIZE=64)
        with make_range("after"):
            return doubled @ doubled

    launches = launches_of(model, (8, 8))
    assert paths_of(launches, "double") == ["mine"] and paths_of(launches, "^mm") == ["before", "after"]


def test_collectives():
    from torch.distributed import _functional_collectives as collectives

    def model(make_range, x):
        with make_range("compute"):
            x = x @ x
        with make_range("reduce"):
            x = collectives.wait_tensor(collectives.all_reduce(x, "sum", torch.distributed.group.WORLD))
        with make_range("use"):
            return x @ x

    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=2)
    try:
        launches = launches_of(model, (8, 8))
    finally:
        torch.distributed.destroy_process_group()
    assert paths_of(launches, "AllReduce") == ["reduce"]
    assert paths_of(launches, "^mm") == ["compute", "use"]


def test_two_devices():
    def model(make_range, x):
        with make_range("both"):
            with make_range("here"):
                x = x @ x
            with make_range("there"):
                x = x.to("cuda:1")
                return (x @ x).sin()

    # The second device waits for the first one's matmul.
    found = launches_of(model, (8, 8), waits={"both": 1, "both/there": 1})
    launches = [(each.path, each.device) for each in found if each.kernel != "memcpy"]
    assert launches == [("both/here", 0)] + [("both/there", 1)] * 2


@needs("torch>=2.13", "this Inductor has one stream")
def test_only_the_kernels_on_an_eager_ranges_stream_are_taken_off_its_self_time():
    side = torch.cuda.Stream()

    def model(x):
        with R("both"):
            with R("side"), torch.cuda.stream(side):
                y = x @ x
            return y, x.T @ x

    step = compile_and_warm_up(model, torch.ones(8, 8, device="cuda"))
    with control.choosing_durations(
        lambda kernel, _, stream: 7 if stream else 1000 if "planted" in kernel else 2
    ):
        for _ in range(3):
            with R("eager"):
                step(), control.launch(1000)
    assert [(row.path[-1], row.total_ms, row.overlapped_ms) for row in timing.report()] == [
        *[("eager", 3006, 0), ("both", 27, 21), ("side", 21, 0)]
    ]
    assert timing.report()[0].self_ms == 3000


def partitioned(x):
    with R("first"):
        x = x @ x
    with R("host"):
        x = x.cpu().sin().cuda()
    with R("second"):
        return x @ x


def test_without_events_compiled_code_records_none(monkeypatch):
    monkeypatch.setattr(sessions.current.device, "is_on", False)
    compile_and_warm_up(partitioned, torch.ones(8, 8, device="cuda"))()
    assert [row.clock for row in timing.report()] == ["cpu"] * 3 and control.counters().events_created == 0


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_graph_partitions(monkeypatch, split):
    monkeypatch.setattr(captured, "SETTINGS", captured.SETTINGS._replace(time_graphs=split))
    options = {"graph_partition": True, "triton.cudagraphs": True}
    step = compile_and_warm_up(partitioned, torch.ones(8, 8, device="cuda"), **options)
    with control.choosing_durations(lambda kernel, *_: {"simulated_gemm": 4, "memcpy": 0}.get(kernel, 0)):
        step()  # the capture
    timing.reset()
    for _ in range(5):
        step()
    rows = {row.path[0]: row for row in timing.report()}
    assert (rows["host"].count, rows["host"].unsplit_count) == (5, 0)
    if split:
        assert [rows[name].total_ms for name in ("first", "second")] == [20, 20] and REPLAY.name not in rows
    else:
        assert [(rows[name].unsplit_count, rows[name].share) for name in ("first", "second")] == [
            (5, None)
        ] * 2
        assert rows[REPLAY.name].total_ms == 40


def divided_by_a_break(x):
    with R("whole"):
        x = x @ x
        torch._dynamo.graph_break()
        with R("inner"):
            return x @ x


def divided_by_a_partition(x):
    with R("whole"):
        x = (x @ x).cpu().sin().cuda()
        with R("inner"):
            return x @ x


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
@pytest.mark.parametrize("model", [divided_by_a_break, divided_by_a_partition])
def test_a_call_that_is_replayed_in_parts_counts_once(monkeypatch, model, split):
    monkeypatch.setattr(captured, "SETTINGS", captured.SETTINGS._replace(time_graphs=split))
    torch.compiler.reset()
    options = {"graph_partition": True, "triton.cudagraphs": True, "shape_padding": False}
    function, x = torch.compile(model, options=options), torch.ones(8, 8, device="cuda", requires_grad=True)

    def steps(count, duration):
        with control.choosing_durations(duration):
            for _ in range(count):
                torch.compiler.cudagraph_mark_step_begin()
                output = function(x)
                torch.autograd.grad(output, x, output.detach())
                del output

    steps(1, lambda *_: 1)  # autotuning divides by its times
    steps(2, lambda kernel, *_: 4 * (kernel == "simulated_gemm"))
    timing.reset()
    steps(5, lambda *_: 0)
    rows = {row.path[-1]: row for row in timing.report()}
    assert len(rows) == 4 + (not split)
    for name, milliseconds in [("whole", 8), ("inner", 4), ("whole (backward)", 16), ("inner (backward)", 8)]:
        row = rows[name]
        if split:
            assert (row.count, row.total_ms, row.median_ms) == (5, 5 * milliseconds, milliseconds), name
        else:
            assert row.unsplit_count == 5, name


def test_a_call_whose_replays_come_late_has_no_median_of_its_eager_piece(monkeypatch):
    monkeypatch.setattr(captured, "SETTINGS", captured.SETTINGS._replace(time_graphs=True))
    torch.compiler.reset()
    function = torch.compile(divided_by_a_break, options={"triton.cudagraphs": True, "shape_padding": False})
    x = torch.ones(8, 8, device="cuda")
    with control.choosing_durations(lambda kernel, *_: 4 * (kernel == "simulated_gemm")):
        for step in range(703):
            if step == 3:
                timing.reset()
            torch.compiler.cudagraph_mark_step_begin()
            function(x)
    row = timing.report()[0]
    assert (row.count, row.total_ms, row.median_ms) == (700, 5600, None)


def test_a_capture_by_hand_holds_one_call_of_a_range_with_a_graph_break(monkeypatch):
    monkeypatch.setattr(captured, "SETTINGS", captured.SETTINGS._replace(time_graphs=True))
    torch.compiler.reset()
    function, x = torch.compile(divided_by_a_break, backend="aot_eager"), torch.ones(8, 8, device="cuda")
    with control.choosing_durations(lambda kernel, *_: 4 * (kernel == "simulated_gemm")):
        function(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            function(x)
    timing.reset()
    for _ in range(5):
        graph.replay()
    assert [(row.count, row.total_ms) for row in timing.report()] == [(5, 40), (5, 20)]
